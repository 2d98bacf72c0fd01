//! Connections that are closed, silent or stuck.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::LockClient;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::wait::eventually;

use crate::database::{Database, assert_busy, connect, cycle, spawn_waiter};

on! { [mysql, mysql_row, postgres]:
    a_closed_idle_connection_fails_no_call,
    a_client_that_hears_no_reply_keeps_no_row_locked,
}
on! { [mysql, postgres]:
    silent_connections_are_replaced,
    the_sweep_passes_over_rows_that_another_program_has_locked,
    renewals_pass_while_every_acquire_is_stuck,
    requests_that_wait_for_a_connection_share_a_statement,
}
on! { [postgres]: a_connection_that_ends_with_any_error_counts_as_closed }

/// A pooler or a standby can end a session with a code that says nothing about the connection.
async fn a_connection_that_ends_with_any_error_counts_as_closed(db: Database) {
    let client = connect(&format!("{}&options=-c%20exit_on_error%3Don", db.url())).await;
    let _guard = client.lock("k").watchdog(false).await.unwrap();
    db.query(
        "CREATE SEQUENCE tries;\
         CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS \
         $$BEGIN IF nextval('tries')=1 THEN RAISE 'goodbye'; END IF; RETURN NEW; END$$;\
         CREATE TRIGGER fail_once BEFORE UPDATE ON lock_leases \
         FOR EACH ROW EXECUTE FUNCTION fail_once()",
    );
    assert!(client.force_release("k").await.unwrap());
    assert_eq!(db.number("SELECT last_value FROM tries"), 2);
}

async fn a_closed_idle_connection_fails_no_call(db: Database) {
    let proxy = db.proxy();
    let client = connect(&db.url_at(proxy.port())).await;
    cycle(&client, "k").await;
    proxy.reset();
    let _guard = client.try_lock("k").await.unwrap();
}

async fn a_client_that_hears_no_reply_keeps_no_row_locked(db: Database) {
    let proxy = db.proxy();
    let (deaf, rival) = (connect(&db.url_at(proxy.port())).await, db.client().await);
    let guard = deaf.lock("k").await.unwrap();
    // Two connections are open, in case the sweep is using one.
    let _ = tokio::join!(deaf.inspect("k"), deaf.inspect("k"));
    proxy.set(Direction::Replies, Flow::Hold);
    drop(guard);
    cycle(&rival, "k").await;
}

async fn silent_connections_are_replaced(db: Database) {
    let proxy = db.proxy();
    let builder = LockClient::builder(db.url_at(proxy.port())).timeout(Duration::from_secs(3));
    let client = builder.connect().await.unwrap();
    let request = client.lock("held").ttl(Duration::from_secs(60));
    let guard = request
        .renew_every(Duration::from_millis(100))
        .await
        .unwrap();
    guard.refresh().await.unwrap();

    proxy.silence();
    let since = db.number(&format!("SELECT {}", db.now()));
    db.await_count(&format!("lock_leases WHERE expires_at>{since}+60000000"), 1)
        .await;
    cycle(&client, "other").await;
    guard.release().await.unwrap();
}

async fn renewals_pass_while_every_acquire_is_stuck(db: Database) {
    // There is no other client yet, so whatever gets stuck, a sweep too, is one of its connections.
    let client = db.client().await;
    let guard = client.lock("held").await.unwrap();
    let mut session = db.session().await;
    session
        .run(db.pick("LOCK TABLES lock_waiters WRITE", "BEGIN; LOCK lock_waiters"))
        .await;

    let stuck = db.pick(
        "information_schema.processlist WHERE db=DATABASE() AND state LIKE 'Waiting for table%'",
        "pg_stat_activity WHERE datname=current_database() AND wait_event='relation'",
    );
    let mut waiters = Vec::new();
    let one_more = async || {
        let key = format!("k{}", waiters.len());
        db.query(&format!(
            "INSERT INTO lock_leases VALUES ('lock:{key}',1,'rival','',1,1,9000000000000000,0)"
        ));
        waiters.push(spawn_waiter(&client, &key));
        db.count(stuck) >= 3
    };
    eventually("every connection to be stuck", one_more).await;
    guard.refresh().await.unwrap();
    drop(session);
    assert_busy(&db.client().await, "held").await;
}

async fn requests_that_wait_for_a_connection_share_a_statement(db: Database) {
    let proxy = db.proxy();
    let client = connect(&db.url_at(proxy.port())).await;
    proxy.set(Direction::Requests, Flow::Hold);
    let mut calls = Vec::new();
    for key in 0..40 {
        calls.push(spawn_waiter(&client, &format!("k{key}")));
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    proxy.heal();
    let guards = try_join_all(calls).await.unwrap();
    // The takes of one statement read the same time.
    let tokens: HashSet<_> = guards.iter().map(|guard| guard.fencing_token()).collect();
    assert!(tokens.len() < 10, "{tokens:?}");
}

async fn the_sweep_passes_over_rows_that_another_program_has_locked(db: Database) {
    drop(db.client().await);
    for key in ["a", "k", "z"] {
        db.query(&format!(
            "INSERT INTO lock_leases VALUES ('{key}',1,'','',1,1,0,0); \
             INSERT INTO lock_waiters VALUES ('{key}','x',1,0,0)"
        ));
    }
    let mut program = db.session().await;
    let lock = "BEGIN; SELECT 1 FROM lock_leases WHERE name='k' FOR UPDATE; \
                SELECT 1 FROM lock_waiters WHERE name='k' AND owner='x' FOR UPDATE";
    assert_eq!(program.run(lock).await, 2);

    let _sweeper = db.client().await;
    db.await_count("lock_leases", 1).await;
    db.await_count("lock_waiters", 1).await;
    program.run("COMMIT").await;
    db.await_count("lock_leases", 0).await;
}
