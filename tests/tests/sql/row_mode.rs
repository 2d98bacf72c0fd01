//! How `?mode=row` differs from the lease table.

use std::time::Duration;

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::proxy::{Direction, Flow};
use lock_tests::wait::{PATIENCE, eventually};

use crate::database::{Database, assert_busy, connect, cycle, hand_over, spawn_waiter};

on! { [mysql_row]:
    the_row_is_locked_for_just_as_long_as_the_lock_is_held,
    a_row_that_is_swept_between_two_calls_is_made_and_locked_again,
    another_programs_row_lock_keeps_us_out_and_holds_up_no_sweep,
    the_lock_outlasts_a_jump_of_the_clock,
    the_two_modes_exclude_each_other,
    a_dropped_connection_is_a_loss_and_admits_nobody_early,
    a_silent_holders_row_is_freed_with_its_lease,
    force_release_frees_the_row_at_once,
    a_stall_between_the_lease_and_the_row_lowers_no_token,
    callers_beyond_the_limit_wait_for_a_connection,
    more_nested_callers_than_connections_all_finish,
    lists_that_together_exceed_the_limit_all_finish,
    a_list_beyond_the_limit_is_refused_at_once,
    slow_logins_go_side_by_side,
    diagnose_compares_the_limit_with_the_servers,
}

const LOCK_ROW: &str = "SELECT 1 FROM lock_rows WHERE name='lock:k' FOR UPDATE SKIP LOCKED";
const HOUR: Duration = Duration::from_secs(3600);

async fn the_row_is_locked_for_just_as_long_as_the_lock_is_held(db: Database) {
    let client = db.client().await;
    let guard = client.lock("k").await.unwrap();
    assert_eq!(db.count("lock_rows WHERE name='lock:k' AND format=1"), 1);
    assert!(db.query(LOCK_ROW).is_empty());
    let label = "CONCAT('lock:',SHA2(CONCAT(DATABASE(),':',LOWER(HEX('lock:k'))),224))";
    let is_free = format!("SELECT IS_FREE_LOCK({label})");
    assert_eq!(db.number(&is_free), 0);
    db.query(&format!(
        "UPDATE lock_leases SET queued_until={}+3600000000",
        db.now()
    ));
    guard.release().await.unwrap();
    assert_eq!((db.query(LOCK_ROW).len(), db.number(&is_free)), (1, 1));
}

/// The client guesses that a row which it has just unlocked is still there.
async fn a_row_that_is_swept_between_two_calls_is_made_and_locked_again(db: Database) {
    let (client, mut sweeper) = (db.client().await, db.session().await);
    for _ in 0..20 {
        cycle(&client, "k").await;
        sweeper.run("DELETE FROM lock_rows; COMMIT").await;
        let guard = client.try_lock("k").await.unwrap();
        assert_eq!(db.count("lock_rows WHERE name='lock:k'"), 1);
        assert!(db.query(LOCK_ROW).is_empty());
        guard.release().await.unwrap();
    }
}

async fn another_programs_row_lock_keeps_us_out_and_holds_up_no_sweep(db: Database) {
    let client = db.client().await;
    let mut program = db.session().await;
    let lock =
        format!("COMMIT; INSERT IGNORE INTO lock_rows VALUES ('lock:k',1); BEGIN; {LOCK_ROW}");
    eventually("the row", async || program.run(&lock).await == 1).await;
    assert_busy(&client, "k").await;
    assert_eq!(client.inspect("k").await.unwrap(), None);

    cycle(&client, "a").await;
    cycle(&client, "z").await;
    db.await_count("lock_rows", 1).await;

    let waiter = spawn_waiter(&client, "k");
    db.await_count("lock_leases WHERE owner<>''", 1).await;
    assert!(!waiter.is_finished());
    program.run("COMMIT").await;
    waiter.await.unwrap().release().await.unwrap();
}

async fn the_lock_outlasts_a_jump_of_the_clock(db: Database) {
    let (client, rival) = (db.client().await, db.client().await);
    let _guard = client.lock("k").ttl(HOUR).await.unwrap();
    db.query("UPDATE lock_leases SET expires_at=1");
    assert_busy(&rival, "k").await;
}

async fn the_two_modes_exclude_each_other(db: Database) {
    let row = db.client().await;
    let lease = connect(&db.url().replace("mode=row", "mode=lease")).await;
    hand_over(&row, &lease).await;
    hand_over(&lease, &row).await;
}

async fn a_dropped_connection_is_a_loss_and_admits_nobody_early(db: Database) {
    let proxy = db.proxy();
    let (client, rival) = (connect(&db.url_at(proxy.port())).await, db.client().await);
    let guard = client.lock("k").ttl(HOUR).await.unwrap();
    proxy.reset();
    eventually("the row to be free", async || db.query(LOCK_ROW).len() == 1).await;
    assert_busy(&rival, "k").await;

    assert_eq!(guard.refresh().await.unwrap_err().kind(), ErrorKind::Lost);
    drop(guard);
    cycle(&rival, "k").await;
}

