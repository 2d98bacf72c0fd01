//! The corners of `lock_holders`.

use lock_runtime::ErrorKind;
use lock_tests::wait::PATIENCE;

use crate::database::{Database, spawn_waiter};

on! { [mysql, postgres]:
    a_refused_reader_moves_no_token_ahead_of_the_clock,
    a_reader_that_is_ahead_of_its_clients_older_writer_enters,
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
