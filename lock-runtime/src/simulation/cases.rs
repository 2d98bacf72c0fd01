//! Scripted scenarios, each for one way in which an engine can go wrong.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, poll_immediate};
use tokio::time::{sleep, timeout};

use super::faults::{Fate, Flaw, Verb};
use super::setup::Setup;
use super::time::{self, elapsed, ms};
use super::world::{World, simulate};
use crate::contract::{Abilities, Failure, Owner};
use crate::engine::Moment;
use crate::{ErrorKind, LockError};

/// Two clients, 1 ms from a store that is like Redis.
pub(crate) const USUAL: Setup = Setup {
    clients: 2,
    abilities: Abilities {
        fair: true,
        min_hold: true,
        shared: true,
        limit: true,
        check: false,
        most_held: None,
        batch: 256,
        window: 4096,
        polls: 4096,
        renewals: 4096,
        ordered: true,
        inline: false,
    },
    pushed: true,
    latency: 1,
    leases: (Duration::ZERO, Duration::MAX),
    timeout: ms(5000),
    unavailable_after: None,
    calm_from: Some(Moment::START),
    flaw: None,
};

pub(super) fn play(setup: Setup, scenario: impl AsyncFnOnce(&Arc<World>)) {
    let journal = simulate(0, false, || setup, scenario);
    assert!(journal.broken.is_empty(), "\n{journal}");
}

/// Sets the fates of the first client's next requests.
pub(super) fn script(world: &World, verb: Verb, fates: &[Fate]) {
    let script = &mut world.stores[0].faults.lock().script;
    script.extend(fates.iter().map(|fate| (verb, *fate)));
}

pub(super) fn outage(world: &World, time: Duration, fate: Fate) {
    let now = time::now();
    world.stores[0].faults.lock().outage = Some((now..now + time, fate));
}

/// Unlike a bare `sleep`, it counts from when the body starts.
pub(super) async fn work(time: Duration) {
    sleep(time).await;
}

