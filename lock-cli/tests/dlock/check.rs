//! `dlock check`.

use lock_tests::server::Redis;
use serde_json::json;

use crate::lab::Lab;

#[test]
fn a_sound_store_passes_and_keeps_no_lock() {
    let lab = Lab::on(Redis::start(&["appendonly yes", "appendfsync always"]));
    let text = lab.dlock(&["check"]).exited(0).out;
    assert!(text.starts_with("store: redis\nround trip: "), "{text}");
    assert!(text.ends_with("no warnings\n"), "{text}");

    let report = lab.dlock(&["check", "--json"]).exited(0).json();
    assert_eq!(report["store"], "redis");
    assert_eq!(report["warnings"], json!([]));
    for time in ["acquire_ms", "release_ms"] {
        assert!(report[time].as_f64().unwrap() > 0.0, "{report}");
    }
    assert_eq!(lab.dlock(&["list", "--json"]).json(), json!([]));
}

#[test]
fn an_eviction_policy_is_refused_and_once_accepted_is_a_warning() {
    let lab = Lab::new();
    for (name, value) in [("maxmemory", "100mb"), ("maxmemory-policy", "allkeys-lru")] {
        let () = lab.redis.command(&["CONFIG", "SET", name, value]);
    }

    lab.dlock(&["check"]).exited(78).said("accept=eviction");

    let url = format!("redis://127.0.0.1:{}?accept=eviction", lab.redis.port());
    let check = |format: &[&str]| lab.dlock(&[&["check", "--url", &url], format].concat());
    let text = check(&[]).exited(1).out;
    let warns = |line: &str| line.starts_with("warning: ") && line.contains("allkeys-lru");
    assert!(text.lines().any(warns), "{text}");
    let report = check(&["--json"]).exited(1).json();
    assert!(report["warnings"].to_string().contains("allkeys-lru"));
}

#[test]
fn a_user_who_may_not_lock_fails() {
    let lab = Lab::new();
    let user = ["app", "on", ">hunter2", "~*", "&*", "+@all", "-@scripting"];
    let () = lab
        .redis
        .command(&[&["ACL", "SETUSER"], &user[..]].concat());
    let url = format!("redis://app:hunter2@127.0.0.1:{}", lab.redis.port());
    let outcome = lab.dlock(&["check", "--url", &url]);
    outcome.exited(78).never_shows("hunter2");
}
