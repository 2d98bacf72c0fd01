//! The corners of `lock_holders`.

use std::time::Duration;

use lock_runtime::ErrorKind;
use lock_tests::wait::PATIENCE;

use crate::database::{Database, spawn_waiter};

on! { [mysql, postgres]:
    a_refused_reader_moves_no_token_ahead_of_the_clock,
    a_reader_that_is_ahead_of_its_clients_older_writer_enters,
    each_transaction_on_holders_changes_the_leases_row,
    the_value_of_a_candidate_never_counts_as_a_holder,
}

const HOUR: u64 = 3_600_000_000;

async fn a_refused_reader_moves_no_token_ahead_of_the_clock(db: Database) {
    let client = db.client().await;
    db.await_count("lock_sweeps", 1).await;
    // Readers have had the key for an hour, and a writer is next.
    let now = db.now();
    db.query(&format!(
        "INSERT INTO lock_waiters VALUES ('lock:k','x',1,0,{now}+{HOUR});\
         INSERT INTO lock_leases VALUES ('lock:k',1,'several','',{now}-{HOUR},{HOUR},0,{now}+{HOUR});\
         UPDATE lock_sweeps SET token_floor={now}"
    ));
    let refused = client.try_lock("k").shared(true).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Busy);
    assert_eq!(
        db.count(&format!("lock_leases WHERE token+tokens>{now}")),
        0
    );
}

/// That happens when the writer's first request fails.
async fn a_reader_that_is_ahead_of_its_clients_older_writer_enters(db: Database) {
    let client = db.client().await;
    let _holder = db.client().await.lock("k").shared(true).await.unwrap();
    let _writer = spawn_waiter(&client, "k");
    db.await_count("lock_waiters", 1).await;
    let reader = tokio::spawn(
        client
            .lock("k")
            .shared(true)
            .wait(PATIENCE / 4)
            .into_future(),
    );
    db.await_count("lock_waiters", 2).await;
    db.query("UPDATE lock_waiters SET joined_at=0 WHERE owner LIKE '%.s'");
    drop(reader.await.unwrap().unwrap());
}

/// Group Replication and Galera share no row locks between their members. They make two transactions
/// conflict only if both have changed a row, and to write the value that it has is no change.
async fn each_transaction_on_holders_changes_the_leases_row(db: Database) {
    let client = db.client().await;
    let read = |seconds| {
        let request = client.lock("k").shared(true);
        request.ttl(Duration::from_secs(seconds)).watchdog(false)
    };
    // The lease ends with this reader, whatever the others do.
    let _longest = read(3600).await.unwrap();
    let lease = || db.query("SELECT * FROM lock_leases");
    let (mut last, mut unchanged) = (lease(), Vec::new());
    let mut note = |step| {
        if std::mem::replace(&mut last, lease()) == last {
            unchanged.push(step);
        }
    };

    let reader = read(600).await.unwrap();
    note("take");
    reader.refresh().await.unwrap();
    note("renewal");
    reader.release().await.unwrap();
    note("release");
    let reader = read(600).min_hold(Duration::from_secs(60)).await.unwrap();
    note("take with min_hold");
    reader.release().await.unwrap();
    note("release with min_hold");
    assert_eq!(unchanged, [""; 0]);
}

async fn the_value_of_a_candidate_never_counts_as_a_holder(db: Database) {
    let client = db.client().await;
    let permit = || client.try_lock("k").limit(2);
    permit().await.unwrap().release().await.unwrap();
    db.query(&format!(
        "DELETE FROM lock_leases;\
         INSERT INTO lock_holders VALUES ('lock:k','x.v',1,'',0,1,1,0,{}+{HOUR},'v')",
        db.now()
    ));
    for guard in [permit().await.unwrap(), permit().await.unwrap()] {
        guard.release().await.unwrap();
    }
    drop(client.try_lock("k").await.unwrap());
}
