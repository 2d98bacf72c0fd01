//! Servers that can lose a commit, and servers that are too old.

use lock_tests::Form;
use lock_tests::server::{MySql, Postgres};
use lock_tests::wait::{PATIENCE, eventually};

use crate::database::{Database, assert_refused, connect, cycle};
use crate::logs;

async fn warns(url: &str, of: &str) -> bool {
    let findings = connect(url).await.diagnose().await.unwrap();
    findings.iter().any(|finding| finding.contains(of))
}

#[tokio::test]
async fn an_unsynced_binary_log_and_asynchronous_replicas_are_named() {
    let server = MySql::start(&["--log-bin=log", "--server-id=1", "--sync-binlog=0"]);
    assert!(warns(&server.url(), "sync_binlog is 0").await);
    server.query("SET GLOBAL sync_binlog=1");
    assert!(!warns(&server.url(), "sync_binlog").await);

    assert!(!warns(&server.url(), "asynchronous").await);
    let replica = MySql::start(&["--server-id=2", "--replicate-do-db=none"]);
    replica.follow(&server);
    eventually("a warning", async || {
        warns(&server.url(), "asynchronous").await
    })
    .await;

    // MySQL shows its replicas only to a user with the right PROCESS.
    server.query("CREATE USER app; GRANT ALL ON locks.* TO app");
    let url = server.url().replace("root", "app");
    assert_eq!(warns(&url, "asynchronous").await, server.is_mariadb());
}

#[tokio::test]
async fn what_only_the_servers_owner_can_weigh_is_logged_once_at_connect() {
    logs::start_recording();
    let mysql = MySql::start(&["--log-bin=log", "--server-id=1"]);
    let postgres = Postgres::start(&["autovacuum=off"]);
    // The log is that of all tests, so each of these risks is one that no other server has.
    for (url, sync_binlog, risk) in [
        (mysql.url(), 71, "sync_binlog is 71"),
        (mysql.url() + "?mode=row", 72, "sync_binlog is 72"),
        (postgres.url(), 1, "autovacuum is off"),
    ] {
        mysql.query(&format!("SET GLOBAL sync_binlog={sync_binlog}"));
        let client = connect(&url).await;
        logs::await_warning(&[risk]).await;
        cycle(&client, "k").await;
        let findings = client.diagnose().await.unwrap();
        let finding = findings.iter().find(|finding| finding.contains(risk));
        // This waits for the log.
        client.shutdown(PATIENCE).await;
        assert_eq!(logs::count_warnings(&[finding.unwrap()]), 1);
    }
}

#[tokio::test]
async fn commits_that_wait_for_no_standby_are_named() {
    let server = Postgres::start(&[]);
    server.query("CREATE USER app; GRANT ALL ON SCHEMA public TO app");
    let url = server.url().replace("postgres@", "app@");
    assert!(!warns(&url, "standby").await);
    let _standby = server.start_standby();
    eventually("a warning", async || warns(&url, "asynchronous").await).await;

    server.query("ALTER SYSTEM SET synchronous_standby_names='*'");
    server.query("SELECT pg_reload_conf()");
    eventually("no warning", async || !warns(&url, "standby").await).await;
    // The client overrides this, so there is nothing to report.
    server.query("ALTER USER app SET synchronous_commit=local");
    assert!(!warns(&url, "synchronous_commit").await);
}

#[tokio::test]
async fn an_old_postgres_is_refused() {
    let db = Database::create(Form::Postgres);
    // This function hides the server's own, and makes the server look like version 10.
    db.query(&format!(
        "CREATE FUNCTION version() RETURNS text LANGUAGE sql AS 'SELECT ''PostgreSQL 10.23 on x86''::text';\
         ALTER DATABASE {} SET search_path=public,pg_catalog",
        db.name
    ));
    assert_refused(&db.url(), &["PostgreSQL 10.23", "PostgreSQL 11"]).await;
}
