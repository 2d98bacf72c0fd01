//! Random schedules by the thousand, and the controls that show that they can fail.

use std::collections::BTreeSet;
use std::env;
use std::sync::Arc;

use tokio::time::sleep;

use super::caller::Caller;
use super::cases::USUAL;
use super::faults::{Faults, Flaw, LONGEST_DELAY};
use super::journal::{Journal, Rule, note, require, saw};
use super::ledger::{Claim, TRANSIT};
use super::plan::{CallPlan, Habits, KEYS, LONGEST_CANCEL_DELAY, LONGEST_MIN_HOLD};
use super::random::{one_in, pick};
use super::setup::Setup;
use super::time::{self, ms};
use super::world::{World, simulate};
use crate::contract::Abilities;
use crate::engine::Moment;
use crate::mode::Mode;

const DEFAULT_SEEDS: u64 = 2500;

#[derive(Clone, Copy)]
enum Sort {
    Calm,
    Faulty,
    Flawed(Flaw),
}

fn run(sort: Sort, seed: u64, with_history: bool) -> Journal {
    let setup = || Setup {
        clients: pick(&[1, 2, 2, 3]),
        abilities: Abilities {
            batch: pick(&[1, 2, 256]),
            window: pick(&[1, 3, 4096]),
            polls: pick(&[1, 4096]),
            renewals: pick(&[1, 4096]),
            ordered: one_in(2),
            inline: seed.is_multiple_of(2),
            ..USUAL.abilities
        },
        pushed: !one_in(4),
        latency: pick(&[0, 1, 3]),
        leases: pick(&[(ms(0), ms(60_000)), (ms(150), LONGEST_MIN_HOLD)]),
        timeout: ms(pick(&[200, 1000])),
        unavailable_after: one_in(4).then(|| ms(150)),
        calm_from: matches!(sort, Sort::Faulty)
            .then(|| Moment::START + ms(pick(&[100, 600, 2000]))),
        flaw: match sort {
            Sort::Flawed(flaw) => Some(flaw),
            Sort::Calm | Sort::Faulty => None,
        },
    };
    let has_hot_key = seed % 5 == 4 && !matches!(sort, Sort::Flawed(_));
    simulate(seed, with_history, setup, async |world| {
        schedule(world, has_hot_key).await
    })
}

async fn schedule(world: &Arc<World>, has_hot_key: bool) {
    let setup = world.server.setup;
    if let Some(until) = setup.calm_from {
        for store in &world.stores {
            *store.faults.lock() = Faults::random(until);
            note(format_args!("{:?}", store.faults.lock()));
        }
    }
    let habits = if has_hot_key {
        Habits::of_hot_key()
    } else {
        Habits::random()
    };
    if has_hot_key {
        for number in 100..100 + 20 * setup.clients {
            let caller = Caller::root(world.clone(), number % setup.clients, number);
            world.spawn(caller.call(CallPlan::brief(&habits)));
            if one_in(3) {
                sleep(ms(1)).await;
            }
        }
    }
    for number in 0..fastrand::usize(2..10) {
        let client = fastrand::usize(..setup.clients);
        match fastrand::u8(..40) {
            0 | 1 => world.spawn(force(world.clone(), client)),
            2 => world.spawn(shut_down(world.clone(), client)),
            _ => world.spawn(Caller::root(world.clone(), client, number).call(habits.plan(0))),
        }
        if one_in(2) {
            sleep(ms(pick(&[1, 2, 5, 30, 120]))).await;
        }
    }
    world.join().await;

    match setup.calm_from {
        Some(calm) => sleep((calm + LONGEST_DELAY).since(time::now())).await,
        None if world.is_meddled_with() => {}
        None => check_all_released(world).await,
    }
    check_service_resumes(world).await;
}

async fn force(world: Arc<World>, client: usize) {
    world.meddle();
    let freed = world.clients[client].force_release(KEYS[0]).await;
    note(format_args!("client {client}: forced: {freed:?}"));
    if freed.is_ok_and(|freed| freed) {
        saw("a forced release");
    }
}

async fn shut_down(world: Arc<World>, client: usize) {
    world.meddle();
    let (since, grace) = (time::now(), ms(pick(&[0, 50, 1000])));
    note(format_args!("client {client}: shuts down within {grace:?}"));
    world.clients[client].shutdown(grace).await;
    let took = time::now().since(since);
    let in_time = took <= grace + world.server.setup.timeout;
    require(
        Rule::Bounded,
        in_time,
        format_args!("a shutdown took {took:?}"),
    );
}

