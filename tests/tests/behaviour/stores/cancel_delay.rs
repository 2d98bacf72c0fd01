//! The key of a body that is cut off passes on only after `cancel_delay`.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient, LockRequest};
use lock_tests::Mode;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::stage::{LEASE, MOMENT, SOON, Stage, assert_free, failure, soon};

/// Long enough to tell from the time that a store takes to pass a key on.
const DELAY: Duration = Duration::from_secs(1);

/// Runs a body that hangs, drops the call, and says when it did.
async fn cut_off(request: LockRequest) -> Instant {
    let inside = Notify::new();
    let call = request.run(async {
        inside.notify_one();
        pending::<()>().await;
    });
    tokio::select! {
        ended = call => panic!("{ended:?}"),
        now = async { inside.notified().await; Instant::now() } => now,
    }
}

async fn assert_passes_on(key: &str, next: &LockClient, earliest: Instant) {
    let entered = next.lock(key).wait(SOON).run(async { Instant::now() });
    let early = earliest.saturating_duration_since(entered.await.unwrap());
    assert_eq!(early, Duration::ZERO, "{key} passed on too early");
}

pub async fn the_next_holder_sees_the_write_of_a_caller_that_hung_up(stage: Stage) {
    let [client, rival] = stage.clients().await;
    for next in [&client, &rival] {
        let (balance, sent) = (Arc::new(AtomicU32::new(0)), Notify::new());
        let deposit = client.lock("k").run(async {
            // A database finishes a statement that it has received, whoever still awaits it.
            let balance = balance.clone();
            let statement = tokio::spawn(async move {
                sleep(Duration::from_millis(60)).await;
                balance.store(1, SeqCst);
            });
            tokio::task::yield_now().await;
            sent.notify_one();
            statement.await
        });
        tokio::select! {
            biased;
            () = sent.notified() => {}
            ended = deposit => panic!("{ended:?}"),
        }
        let read = next.lock("k").run(async {
            // A statement that is due may not have been run yet on a busy machine.
            sleep(Duration::from_millis(1)).await;
            balance.load(SeqCst)
        });
        assert_eq!(soon(read).await.unwrap(), 1);
    }
    stage.assert_nothing_left().await;
}

pub async fn every_key_of_a_list_is_delayed_in_every_mode(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let in_mode = async |mode: Mode| {
        let keys = ["a", "b"].map(|key| format!("{key}{}", mode.suffix()));
        let earliest = cut_off(mode.ask(client.lock_all(&keys)).cancel_delay(DELAY)).await + DELAY;
        tokio::join!(
            assert_passes_on(&keys[0], &client, earliest),
            assert_passes_on(&keys[1], &rival, earliest),
        );
    };
    let modes = stage.facts.modes_for_several().chain([Mode::Exclusive]);
    join_all(modes.map(in_mode)).await;
}

pub async fn the_lease_is_renewed_through_a_delay_that_is_longer(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let delay = LEASE + stage.facts.expiry_lag + DELAY;
    let request = |key| client.lock(key).ttl(LEASE).cancel_delay(delay);
    let dropped = async |key, watchdog| {
        let earliest = cut_off(request(key).watchdog(watchdog)).await + delay;
        assert_passes_on(key, &rival, earliest).await;
    };
    let overstayed = async {
        let earliest = Instant::now() + MOMENT + delay;
        let inside = Notify::new();
        let call = request("overstayed").max_hold(MOMENT).run(async {
            inside.notify_one();
            pending::<()>().await;
        });
        let (outcome, ()) = tokio::join!(call, async {
            inside.notified().await;
            assert_passes_on("overstayed", &rival, earliest).await;
        });
        assert_eq!(failure(outcome), Some(ErrorKind::Lost));
    };
    tokio::join!(dropped("renewed", true), dropped("not", false), overstayed);
}

pub async fn a_shutdown_with_no_grace_waits_for_the_delay_and_then_releases(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let earliest = cut_off(client.lock("k").cancel_delay(DELAY)).await + DELAY;
    soon(client.shutdown(Duration::ZERO)).await;
    assert!(Instant::now() >= earliest);
    assert_free(&rival, "k").await;
}
