//! How many connections a client keeps and makes, when the server stalls or refuses.

use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{Credentials, ErrorKind, LockClient, LockGuard};
use lock_tests::server::{MySql, PgBouncer, Postgres};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Form, Proxy};
use sqlx::{Connection, MySqlConnection};

use crate::database::{Database, PASSWORD, connect, cycle, spawn_waiter};

on! { [mysql, mysql_row, postgres]:
    a_locked_table_leaves_no_backends_behind,
    a_user_at_its_limit_of_connections_backs_off,
    a_user_with_a_wrong_password_backs_off,
    open_connections_carry_every_request_after_a_change_of_password,
}
on! { [mysql]: a_login_that_is_refused_slowly_is_reported }
on! { [mysql, postgres]: polls_that_hang_keep_no_new_call_out }

/// What the manual promises.
const MOST_CONNECTIONS: u64 = 8;
const HOUR: Duration = Duration::from_secs(3600);

/// A client whose requests soon time out, and a lock that it renews all the time.
async fn impatient_holder(url: &str) -> (LockClient, LockGuard) {
    let (mut connected, mut timeout) = (None, Duration::from_millis(250));
    eventually("a connection", async || {
        connected = LockClient::builder(url)
            .timeout(timeout)
            .connect()
            .await
            .ok();
        // The time-out also bounds connecting, which takes longer on a busy machine.
        timeout += timeout / 2;
        connected.is_some()
    })
    .await;
    let client = connected.unwrap();
    let request = client.lock("held").ttl(HOUR);
    let guard = request.renew_every(Duration::from_millis(100)).await;
    (client, guard.unwrap())
}

/// Makes rounds of calls that all fail, and gives the highest `count` after any round.
async fn most_during_failures(client: &LockClient, count: impl Fn() -> u64) -> u64 {
    let mut most = 0;
    for round in 0..10 {
        let key = format!("k{round}");
        let (taken, _) = tokio::join!(client.try_lock(&key), client.inspect(&key));
        taken.unwrap_err();
        most = most.max(count());
    }
    most
}

async fn assert_resumes(client: &LockClient, guard: &LockGuard) {
    eventually("a renewal", async || guard.refresh().await.is_ok()).await;
    drop(client.lock("afterwards").await.unwrap());
}

async fn a_locked_table_leaves_no_backends_behind(db: Database) {
    let (client, guard) = impatient_holder(&db.url()).await;
    let mut program = db.session().await;
    let lock = db.pick("LOCK TABLES lock_leases READ", "BEGIN; LOCK lock_leases");
    program.run(lock).await;
    let sessions = db.pick(
        "information_schema.processlist WHERE db=DATABASE()",
        "pg_stat_activity WHERE datname=current_database() AND backend_type='client backend'",
    );
    // The other program has one session, and so has the query that counts.
    let most = most_during_failures(&client, || db.count(sessions) - 2).await;
    assert!(most <= MOST_CONNECTIONS, "{most}");
    drop(program);
    assert_resumes(&client, &guard).await;
}

#[tokio::test]
async fn an_absent_standby_leaves_no_backends_behind() {
    let server = Postgres::start(&[]);
    let pooler = PgBouncer::start(&server, &["default_pool_size = 100"]);
    let wait_for = |standby: &str| {
        server.query(&format!(
            "ALTER SYSTEM SET synchronous_standby_names='{standby}'"
        ));
        server.query("SELECT pg_reload_conf()");
    };
    let waiting = || {
        let waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event='SyncRep'";
        server.query(waiting).len() as u64
    };
    // The first round's release may time out, so the second has keys of its own.
    for url in [server.url(), format!("{}?prefix=pooled:", pooler.url())] {
        let (client, guard) = impatient_holder(&url).await;
        wait_for("absent");
        eventually("a commit to wait", async || waiting() > 0).await;
        let most = most_during_failures(&client, waiting).await;
        assert!(most <= MOST_CONNECTIONS, "{most} for {url}");
        wait_for("");
        assert_resumes(&client, &guard).await;
        drop(guard);
        client.shutdown(Duration::ZERO).await;
    }
}

