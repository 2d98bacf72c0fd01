//! Scripted scenarios of many callers of one client on one key.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::cases::{USUAL, kind, outage, play, work};
use super::faults::Fate;
use super::modes::UNORDERED;
use super::setup::Setup;
use super::time::{elapsed, ms};
use crate::contract::Failure;
use crate::{ErrorKind, Retry};

#[test]
fn the_readers_of_a_hot_key_need_one_grant_for_many_calls() {
    for setup in [USUAL, UNORDERED] {
        play(setup, async |world| {
            let read = async |_| {
                let mut tokens = Vec::new();
                while elapsed() < ms(100) {
                    let guard = world.clients[0].lock("a").shared(true).await.unwrap();
                    tokens.push(guard.fencing_token());
                    work(ms(1)).await;
                    guard.release().await.unwrap();
                }
                tokens
            };
            let tokens = join_all((0..64).map(read)).await.concat();
            let (calls, grants) = (tokens.len(), tokens.iter().collect::<BTreeSet<_>>().len());
            assert!(grants < calls / 10, "{grants} grants for {calls} calls");
        });
    }
}

#[test]
fn hot_readers_keep_a_writer_waiting_for_their_fresh_grant_and_one_body_at_most() {
    for (setup, writer) in [(USUAL, 0), (USUAL, 1), (UNORDERED, 0), (UNORDERED, 1)] {
        play(setup, async |world| {
            // Their bodies differ in length, so that the key is never free by itself.
            let read = async |number: u64| {
                while elapsed() < ms(1000) {
                    let call = world.clients[0].lock("a").shared(true);
                    call.run(work(ms(10 + number % 11))).await.unwrap();
                }
            };
            let write = async {
                while elapsed() < ms(900) {
                    sleep(ms(53)).await;
                    let called = elapsed();
                    let entered = world.clients[writer].lock("a").run(async { elapsed() });
                    let waited = entered.await.unwrap() - called;
                    assert!(waited <= ms(20 + 5 + 8), "{waited:?}");
                }
            };
            tokio::join!(biased; join_all((0..64).map(read)), write);
        });
    }
}

#[test]
fn brief_permits_of_a_hot_key_pass_on_within_their_limit_and_let_others_in() {
    for setup in [USUAL, UNORDERED] {
        play(setup, async |world| {
            let (inside, tokens) = (Cell::new(0), RefCell::new(Vec::new()));
            let visit = async || {
                assert!(inside.replace(inside.get() + 1) < 2, "one too many");
                tokens
                    .borrow_mut()
                    .push(crate::current().unwrap().fencing_token());
                work(ms(1)).await;
                inside.set(inside.get() - 1);
            };
            let crowd = join_all((0..32).map(async |_| {
                while elapsed() < ms(500) {
                    world.clients[0]
                        .lock("a")
                        .limit(2)
                        .run(visit())
                        .await
                        .unwrap();
                }
            }));
            let others = async {
                sleep(ms(300)).await;
                let tried = world.clients[0].try_lock("a").limit(2).await;
                assert_eq!(kind(tried), Some(ErrorKind::Busy));
                let rival = world.clients[1].lock("a").limit(2).wait(ms(100));
                rival.run(visit()).await.unwrap();
            };
            tokio::join!(biased; crowd, others);
            let tokens = tokens.into_inner();
            let grants = tokens.iter().collect::<BTreeSet<_>>().len();
            assert!(grants < tokens.len() / 2, "{grants} of {}", tokens.len());
        });
    }
}

#[test]
fn a_permit_that_never_asked_the_store_is_busy_when_its_wait_ends() {
    let timeout = ms(20);
    play(Setup { timeout, ..USUAL }, async |world| {
        let crowd = (0..200).map(async |number| {
            while elapsed() < ms(1000) {
                let call = world.clients[0].lock("a").limit(2).wait(ms(30 + number));
                let refusal = kind(call.run(work(ms(1))).await);
                assert!(
                    refusal.is_none_or(|kind| kind == ErrorKind::Busy),
                    "{refusal:?}"
                );
            }
        });
        join_all(crowd).await;
    });
}

/// The hold ends at each point of the waiter's first request, which is refused or fails.
#[test]
fn asking_for_a_place_behind_a_local_holder_costs_no_attempt_and_no_pause() {
    for (setup, has_outage) in [(USUAL, false), (USUAL, true), (UNORDERED, false)] {
        for hold in (17..27).chain([2000]) {
            play(setup, async |world| {
                let client = &world.clients[0];
                let holder = client.lock("a").run(work(ms(hold)));
                let waiter = async {
                    sleep(ms(10)).await;
                    if has_outage && hold > 22 {
                        outage(world, ms(13), Fate::Refused(Failure::NotApplied));
                    }
                    let retry = Retry::fixed(ms(10_000)).max_attempts(1);
                    client.lock("a").retry(retry).run(async { elapsed() }).await
                };
                let (_, entered) = tokio::join!(biased; holder, waiter);
                assert!(entered.unwrap() < ms(hold + 20));
            });
        }
    }
}
