//! `shared`, `limit` and `weight`, and how calls in these modes nest.

use std::cell::Cell;
use std::pin::pin;

use futures_util::future::{join_all, poll_immediate};
use lock_runtime::{ErrorKind, LockClient, default_client, distributed_lock};
use tokio::sync::Barrier;
use tokio::task::yield_now;

use crate::probe::{Locked, failure, in_new_store, new_store};

#[distributed_lock(key = "k")]
async fn write<T>(body: impl Future<Output = T>) -> Locked<T> {
    Ok(body.await)
}

#[distributed_lock(key = "k", shared = true)]
async fn read<T>(body: impl Future<Output = T>) -> Locked<T> {
    Ok(body.await)
}

#[distributed_lock(key = "k", limit = 2)]
async fn one_of_two<T>(body: impl Future<Output = T>) -> Locked<T> {
    Ok(body.await)
}

/// The limit and the weight of each holder of `k`.
async fn holders(client: &LockClient) -> Vec<(Option<u32>, u32)> {
    let info = client.inspect("k").await.unwrap().unwrap();
    let holders = info.holders().iter();
    holders
        .map(|holder| (holder.limit(), holder.weight()))
        .collect()
}

#[tokio::test]
async fn a_limit_and_a_weight_are_evaluated_and_checked_at_each_call() {
    struct Job {
        gigabytes: u32,
    }
    #[distributed_lock(key = "k", limit = limit, weight = job.gigabytes)]
    async fn train(limit: u32, job: Job) -> Locked<Vec<(Option<u32>, u32)>> {
        let _moved = job;
        Ok(holders(&default_client()?).await)
    }
    in_new_store(async |_| {
        for (limit, gigabytes) in [(80, 10), (1, 1), (65_536, 65_536)] {
            let seen = train(limit, Job { gigabytes }).await.unwrap();
            assert_eq!(seen, [(Some(limit), gigabytes)]);
        }
        for (limit, gigabytes) in [(0, 0), (65_537, 1), (5, 0), (5, 6)] {
            let outcome = failure(train(limit, Job { gigabytes }).await);
            assert_eq!(outcome, Some(ErrorKind::Config));
        }
    })
    .await;
}

#[tokio::test]
async fn shared_calls_run_side_by_side_on_their_own_and_inside_any_holder() {
    in_new_store(async |client| {
        let barrier = Barrier::new(3);
        let three = || join_all([(); 3].map(|()| read(barrier.wait())));
        assert!(three().await.iter().all(Result::is_ok));
        let nested = async || {
            (
                three().await.iter().all(Result::is_ok),
                holders(client).await,
            )
        };
        assert_eq!(write(nested()).await.unwrap(), (true, vec![(Some(1), 1)]));
        assert_eq!(read(nested()).await.unwrap(), (true, vec![(None, 1)]));
        assert_eq!(
            one_of_two(nested()).await.unwrap(),
            (true, vec![(Some(2), 1)])
        );
    })
    .await;
}

#[tokio::test]
async fn other_nested_calls_take_turns_also_with_the_shared_ones() {
    in_new_store(async |_| {
        let inside = Cell::new(0);
        let visit = async || {
            assert_eq!(inside.replace(1), 0, "two children overlap");
            yield_now().await;
            inside.set(0);
        };
        let permits = async { tokio::try_join!(one_of_two(visit()), one_of_two(visit())) };
        one_of_two(permits).await.unwrap().unwrap();
        let mixed = async { tokio::try_join!(write(visit()), read(visit()), write(visit())) };
        write(mixed).await.unwrap().unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_call_may_not_ask_for_more_than_its_nearest_parent_has() {
    in_new_store(async |_| {
        let in_a_read = read(write(async {})).await.unwrap();
        let in_a_nested_read = write(read(write(async {}))).await.unwrap().unwrap();
        for error in [in_a_read, in_a_nested_read].map(Result::unwrap_err) {
            assert_eq!(
                (error.kind(), error.key()),
                (ErrorKind::Deadlock, Some("k"))
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_downgrade_waits_for_a_nested_write_and_then_allows_no_other() {
    in_new_store(async |client| {
        let guard = client.lock("k").await.unwrap();
        let handle = guard.handle("k").unwrap();
        let nested = handle.scope(client.lock("k").into_future()).await.unwrap();
        let mut downgrade = pin!(guard.downgrade());
        assert!(poll_immediate(&mut downgrade).await.is_none());
        assert_eq!(holders(client).await, [(Some(1), 1)]);
        drop(nested);
        let _reader = downgrade.await.unwrap();
        assert_eq!(holders(client).await, [(None, 1)]);
        let outcome = failure(handle.scope(write(async {})).await);
        assert_eq!(outcome, Some(ErrorKind::Deadlock));
    })
    .await;
}

#[test]
fn a_blocking_function_and_a_list_take_a_mode() {
    #[distributed_lock(key = ["k", "l"], limit = 3, weight = 2, blocking = true, client = client)]
    fn export(client: &LockClient) -> Locked<Vec<(Option<u32>, u32)>> {
        Ok(pollster::block_on(holders(client)))
    }
    let client = pollster::block_on(new_store());
    assert_eq!(export(&client).unwrap(), [(Some(3), 2)]);
}
