//! Each option, on and off, end to end.

use std::future::pending;
use std::pin::pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, poll_immediate};
use lock_runtime::{ErrorKind, LockClient, current, default_client, distributed_lock};
use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, eventually};
use tokio::time::{sleep, timeout};

use crate::probe::{Locked, failure, in_new_store, is_held};

/// Long enough for something that wrongly doesn't wait to show it.
const A_MOMENT: Duration = Duration::from_millis(300);

/// Awaits `body` under the key `job`, with these options.
macro_rules! with {
    ($($option:ident = $value:expr),*; $body:expr) => {{
        #[distributed_lock(key = "job" $(, $option = $value)*)]
        async fn locked<T>(body: impl Future<Output = T>) -> Locked<T> {
            Ok(body.await)
        }
        locked($body)
    }};
}

async fn seconds_left() -> u64 {
    let info = default_client().unwrap().inspect("job").await.unwrap();
    info.unwrap().lease_left().unwrap().as_secs()
}

#[tokio::test]
async fn ttl_sets_the_lease_and_is_30_seconds_by_default() {
    in_new_store(async |_| {
        assert!((15..=30).contains(&with!(; seconds_left()).await.unwrap()));
        assert!((5385..=5400).contains(&with!(ttl = "1h 30m"; seconds_left()).await.unwrap()));
    })
    .await;
}

#[tokio::test]
async fn a_duration_expression_is_evaluated_and_checked_at_each_call() {
    #[distributed_lock(key = "job", ttl = ttl)]
    async fn lease(ttl: Duration) -> Locked<u64> {
        Ok(seconds_left().await)
    }
    in_new_store(async |_| {
        for seconds in [100, 200] {
            let left = lease(Duration::from_secs(seconds)).await.unwrap();
            assert!((seconds - 15..=seconds).contains(&left));
        }
        for ttl in [Duration::ZERO, Duration::MAX] {
            assert_eq!(failure(lease(ttl).await), Some(ErrorKind::Config));
        }
    })
    .await;
}

#[tokio::test]
async fn wait_bounds_the_time_until_busy() {
    in_new_store(async |client| {
        let _rival = client.lock("job").await.unwrap();
        assert_eq!(
            failure(with!(wait = "0s"; async {}).await),
            Some(ErrorKind::Busy)
        );
        let start = Instant::now();
        assert_eq!(
            failure(with!(wait = "0.3s"; async {}).await),
            Some(ErrorKind::Busy)
        );
        assert!((A_MOMENT..PATIENCE / 2).contains(&start.elapsed()));
    })
    .await;
}

