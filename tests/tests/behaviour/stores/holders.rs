//! What is true of each of a key's several holders, whether they are shared or have a limit.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::Mode;
use lock_tests::wait::eventually;
use lock_tests::witness::assert_rising;
use tokio::time::sleep;

use crate::stage::{
    LEASE, LOST_WAKE_UP, MOMENT, SCHEDULING, Stage, assert_free, assert_freed_soon, assert_held,
    entered, failure, list, soon, spawn_as, spawn_waiter,
};

/// Runs `test` for each mode that the store has, side by side, each with a key of its own.
pub async fn in_each_mode(stage: &Stage, test: impl AsyncFn(Mode, &str)) {
    let run = async |mode: Mode| test(mode, &format!("{mode:?}")).await;
    join_all(stage.facts.modes_for_several().map(run)).await;
}

pub async fn count_holders(client: &LockClient, key: &str) -> usize {
    let info = client.inspect(key).await.unwrap();
    info.map_or(0, |info| info.holders().len())
}

pub async fn a_live_holder_keeps_no_dead_ones_place_and_a_late_release_frees_nobody(stage: Stage) {
    let [a, b, rival] = stage.clients().await;
    in_each_mode(&stage, async |mode, key| {
        let live = mode.ask(a.lock(key)).ttl(LEASE).await.unwrap();
        let unrenewed = |client: &LockClient| mode.ask(client.lock(key)).ttl(LEASE).watchdog(false);
        let dead = [unrenewed(&a).await.unwrap(), unrenewed(&b).await.unwrap()];
        let only_one = eventually("two leases to end", async || {
            count_holders(&rival, key).await == 1
        });
        soon(only_one).await;
        let mut successors = Vec::new();
        for client in [&a, &b] {
            successors.push(mode.ask(client.try_lock(key)).await.unwrap());
        }
        for guard in dead {
            assert_eq!(failure(guard.release().await), Some(ErrorKind::Lost));
        }
        sleep(MOMENT).await;
        assert_eq!(count_holders(&rival, key).await, 3);
        for guard in successors.into_iter().chain([live]) {
            assert_held(&rival, key).await;
            guard.release().await.unwrap();
        }
        assert_free(&rival, key).await;
    })
    .await;
    stage.assert_nothing_left().await;
}

pub async fn the_last_release_at_any_point_of_a_writers_arrival_lets_it_in(stage: Stage) {
    let holder = stage.client().await;
    for mode in stage.facts.modes_for_several() {
        for micros in [0, 300, 1_000, 5_000] {
            // A new client has yet to subscribe to anything.
            let writer = stage.client().await;
            let first = mode.ask(holder.lock("k")).await.unwrap();
            let second = mode.ask(holder.lock("k")).await.unwrap();
            let enters = writer.lock("k").run(async { Instant::now() });
            let releases = async {
                std::thread::sleep(Duration::from_micros(micros));
                tokio::try_join!(first.release(), second.release()).map(|_| Instant::now())
            };
            let (entered, released) = tokio::try_join!(biased; enters, releases).unwrap();
            let delay = entered.saturating_duration_since(released);
            assert!(delay < LOST_WAKE_UP + SCHEDULING, "{delay:?}");
        }
    }
}

pub async fn calls_that_are_dropped_while_they_acquire_leak_no_room(stage: Stage) {
    let [client, rival] = stage.clients().await;
    in_each_mode(&stage, async |mode, key| {
        let task = async |task: u64| {
            for round in 0..10 {
                let request = mode.ask(client.lock(key)).into_future();
                let time = Duration::from_micros(500 * (task + round));
                match round % 3 {
                    0 => drop(request.now_or_never()),
                    _ => drop(tokio::time::timeout(time, request).await),
                }
            }
        };
        join_all((0..6).map(task)).await;
        assert_freed_soon(&rival, key).await;
    })
    .await;
    stage.assert_nothing_left().await;
}