pub(super) fn kind<T>(outcome: Result<T, LockError>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

pub(super) fn size(world: &World, collection: &str) -> usize {
    let mut sizes = world.engines[0].contents().into_iter();
    sizes
        .find(|(name, _)| *name == collection)
        .map_or(0, |(_, size)| size)
}

#[test]
fn a_lock_outlives_renewals_that_are_lost_now_and_then() {
    play(USUAL, async |world| {
        script(
            world,
            Verb::Renew,
            &[Fate::RequestLost, Fate::Delivered].repeat(10),
        );
        let request = world.clients[0].lock("a").ttl(ms(600)).renew_every(ms(150));
        request.run(work(ms(4000))).await.unwrap();
    });
}

#[test]
fn frequent_renewals_outlive_a_short_silence_without_flooding_it() {
    play(USUAL, async |world| {
        script(world, Verb::Renew, &[Fate::RequestLost; 5]);
        let request = world.clients[0].lock("a").ttl(ms(1000)).renew_every(ms(10));
        let body = async {
            sleep(ms(200)).await;
            assert_eq!(world.stores[0].faults.lock().script.len(), 3);
            sleep(ms(2000)).await;
        };
        request.run(body).await.unwrap();
    });
}

#[test]
fn the_deadline_counts_from_the_request_and_not_from_its_reply() {
    // With a ttl of 1 s, the first renewal goes out after about 333 ms.
    for (verb, sent) in [(Verb::Acquire, ms(0)), (Verb::Renew, ms(336))] {
        play(USUAL, async |world| {
            script(world, verb, &[Fate::SlowReply(ms(200))]);
            script(world, Verb::Renew, &[Fate::RequestLost; 20]);
            let guard = world.clients[0].lock("a").ttl(ms(1000)).await.unwrap();
            guard.lost().await;
            let expected = sent + ms(950)..sent + ms(990);
            assert!(expected.contains(&elapsed()), "{verb:?}: {:?}", elapsed());
        });
    }
}

#[test]
fn a_body_does_not_start_on_the_last_scrap_of_a_lease() {
    play(USUAL, async |world| {
        script(world, Verb::Acquire, &[Fate::SlowReply(ms(984))]);
        let request = world.clients[0].lock("a").ttl(ms(1000)).watchdog(false);
        request.run(work(ms(500))).await.unwrap();
    });
}

#[test]
fn a_grant_that_a_later_one_has_overtaken_does_not_oust_it() {
    play(USUAL, async |world| {
        script(world, Verb::Acquire, &[Fate::SlowReply(ms(100))]);
        let call = || world.clients[0].lock("a").fair(true).run(work(ms(200)));
        let force = sleep(ms(10)).then(|()| world.clients[1].force_release("a"));
        let (first, second, forced) = tokio::join!(biased; call(), call(), force);
        assert_eq!((kind(first), kind(second)), (None, None));
        assert!(forced.unwrap());
    });
}

#[test]
fn a_panic_in_the_store_stops_no_other_lock() {
    let flaw = Some(Flaw::PanicsOnForget);
    play(Setup { flaw, ..USUAL }, async |world| {
        script(world, Verb::Renew, &[Fate::Panics]);
        let lock = |key| world.clients[0].lock(key).ttl(ms(300));
        let forgotten = lock("a").watchdog(false).await.unwrap();
        lock("b").run(work(ms(2000))).await.unwrap();
        assert_eq!(kind(forgotten.check()), Some(ErrorKind::Lost));
    });
}

#[test]
fn a_try_after_a_cancelled_call_gets_the_lock() {
    play(USUAL, async |world| {
        let client = &world.clients[0];
        timeout(ms(1), client.lock("a")).await.unwrap_err();
        drop(client.try_lock("a").await.unwrap());
    });
}

#[test]
fn one_grant_serves_up_to_512_callers_of_a_long_queue() {
    play(USUAL, async |world| {
        let call = |_| tokio::spawn(world.clients[0].lock("a").run(async { elapsed() }));
        let entered = join_all((0..2000).map(call)).await;
        let entered = entered.into_iter().map(|task| task.unwrap().unwrap());
        let mut entered: Vec<_> = entered.collect();
        // Only a round trip takes time, so the callers of one grant enter at the same moment.
        entered.sort();
        let served = entered.chunk_by(Duration::eq).map(<[_]>::len);
        assert_eq!(served.max(), Some(512));
    });
}

#[test]
fn a_long_queue_whose_options_differ_draws_no_more_tokens_than_a_short_one() {
    play(USUAL, async |world| {
        let request = |n: u64| world.clients[0].lock("a").ttl(ms(10_000 + n));
        let token = async |request: crate::LockRequest| request.await.unwrap().fencing_token();
        let tokens = join_all((0..600).map(|n| tokio::spawn(token(request(n))))).await;
        let mut tokens: Vec<_> = tokens.into_iter().map(Result::unwrap).collect();
        tokens.sort();
        let steps = tokens.windows(2).map(|pair| pair[1] - pair[0]);
        assert_eq!(steps.max(), Some(128));
    });
}

#[test]
fn a_waiter_behind_a_try_is_woken() {
    play(USUAL, async |world| {
        let held = world.clients[1].lock("a").run(work(ms(50)));
        let client = &world.clients[0];
        let (_, tried, waited) = tokio::join!(
            biased;
            held,
            sleep(ms(10)).then(|()| client.try_lock("a").into_future()),
            sleep(ms(11)).then(|()| client.lock("a").into_future()),
        );
        assert_eq!((kind(tried), kind(waited)), (Some(ErrorKind::Busy), None));
        assert!(elapsed() < ms(70), "{:?}", elapsed());
    });
}

#[test]
fn a_key_that_a_list_reaches_at_the_end_of_its_wait_gets_an_attempt() {
    let timeout = ms(100);
    play(Setup { timeout, ..USUAL }, async |world| {
        let held = world.clients[1].lock("a").await.unwrap();
        let list = world.clients[0].lock_all(["a", "b"]).wait(ms(305));
        let (taken, ()) = tokio::join!(biased; list, sleep(ms(300)).map(|()| drop(held)));
        assert_eq!(kind(taken), None);
    });
}

#[test]
fn a_try_does_not_overtake_a_release_that_the_window_holds_back() {
    let abilities = Abilities {
        window: 1,
        ..USUAL.abilities
    };
    play(Setup { abilities, ..USUAL }, async |world| {
        let client = &world.clients[0];
        drop(client.lock_all(["a", "b"]).await.unwrap());
        drop(client.try_lock("b").await.unwrap());
    });
}

#[test]
fn a_slow_forced_release_spares_the_next_local_holder() {
    // From 20 ms on, the second call asks for a place in the store's queue.
    for forced_at in [10, 22, 23, 24, 40] {
        play(USUAL, async |world| {
            let client = &world.clients[0];
            script(world, Verb::Force, &[Fate::SlowRequest(ms(150))]);
            let (first, second, forced) = tokio::join!(
                biased;
                client.lock("a").run(work(ms(200))),
                client.lock("a").run(work(ms(200))),
                sleep(ms(forced_at)).then(|()| client.force_release("a")),
            );
            assert_eq!((kind(first), kind(second)), (Some(ErrorKind::Lost), None));
            assert!(forced.unwrap());
        });
    }
}

#[test]
fn a_stray_place_in_the_queue_blocks_for_a_second_at_most() {
    play(USUAL, async |world| {
        let held = world.clients[1].lock("a").await.unwrap();
        let client = &world.clients[0];
        script(world, Verb::Acquire, &[Fate::Repeated(ms(50))]);
        assert_eq!(
            kind(client.lock("a").wait(ms(10)).await),
            Some(ErrorKind::Busy)
        );
        sleep(ms(100)).await;
        drop(held);
        drop(client.lock("a").wait(ms(1600)).await.unwrap());
    });
}

#[test]
fn an_undo_is_not_retried_after_config() {
    play(USUAL, async |world| {
        outage(world, ms(60_000), Fate::Refused(Failure::Config));
        assert_eq!(
            kind(world.clients[0].lock("a").await),
            Some(ErrorKind::Config)
        );
        sleep(ms(10)).await;
        assert_eq!(world.engines[0].contents(), []);
    });
}

#[test]
fn callers_that_have_given_up_on_a_failing_store_leave_a_bounded_number_of_undos() {
    const CALLS: usize = 10_000;
    play(USUAL, async |world| {
        outage(world, ms(5), Fate::Refused(Failure::Unknown));
        let call = |n: usize| tokio::spawn(world.clients[0].try_lock(n.to_string()).into_future());
        for outcome in join_all((0..CALLS).map(call)).await {
            assert_eq!(kind(outcome.unwrap()), Some(ErrorKind::Unavailable));
        }
        sleep(ms(4)).await;
        assert!(
            (1..=8192).contains(&size(world, "releases")),
            "{}",
            size(world, "releases")
        );
    });
}

#[test]
fn callers_that_have_given_up_on_a_silent_store_leave_a_window_of_requests() {
    const WINDOW: usize = 16;
    let abilities = Abilities {
        window: WINDOW,
        ..USUAL.abilities
    };
    play(Setup { abilities, ..USUAL }, async |world| {
        outage(world, ms(1000), Fate::RequestLost);
        let client = &world.clients[0];
        let call = |n: usize| timeout(ms(10), client.lock(n.to_string()));
        assert!(
            join_all((0..2000).map(call))
                .await
                .iter()
                .all(Result::is_err)
        );
        for (collection, size) in world.engines[0].contents() {
            assert!(size <= 3 * WINDOW, "{size} {collection}");
        }
        drop(client.lock("a").await.unwrap());
    });
}

#[test]
fn after_a_panic_in_the_engine_holders_are_told_and_calls_fail() {
    play(USUAL, async |world| {
        let client = &world.clients[0];
        let (held, waited, ()) = tokio::join!(
            biased;
            client.lock("a").run(work(ms(9000))),
            client.lock("a").wait_forever(),
            sleep(ms(10)).map(|()| world.engines[0].inject_panic()),
        );
        assert_eq!(elapsed(), ms(10));
        assert!(held.clone().unwrap_err().to_string().contains("panic"));
        let outcomes = [kind(held), kind(waited), kind(client.lock("b").await)];
        let expected = [ErrorKind::Lost, ErrorKind::Closed, ErrorKind::Closed];
        assert_eq!(outcomes, expected.map(Some));
        client.shutdown(ms(1000)).await;
        // Its lease is left to expire.
        world.stores[0].protocol.lock().done(Owner(1));
    });
}

#[test]
fn a_holder_and_a_waiter_outlast_the_burst_of_keys_that_they_came_after() {
    play(USUAL, async |world| {
        let client = &world.clients[0];
        let burst = join_all((0..3000).map(|n| client.lock(n.to_string()).into_future())).await;
        let lock = || client.lock("a").ttl(ms(300));
        let (held, refused, served, ()) = tokio::join!(
            biased;
            lock().run(work(ms(2000))),
            lock().wait(ms(1000)),
            lock().run(async {}),
            sleep(ms(100)).map(|()| drop(burst)),
        );
        let outcomes = [kind(held), kind(refused), kind(served)];
        assert_eq!(outcomes, [None, Some(ErrorKind::Busy), None]);
    });
}

#[test]
fn a_caller_sends_for_itself_only_while_nothing_is_in_flight() {
    let abilities = Abilities {
        inline: true,
        ..USUAL.abilities
    };
    play(Setup { abilities, ..USUAL }, async |world| {
        // Makes a call, and says whether its first poll sent the acquire.
        let caller_sends = async || {
            sleep(ms(5)).await;
            let mut call = pin!(world.clients[0].lock("a").run(async {}));
            assert!(poll_immediate(&mut call).await.is_none());
            let has_sent = size(world, "acquires due") == 0;
            call.await.unwrap();
            has_sent
        };
        assert!(caller_sends().await);

        // Another call's acquire is in flight for 100 ms, and later its first poll.
        let _held = world.clients[1].lock("b").await.unwrap();
        for window in ["acquires in flight", "polls in flight"] {
            script(world, Verb::Acquire, &[Fate::SlowReply(ms(100))]);
            if window == "acquires in flight" {
                let waiter = world.clients[0].lock("b").wait(ms(5000));
                world.spawn(waiter.into_future().map(drop));
            }
            while size(world, window) == 0 {
                sleep(ms(1)).await;
            }
            assert!(!caller_sends().await, "{window}");
        }
        world.join().await;
        assert!(caller_sends().await);
    });
}

#[test]
fn a_single_try_behind_a_waiter_that_sleeps_until_its_next_poll_is_busy_at_once() {
    play(USUAL, async |world| {
        let lock = || world.clients[0].lock("a");
        // The plain waiter is refused before the fair one holds, and `min_hold` then keeps it asleep.
        let fair = lock().fair(true).min_hold(ms(2000)).run(work(ms(10)));
        let plain = lock().run(async {});
        let single_try = async {
            sleep(ms(50)).await;
            let outcome = timeout(ms(10), lock().wait(ms(0)).run(async {})).await;
            assert_eq!(outcome.map(kind), Ok(Some(ErrorKind::Busy)));
        };
        let (fair, plain, ()) = tokio::join!(biased; fair, plain, single_try);
        assert_eq!((kind(fair), kind(plain)), (None, None));
    });
}
