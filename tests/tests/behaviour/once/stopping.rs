//! `LockHandle::stopping`, on a paused clock.

use std::future::pending;
use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError, LockHandle, current};
use tokio::time::{Instant, sleep, timeout};

use crate::stage::{MOMENT, assert_free, assert_held, failure};

const GRACE: Duration = Duration::from_secs(10);

async fn connect(store: &str) -> LockClient {
    let url = format!("memory://stopping-{store}?clock=tokio");
    LockClient::connect(url).await.unwrap()
}

/// Leads `k` until a shutdown. Gives the outcome, and how long the shutdown took.
async fn lead<F: Future>(
    client: &LockClient,
    grace: Duration,
    body: impl FnMut(LockHandle) -> F,
) -> (Result<F::Output, LockError>, Duration) {
    tokio::join!(client.leader("k").run(body), async {
        sleep(MOMENT).await;
        let since = Instant::now();
        client.shutdown(grace).await;
        since.elapsed()
    })
}

#[tokio::test(start_paused = true)]
async fn it_ends_at_a_shutdown_with_the_lock_still_held_and_not_at_a_loss() {
    let client = connect("guards").await;
    let (guard, lost) = tokio::try_join!(client.lock("k"), client.lock("lost")).unwrap();
    client.force_release("lost").await.unwrap();
    assert!(timeout(GRACE, guard.stopping()).await.is_err());
    assert!(timeout(GRACE, lost.stopping()).await.is_err());

    let since = Instant::now();
    let finish = async move {
        tokio::join!(guard.stopping(), lost.stopping());
        guard.stopping().await;
        guard.release().await.unwrap();
    };
    tokio::join!(biased; finish, client.shutdown(GRACE));
    assert_eq!(since.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_returns_at_stopping_resigns_at_once_even_with_no_grace() {
    let (client, rival) = tokio::join!(connect("quick"), connect("quick"));
    let (outcome, took) = lead(&client, Duration::ZERO, |term| term.stopping()).await;
    assert_eq!((failure(outcome), took), (None, Duration::ZERO));
    assert_free(&rival, "k").await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_re_entered_the_leaders_key_earns_it_the_grace() {
    let client = connect("nested").await;
    let finish = || async {
        current().unwrap().stopping().await;
        sleep(GRACE / 2).await;
    };
    let (outcome, took) = lead(&client, GRACE, |_| client.lock("k").run(finish())).await;
    assert_eq!((failure(outcome.unwrap()), took), (None, GRACE / 2));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_outlasts_the_grace_is_dropped_and_its_lease_left_to_expire() {
    let (client, rival) = tokio::join!(connect("slow"), connect("slow"));
    let (outcome, took) = lead(&client, GRACE, async |term| {
        term.stopping().await;
        pending::<()>().await;
    })
    .await;
    assert_eq!((failure(outcome), took), (Some(ErrorKind::Closed), GRACE));
    assert_held(&rival, "k").await;
}
