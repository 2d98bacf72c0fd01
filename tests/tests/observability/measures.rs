//! The metrics of waiting and holding.

use std::future;
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::{LockError, distributed_lock};
use lock_tests::wait::eventually;
use metrics::Unit::{Count, Seconds};

use crate::connect;
use crate::recorder::{samples, series, units, value};

const WORK: Duration = Duration::from_millis(20);

#[tokio::test]
async fn many_keys_share_the_series_of_their_template() {
    const LABELS: &str = "template=order:<id>,store=memory,mode=exclusive";

    #[distributed_lock(key = "order:<id>", wait = "50ms")]
    async fn pay(id: u32) -> Result<(), LockError> {
        assert_eq!(value(&format!("locks_held{{{LABELS}}}")), 1.0);
        tokio::time::sleep(WORK).await;
        Ok(())
    }

    let client = connect("memory://").await.unwrap();
    for id in 0..3 {
        client.scope(pay(id)).await.unwrap();
    }
    let _rival = client.lock("order:7").await.unwrap();
    client.scope(pay(7)).await.unwrap_err();

    let expected = [
        format!("lock_hold_seconds{{{LABELS}}}"),
        format!("lock_requests_total{{{LABELS},outcome=acquired}}"),
        format!("lock_requests_total{{{LABELS},outcome=busy}}"),
        format!("lock_wait_seconds{{{LABELS}}}"),
        format!("locks_held{{{LABELS}}}"),
    ];
    assert_eq!(series("order:"), expected);
    let [holds, acquired, busy, waits, held] = expected;
    assert_eq!([acquired, busy, held].map(|s| value(&s)), [3.0, 1.0, 0.0]);
    let (holds, waits) = (samples(&holds), samples(&waits));
    assert_eq!((holds.len(), waits.len()), (3, 4));
    let in_seconds = |hold| (WORK.as_secs_f64()..20.0).contains(hold);
    assert!(holds.iter().all(in_seconds), "{holds:?}");
    assert!((0.05..50.0).contains(&waits[3]), "{waits:?}");
}

#[tokio::test]
async fn locks_taken_by_hand_share_one_template() {
    let client = connect("memory://").await.unwrap();
    client.shutdown(Duration::ZERO).await;
    client.lock("by-hand:1").await.unwrap_err();
    let closed = "lock_requests_total{template=manual,store=memory,mode=exclusive,outcome=closed}";
    assert_eq!(value(closed), 1.0);
    assert_eq!(series("by-hand"), [""; 0]);
}

#[tokio::test]
async fn a_cancelled_list_leaves_the_gauge_and_re_entry_never_joins_it() {
    #[distributed_lock(key = "from:<id>")]
    async fn inner(id: u32) -> Result<(), LockError> {
        future::pending().await
    }

    #[distributed_lock(key = ["from:<id>", "to:<id>"])]
    async fn transfer(id: u32) -> Result<(), LockError> {
        inner(id).await
    }

    let client = connect("memory://").await.unwrap();
    let held = || series("locks_held{template=from:<id>");
    let mut call = Box::pin(client.scope(transfer(1)));
    let entered = async || call.as_mut().now_or_never().is_none() && !held().is_empty();
    eventually("the body to start", entered).await;
    let list = "locks_held{template=from:<id>,to:<id>,store=memory,mode=exclusive}";
    assert_eq!(held(), [list]);
    assert_eq!(value(list), 2.0);
    drop(call);
    assert_eq!(value(list), 0.0);
}

#[tokio::test]
async fn every_metric_has_a_description_and_a_unit() {
    let client = connect("memory://").await.unwrap();
    client.lock("described").run(async {}).await.unwrap();
    let expected = [
        ("lock_hold_seconds", Seconds),
        ("lock_losses_total", Count),
        ("lock_release_failures_total", Count),
        ("lock_renewal_failures_total", Count),
        ("lock_requests_total", Count),
        ("lock_wait_seconds", Seconds),
        ("locks_held", Count),
    ];
    let expected = expected.map(|(name, unit)| (name.to_owned(), unit));
    assert_eq!(units(), expected.into());
}

#[tokio::test]
async fn each_mode_has_a_series_of_its_own_and_leaders_have_a_template() {
    #[distributed_lock(key = "modes", shared = true)]
    async fn read() -> Result<(), LockError> {
        Ok(())
    }

    #[distributed_lock(key = "modes", limit = limit)]
    async fn take_part(limit: u32) -> Result<(), LockError> {
        Ok(())
    }

    let client = connect("memory://").await.unwrap();
    client.scope(read()).await.unwrap();
    for limit in [1, 2, 3] {
        client.scope(take_part(limit)).await.unwrap();
    }
    client.leader("k").run(async |_| ()).await.unwrap();
    let acquired = |template, mode| {
        let labels = format!("template={template},store=memory,mode={mode},outcome=acquired");
        value(&format!("lock_requests_total{{{labels}}}"))
    };
    let counts = ["exclusive", "shared", "limited"].map(|mode| acquired("modes", mode));
    assert_eq!(
        (counts, acquired("leader", "exclusive")),
        ([1.0, 1.0, 2.0], 1.0)
    );
}
