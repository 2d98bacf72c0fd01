//! The span, and what is never logged.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::ErrorKind;
use lock_tests::server::Redis;
use lock_tests::wait::eventually;
use tracing::{Instrument, info, info_span};

use crate::{connect, journal};

#[tokio::test]
async fn one_span_under_the_callers_covers_the_wait_and_the_hold() {
    let client = connect("memory://").await.unwrap();
    let rival = client.lock("span:1").await.unwrap();
    let body = async {
        info!("in the body");
        lock_runtime::current().unwrap().fencing_token()
    };
    let call = client.lock("span:1").run(body);
    let mut call = pin!(call.instrument(info_span!("handler")));

    assert!(call.as_mut().now_or_never().is_none());
    let span = r#"handler:lock{key="span:1" store="memory" mode="exclusive""#;
    let waiting = format!("INFO {span}}}: lock_runtime: new");
    assert_eq!(journal::lines(span), [waiting]);

    drop(rival);
    let span = format!("{span} token={}}}: ", call.await.unwrap());
    let lines = journal::lines(&span);
    let [acquired, body, closed] = &lines[..] else {
        panic!("{lines:#?}");
    };
    assert!(acquired.starts_with("DEBUG") && acquired.contains("lock acquired waited="));
    assert!(body.ends_with("in the body"), "{body}");
    assert!(closed.ends_with(": close"), "{closed}");
}

#[tokio::test]
async fn spans_and_warnings_have_the_token_with_its_offset() {
    let offset = 1 << 52;
    let client = connect(format!("memory://?token_offset={offset}"));
    let client = client.await.unwrap();
    let guard = client.lock("offset:1").await.unwrap();
    assert!(guard.fencing_token() > offset);
    client.force_release("offset:1").await.unwrap();
    eventually("the warning", async || {
        !journal::warnings("offset:1").is_empty()
    })
    .await;
    let token = format!("token={}", guard.fencing_token());
    for line in &journal::lines("offset:1")[1..] {
        assert!(line.contains(&token), "{line}");
    }
}

#[tokio::test]
async fn a_guards_span_closes_at_its_release() {
    let client = connect("memory://").await.unwrap();
    let closed = || journal::lines("span:2").pop().unwrap().ends_with(": close");
    let guard = client.lock("span:2").await.unwrap();
    assert!(!closed());
    guard.release().await.unwrap();
    assert!(closed());
}

#[tokio::test]
async fn waiting_renewal_and_a_busy_key_log_nothing_at_info() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await.unwrap();
    let other = connect(redis.url()).await.unwrap();
    let guard = client.lock("quiet:1").await.unwrap();
    guard.refresh().await.unwrap();
    other.try_lock("quiet:1").await.unwrap_err();
    let (next, released) = tokio::join!(other.lock("quiet:1").run(async {}), guard.release());
    next.and(released).unwrap();
    client.shutdown(Duration::ZERO).await;

    assert_eq!(journal::warnings("quiet:1"), [""; 0]);
    assert_eq!(journal::lines("quiet:1").len(), 9, "3 spans, 1 event each");
    let of_a_span = |line: &String| line.ends_with(": new") || line.ends_with(": close");
    // The test of an outage runs beside this one, and it alone uses Redlock.
    let is_ours = |line: &String| !line.contains(r#"available again store="redlock""#);
    for line in journal::lines("INFO").into_iter().filter(is_ours) {
        assert!(of_a_span(&line) || line.ends_with("in the body"), "{line}");
    }
}

#[tokio::test]
async fn a_key_cannot_forge_a_line() {
    let client = connect("memory://").await.unwrap();
    let key = "forge:\nERROR \u{1b}[2J\u{202e}";
    let _guard = client.lock(key).await.unwrap();
    client.try_lock(key).await.unwrap_err();
    client.force_release(key).await.unwrap();
    eventually("the warning", async || !journal::warnings(key).is_empty()).await;
    assert_eq!(journal::warnings(key).len(), 1);
    for line in journal::lines("forge:") {
        assert!(!line.contains(['\n', '\u{1b}', '\u{202e}']), "{line:?}");
    }
}

#[tokio::test]
async fn no_password_is_logged_when_it_is_right_wrong_or_changed() {
    let redis = Redis::start(&["user app on >hunter2 ~* &* +@all"]);
    let url = |password| format!("redis://app:{password}@127.0.0.1:{}", redis.port());
    let refused = connect(url("hunter2-old")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config);

    let client = connect(url("hunter2")).await.unwrap();
    let guard = client.lock("secret:1").await.unwrap();
    let () = redis.command(&["ACL", "SETUSER", "app", "resetpass", ">changed"]);
    let _: u32 = redis.command(&["CLIENT", "KILL", "USER", "app"]);
    let failed = guard.refresh().await.unwrap_err();
    let shut_out = client.try_lock("secret:2").await.unwrap_err();
    drop(guard);
    let both = async || journal::warnings("secret:1").len() == 2;
    eventually("warnings of the renewal and the release", both).await;

    for error in [refused, failed, shut_out] {
        let error = anyhow::Error::from(error);
        tracing::debug!(?client, ?error, "as a user would log it");
    }
    assert_eq!(journal::lines("hunter2"), [""; 0]);
}
