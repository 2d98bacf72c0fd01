//! How long a hold lasts: the watchdog, `refresh`, `max_hold` and `min_hold`.

use std::future::pending;
use std::time::{Duration, Instant};

use lock_runtime::ErrorKind;
use lock_tests::wait::eventually;
use tokio::time::sleep;

use crate::stage::{
    LEASE, MOMENT, SOON, Stage, assert_free, assert_freed_soon, assert_held, failure, soon,
};

pub async fn the_watchdog_keeps_a_lock_past_its_ttl(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let body = async { failure(rival.lock("k").wait(2 * LEASE).await) };
    let waited = client.lock("k").ttl(LEASE).run(body).await.unwrap();
    assert_eq!(waited, Some(ErrorKind::Busy));
    assert_freed_soon(&rival, "k").await;
}

pub async fn without_the_watchdog_the_lock_ends_with_its_ttl(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let start = Instant::now();
    let guard = client.lock("k").ttl(LEASE).watchdog(false).await.unwrap();
    let next = soon(rival.lock("k")).await.unwrap();
    assert_eq!(
        failure(guard.check()),
        Some(ErrorKind::Lost),
        "the holder learns first"
    );
    assert!(start.elapsed() >= LEASE.mul_f32(0.98));
    assert!(next.fencing_token() > guard.fencing_token());
}

pub async fn the_shortest_ttl_ends_for_the_holder_first(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let start = Instant::now();
    let guard = client
        .lock("k")
        .ttl(Duration::from_millis(100))
        .watchdog(false)
        .await
        .unwrap();
    let told = async {
        guard.lost().await;
        start.elapsed()
    };
    let enters = rival
        .lock("k")
        .wait(SOON)
        .run(async { failure(guard.check()) });
    let (told, seen) = tokio::join!(told, enters);
    assert_eq!(seen.unwrap(), Some(ErrorKind::Lost));
    assert!(
        told >= stage.facts.shortest_lease.mul_f32(0.9),
        "the deadline follows the grant"
    );
}

pub async fn the_longest_ttl_is_granted(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let guard = client
        .lock("k")
        .ttl(Duration::from_secs(24 * 3600))
        .await
        .unwrap();
    guard.refresh().await.unwrap();
    assert_held(&rival, "k").await;
    guard.release().await.unwrap();
    assert_free(&rival, "k").await;
}

pub async fn refresh_extends_a_lease_by_hand(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let guard = client.lock("k").ttl(LEASE).watchdog(false).await.unwrap();
    for _ in 0..6 {
        sleep(LEASE / 4).await;
        guard.refresh().await.unwrap();
    }
    assert_held(&rival, "k").await;
    guard.release().await.unwrap();
}

pub async fn max_hold_ends_a_hung_body(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let (start, limit) = (Instant::now(), Duration::from_secs(1));
    let call = client
        .lock("k")
        .ttl(LEASE)
        .max_hold(limit)
        .run(pending::<()>());
    assert_eq!(failure(soon(call).await), Some(ErrorKind::Lost));
    assert!(start.elapsed() >= limit.mul_f32(0.98));
    assert_freed_soon(&rival, "k").await;
}

pub async fn max_hold_frees_the_key_of_a_guard_that_is_never_dropped(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let (start, limit) = (Instant::now(), LEASE + LEASE / 3);
    let guard = client.lock("k").ttl(LEASE).max_hold(limit).await.unwrap();
    let _next = soon(rival.lock("k")).await.unwrap();
    assert_eq!(
        failure(guard.check()),
        Some(ErrorKind::Lost),
        "the holder learns first"
    );
    assert!(
        start.elapsed() >= limit.mul_f32(0.98),
        "it is renewed until then"
    );
}

pub async fn min_hold_keeps_everyone_out_past_the_ttl_or_is_refused(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let (start, least) = (Instant::now(), LEASE + LEASE / 2);
    let ran = client
        .lock("k")
        .ttl(LEASE)
        .min_hold(least)
        .run(async {})
        .await;
    if !stage.facts.min_hold {
        let error = ran.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("min_hold"), "{error}");
        return assert_free(&rival, "k").await;
    }
    ran.unwrap();
    let entries = tokio::try_join!(
        client.lock("k").wait(SOON).run(async { start.elapsed() }),
        rival.lock("k").wait(SOON).run(async { start.elapsed() }),
    );
    let (own, other) = entries.unwrap();
    assert!(
        own.min(other) >= least.mul_f32(0.98),
        "entered after {own:?} and {other:?}"
    );
}

pub async fn min_hold_returns_at_once_and_outlasts_its_client_or_is_refused(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let ran = soon(client.lock("k").min_hold(10 * SOON).run(async {})).await;
    if !stage.facts.min_hold {
        return assert_eq!(failure(ran), Some(ErrorKind::Config));
    }
    ran.unwrap();
    soon(client.shutdown(SOON)).await;
    drop(client);
    assert_held(&rival, "k").await;
    assert!(rival.force_release("k").await.unwrap());
    assert_free(&rival, "k").await;
}

pub async fn min_hold_does_not_lengthen_a_longer_hold_or_is_refused(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let ran = client
        .lock("k")
        .min_hold(MOMENT)
        .run(async { sleep(2 * MOMENT).await })
        .await;
    let is_refused = !stage.facts.min_hold;
    assert_eq!(failure(ran), is_refused.then_some(ErrorKind::Config));
    assert_free(&rival, "k").await;
}

pub async fn a_waiter_enters_when_a_short_min_hold_ends_and_not_at_its_next_poll(stage: Stage) {
    const MIN_HOLD: Duration = Duration::from_millis(100);
    if !stage.facts.min_hold || stage.facts.shortest_lease > MIN_HOLD {
        return;
    }
    let [client, rival] = stage.clients().await;
    // A busy machine can delay any one round. A waiter that is left to its poll is late in all.
    eventually("a waiter that enters in time", async || {
        let holder = client.lock("k").min_hold(MIN_HOLD).await.unwrap();
        let granted = Instant::now();
        let waiter = tokio::spawn(rival.lock("k").run(async move { granted.elapsed() }));
        sleep(MIN_HOLD / 2).await;
        holder.release().await.unwrap();
        soon(waiter).await.unwrap().unwrap() < 3 * MIN_HOLD
    })
    .await;
}
