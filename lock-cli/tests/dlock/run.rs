//! `dlock run`, while nothing goes wrong with the lock.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::lab::{Lab, WORK, finish, start};

#[test]
fn the_command_keeps_its_streams_arguments_and_status() {
    let lab = Lab::new();
    let input = File::open(lab.folder.write("input", "in\n")).unwrap();
    let mut job = lab.job(&[], r#"cat; echo err >&2; printf %s "$1" >word; exit 42"#);
    let word = OsStr::from_bytes(b"--url $x \xff");
    let outcome = finish(job.arg("sh").arg(word).stdin(input)).exited(42);
    assert_eq!((&*outcome.out, &*outcome.err), ("in\n", "err\n"));
    assert_eq!(fs::read(lab.folder.entry("word")).unwrap(), word.as_bytes());
    assert_eq!(lab.lock(), None);
}

#[test]
fn the_command_gets_the_token_of_its_own_lock() {
    let lab = Lab::new();
    let mut job = lab.job(&[], &format!("echo $LOCK_TOKEN >token; {WORK}"));
    let running = start(job.env("LOCK_TOKEN", "1"));
    let (token, lock) = (lab.await_line("token"), lab.lock().unwrap());
    assert_eq!(token.parse().ok(), lock.fencing_token());
    let holder = lock.holder().unwrap().pid();
    assert_eq!(holder.cast_signed(), running.id().as_raw());
    lab.stop_work();
    running.finish().exited(0);
}

#[test]
fn commands_take_turns() {
    let lab = Lab::new();
    lab.folder.write("count", "0\n");
    let add_one = "read n <count; sleep 0.05; echo $((n + 1)) >count";
    let jobs = [(); 6].map(|()| start(&mut lab.job(&["--wait", "forever"], add_one)));
    for job in jobs {
        job.finish().exited(0);
    }
    assert_eq!(lab.await_line("count"), "6");
}

#[test]
fn a_busy_key_names_its_holder_and_runs_nothing() {
    let lab = Lab::new();
    let _held = lab.hold("job");
    for wait in ["0s", "200ms"] {
        let outcome = finish(&mut lab.job(&["--wait", wait], ": >ran")).exited(75);
        outcome.said(&format!("process {}", std::process::id()));
    }
    assert!(!lab.has("ran"));
    assert_eq!(lab.waiters(), 0);
}

#[test]
fn a_command_that_cannot_start_frees_the_lock() {
    let lab = Lab::new();
    lab.folder.write("not-executable", "");
    for (program, code) in [("./missing", 127), ("./not-executable", 126)] {
        let outcome = lab.dlock(&["run", "job", "--", program]);
        outcome.exited(code).said(program);
        assert_eq!(lab.lock(), None);
    }
}

#[test]
fn a_script_with_no_interpreter_line_runs_as_under_flock() {
    let lab = Lab::new();
    let script = lab
        .folder
        .write("old script", "echo \"$1 $LOCK_TOKEN\"; exit 3\n");
    fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
    let outcome = lab.dlock(&["run", "job", "--", "./old script", "$x; *"]);
    let out = outcome.exited(3).out;
    let token = out.strip_prefix("$x; * ").expect(&out);
    token.trim().parse::<u64>().unwrap();
}

#[test]
fn the_wait_covers_a_store_that_is_not_up_yet() {
    let lab = Lab::new();
    lab.redis.kill();
    let job = |wait| {
        let mut job = lab.job(&["--wait", wait], ": >ran");
        job.env("LOCK_URL", format!("{}?timeout=2s", lab.redis.url()));
        job
    };
    let running = start(&mut job("60s"));
    finish(&mut job("3s")).exited(69).said("refused");
    running.await_message("waiting for the store");
    assert!(!lab.has("ran"));
    lab.redis.launch();
    running.finish().exited(0);
    assert!(lab.has("ran"));
}

/// A Redis that has just started keeps a connection waiting, which is no reason to give up.
#[test]
fn the_end_of_the_wait_does_not_cut_an_attempt_to_connect_short() {
    let lab = Lab::new();
    lab.redis.kill();
    let url = format!("redis://127.0.0.1:{}?timeout=4s", lab.redis.port());
    let running = start(&mut lab.job(&["--url", &url, "--wait", "5s"], "true"));
    running.await_message("waiting for the store");
    // The second attempt has begun. The end of the wait shows in nothing but the time.
    std::thread::sleep(Duration::from_millis(1600));
    lab.redis.launch();
    running.finish().exited(0);
}

#[test]
fn min_hold_outlasts_the_command() {
    let lab = Lab::new();
    finish(&mut lab.job(&["--min-hold", "1h"], "true")).exited(0);
    let left = lab.lock().unwrap().lease_left().unwrap();
    assert!(left > Duration::from_secs(3000), "{left:?}");
    finish(&mut lab.job(&["--wait", "0s"], "true")).exited(75);
}

#[test]
fn the_lock_is_kept_until_the_whole_group_has_ended() {
    let lab = Lab::new();
    let (running, _) = lab.start_job(&[], &format!("({WORK}) & exit 3"));
    running.await_message("keeping the lock");
    assert!(lab.lock().is_some());
    lab.stop_work();
    running.finish().exited(3);
    assert_eq!(lab.lock(), None);
}

#[test]
fn the_lease_is_renewed_while_the_command_runs() {
    let lab = Lab::new();
    let (running, _) = lab.start_job(&["--ttl", "1h"], WORK);
    assert!(lab.lock().unwrap().lease_left() > Some(Duration::from_secs(3000)));
    lab.await_renewal();
    lab.stop_work();
    running.finish().exited(0);
}

#[test]
fn a_command_runs_beside_others_as_far_as_its_mode_allows() {
    let lab = Lab::new();
    let (running, _) = lab.start_job(&["--limit", "5", "--weight", "3"], WORK);
    let cases: [(&[&str], _); 5] = [
        (&["--shared"], 0),
        (&["--limit", "5", "--weight", "2"], 0),
        (&["--limit", "5", "--weight", "3"], 75),
        (&["--limit", "3"], 75),
        (&[], 75),
    ];
    for (options, status) in cases {
        finish(&mut lab.job(&[options, &["--wait", "0s"]].concat(), "true")).exited(status);
    }
    lab.stop_work();
    running.finish().exited(0);
}

#[test]
fn a_mode_that_makes_no_sense_names_its_cause() {
    let lab = Lab::new();
    let cases: [(&[&str], _, _); 4] = [
        (&["--shared", "--limit", "2"], 64, "--shared"),
        (&["--weight", "2"], 64, "--limit"),
        (&["--limit", "0"], 64, "65536"),
        (&["--limit", "2", "--weight", "3"], 78, "`weight` is 3"),
    ];
    for (options, status, cause) in cases {
        finish(&mut lab.job(options, "true"))
            .exited(status)
            .said(cause);
    }
}