async fn a_silent_holders_row_is_freed_with_its_lease(db: Database) {
    let proxy = db.proxy();
    let (client, rival) = (connect(&db.url_at(proxy.port())).await, db.client().await);
    let guard = client.lock("k").ttl(Duration::from_secs(2)).await.unwrap();
    proxy.silence();
    let _next = rival.lock("k").wait(PATIENCE).await.unwrap();
    assert_eq!(guard.check().unwrap_err().kind(), ErrorKind::Lost);
}

async fn force_release_frees_the_row_at_once(db: Database) {
    let (client, operator) = (db.client().await, db.client().await);
    let guard = client.lock("k").ttl(HOUR).await.unwrap();
    let bystander = client.lock("other").await.unwrap();
    assert!(operator.force_release("k").await.unwrap());
    assert!(cycle(&operator, "k").await > guard.fencing_token());
    assert_eq!(guard.refresh().await.unwrap_err().kind(), ErrorKind::Lost);
    bystander.refresh().await.unwrap();
    assert!(!operator.force_release("k").await.unwrap());
}

async fn a_stall_between_the_lease_and_the_row_lowers_no_token(db: Database) {
    let (slow, quick) = (db.client().await, db.client().await);
    // A caller with a lease of an hour waits at a gate before it makes its row.
    let name = &db.name;
    db.query(&format!(
        "CREATE TRIGGER gate BEFORE INSERT ON lock_rows FOR EACH ROW \
         SET @passed=IF(@@wait_timeout>=3600,GET_LOCK('{name}',60),0)"
    ));
    let mut gate = db.session().await;
    gate.run(&format!("DO GET_LOCK('{name}',0)")).await;
    let stalled = tokio::spawn(slow.lock("k").ttl(HOUR).wait(PATIENCE).into_future());
    let at_gate = "information_schema.processlist WHERE db=DATABASE() AND state='User lock'";
    db.await_count(at_gate, 1).await;

    assert!(quick.force_release("k").await.unwrap());
    let token = cycle(&quick, "k").await;
    drop(gate);
    assert!(stalled.await.unwrap().unwrap().fencing_token() > token);
}

async fn callers_beyond_the_limit_wait_for_a_connection(db: Database) {
    let client = connect(&format!("{}&connections=2", db.url())).await;
    let (a, b) = (
        client.lock("a").await.unwrap(),
        client.lock("b").await.unwrap(),
    );
    let error = client.try_lock("c").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("raise `connections`"), "{error}");

    let waiter = spawn_waiter(&client, "d");
    db.await_count("lock_leases WHERE name='lock:d'", 1).await;
    b.refresh().await.unwrap();
    assert!(!waiter.is_finished());
    a.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
}

async fn more_nested_callers_than_connections_all_finish(db: Database) {
    let client = connect(&format!("{}&connections=8", db.url())).await;
    let call = |n: u32| {
        let inner = client.lock(format!("c{n}")).run(async {});
        client
            .lock_all([format!("a{n}"), format!("b{n}")])
            .run(inner)
    };
    for result in join_all((0..30).map(call)).await {
        result.unwrap().unwrap();
    }
}

fn list(name: u32, length: u32) -> impl Iterator<Item = String> {
    (0..length).map(move |key| format!("{name}:{key:02}"))
}

async fn lists_that_together_exceed_the_limit_all_finish(db: Database) {
    let client = db.client().await;
    for (lists, length) in [(4, 20), (3, 40), (2, 64)] {
        let call = |name| client.lock_all(list(name, length)).run(async {});
        for result in join_all((0..lists).map(call)).await {
            result.unwrap();
        }
    }
}

async fn a_list_beyond_the_limit_is_refused_at_once(db: Database) {
    let error = db.client().await.lock_all(list(0, 65)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(error.to_string().contains("`connections`"), "{error}");
    assert_eq!(db.count("lock_leases"), 0);
}

/// Each login takes longer than the 2 s after which the client suspects that one is lost. One after
/// another, they would take more than the whole time-out.
async fn slow_logins_go_side_by_side(db: Database) {
    let proxy = db.proxy();
    let client = LockClient::builder(db.url_at(proxy.port())).timeout(PATIENCE);
    let client = client.connect().await.unwrap();
    proxy.set(Direction::Replies, Flow::Delay(Duration::from_millis(900)));
    let keys = (0..48).map(|number| format!("{number:02}"));
    let request = client.lock_all(keys).ttl(HOUR).wait(Duration::ZERO);
    let _guard = request.await.unwrap();
    assert_busy(&db.client().await, "47").await;
}

async fn diagnose_compares_the_limit_with_the_servers(db: Database) {
    let client = connect(&format!("{}&connections=5000", db.url())).await;
    let findings = client.diagnose().await.unwrap();
    assert!(
        findings.iter().any(|f| f.starts_with("max_connections")),
        "{findings:?}"
    );
}
