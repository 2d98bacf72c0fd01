//! Which ends of a body are delayed, and for whom. A paused clock makes the times exact.

use std::future::pending;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::{ErrorKind, LockClient, LockRequest, OnLost, ReleaseMode, current};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout};

use crate::stage::failure;

const DELAY: Duration = Duration::from_millis(100);
const NONE: Duration = Duration::ZERO;
const MS: Duration = Duration::from_millis(1);

async fn client() -> LockClient {
    LockClient::connect("memory://?clock=tokio").await.unwrap()
}

/// Drops a future after a millisecond, in the middle of an await.
async fn cut_off(future: impl Future) {
    assert!(timeout(MS, future).await.is_err());
}

fn hang(request: LockRequest) -> impl Future {
    request.run(pending::<()>())
}

/// How long it takes this request to enter.
async fn wait_of(request: LockRequest) -> Duration {
    let since = Instant::now();
    request.run(async { since.elapsed() }).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_fresh_grant_does_not_pass_to_a_local_waiter_within_the_delay() {
    let client = client().await;
    let (cut, next) = (cut_off(hang(client.lock("k"))), wait_of(client.lock("k")));
    assert_eq!(tokio::join!(biased; cut, next).1, MS + DELAY);
}

#[tokio::test(start_paused = true)]
async fn a_return_a_panic_and_a_cancelled_wait_are_not_delayed() {
    let client = client().await;
    let lock = || client.lock("k").release(ReleaseMode::Background);
    let panics = || yield_now().map(|()| resume_unwind(Box::new(())));

    lock().run(yield_now()).await.unwrap();
    assert_eq!(wait_of(lock()).await, NONE);
    let call = AssertUnwindSafe(lock().run(panics()));
    call.catch_unwind().await.unwrap_err();
    assert_eq!(wait_of(lock()).await, NONE);

    let guard = lock().await.unwrap();
    guard.scope(yield_now()).await;
    let scoped = AssertUnwindSafe(guard.scope(panics()));
    scoped.catch_unwind().await.unwrap_err();
    drop(guard.scope(pending::<()>()));
    drop(guard);
    assert_eq!(wait_of(lock()).await, NONE);

    let _later_key = client.lock("z").await.unwrap();
    cut_off(hang(client.lock_all(["k", "z"]))).await;
    assert_eq!(wait_of(lock()).await, NONE);
}

#[tokio::test(start_paused = true)]
async fn a_handle_says_lost_from_the_start_of_the_delay() {
    let (client, mut handle) = (client().await, None);
    cut_off(client.lock("k").run(async {
        handle = current();
        pending::<()>().await;
    }))
    .await;
    assert_eq!(failure(handle.unwrap().check()), Some(ErrorKind::Lost));
    assert_eq!(failure(client.try_lock("k").await), Some(ErrorKind::Busy));
}

#[tokio::test(start_paused = true)]
async fn a_loss_delays_the_keys_of_a_body_that_it_cancels_and_of_no_other() {
    let client = client().await;
    for (on_lost, delay) in [(OnLost::Cancel, DELAY), (OnLost::Continue, NONE)] {
        let list = client.lock_all(["k", "z"]).release(ReleaseMode::Background);
        let call = list.on_lost(on_lost).run(async {
            client.force_release("z").await.unwrap();
            yield_now().await;
        });
        assert_eq!(call.await.is_err(), on_lost == OnLost::Cancel);
        assert_eq!(wait_of(client.lock("k")).await, delay);
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_that_is_cut_off_delays_the_siblings_that_it_excluded() {
    let client = client().await;
    let lock = |shared| client.lock("k").shared(shared);
    let outer = lock(false).run(async {
        for (first, next) in [(false, false), (false, true), (true, false), (true, true)] {
            cut_off(hang(lock(first))).await;
            let delay = if first && next { NONE } else { DELAY };
            assert_eq!(wait_of(lock(next)).await, delay, "shared: {first}, {next}");
        }
        sleep(DELAY).await;
        cut_off(hang(lock(false).cancel_delay(3 * DELAY))).await;
        assert_eq!(failure(client.try_lock("k").await), Some(ErrorKind::Busy));
        assert_eq!(wait_of(lock(false)).await, 3 * DELAY);

        let returns = lock(false).run(async { cut_off(hang(lock(false))).await });
        returns.await.unwrap();
        assert_eq!(wait_of(lock(false)).await, DELAY, "after a grandchild");
    });
    outer.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_returns_keeps_the_key_for_the_rest_of_a_nested_calls_delay() {
    let client = client().await;
    for (goes_on_for, rest) in [(NONE, DELAY), (30 * MS, 70 * MS), (DELAY, NONE)] {
        let outer = client.lock("k").release(ReleaseMode::Background);
        let outer = outer.run(async {
            cut_off(hang(client.lock("k"))).await;
            sleep(goes_on_for).await;
        });
        outer.await.unwrap();
        assert_eq!(wait_of(client.lock("k")).await, rest);
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_is_cut_off_in_a_guards_scope_delays_its_drop_release_and_downgrade() {
    let client = client().await;
    let interrupted = async || {
        let guard = client.lock("k").cancel_delay(2 * DELAY).await.unwrap();
        cut_off(guard.scope(pending::<()>())).await;
        (guard, Instant::now())
    };
    drop(interrupted().await);
    assert_eq!(wait_of(client.lock("k")).await, 2 * DELAY);

    let (guard, since) = interrupted().await;
    guard.release().await.unwrap();
    assert_eq!(since.elapsed(), 2 * DELAY);

    let (guard, _) = interrupted().await;
    let reader = wait_of(client.lock("k").shared(true));
    let (downgraded, waited) = tokio::join!(guard.downgrade(), reader);
    assert_eq!((failure(downgraded), waited), (None, 2 * DELAY));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_dropped_or_shut_down_is_followed_after_its_delay() {
    let url = "memory://delayed-leader?clock=tokio";
    let client = LockClient::connect(url).await.unwrap();
    let rival = LockClient::connect(url).await.unwrap();
    cut_off(client.leader("k").run(|_| pending::<()>())).await;
    assert_eq!(wait_of(rival.lock("k")).await, DELAY);

    let campaign = client.leader("k").cancel_delay(3 * DELAY);
    let (outcome, ((), waited)) = tokio::join!(campaign.run(|_| pending::<()>()), async {
        sleep(MS).await;
        tokio::join!(client.shutdown(NONE), wait_of(rival.lock("k")))
    });
    assert_eq!(
        (failure(outcome), waited),
        (Some(ErrorKind::Closed), 3 * DELAY)
    );
}
