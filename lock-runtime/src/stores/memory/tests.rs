//! The table of locks, on a paused clock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, advance};

use super::Table;
use super::lock::{Asker, Claim, Lock, State};
use crate::contract::admission::cases::{Asks, CASES, Case, Outcome, Stored, Waiter, Who};
use crate::contract::{Acquire, Acquired, Context, Owner, Priority, Release};
use crate::key::Key;
use crate::mode::Mode;

const LEASE: Duration = Duration::from_secs(60);
const ONLY: Owner = Owner(1);

fn client() -> Arc<Context> {
    Arc::new(Context::new("", LEASE).0)
}

fn key() -> Key {
    Key::new("order").unwrap()
}

/// Acquires, and gives the token of a grant.
fn ask_as(table: &mut Table, client: &Arc<Context>, owner: Owner, mode: Mode) -> Option<u64> {
    let request = Acquire {
        key: key(),
        owner,
        mode,
        value: None,
        lease: LEASE,
        tokens: 1,
        queue: true,
        priority: Priority::default(),
    };
    match table.acquire(client, &request) {
        Acquired::Granted(grant) => Some(grant.token),
        Acquired::Taken(_) => None,
    }
}

fn ask(table: &mut Table, client: &Arc<Context>, owner: Owner) -> Option<u64> {
    ask_as(table, client, owner, Mode::Exclusive)
}

fn release(table: &mut Table, client: &Context, keep: Option<Duration>) {
    let request = Release {
        key: key(),
        owner: ONLY,
        mode: Mode::Exclusive,
        value: None,
        keep,
    };
    table.release(client, &request);
}

/// Puts a table into the state of a case, and lets the asker ask.
fn outcome(case: &Case) -> Outcome {
    const LAST_TOKEN: u64 = 7;
    let (asker, now, mut lock) = (client(), Instant::now(), Lock::default());
    let owner = |who, mode: Asks| Asker {
        context: if who == Who::Asker {
            asker.clone()
        } else {
            client()
        },
        owner: ONLY,
        mode: mode.into(),
        value: None,
    };
    for stored in case.stored {
        let (asker, state, expires) = match *stored {
            Stored::Held(who, mode) => (owner(who, mode), State::Held(LAST_TOKEN), now + LEASE),
            Stored::Kept(who, mode) => (owner(who, mode), State::Kept(LAST_TOKEN), now + LEASE),
            Stored::Expired(who, mode) => (owner(who, mode), State::Held(LAST_TOKEN), now),
            Stored::Foreign => unreachable!("only this version writes to the table"),
        };
        lock.add(Claim {
            asker,
            state,
            expires,
        });
    }
    for waiter in case.queue {
        match *waiter {
            Waiter::Asker => lock.join(owner(Who::Asker, case.asks), now),
            Waiter::Live(mode) => lock.join(owner(Who::Other, mode), now),
            Waiter::Dead(mode) => lock.join(owner(Who::Other, mode), now - LEASE),
        }
    }
    let mut table = Table::new(LAST_TOKEN);
    table.locks.insert(key().to_string(), lock);
    match ask_as(&mut table, &asker, ONLY, case.asks.into()) {
        Some(LAST_TOKEN) => Outcome::SameGrant,
        Some(token) if token > LAST_TOKEN => Outcome::NewGrant,
        Some(token) => panic!("the token fell to {token}: {case:?}"),
        None => Outcome::Refused,
    }
}

#[tokio::test(start_paused = true)]
async fn the_table_follows_the_admission_rule() {
    advance(LEASE).await;
    for case in CASES.iter().filter(|case| case.stored != [Stored::Foreign]) {
        assert_eq!(outcome(case), case.outcome, "{case:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_was_silent_is_told_of_each_place_that_it_lost() {
    let (table, holder) = (&mut Table::new(0), client());
    let (waiting, mut wakes) = Context::new("", LEASE);
    let (waiting, owners) = (Arc::new(waiting), [1, 2, 3].map(Owner));
    ask(table, &holder, ONLY).unwrap();
    for owner in owners {
        assert_eq!(ask(table, &waiting, owner), None);
    }

    advance(LEASE / 2).await;
    assert_eq!(ask(table, &waiting, owners[0]), None);
    let woken: Vec<_> = std::iter::from_fn(|| wakes.try_recv().ok()).collect();
    assert!(woken.ends_with(&owners[1..]), "{woken:?}");
}

#[tokio::test(start_paused = true)]
async fn one_waiter_keeps_all_the_places_of_its_client() {
    let (table, holder, waiting, later) = (&mut Table::new(0), client(), client(), client());
    ask(table, &holder, ONLY).unwrap();
    for (client, owner) in [(&waiting, ONLY), (&waiting, Owner(2)), (&later, ONLY)] {
        assert_eq!(ask(table, client, owner), None);
    }
    for _ in 0..10 {
        advance(Duration::from_secs(1)).await;
        assert_eq!(ask(table, &waiting, ONLY), None);
        assert_eq!(ask(table, &later, ONLY), None);
    }

    release(table, &holder, None);
    ask(table, &waiting, ONLY).unwrap();
    release(table, &waiting, None);
    assert_eq!(ask(table, &later, ONLY), None);
    ask(table, &waiting, Owner(2)).unwrap();
}
