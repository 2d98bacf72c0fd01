//! `dlock list`, `show` and `release`.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::wait::until;
use lock_tests::{Deployment, Form, block_on};
use serde_json::{Value, json};

use crate::lab::{Lab, dlock, finish, start};

fn keys(listing: &Value) -> Vec<&str> {
    let locks = listing.as_array().unwrap().iter();
    locks.map(|lock| lock["key"].as_str().unwrap()).collect()
}

fn a_lock_is_listed_shown_and_released(form: Form) {
    let store = Deployment::start(form);
    let url = store.url("shop:");
    let run = |arguments: &[&str]| finish(dlock(arguments).env("LOCK_URL", &url));
    let client = block_on(LockClient::connect(&url)).unwrap();
    let request = client
        .lock("order:7")
        .renew_every(Duration::from_millis(50));
    let guard = block_on(request.into_future()).unwrap();

    let listing = run(&["list", "--json"]).exited(0).json();
    assert_eq!(keys(&listing), ["order:7"]);
    let lock = run(&["show", "order:7", "--json"]).exited(0).json();
    assert_eq!(lock["holder"]["pid"], std::process::id());
    assert_eq!(lock["token"], guard.fencing_token());

    let released = run(&["release", "--force", "order:7"]).exited(0).out;
    let expected = format!(
        "released order:7, last seen held by {}@",
        std::process::id()
    );
    assert!(released.starts_with(&expected), "{released}");
    until("the holder to learn", || guard.check().is_err());
    run(&["show", "order:7"]).exited(1).said("order:7 is free");
    let again = run(&["release", "--force", "order:7"]);
    again.exited(1).said("order:7 is free");
}

#[test]
fn a_lock_is_listed_shown_and_released_on_redis() {
    a_lock_is_listed_shown_and_released(Form::Redis);
}

#[test]
fn a_lock_is_listed_shown_and_released_on_postgres() {
    a_lock_is_listed_shown_and_released(Form::Postgres);
}

#[test]
fn the_table_and_the_json_have_their_documented_shape() {
    let lab = Lab::new();
    let guard = lab.hold("job");
    let holder = lab.lock().unwrap().holder().unwrap().clone();

    let lock = lab.dlock(&["show", "job", "--json"]).exited(0).json();
    let left = lock["lease_left_ms"].as_u64().unwrap();
    assert!((1000..=30_000).contains(&left), "{lock}");
    let expected = json!({
        "key": "job",
        "holder": {"host": holder.host(), "pid": holder.pid()},
        "lease_left_ms": left,
        "token": guard.fencing_token(),
        "waiters": 0,
        "value": null,
        "holders": [{
            "holder": {"host": holder.host(), "pid": holder.pid()},
            "lease_left_ms": lock["holders"][0]["lease_left_ms"].as_u64().unwrap(),
            "token": guard.fencing_token(),
            "limit": 1,
            "weight": 1,
        }],
    });
    assert_eq!(lock, expected);
    let free = lab.dlock(&["show", "free", "--json"]).exited(1);
    assert_eq!(free.json(), Value::Null);

    for arguments in [&["show", "job"][..], &["list"]] {
        let table = lab.dlock(arguments).exited(0).out;
        let cells: Vec<_> = table.split_whitespace().collect();
        let (holder, token) = (holder.to_string(), guard.fencing_token().to_string());
        assert_eq!(cells[..5], ["HOLDER", "LEASE", "TOKEN", "WAITERS", "KEY"]);
        assert_eq!(cells[5..], [&holder, cells[6], &token, "0", "job"]);
        assert!(cells[6].strip_suffix('s').unwrap().parse::<f64>().is_ok());
    }
}

#[test]
fn a_long_listing_is_whole_and_sorted_and_its_prefix_is_no_pattern() {
    let lab = Lab::new();
    let expected: Vec<_> = (0..1000).map(|n| format!("a*:{n:04}")).collect();
    let _all = block_on(lab.client.lock_all(&expected).into_future()).unwrap();
    let _other = lab.hold("ab:1");
    let listing = lab.dlock(&["list", "a*", "--json"]).exited(0).json();
    assert_eq!(keys(&listing), expected);
}

