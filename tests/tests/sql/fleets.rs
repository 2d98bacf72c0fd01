//! What waiting costs the server, where many clients wait or wait for long.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient, LockError, LockGuard, Retry};
use lock_tests::server::PgBouncer;
use lock_tests::wait::{PATIENCE, eventually};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::database::{Database, POSTGRES, connect, spawn_waiter};
use crate::tap::Tap;

on! { [mysql, mysql_row, postgres]:
    an_idle_candidate_sends_four_statements_a_second_on_one_connection,
    a_waiter_far_back_in_a_moving_queue_only_keeps_its_place,
    a_client_that_comes_straight_back_to_a_queue_overtakes_nobody,
}
on! { [mysql, postgres]:
    a_permit_far_back_in_a_moving_queue_only_keeps_its_place,
    ten_times_the_waiting_readers_read_ten_times_the_bytes,
}
on! { [postgres]:
    an_idle_candidate_is_as_cheap_behind_a_pooler,
    an_idle_candidate_is_as_cheap_with_a_schema,
    an_idle_waiter_is_notified_on_its_only_connection,
    a_permit_in_a_long_and_quick_queue_stops_listening_for_a_while,
}

/// A time that is centuries away.
const NEVER: u64 = 9_000_000_000_000_000;
const WINDOW: Duration = Duration::from_secs(3);

type Waiter = JoinHandle<Result<LockGuard, LockError>>;

/// Gives the key to a holder that sends nothing.
fn hold(db: &Database, key: &str) {
    db.query(&format!(
        "INSERT INTO lock_leases VALUES ('lock:{key}',1,'rival','',1,1,{NEVER},0)"
    ));
}

/// How much `count` rises in a second.
async fn rate(count: impl Fn() -> f64) -> f64 {
    let (began, before) = (Instant::now(), count());
    sleep(WINDOW).await;
    (count() - before) / began.elapsed().as_secs_f64()
}

/// Waits until the tap's one client is as cheap as an idle one must be.
async fn await_idle(tap: &Tap) {
    eventually("four statements a second on one connection", async || {
        let before = tap.proxy.traffic().connections;
        let statements = rate(|| tap.statements() as f64).await;
        let traffic = tap.proxy.traffic();
        eprintln!("{statements:.1} statements a second, {traffic:?}");
        statements <= 4.0 && traffic.open == 1 && traffic.connections == before
    })
    .await;
}

/// The candidate is at the front of the queue, which costs the most.
async fn assert_idle_candidate_is_cheap(db: &Database, server: u16, parameters: &str) {
    let tap = Tap::start(db, server).await;
    let client = connect(&(tap.url(db) + parameters)).await;
    hold(db, "k");
    let candidate = tokio::spawn(async move { client.leader("k").run(async |_| {}).await });
    db.await_count("lock_waiters", 1).await;
    await_idle(&tap).await;

    let now = db.now();
    let kept = format!("lock_waiters WHERE expires_at>{now}");
    db.await_count(&kept, 1).await;
    let marked = format!("lock_leases WHERE queued_until>{now}");
    db.await_count(&marked, 1).await;
    db.query("UPDATE lock_leases SET owner='',expires_at=0");
    let led = timeout(PATIENCE, candidate).await;
    led.unwrap().unwrap().unwrap();
}

async fn an_idle_candidate_sends_four_statements_a_second_on_one_connection(db: Database) {
    assert_idle_candidate_is_cheap(&db, db.port(), "").await;
}

async fn an_idle_candidate_is_as_cheap_behind_a_pooler(db: Database) {
    let pooler = PgBouncer::start(&POSTGRES, &[]);
    assert_idle_candidate_is_cheap(&db, pooler.port(), "").await;
}

async fn an_idle_candidate_is_as_cheap_with_a_schema(db: Database) {
    assert_idle_candidate_is_cheap(&db, db.port(), "&schema=public").await;
}

async fn an_idle_waiter_is_notified_on_its_only_connection(db: Database) {
    let tap = Tap::start(&db, db.port()).await;
    let client = tap.client(&db).await;
    hold(&db, "k");
    // Its own polls would outlast our patience before they used up these attempts.
    let retry = Retry::fixed(Duration::from_secs(1)).max_attempts(300);
    let waiter = tokio::spawn(client.lock("k").wait_forever().retry(retry).into_future());
    await_idle(&tap).await;

    let notify = "SELECT pg_notify('lock_'||left(owner,32),owner) FROM lock_waiters";
    let mut session = db.session().await;
    let wake_until_spent = async {
        while !waiter.is_finished() {
            session.run(notify).await;
        }
    };
    timeout(PATIENCE, wake_until_spent).await.unwrap();
    assert_eq!(waiter.await.unwrap().unwrap_err().kind(), ErrorKind::Busy);
}

