//! The SQL stores decide each case of the admission rule as the rule does.

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, Retry};
use lock_tests::Mode;
use lock_tests::admission::{Asks, CASES, Case, Outcome, Stored, Waiter, Who, other_owner};
use lock_tests::wait::PATIENCE;

use crate::database::Database;

on! { [mysql, mysql_row, postgres]:
    each_case_is_decided_for_a_caller_that_will_not_wait,
    each_case_is_decided_for_a_caller_that_queues,
}

/// A time that is centuries away.
const NEVER: u64 = 9_000_000_000_000_000;

/// The id that the client's next owner will have.
async fn next_owner(db: &Database, client: &LockClient) -> String {
    let guard = client.lock("probe").await.unwrap();
    let owner = db.query("SELECT owner FROM lock_leases WHERE name='lock:probe'");
    guard.release().await.unwrap();
    let (id, number) = owner[0][0].split_once('-').unwrap();
    format!("{id}-{}", number.parse::<u64>().unwrap() + 1)
}

const NO_LIMIT: u64 = (1 << 53) - 1;

/// Writes the case's state in the stored format of the manual. No token is above `token`, which is
/// that of every holder.
fn arrange(db: &Database, case: &Case, key: &str, asker: &str, token: u64) {
    let id = |who, number, asks| match who {
        Who::Asker => asker.to_owned(),
        Who::Other => other_owner(100 + number, asks),
    };
    let is_live = |stored: &Stored| !matches!(stored, Stored::Expired(..));
    let ends = if case.stored.iter().any(is_live) {
        NEVER
    } else {
        1
    };
    const X: Asks = Asks::Exclusive;
    let lease = match *case.stored {
        [] if case.queue.is_empty() => None,
        // A key with waiters keeps its row when it is released.
        [] => Some((1, String::new(), 0)),
        [Stored::Held(who, X) | Stored::Expired(who, X)] => Some((1, id(who, 0, X), ends)),
        [Stored::Kept(_, X)] => Some((1, String::new(), NEVER)),
        [Stored::Foreign] => Some((2, other_owner(0, X), 0)),
        _ => Some((1, "several".to_owned(), ends)),
    };
    let queued_until = if case.queue.is_empty() { 0 } else { NEVER };
    let mut rows = vec![match lease {
        Some((format, owner, expires_at)) => format!(
            "INSERT INTO lock_leases VALUES \
             ('lock:{key}',{format},'{owner}','1@host',{token},1,{expires_at},{queued_until})"
        ),
        // The key's last row was swept.
        None => format!("UPDATE lock_sweeps SET token_floor={token}"),
    }];
    for (waiter, joined_at) in case.queue.iter().zip(1..) {
        let (owner, expires_at) = match waiter {
            Waiter::Asker => (asker.to_owned(), NEVER),
            Waiter::Live(asks) => (other_owner(joined_at, *asks), NEVER),
            Waiter::Dead(asks) => (other_owner(joined_at, *asks), 1),
        };
        rows.push(format!(
            "INSERT INTO lock_waiters VALUES ('lock:{key}','{owner}',1,{joined_at},{expires_at})"
        ));
    }
    // An exclusive owner must do without these rows, as its user may have no right to them.
    for (number, stored) in case.stored.iter().enumerate().filter(|_| case.asks != X) {
        let (who, asks, kept, ends) = match *stored {
            Stored::Held(_, X) | Stored::Expired(_, X) | Stored::Kept(_, X) => continue,
            Stored::Foreign => continue,
            Stored::Held(who, asks) => (who, asks, 0, NEVER),
            Stored::Expired(who, asks) => (who, asks, 0, 1),
            Stored::Kept(who, asks) => (who, asks, 1, NEVER),
        };
        let (owner, mode) = (id(who, number, asks), Mode::from(asks));
        let (weight, limit) = (mode.weight(), mode.limit().map_or(NO_LIMIT, u64::from));
        rows.push(format!(
            "INSERT INTO lock_holders VALUES \
             ('lock:{key}','{owner}',1,'1@host',{token},{weight},{limit},{kept},{ends},'')"
        ));
    }
    db.query(&rows.join(";"));
}

async fn assert_each_case(db: &Database, wait: Duration) {
    let client = db.client().await;
    db.await_count("lock_sweeps", 1).await;
    // This makes `lock_holders`, except in row mode, which has only the plain lock.
    let has_modes = client
        .lock("probe")
        .shared(true)
        .run(async {})
        .await
        .is_ok();
    assert_eq!(has_modes, client.store_name() != "mysql-row");
    let applies = |case: &&Case| has_modes || case.asks == Asks::Exclusive;
    for (case, number) in CASES.iter().filter(applies).zip(0..) {
        let mode = Mode::from(case.asks);
        // Far ahead of the clock, and of every earlier case's token that a sweep may have seen.
        let token = (1 << 52) + 1000 * number;
        let key = format!("k{number}");
        let asker = next_owner(db, &client).await + &mode.suffix();
        arrange(db, case, &key, &asker, token);

        let once = Retry::fixed(PATIENCE).max_attempts(1);
        let outcome = match mode.ask(client.lock(&key)).wait(wait).retry(once).await {
            Ok(guard) => {
                let granted = guard.fencing_token();
                assert!(granted >= token, "{case:?}");
                let table = match mode {
                    Mode::Exclusive => "lock_leases",
                    _ => "lock_holders",
                };
                let own = format!("name='lock:{key}' AND owner='{asker}'");
                let stored = db.query(&format!("SELECT token FROM {table} WHERE {own}"));
                assert_eq!(stored, [[granted.to_string()]], "{case:?}");
                // A late copy of its acquire could revive a holder whose room has been given away.
                let expired = format!("lock_holders WHERE name='lock:{key}' AND expires_at=1");
                assert!(
                    mode == Mode::Exclusive || db.count(&expired) == 0,
                    "{case:?}"
                );
                guard.release().await.unwrap();
                if granted == token {
                    Outcome::SameGrant
                } else {
                    Outcome::NewGrant
                }
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Busy, "{case:?}: {error}");
                Outcome::Refused
            }
        };
        assert_eq!(outcome, case.outcome, "{case:?}");
    }
}

async fn each_case_is_decided_for_a_caller_that_will_not_wait(db: Database) {
    assert_each_case(&db, Duration::ZERO).await;
}

async fn each_case_is_decided_for_a_caller_that_queues(db: Database) {
    assert_each_case(&db, PATIENCE).await;
}