/// A frozen server counts every connection that was made meanwhile, as soon as it thaws.
#[tokio::test]
async fn a_frozen_server_gets_few_connections() {
    let server = MySql::start(&[]);
    let proxy = Proxy::start(server.port());
    let url = format!("mysql://root@127.0.0.1:{}/locks", proxy.port());
    let (client, guard) = impatient_holder(&url).await;
    let (before, began) = (proxy.traffic().connections, Instant::now());
    server.pause();
    let made = most_during_failures(&client, || proxy.traffic().connections - before).await;
    assert!(
        made <= MOST_CONNECTIONS + began.elapsed().as_secs(),
        "{made}"
    );
    server.resume();
    assert_resumes(&client, &guard).await;
}

/// Has callers try again and again for two seconds, and checks how many connections that makes.
async fn assert_backs_off(client: &LockClient, proxy: &Proxy) {
    let (before, began) = (proxy.traffic().connections, Instant::now());
    let caller = async |caller: u32| {
        while began.elapsed() < Duration::from_secs(2) {
            client.try_lock(format!("k{caller}")).await.unwrap_err();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    join_all((0..10).map(caller)).await;
    let made = proxy.traffic().connections - before;
    assert!(made <= 12 + 4 * began.elapsed().as_secs(), "{made}");
}

#[tokio::test]
async fn a_client_of_a_read_only_mysql_backs_off() {
    let server = MySql::start(&[]);
    let proxy = Proxy::start(server.port());
    let client = connect(&format!("mysql://root@127.0.0.1:{}/locks", proxy.port())).await;
    server.query("SET GLOBAL read_only=1");
    assert_backs_off(&client, &proxy).await;
    server.query("SET GLOBAL read_only=0");
    cycle(&client, "k").await;
}

#[tokio::test]
async fn a_client_of_a_read_only_postgres_backs_off_and_still_connects_again() {
    let db = Database::create(Form::Postgres);
    let proxy = db.proxy();
    let client = connect(&db.url_at(proxy.port())).await;
    // The setting applies to new connections only, as when an address moves to another server.
    let set = |value: &str| {
        let name = &db.name;
        let sql = format!("ALTER DATABASE {name} SET default_transaction_read_only={value}");
        crate::database::POSTGRES.query(&sql);
    };
    set("on");
    proxy.reset();
    assert_backs_off(&client, &proxy).await;
    set("off");
    cycle(&client, "k").await;
}

/// A client that logs in with a password, through a proxy.
async fn user_client(db: &Database) -> (LockClient, Proxy) {
    drop(db.client().await);
    db.query(&format!("CREATE USER {}", db.name));
    set_password(db, PASSWORD);
    let (name, proxy) = (&db.name, db.proxy());
    let tables = db.pick(
        format!("{name}.*"),
        "ALL TABLES IN SCHEMA public".to_owned(),
    );
    db.query(&format!("GRANT ALL ON {tables} TO {name}"));
    (connect(&db.user_url(proxy.port())).await, proxy)
}

/// PostgreSQL's default, SCRAM, is so slow in a test build that it would hide a storm of logins.
fn set_password(db: &Database, password: &str) {
    let (setting, with) = db.pick(
        ("", "IDENTIFIED BY"),
        ("SET password_encryption=md5;", "PASSWORD"),
    );
    db.query(&format!(
        "{setting}ALTER USER {} {with} '{password}'",
        db.name
    ));
}

async fn a_user_at_its_limit_of_connections_backs_off(db: Database) {
    let (client, proxy) = user_client(&db).await;
    let limit = db.pick("WITH MAX_CONNECTIONS_PER_HOUR 1", "CONNECTION LIMIT 0");
    db.query(&format!("ALTER USER {} {limit}", db.name));
    if !db.is_postgres() {
        // This uses up the hour's connection.
        let url = format!("{}&ssl-mode=disabled", db.user_url(db.port()));
        let _ = MySqlConnection::connect(&url).await;
    }
    proxy.reset();
    assert_backs_off(&client, &proxy).await;
    let no_limit = db.pick("WITH MAX_CONNECTIONS_PER_HOUR 0", "CONNECTION LIMIT -1");
    db.query(&format!("ALTER USER {} {no_limit}", db.name));
    cycle(&client, "k").await;
}

async fn a_user_with_a_wrong_password_backs_off(db: Database) {
    let (client, proxy) = user_client(&db).await;
    set_password(&db, "another");
    proxy.reset();
    assert_backs_off(&client, &proxy).await;
}

async fn a_login_that_is_refused_slowly_is_reported(db: Database) {
    let slowly = || async {
        tokio::time::sleep(Duration::from_millis(2500)).await;
        std::io::Result::Ok(Credentials::new("root", "wrong"))
    };
    let builder = LockClient::builder(db.url()).timeout(PATIENCE);
    let error = builder.credentials(slowly).connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
}

async fn open_connections_carry_every_request_after_a_change_of_password(db: Database) {
    let (client, _proxy) = user_client(&db).await;
    let guard = client.lock("held").ttl(HOUR).await.unwrap();
    // In row mode this leaves a connection for one more lock.
    cycle(&client, "other").await;
    set_password(&db, "another");
    for _ in 0..5 {
        let inspections = try_join_all((0..5).map(|_| client.inspect("held")));
        let (renewed, inspected, _) =
            tokio::join!(guard.refresh(), inspections, cycle(&client, "other"));
        renewed.unwrap();
        inspected.unwrap();
    }
    guard.release().await.unwrap();
}

async fn polls_that_hang_keep_no_new_call_out(db: Database) {
    let client = db.client().await;
    let keys: Vec<_> = (0..30).map(|key| format!("k{key}")).collect();
    let row = |key| format!("('lock:{key}',1,'rival','',1,1,9000000000000000,0)");
    let rows: Vec<_> = keys.iter().map(row).collect();
    db.query(&format!(
        "INSERT INTO lock_leases VALUES {}",
        rows.join(",")
    ));
    let mut waiters = Vec::new();
    for key in &keys {
        // Waiters that come apart poll apart, each in a round trip of its own.
        waiters.push(spawn_waiter(&client, key));
        tokio::time::sleep(Duration::from_millis(15)).await;
    }
    db.await_count("lock_leases WHERE queued_until>0", 30).await;

    // Each poll that extends a place now waits at a gate.
    let name = &db.name;
    let mut gate = db.session().await;
    gate.run(&db.pick(
        format!("DO GET_LOCK('{name}',0)"),
        "SELECT pg_advisory_lock(1)".into(),
    ))
    .await;
    db.query(&db.pick(
        format!("CREATE TRIGGER gate BEFORE UPDATE ON lock_waiters FOR EACH ROW SET @passed=GET_LOCK('{name}',600)"),
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql SET lock_timeout=0 AS \
         'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END'; \
         CREATE TRIGGER gate BEFORE UPDATE ON lock_waiters FOR EACH ROW EXECUTE FUNCTION gate()".to_owned(),
    ));
    let at_gate = db.pick(
        "information_schema.processlist WHERE db=DATABASE() AND state='User lock'",
        "pg_stat_activity WHERE datname=current_database() AND wait_event='advisory'",
    );
    eventually("a poll to hang", async || db.count(at_gate) > 0).await;
    for _ in 0..20 {
        client
            .try_lock("free")
            .await
            .unwrap()
            .release()
            .await
            .unwrap();
        assert!(db.count(at_gate) < 3);
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
