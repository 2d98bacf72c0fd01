//! More work than the store can take, and a store that takes none.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate, try_join_all};
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::cases::{USUAL, kind, outage, play, script, size, work};
use super::faults::{Fate, Verb};
use super::setup::Setup;
use super::time::{elapsed, ms};
use super::world::World;
use crate::contract::{Abilities, Failure};
use crate::{ErrorKind, LockGuard, Retry};

/// A store that takes four requests of a kind at a time, 10 ms away.
const NARROW: Setup = Setup {
    abilities: Abilities {
        batch: 4,
        window: 4,
        polls: 4,
        renewals: 4,
        ..USUAL.abilities
    },
    latency: 5,
    ..USUAL
};

const IMPATIENT: Setup = Setup {
    unavailable_after: Some(ms(300)),
    ..USUAL
};

async fn hold(world: &World, client: usize, keys: usize, ttl: Duration) -> Vec<LockGuard> {
    let take = async |n| world.clients[client].lock(format!("k{n}")).ttl(ttl).await;
    let guards = join_all((0..keys).map(take)).await;
    guards.into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_stall_gets_a_window_of_renewals_and_costs_no_lock() {
    play(NARROW, async |world| {
        let guards = hold(world, 0, 100, ms(30_000)).await;
        sleep(ms(8000)).await;
        outage(world, ms(7500), Fate::RequestLost);
        for _ in 0..75 {
            sleep(ms(100)).await;
            assert!(size(world, "renewals in flight") <= 4);
        }
        assert_eq!(size(world, "renewals in flight"), 4);
        sleep(ms(40_000)).await;
        assert!(guards.iter().all(|guard| guard.check().is_ok()));
    });
}

#[test]
fn a_short_lease_is_renewed_ahead_of_a_backlog_of_long_ones() {
    play(NARROW, async |world| {
        let long = hold(world, 0, 1000, ms(30_000)).await;
        // Their renewals pile up, and then take 2.5 s.
        sleep(ms(6000)).await;
        outage(world, ms(7000), Fate::Refused(Failure::NotApplied));
        sleep(ms(7100)).await;
        assert!(size(world, "renewals due") > 500);
        let short = world.clients[0].lock("short").ttl(ms(300));
        short.run(work(ms(3000))).await.unwrap();
        assert!(long.iter().all(|guard| guard.check().is_ok()));
    });
}

#[test]
fn refreshes_that_trickle_in_share_batches_which_name_no_owner_twice() {
    let setup = Setup {
        abilities: Abilities {
            batch: 256,
            renewals: 256,
            ..USUAL.abilities
        },
        latency: 5,
        ..USUAL
    };
    play(setup, async |world| {
        let guards = hold(world, 0, 100, ms(30_000)).await;
        let mut refreshes = Vec::new();
        for guard in guards.iter().flat_map(|guard| [guard; 2]) {
            let mut refresh = Box::pin(guard.refresh());
            assert!(poll_immediate(&mut refresh).await.is_none());
            refreshes.push(refresh);
            yield_now().await;
        }
        try_join_all(refreshes).await.unwrap();
        let batches = world.stores[0].renewed.lock();
        assert!(batches.len() < 25, "{batches:?}");
        assert!(batches.iter().all(|batch| batch.is_sorted_by(|a, b| a < b)));
    });
}

#[test]
fn a_new_call_goes_before_the_polls_of_waiters() {
    let setup = Setup {
        pushed: false,
        ..NARROW
    };
    play(setup, async |world| {
        let guards = hold(world, 1, 200, ms(30_000)).await;
        for n in 0..200 {
            let request = world.clients[0].lock(format!("k{n}"));
            world.spawn(async { request.run(async {}).await.unwrap() });
        }
        sleep(ms(2000)).await;
        let began = elapsed();
        world.clients[0].try_lock("free").await.map(drop).unwrap();
        assert_eq!(elapsed() - began, ms(10));
        drop(guards);
        world.join().await;
    });
}

#[test]
fn fair_callers_keep_their_order_on_a_slow_store_that_reorders_requests() {
    let setup = Setup {
        abilities: Abilities {
            ordered: false,
            ..USUAL.abilities
        },
        latency: 7,
        ..USUAL
    };
    play(setup, async |world| {
        let guard = world.clients[1].lock("a").await.unwrap();
        let order = Arc::new(Mutex::new(Vec::new()));
        let call = |client: usize, number| {
            let (request, order) = (world.clients[client].lock("a").fair(true), order.clone());
            let body = async move { order.lock().push(number) };
            world.spawn(async { request.run(body).await.unwrap() });
        };
        (0..100).for_each(|number| call(0, number));
        sleep(ms(50)).await;
        call(1, 100);
        sleep(ms(50)).await;
        drop(guard);
        world.join().await;
        assert_eq!(*order.lock(), (0..=100).collect::<Vec<_>>());
    });
}

#[test]
fn each_call_gives_up_on_a_dead_store_after_its_own_time() {
    for fate in [Fate::RequestLost, Fate::Refused(Failure::NotApplied)] {
        play(IMPATIENT, async |world| {
            outage(world, ms(10_000), fate);
            let call = async |after| {
                sleep(ms(after)).await;
                let outcome = world.clients[0].lock("a").wait_forever().await;
                assert_eq!(kind(outcome), Some(ErrorKind::Unavailable));
                assert_eq!(elapsed(), ms(after + 300), "{fate:?}");
            };
            join_all([0, 0, 100, 1000].map(call)).await;
        });
    }
}

#[test]
fn waiting_for_a_holder_is_no_outage_until_the_store_goes_silent() {
    for client in [0, 1] {
        play(IMPATIENT, async |world| {
            let holder = world.clients[client].lock("a").run(work(ms(5000)));
            let waiter = async {
                sleep(ms(10)).await;
                script(world, Verb::Acquire, &[Fate::Refused(Failure::Unknown); 2]);
                world.clients[0].lock("a").run(async {}).await
            };
            let (held, waited) = tokio::join!(holder, waiter);
            held.and(waited).unwrap();
        });
    }
    play(IMPATIENT, async |world| {
        let _guard = world.clients[1].lock("a").await.unwrap();
        let silence = async {
            sleep(ms(5000)).await;
            outage(world, ms(10_000), Fate::RequestLost);
        };
        let (outcome, ()) = tokio::join!(world.clients[0].lock("a").into_future(), silence);
        assert_eq!(kind(outcome), Some(ErrorKind::Unavailable));
        assert!((ms(5300)..ms(6400)).contains(&elapsed()), "{:?}", elapsed());
    });
}

#[test]
fn a_call_that_stands_behind_others_is_not_failed_by_a_store_that_answers() {
    let setup = Setup {
        unavailable_after: Some(ms(50)),
        ..NARROW
    };
    play(setup, async |world| {
        drop(hold(world, 0, 200, ms(30_000)).await)
    });
}

#[test]
fn fair_waiters_give_up_on_a_dead_store_together() {
    play(IMPATIENT, async |world| {
        let _guard = world.clients[1].lock("a").await.unwrap();
        let wait = async |_| kind(world.clients[0].lock("a").fair(true).await);
        let silence = async {
            sleep(ms(100)).await;
            outage(world, ms(30_000), Fate::RequestLost);
        };
        let (kinds, ()) = tokio::join!(join_all((0..20).map(wait)), silence);
        assert_eq!(kinds, [Some(ErrorKind::Unavailable); 20]);
        assert!(elapsed() < ms(1500), "{:?}", elapsed());
    });
}

#[test]
fn a_long_pause_between_attempts_is_no_outage() {
    play(IMPATIENT, async |world| {
        script(world, Verb::Acquire, &[Fate::Refused(Failure::NotApplied)]);
        let request = world.clients[0].lock("a").retry(Retry::fixed(ms(5000)));
        request.run(async {}).await.unwrap();
    });
}

#[test]
fn a_backlog_of_releases_is_no_outage() {
    let setup = Setup {
        unavailable_after: Some(ms(50)),
        ..NARROW
    };
    play(setup, async |world| {
        drop(hold(world, 0, 200, ms(30_000)).await);
        world.clients[0].lock("k199").run(async {}).await.unwrap();
    });
}

#[test]
fn a_short_lease_outlives_a_window_full_of_renewals_that_hang() {
    play(NARROW, async |world| {
        let _long = hold(world, 0, 4, ms(30_000)).await;
        sleep(ms(9000)).await;
        script(world, Verb::Renew, &[Fate::RequestLost; 4]);
        sleep(ms(1100)).await;
        assert_eq!(size(world, "renewals in flight"), 4);
        let short = world.clients[0].lock("short").ttl(ms(900));
        short.run(work(ms(3000))).await.unwrap();
    });
}

#[test]
fn a_renewal_that_failed_gets_another_turn_while_the_store_is_saturated() {
    play(NARROW, async |world| {
        // Renewing them all takes 1.5 s, which is half their ttl.
        let guards = hold(world, 0, 600, ms(3000)).await;
        sleep(ms(3000)).await;
        let is_held = |guard: &LockGuard| guard.check().is_ok();
        assert!(guards.iter().all(is_held));
        script(world, Verb::Renew, &[Fate::Refused(Failure::Unknown); 40]);
        sleep(ms(10_000)).await;
        assert!(guards.iter().all(is_held));
    });
}

#[test]
fn a_shutdown_leaves_no_renewal_waiting_behind_one_that_hangs() {
    play(NARROW, async |world| {
        let guards = hold(world, 0, 5, ms(30_000)).await;
        script(world, Verb::Renew, &[Fate::RequestLost; 4]);
        sleep(ms(10_100)).await;
        assert_eq!(size(world, "renewals due"), 1);
        drop(guards);
        world.clients[0].shutdown(Duration::ZERO).await;
    });
}