pub async fn an_operator_sees_every_holder_and_frees_them_all(stage: Stage) {
    let [a, b, operator] = stage.clients().await;
    let ttl = Duration::from_secs(50);
    in_each_mode(&stage, async |mode, key| {
        let mut guards = Vec::new();
        for client in [&a, &b, &a] {
            guards.push(mode.ask(client.lock(key)).ttl(ttl).await.unwrap());
        }
        let waits = spawn_waiter(&b, key);
        stage.await_waiters(&operator, key, 1).await;
        let mut tokens: Vec<_> = guards.iter().map(|guard| guard.fencing_token()).collect();
        tokens.sort_unstable();

        assert_eq!(list(&operator, key).await, [key]);
        let mut pages = operator.list(key);
        let listed = loop {
            if let Some(lock) = pages.next_page().await.unwrap().unwrap().pop() {
                break lock;
            }
        };
        for info in [operator.inspect(key).await.unwrap().unwrap(), listed] {
            assert_eq!(info.holders().len(), 3, "{info:?}");
            assert_eq!(info.fencing_token(), Some(tokens[0]));
            for (holder, token) in info.holders().iter().zip(&tokens) {
                assert_eq!(holder.fencing_token(), Some(*token));
                assert_eq!(holder.holder().unwrap().pid(), std::process::id());
                assert_eq!((holder.limit(), holder.weight()), (mode.limit(), 1));
                let plausible = holder
                    .lease_left()
                    .map(|left| ttl / 3 < left && left <= ttl);
                assert_eq!(
                    plausible,
                    stage.facts.shows_lease.then_some(true),
                    "{info:?}"
                );
            }
        }

        assert!(operator.force_release(key).await.unwrap());
        let next = entered(waits).await;
        assert_rising(&[tokens[2], next.fencing_token()]);
        next.release().await.unwrap();
        let newcomer = mode.ask(b.lock(key)).await.unwrap();
        for guard in guards {
            assert_eq!(failure(guard.refresh().await), Some(ErrorKind::Lost));
        }
        assert_eq!(count_holders(&operator, key).await, 1);
        newcomer.release().await.unwrap();
        assert!(!operator.force_release(key).await.unwrap());
    })
    .await;
}

pub async fn a_list_and_the_other_options_work_in_each_mode(stage: Stage) {
    let [a, b, rival] = stage.clients().await;
    in_each_mode(&stage, async |mode, key| {
        let keys = [1, 2, 3].map(|number| format!("{key}/{number}"));
        let first = mode
            .ask(a.lock_all(&keys))
            .fair(stage.facts.fair)
            .await
            .unwrap();
        let second = mode
            .ask(b.lock_all(&keys[1..]))
            .max_hold(LEASE)
            .await
            .unwrap();
        first.release().await.unwrap();
        assert_free(&rival, &keys[0]).await;
        assert_held(&rival, &keys[2]).await;
        soon(second.lost()).await;
        drop(second);
        assert_freed_soon(&rival, &keys[2]).await;
    })
    .await;
}

pub async fn min_hold_keeps_only_its_own_room(stage: Stage) {
    if !stage.facts.min_hold {
        return;
    }
    let [a, b, rival] = stage.clients().await;
    in_each_mode(&stage, async |mode, key| {
        let start = Instant::now();
        mode.ask(a.lock(key))
            .min_hold(LEASE)
            .run(async {})
            .await
            .unwrap();
        let beside = mode.ask(b.try_lock(key)).await.unwrap();
        mode.ask(a.try_lock(key))
            .min_hold(LEASE / 2)
            .run(async {})
            .await
            .unwrap();
        if mode.limit().is_some() {
            drop(entered(spawn_as(mode, &b, key)).await);
            assert!(start.elapsed() >= LEASE / 2);
        }
        beside.release().await.unwrap();
        assert_freed_soon(&rival, key).await;
        assert!(start.elapsed() >= LEASE);
    })
    .await;
    stage.assert_nothing_left().await;
}
