//! `Busy` says how long we waited, and for whom. The tests of `dlock` see it name another process.

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient};
use lock_tests::server::Redis;

use crate::connect;

const WAIT: Duration = Duration::from_millis(100);

/// What the message says after the time waited, which is checked here.
async fn blame(client: &LockClient) -> String {
    let error = client.lock("busy:1").wait(WAIT).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
    let message = error.to_string();
    let rest = message.strip_prefix(r#"lock "busy:1": busy after waiting "#);
    let (waited, blame) = rest.and_then(|rest| rest.split_once(": ")).expect(&message);
    let waited = humantime::parse_duration(waited).expect(&message);
    assert!(waited >= WAIT, "{message}");
    blame.to_owned()
}

#[tokio::test]
async fn a_task_that_waits_for_its_own_parent_is_told_the_fix() {
    let client = connect("memory://").await.unwrap();
    let request = client.lock("busy:1");
    let spawned = async { tokio::spawn(async move { blame(&client).await }).await };
    let blame = request.run(spawned).await.unwrap().unwrap();
    assert!(blame.contains("this very process"), "{blame}");
    assert!(blame.contains("handle.scope"), "{blame}");
}

#[tokio::test]
async fn a_call_that_waits_for_its_own_tasks_guard_is_told_the_fix() {
    let client = connect("memory://").await.unwrap();
    let _guard = client.lock("busy:1").await.unwrap();
    let blame = blame(&client).await;
    assert!(blame.contains("a guard in this very process"), "{blame}");
    assert!(blame.contains("guard.scope"), "{blame}");
}

#[tokio::test]
async fn another_client_in_this_process_is_named_as_such() {
    let redis = Redis::start(&[]);
    let holder = connect(redis.url()).await.unwrap();
    let _guard = holder.lock("busy:1").await.unwrap();
    let blame = blame(&connect(redis.url()).await.unwrap()).await;
    let expected = "this very process, through another client";
    assert!(blame.contains(expected), "{blame}");
}

#[tokio::test]
async fn another_process_with_the_same_pid_and_host_is_not_taken_for_this_one() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await.unwrap();
    let guard = client.lock("busy:1").await.unwrap();
    let ours: String = redis.command(&["GET", "lock:busy:1"]);
    guard.release().await.unwrap();

    let owner = ours.split(':').nth(2).unwrap();
    let theirs = ours.replace(owner, "0123456789abcdef0123456789abcdef-1");
    let () = redis.command(&["SET", "lock:busy:1", &theirs, "PX", "60000"]);
    let blame = blame(&client).await;
    let expected = format!("held by process {} on ", std::process::id());
    assert!(blame.starts_with(&expected), "{blame}");
}

#[tokio::test]
async fn another_librarys_value_is_not_taken_for_a_holder() {
    let redis = Redis::start(&[]);
    let () = redis.command(&["SET", "lock:busy:1", "7@theirs"]);
    let blame = blame(&connect(redis.url()).await.unwrap()).await;
    assert_eq!(blame, "someone else holds it, or is next");
}