#[test]
fn no_key_can_act_on_a_terminal() {
    let lab = Lab::new();
    let key = "a\u{1b}[2J\r\u{7f}\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{e0041}";
    let _held = (lab.hold(key), lab.hold("line\nbreak "), lab.hold("訂單:é"));

    let table = lab.dlock(&["list"]).exited(0).out;
    let shown: Vec<_> = table
        .lines()
        .filter_map(|l| l.rsplit("  ").next())
        .collect();
    let escaped = r#""a\u{1b}[2J\r\u{7f}\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{e0041}""#;
    assert_eq!(shown, ["KEY", escaped, r#""line\nbreak ""#, "訂單:é"]);

    assert_eq!(lab.dlock(&["show", key, "--json"]).json()["key"], key);
    let commands: [&[&str]; 6] = [
        &["show", key],
        &["show", key, "--json"],
        &["run", "--wait", "0s", key, "--", "true"],
        &["release", "--force", key],
        &["show", key],
        &["run", "job", "--", key],
    ];
    for arguments in commands {
        let outcome = lab.dlock(arguments);
        let text = outcome.out + &outcome.err;
        let plain = |c| matches!(c, ' '..='~' | '\n');
        assert!(text.contains("[2J") && text.chars().all(plain), "{text:?}");
    }
}

#[test]
fn another_librarys_lock_is_shown_but_never_altered() {
    let lab = Lab::new();
    let () = lab.redis.command(&["SET", "lock:job", "theirs"]);
    let unknown = json!({
        "key": "job", "holder": null, "lease_left_ms": null, "token": null,
        "holders": [], "value": null,
    });
    let mut lock = lab.dlock(&["show", "job", "--json"]).exited(0).json();
    lock.as_object_mut().unwrap().remove("waiters").unwrap();
    assert_eq!(lock, unknown);
    lab.dlock(&["release", "--force", "job"]).exited(78);
    assert_eq!(lab.redis.command::<String>(&["GET", "lock:job"]), "theirs");
}

#[test]
fn a_forced_release_lets_the_next_waiter_in() {
    let lab = Lab::new();
    let stuck = lab.hold("job");
    let waiter = start(&mut lab.job(&[], "echo $LOCK_TOKEN"));
    until("the waiter to queue", || lab.waiters() == 1);
    lab.dlock(&["release", "--force", "job"]).exited(0);
    let token: u64 = waiter.finish().exited(0).out.trim().parse().unwrap();
    assert!(token > stuck.fencing_token());
}

#[test]
fn each_of_several_holders_has_a_row_and_all_are_released() {
    let lab = Lab::new();
    let request = || lab.client.lock("job");
    let requests = [request().shared(true), request().limit(8).weight(3)];
    let _guards = requests.map(|request| block_on(request.into_future()).unwrap());
    let _plain = lab.hold("other");

    let table = lab.dlock(&["list"]).exited(0).out;
    let ends = |line: &str| {
        let words: Vec<_> = line.split_whitespace().skip(4).collect();
        words.join(" ")
    };
    let ends: Vec<_> = table.lines().map(ends).collect();
    assert_eq!(
        ends,
        ["MODE KEY", "shared job", "3/8 job", "exclusive other"]
    );
    let lock = lab.dlock(&["show", "job", "--json"]).exited(0).json();
    let modes = lock["holders"].as_array().unwrap().iter();
    let modes = modes.map(|holder| json!([holder["limit"], holder["weight"]]));
    let modes: Vec<_> = modes.collect();
    assert_eq!(modes, [json!([null, 1]), json!([8, 3])]);

    let released = lab.dlock(&["release", "--force", "job"]).exited(0).out;
    assert!(released.ends_with(" and 1 more\n"), "{released}");
    assert_eq!(lab.lock(), None);
}

#[test]
fn a_leaders_value_is_shown_and_can_not_act_on_a_terminal() {
    let (lab, value) = (Lab::new(), "10.0.0.7:80\u{1b}[2J");
    let show = |_| {
        let shown = [&["show", "job"][..], &["show", "job", "--json"]];
        std::future::ready(shown.map(|arguments| lab.dlock(arguments).exited(0)))
    };
    let [table, object] = block_on(lab.client.leader("job").value(value).run(show)).unwrap();
    assert!(
        table.out.ends_with("\nvalue: \"10.0.0.7:80\\u{1b}[2J\"\n"),
        "{table:?}"
    );
    assert_eq!(object.json()["value"], value);
}
