//! The lock tables are dropped under running clients.

use std::future::pending;
use std::time::Duration;

use lock_runtime::{LockClient, LockHandle};
use lock_tests::Form;
use lock_tests::wait::{PATIENCE, eventually};
use tokio::sync::mpsc;

use crate::database::{Database, assert_unavailable, connect};

on! { [mysql, mysql_row, postgres]:
    a_campaign_and_its_observer_go_on,
    each_table_is_made_again,
    a_user_who_may_not_make_them_waits,
}
on! { [mysql, postgres]:
    no_rival_enters_while_a_holder_can_still_count_on_its_lease,
    tokens_that_were_ahead_of_the_clock_keep_rising,
}

const TTL: Duration = Duration::from_secs(3);

fn drop_tables(db: &Database) {
    db.query("DROP TABLE IF EXISTS lock_leases,lock_waiters,lock_sweeps,lock_holders,lock_rows");
}

/// Takes and frees a lock, and gives its token.
async fn brief_cycle(client: &LockClient) -> u64 {
    let guard = client.lock("k").ttl(TTL).wait(PATIENCE).await.unwrap();
    guard.fencing_token()
}

async fn a_campaign_and_its_observer_go_on(db: Database) {
    let (client, watcher) = (db.client().await, db.client().await);
    let (began, mut terms) = mpsc::unbounded_channel();
    let lead = |lock: LockHandle| {
        began.send(lock.fencing_token()).unwrap();
        pending::<()>()
    };
    let campaign = client.leader("k").value("v").ttl(TTL).run(lead);
    let watch = async {
        let first = terms.recv().await.unwrap();
        let mut observer = watcher.observe("k");
        observer.next().await.unwrap();
        drop_tables(&db);
        let is_new = |leader: lock_runtime::Leader| leader.fencing_token() > first;
        while !observer.next().await.unwrap().is_some_and(is_new) {}
        assert!(terms.recv().await.unwrap() > first);
    };
    tokio::select! {
        ended = campaign => panic!("the campaign ended: {ended:?}"),
        watched = tokio::time::timeout(PATIENCE, watch) => watched.unwrap(),
    }
}

async fn each_table_is_made_again(db: Database) {
    let is_row_mode = db.form == Form::MySqlRow;
    let last = if is_row_mode { "rows" } else { "holders" };
    let lose = async |table| {
        let db = Database::create(db.form);
        let client = db.client().await;
        let lock = || client.lock("k").shared(!is_row_mode).ttl(TTL);
        lock().await.unwrap().release().await.unwrap();
        db.query(&format!("DROP TABLE lock_{table}"));
        drop(lock().wait(PATIENCE).await.unwrap());
        let schema = db.pick("DATABASE()", "'public'");
        let tables = format!("information_schema.tables WHERE table_schema={schema}");
        db.await_count(&tables, 4).await;
    };
    futures_util::future::join_all(["leases", "waiters", "sweeps", last].map(lose)).await;
}

async fn a_user_who_may_not_make_them_waits(db: Database) {
    db.create_user();
    let name = &db.name;
    let grant = db.pick(
        format!("GRANT SELECT,INSERT,UPDATE,DELETE ON {name}.* TO {name}"),
        format!("GRANT ALL ON ALL TABLES IN SCHEMA public TO {name}"),
    );
    if db.is_postgres() {
        db.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    }
    db.client().await.shutdown(Duration::ZERO).await;
    db.query(&grant);
    let client = connect(&db.user_url(db.port())).await;
    let first = brief_cycle(&client).await;

    drop_tables(&db);
    assert_unavailable(client.try_lock("k").ttl(TTL).await, "lock_");
    eventually("the client to try to make them", async || {
        let refusal = client.try_lock("k").ttl(TTL).await.unwrap_err();
        refusal.to_string().contains("CREATE TABLE")
    })
    .await;
    db.client().await.shutdown(Duration::ZERO).await;
    if db.is_postgres() {
        // The rights went with the tables.
        assert_unavailable(client.inspect("k").await, "permission denied");
    }
    db.query(&grant);
    assert!(brief_cycle(&client).await > first);
}

async fn no_rival_enters_while_a_holder_can_still_count_on_its_lease(db: Database) {
    let (client, rival) = (db.client().await, db.client().await);
    // It is longer than the tables take to come back.
    let ttl = Duration::from_secs(10);
    let holder = client.lock("k").ttl(ttl).watchdog(false).await.unwrap();
    drop_tables(&db);
    let _second = rival.lock("k").ttl(ttl).wait(PATIENCE).await.unwrap();
    holder.check().unwrap_err();
}

async fn tokens_that_were_ahead_of_the_clock_keep_rising(db: Database) {
    let client = db.client().await;
    db.query(&format!(
        "INSERT INTO lock_leases VALUES ('lock:k',1,'','',{}+3600000000,1,0,0)",
        db.now()
    ));
    let first = brief_cycle(&client).await;
    drop_tables(&db);
    assert!(brief_cycle(&client).await > first);
}
