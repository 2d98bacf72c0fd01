//! What must hold on every store when a client that has worked can no longer log in.

use std::pin::pin;

use lock_runtime::{ErrorKind, LockClient};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::wait::{PATIENCE, eventually};

/// Checks that calls fail with `Unavailable` and name the `cause` once `refuse` has run, and that a
/// campaign and an observer go on until `mend` has.
pub async fn assert_is_an_outage(
    client: &LockClient,
    cause: &str,
    refuse: impl Future<Output = ()>,
    mend: impl Future<Output = ()>,
) {
    let mut observer = client.observe("standby");
    let is_vacant = async || client.inspect("standby").await.unwrap().is_none();
    eventually("a vacancy", is_vacant).await;
    assert_eq!(observer.next().await.unwrap(), None);

    refuse.await;
    let await_refusal = || {
        eventually(cause, async || {
            let error = client.try_lock("probe").await.expect_err("no login");
            assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
            error.to_string().contains(cause)
        })
    };
    await_refusal().await;

    let seen = Notify::new();
    let mut campaign = pin!(client.leader("standby").run(|_| seen.notified()));
    let mut change = pin!(async {
        let leader = observer.next().await;
        seen.notify_one();
        leader
    });
    // These refusals come after the first requests of the campaign and the observer.
    let outage = async {
        await_refusal().await;
        await_refusal().await;
        mend.await;
    };
    tokio::select! {
        biased;
        ended = &mut campaign => panic!("the campaign ended with {ended:?}"),
        ended = &mut change => panic!("the observer ended with {ended:?}"),
        () = outage => {}
    }
    let both = timeout(PATIENCE, async { tokio::join!(campaign, change) }).await;
    let (term, leader) = both.expect("the campaign wins once the login works");
    term.unwrap();
    assert!(leader.unwrap().is_some());
}