#[tokio::test]
async fn by_default_and_with_forever_a_call_waits_for_the_release() {
    in_new_store(async |client| {
        let rival = client.lock("job").await.unwrap();
        let mut by_default = pin!(with!(; async {}));
        let mut forever = pin!(with!(wait = "forever"; async {}));
        assert!(timeout(A_MOMENT, &mut by_default).await.is_err());
        assert!(timeout(A_MOMENT, &mut forever).await.is_err());
        tokio::try_join!(rival.release(), by_default, forever).unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_watchdog_keeps_the_lock_past_its_ttl_unless_it_is_off() {
    let outlast = || async { sleep(Duration::from_secs(3)).await };
    tokio::join!(
        in_new_store(async |_| with!(ttl = "2s"; outlast()).await.unwrap()),
        in_new_store(async |_| with!(ttl = "2s", watchdog = true; outlast()).await.unwrap()),
        in_new_store(async |_| {
            let outcome = with!(ttl = "2s", watchdog = false; outlast()).await;
            assert_eq!(failure(outcome), Some(ErrorKind::Lost));
        }),
    );
}

#[tokio::test]
async fn max_hold_ends_a_body_that_hangs() {
    in_new_store(async |_| {
        let start = Instant::now();
        let outcome = with!(max_hold = "600ms"; pending::<()>()).await;
        assert_eq!(failure(outcome), Some(ErrorKind::Lost));
        assert!(start.elapsed() >= A_MOMENT);
        with!(max_hold = "1h"; sleep(A_MOMENT)).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn min_hold_keeps_others_out_after_the_call_has_returned() {
    in_new_store(async |_| {
        with!(; async {}).await.unwrap();
        with!(wait = "0s", min_hold = "1h"; async {}).await.unwrap();
        assert_eq!(
            failure(with!(wait = "0s"; async {}).await),
            Some(ErrorKind::Busy)
        );
    })
    .await;
}

#[tokio::test]
async fn on_lost_cancels_the_body_unless_it_says_continue() {
    async fn lose(client: &LockClient) -> Option<ErrorKind> {
        assert!(client.force_release("job").await.unwrap());
        let lock = current().unwrap();
        lock.lost().await;
        tokio::task::yield_now().await;
        failure(lock.check())
    }
    in_new_store(async |client| {
        let lost = Some(ErrorKind::Lost);
        assert_eq!(failure(with!(; lose(client)).await), lost);
        assert_eq!(failure(with!(on_lost = "cancel"; lose(client)).await), lost);
        assert_eq!(
            with!(on_lost = "continue"; lose(client)).await.unwrap(),
            lost
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn cancel_delay_keeps_the_key_of_a_dropped_body_and_is_100_ms_by_default() {
    async fn delay_after(call: impl Future) -> u128 {
        assert!(timeout(A_MOMENT, call).await.is_err());
        let dropped = tokio::time::Instant::now();
        with!(; async { dropped.elapsed().as_millis() })
            .await
            .unwrap()
    }
    let client = LockClient::connect("memory://?clock=tokio").await.unwrap();
    let delays = async {
        [
            delay_after(with!(; pending::<()>())).await,
            delay_after(with!(cancel_delay = "0s"; pending::<()>())).await,
            delay_after(with!(cancel_delay = "45s"; pending::<()>())).await,
            delay_after(with!(cancel_delay = A_MOMENT; pending::<()>())).await,
        ]
    };
    assert_eq!(client.scope(delays).await, [100, 0, 45_000, 300]);
}

async fn until_places(client: &LockClient, places: usize) {
    let queued = async || client.inspect("job").await.unwrap().unwrap().waiters() == Some(places);
    eventually("the places in the store's queue", queued).await;
}

#[tokio::test]
async fn fair_callers_each_take_a_place_in_the_store_and_enter_in_order() {
    let store = || LockClient::connect("memory://attribute-fair");
    let clients = [store().await.unwrap(), store().await.unwrap()];
    let rival = store().await.unwrap().lock("job").await.unwrap();
    let entered = &Mutex::new(Vec::new());
    let mut calls = Vec::new();
    for (arrival, client) in [0, 0, 1, 0].map(|n| &clients[n]).into_iter().enumerate() {
        let enter = async move { entered.lock().unwrap().push(arrival) };
        let mut call = Box::pin(client.scope(with!(fair = true; enter)));
        assert!(poll_immediate(&mut call).await.is_none());
        until_places(client, arrival + 1).await;
        calls.push(call);
    }
    rival.release().await.unwrap();
    assert!(
        join_all(calls.into_iter().rev())
            .await
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(*entered.lock().unwrap(), [0, 1, 2, 3]);
}

#[tokio::test]
async fn callers_that_are_not_fair_share_one_place() {
    let store = || LockClient::connect("memory://attribute-unfair");
    let client = store().await.unwrap();
    let _rival = store().await.unwrap().lock("job").await.unwrap();
    let calls = join_all([(); 3].map(|()| with!(fair = false; async {})));
    let mut calls = pin!(client.scope(calls));
    assert!(timeout(A_MOMENT, &mut calls).await.is_err());
    until_places(&client, 1).await;
}

/// This one needs a store that can be frozen.
#[tokio::test]
async fn release_waits_for_the_store_unless_it_says_background() {
    let redis = Redis::start(&[]);
    let client = LockClient::builder(redis.url())
        .timeout(PATIENCE * 2)
        .connect()
        .await
        .unwrap();
    let frozen = tokio::sync::Notify::new();
    let freeze = async || {
        redis.pause();
        frozen.notify_one();
    };

    let mut awaited = pin!(client.scope(with!(ttl = "1h", release = "await"; freeze())));
    tokio::select! {
        outcome = &mut awaited => panic!("it returned {outcome:?} before the store answered"),
        () = async { frozen.notified().await; sleep(A_MOMENT).await } => redis.resume(),
    }
    awaited.await.unwrap();
    assert!(!is_held(&client, "job").await);

    let background = client.scope(with!(ttl = "1h", release = "background"; freeze()));
    timeout(PATIENCE, background).await.unwrap().unwrap();
    redis.resume();
    eventually("the release", async || !is_held(&client, "job").await).await;
}