/// Puts this many clients into the queue of a held key, and then the given one.
async fn queue_behind(db: &Database, others: u64, client: &LockClient, limit: u32) -> Waiter {
    hold(db, "k");
    let suffix = match limit {
        1 => String::new(),
        _ => format!(".l{limit}w1"),
    };
    let place = |rank| format!("('lock:k','{rank:032}-1{suffix}',1,{rank},{NEVER})");
    let places: Vec<_> = (0..others).map(place).collect();
    let places = places.join(",");
    db.query(&format!("INSERT INTO lock_waiters VALUES {places}"));
    let waiter = tokio::spawn(client.lock("k").limit(limit).wait_forever().into_future());
    db.await_count("lock_waiters", others + 1).await;
    waiter
}

/// Has a client wait behind 200 others, while the front of the queue keeps changing.
async fn assert_cheap_far_back(db: &Database, limit: u32, most_statements: f64) {
    let tap = Tap::start(db, db.port()).await;
    let client = tap.client(db).await;
    let _waiter = queue_behind(db, 200, &client, limit).await;
    let mut session = db.session().await;
    let keep_moving = async {
        for first in 0.. {
            let section = format!(
                "UPDATE lock_leases SET token=token+1;\
                 UPDATE lock_waiters SET joined_at=joined_at+200 WHERE joined_at={first}"
            );
            session.run(&section).await;
            sleep(Duration::from_millis(20)).await;
        }
    };
    let is_cheap = async || {
        let bytes = rate(|| tap.proxy.traffic().reply_bytes as f64);
        let (statements, bytes) = tokio::join!(rate(|| tap.statements() as f64), bytes);
        eprintln!("{statements:.1} statements and {bytes:.0} bytes a second");
        // The 200 places alone have more than 10,000 bytes.
        statements <= most_statements && bytes < 2000.0 * statements
    };
    tokio::select! {
        () = keep_moving => unreachable!(),
        () = eventually("few and short polls", is_cheap) => {}
    }
}

async fn a_waiter_far_back_in_a_moving_queue_only_keeps_its_place(db: Database) {
    assert_cheap_far_back(&db, 1, 4.0).await;
}

/// Five enter at a time, so it is only a fifth as far from the front.
async fn a_permit_far_back_in_a_moving_queue_only_keeps_its_place(db: Database) {
    assert_cheap_far_back(&db, 5, 6.0).await;
}

async fn a_permit_in_a_long_and_quick_queue_stops_listening_for_a_while(db: Database) {
    let client = db.client().await;
    client.diagnose().await.unwrap();
    let _waiter = queue_behind(&db, 250, &client, 5).await;
    // A place that has been extended shows that the client has seen the whole queue.
    let polled = "lock_waiters WHERE joined_at>250 AND expires_at>joined_at+2350000";
    db.await_count(polled, 1).await;
    let since = db.query("SELECT now()").concat().concat();
    db.query("DELETE FROM lock_waiters WHERE joined_at<250");
    let listens_anew = format!(
        "pg_stat_activity WHERE datname=current_database() AND backend_start>'{since}' \
         AND (query LIKE 'LISTEN%' OR query LIKE '%*/NOTIFY%')"
    );
    eventually("a new listener", async || db.count(&listens_anew) > 0).await;
}

/// Such a client takes a place before it has tried the lock.
async fn a_client_that_comes_straight_back_to_a_queue_overtakes_nobody(db: Database) {
    let client = db.client().await;
    let waiter = queue_behind(&db, 2, &client, 1).await;
    db.query("DELETE FROM lock_waiters WHERE joined_at<2; UPDATE lock_leases SET expires_at=0");
    let guard = waiter.await.unwrap().unwrap();
    db.query(&format!(
        "INSERT INTO lock_waiters VALUES ('lock:k','x',1,0,{NEVER});\
         UPDATE lock_leases SET queued_until={NEVER}"
    ));
    guard.release().await.unwrap();
    let waiter = spawn_waiter(&client, "k");
    db.await_count("lock_waiters", 2).await;
    assert_eq!(db.count("lock_leases WHERE owner<>''"), 0);
    db.query("DELETE FROM lock_waiters WHERE owner='x'");
    drop(waiter.await.unwrap());
}

async fn ten_times_the_waiting_readers_read_ten_times_the_bytes(db: Database) {
    let writer = db.client().await;
    let guard = writer.lock_all(["few", "many"]).ttl(PATIENCE * 10);
    let guard = guard.await.unwrap();
    let (few, many, mut readers) = (db.proxy(), db.proxy(), Vec::new());
    for (proxy, key, count) in [(&few, "few", 3), (&many, "many", 30)] {
        for _ in 0..count {
            let client = connect(&db.url_at(proxy.port())).await;
            let reader = client.lock(key).shared(true).wait_forever();
            readers.push(tokio::spawn(reader.into_future()));
        }
    }
    db.await_count("lock_waiters", 33).await;
    eventually("at most 13 times the bytes", async || {
        let (few, many) = tokio::join!(
            rate(|| few.traffic().reply_bytes as f64),
            rate(|| many.traffic().reply_bytes as f64)
        );
        eprintln!("{few:.0} and {many:.0} bytes a second");
        many <= 13.0 * few
    })
    .await;

    guard.release().await.unwrap();
    for reader in timeout(PATIENCE, join_all(readers)).await.unwrap() {
        drop(reader.unwrap().unwrap());
    }
}
