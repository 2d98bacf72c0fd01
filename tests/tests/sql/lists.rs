//! Long lists of keys, whose rows take many round trips and are locked by others much of the time.

use std::time::Duration;

use futures_util::future::join_all;
use lock_tests::wait::eventually;

use crate::database::{Database, assert_unavailable};
use crate::tap::Tap;

on! { [mysql, postgres]:
    a_renewal_waits_for_all_the_rows_that_are_locked_for_a_moment,
    a_row_that_stays_locked_fails_no_renewal_that_waits_beside_it,
    a_list_is_downgraded_in_batches,
    a_row_that_stays_locked_holds_up_no_other_downgrade,
}

const HOUR: Duration = Duration::from_secs(3600);

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|key| format!("k{key:04}")).collect()
}

/// On MySQL, a lease that is as good as new counts as renewed.
fn age_leases(db: &Database) {
    db.query("UPDATE lock_leases SET expires_at=expires_at-60000000");
    db.query("UPDATE lock_holders SET expires_at=expires_at-60000000");
}

async fn await_wait_for_row(db: &Database) {
    let waiting = db.pick(
        "information_schema.processlist WHERE db=DATABASE() AND state='Update'",
        "pg_stat_activity WHERE datname=current_database() AND wait_event_type='Lock'",
    );
    eventually("a renewal to wait", async || db.count(waiting) > 0).await;
}

async fn a_renewal_waits_for_all_the_rows_that_are_locked_for_a_moment(db: Database) {
    let client = db.client().await;
    client.diagnose().await.unwrap();
    let list = client.lock_all(keys(128)).shared(true).ttl(HOUR);
    let list = list.await.unwrap();
    age_leases(&db);
    let mut program = db.session().await;
    program
        .run("BEGIN; SELECT 1 FROM lock_leases FOR UPDATE")
        .await;
    let unlock = async {
        await_wait_for_row(&db).await;
        // The renewals may go in several batches, and the later ones should meet the lock too.
        tokio::time::sleep(Duration::from_millis(300)).await;
        drop(program);
    };
    let (renewed, ()) = tokio::join!(list.refresh(), unlock);
    renewed.unwrap();
}

async fn a_row_that_stays_locked_fails_no_renewal_that_waits_beside_it(db: Database) {
    let client = db.client().await;
    client.diagnose().await.unwrap();
    let read = |key| client.lock(key).shared(true).ttl(HOUR).into_future();
    let guards = join_all(keys(4).into_iter().map(read)).await;
    let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
    age_leases(&db);
    let (mut stuck, mut brief) = (db.session().await, db.session().await);
    let lock = |key| format!("BEGIN; SELECT 1 FROM lock_leases WHERE name='lock:{key}' FOR UPDATE");
    stuck.run(&lock("k0000")).await;
    brief.run(&lock("k0003")).await;
    let renewals = join_all(guards.iter().map(|guard| guard.refresh()));
    let unlock = async {
        await_wait_for_row(&db).await;
        drop(brief);
    };
    let (mut renewed, ()) = tokio::join!(renewals, unlock);
    assert_unavailable(renewed.remove(0), "another transaction");
    assert!(renewed.iter().all(Result::is_ok), "{renewed:?}");
}

async fn a_list_is_downgraded_in_batches(db: Database) {
    let tap = Tap::start(&db, db.port()).await;
    let client = tap.client(&db).await;
    let list = client.lock_all(keys(256)).ttl(HOUR).await.unwrap();
    let before = tap.statements();
    let list = list.downgrade().await.unwrap();
    let sent = tap.statements() - before;
    assert!(sent < 256, "{sent}");
    assert_eq!(db.count("lock_holders WHERE owner LIKE '%.s'"), 256);
    assert_eq!(db.count("lock_leases WHERE owner='several'"), 256);
    list.refresh().await.unwrap();
}

async fn a_row_that_stays_locked_holds_up_no_other_downgrade(db: Database) {
    let client = db.client().await;
    client.diagnose().await.unwrap();
    let lock = |key| client.lock(key).ttl(HOUR).into_future();
    let guards = join_all(keys(4).into_iter().map(lock)).await;
    let mut stuck = db.session().await;
    let lock = "BEGIN; SELECT 1 FROM lock_leases WHERE name='lock:k0001' FOR UPDATE";
    stuck.run(lock).await;
    let _readers = join_all(guards.into_iter().map(|guard| guard.unwrap().downgrade())).await;
    assert_eq!(db.count("lock_leases WHERE owner='several'"), 3);
}
