//! Scripted scenarios of readers, permits and leaders.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate, try_join_all};
use tokio::time::sleep;

use super::cases::{USUAL, kind, outage, play, size, work};
use super::faults::Fate;
use super::setup::Setup;
use super::time::{elapsed, ms};
use crate::ErrorKind;
use crate::contract::{Abilities, Failure};

/// A store whose requests can overtake each other, like a database.
pub(super) const UNORDERED: Setup = Setup {
    abilities: Abilities {
        ordered: false,
        ..USUAL.abilities
    },
    ..USUAL
};

#[test]
fn an_outage_is_not_busy_for_a_reader_beside_which_another_has_left() {
    play(USUAL, async |world| {
        let read = || world.clients[0].lock("a").shared(true);
        let first = read().await.unwrap();
        outage(world, ms(100), Fate::Refused(Failure::NotApplied));
        let second = read().retry(crate::Retry::fixed(ms(500))).wait(ms(20));
        let leaves = async {
            sleep(ms(19)).await;
            drop(first);
        };
        let (second, ()) = tokio::join!(biased; second, leaves);
        assert_eq!(kind(second), Some(ErrorKind::Unavailable));
    });
}

#[test]
fn a_stream_of_releases_keeps_no_new_reader_out() {
    play(UNORDERED, async |world| {
        let read = || world.clients[0].lock("a").shared(true);
        // Each release is still unanswered when the next begins.
        outage(world, ms(1000), Fate::SlowReply(ms(3)));
        let stream = join_all((1..500).map(|time| read().run(work(ms(time)))));
        let newcomer = async {
            sleep(ms(50)).await;
            read().run(async { elapsed() }).await.unwrap()
        };
        let (_, entered) = tokio::join!(biased; stream, newcomer);
        assert!(entered < ms(70), "{entered:?}");
    });
}

#[test]
fn readers_with_different_options_enter_in_one_round_trip() {
    play(UNORDERED, async |world| {
        let read = |number: u64| {
            let request = world.clients[0].lock("a").shared(true);
            request.ttl(ms(1000 + number % 2)).into_future()
        };
        let _readers = try_join_all((0..100).map(read)).await.unwrap();
        assert!(elapsed() < ms(10), "{:?}", elapsed());
    });
}

#[test]
fn a_reader_that_is_refused_at_once_sends_no_waiter_to_the_store() {
    play(USUAL, async |world| {
        let client = &world.clients[0];
        let writer = client.lock("a").await.unwrap();
        let mut waiters = pin!(join_all((0..5).map(|_| client.lock("a").run(async {}))));
        assert!(poll_immediate(&mut waiters).await.is_none());
        let tried = client.try_lock("a").shared(true).await;
        assert_eq!(
            (kind(tried), size(world, "owners")),
            (Some(ErrorKind::Busy), 1)
        );
        drop(writer);
        waiters.await;
    });
}

#[test]
fn a_list_that_asks_for_more_than_its_parent_has_waits_for_no_other_key() {
    play(USUAL, async |world| {
        let _busy = world.clients[1].lock("a").await.unwrap();
        let list = world.clients[0].lock_all(["a", "b"]).into_future();
        let nested = world.clients[0].lock("b").shared(true).run(list).await;
        assert_eq!(kind(nested.unwrap()), Some(ErrorKind::Deadlock));
    });
}

#[test]
fn a_shutdown_gives_back_a_term_that_has_yet_to_begin() {
    play(USUAL, async |world| {
        let mut campaign = pin!(world.clients[0].leader("a").run(|_| work(ms(1))));
        assert!(poll_immediate(&mut campaign).await.is_none());
        sleep(ms(10)).await;
        let polled_late = async {
            sleep(ms(10)).await;
            campaign.await
        };
        let ((), ended) = tokio::join!(world.clients[0].shutdown(Duration::ZERO), polled_late);
        assert_eq!(kind(ended), Some(ErrorKind::Closed));
        drop(world.clients[1].try_lock("a").await.unwrap());
    });
}