/// With no fault, no lock is left to expire.
async fn check_all_released(world: &World) {
    sleep(LONGEST_MIN_HOLD.max(LONGEST_CANCEL_DELAY) + TRANSIT).await;
    let left = KEYS.iter().find_map(|key| world.server.lease(key));
    require(
        Rule::NothingLeft,
        left.is_none(),
        format_args!("{left:?} is still held"),
    );
}

async fn check_service_resumes(world: &World) {
    let open = (0..world.clients.len()).filter(|client| !world.engines[*client].is_closed());
    for client in open {
        // The ledger must know of this call too, since a wake-up can have its lease renewed.
        let claim = Claim {
            path: Vec::new(),
            client,
            since: time::now(),
            mode: Mode::Exclusive,
            plain_wait: false,
            fair: false,
            min_hold: None,
            cancels: true,
            handle: None,
        };
        let number = world.server.ledger.lock().claim(KEYS[0], claim);
        let request = world.clients[client].lock(KEYS[0]).wait(ms(15_000));
        let served = request.run(async {}).await;
        world.server.ledger.lock().unclaim(KEYS[0], number);
        require(
            Rule::Progress,
            served.is_ok(),
            format_args!("after it all: {served:?}"),
        );
    }
}

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a number")),
    )
}

/// Runs many schedules, which between them must have `reached` certain things.
fn explore(sort: Sort, test: &str, reached: &[&str]) {
    if let Some(seed) = number_in("LOCK_SIM_SEED") {
        let journal = run(sort, seed, true);
        return assert!(journal.broken.is_empty(), "\n{journal}");
    }
    let mut seen = BTreeSet::new();
    for seed in 0..number_in("LOCK_SIM_SEEDS").map_or(DEFAULT_SEEDS, |n| n.max(DEFAULT_SEEDS)) {
        let journal = run(sort, seed, false);
        assert!(
            journal.broken.is_empty(),
            "\n{journal}Replay it with: LOCK_SIM_SEED={seed} cargo test -p lock-runtime --lib {test}"
        );
        seen.extend(journal.seen);
    }
    let everywhere = [
        "a result",
        "a panic",
        "a re-entry",
        "a local turn",
        "a refresh",
        "a forced release",
        "a cancelled wait",
        "a cancelled body",
        "a cancelled release",
        "a renewal within a delay",
        "a sibling after a delay",
        "readers together",
        "a reader that joins a grant",
        "a permit that is passed on",
        "permits together",
        "shared children side by side",
        "a downgrade",
        "a leader",
        "a request to stop",
        "Deadlock",
        "Busy",
        "Lost",
        "Closed",
    ];
    for sort in everywhere.iter().chain(reached) {
        assert!(seen.contains(sort), "no schedule had {sort}");
    }
}

#[test]
fn the_promises_hold_without_faults() {
    explore(Sort::Calm, "hold_without_faults", &["fair calls in turn"]);
}

#[test]
fn the_promises_hold_under_faults() {
    let reached = [
        "Unavailable",
        "Config",
        "an owner forgotten",
        "a second term",
    ];
    explore(Sort::Faulty, "hold_under_faults", &reached);
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    let history = |seed| run(Sort::Faulty, seed, true).history.unwrap();
    let histories: Vec<_> = (0..30).map(history).collect();
    for (seed, first) in (0..).zip(&histories) {
        assert_eq!(*first, history(seed), "seed {seed}");
    }
    let distinct: BTreeSet<_> = histories.iter().collect();
    assert_eq!(distinct.len(), histories.len());
}

fn is_caught(flaw: Flaw, rule: Rule) -> bool {
    let mut broken = (0..100).flat_map(|seed| run(Sort::Flawed(flaw), seed, false).broken);
    broken.any(|(broken, _)| broken == rule)
}

#[test]
fn a_store_that_grants_twice_is_caught() {
    assert!(is_caught(Flaw::GrantsTwice, Rule::Exclusion));
}

#[test]
fn a_store_that_admits_one_too_many_is_caught() {
    assert!(is_caught(Flaw::AdmitsOneTooMany, Rule::Exclusion));
}

#[test]
fn a_store_that_feigns_renewals_is_caught() {
    assert!(is_caught(Flaw::FeignsRenewals, Rule::Leased));
}

#[test]
fn a_store_that_feigns_releases_is_caught() {
    assert!(is_caught(Flaw::FeignsReleases, Rule::NothingLeft));
}
