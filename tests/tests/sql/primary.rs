//! Only the primary grants and renews, whatever rights the user has.

use std::time::Duration;

use lock_tests::server::{MySql, Postgres};

use crate::database::{assert_refused, assert_unavailable, connect, cycle};

const MODES: [&str; 2] = ["lease", "row"];
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_read_only_mysql_refuses_a_privileged_user_at_connect() {
    let server = MySql::start(&[]);
    let url = |mode| format!("{}?mode={mode}", server.url());
    server.query("SET GLOBAL read_only=1");
    assert_refused(&url("lease"), &["read_only", "primary"]).await;
    assert!(server.query("SHOW TABLES").is_empty());

    server.query("SET GLOBAL read_only=0");
    connect(&url("row")).await;
    server.query("SET GLOBAL read_only=1");
    for mode in MODES {
        assert_refused(&url(mode), &["read_only", "primary"]).await;
    }
}

#[tokio::test]
async fn a_demoted_mysql_grants_renews_and_writes_nothing() {
    let server = MySql::start(&[]);
    let settings: &[_] = if server.is_mariadb() {
        &["read_only"]
    } else {
        &["read_only", "super_read_only"]
    };
    for (mode, setting) in MODES
        .iter()
        .flat_map(|m| settings.iter().map(move |s| (m, s)))
    {
        let client = connect(&format!("{}?mode={mode}", server.url())).await;
        let operator = connect(&format!("{}?mode={mode}", server.url())).await;
        let guard = client.lock("held").ttl(HOUR).await.unwrap();
        // This opens the connection for renewals, while the server is still the primary.
        guard.refresh().await.unwrap();

        server.query(&format!("SET GLOBAL {setting}=1"));
        let leases = || server.query("SELECT * FROM lock_leases WHERE owner<>''");
        let before = leases();
        assert_unavailable(client.try_lock("free").await, "read");
        if *mode == "lease" {
            assert_unavailable(client.try_lock("free").shared(true).await, "read");
        }
        assert_unavailable(guard.refresh().await, "read");
        assert_unavailable(operator.force_release("held").await, "read");
        assert_eq!(leases(), before);

        server.query("SET GLOBAL read_only=0");
        guard.refresh().await.unwrap();
        guard.release().await.unwrap();
        cycle(&client, "free").await;
    }
}

/// A replica that lags does not have the lease. That says nothing about the primary.
#[tokio::test]
async fn a_read_only_mysql_does_not_declare_a_lock_lost() {
    let server = MySql::start(&[]);
    let guard = connect(&server.url()).await.lock("k").await.unwrap();
    server.query("SET GLOBAL read_only=1; DELETE FROM lock_leases");
    assert_unavailable(guard.refresh().await, "read_only");
}

#[tokio::test]
async fn a_postgres_standby_grants_and_renews_nothing() {
    let server = Postgres::start(&[]);
    assert_refused(&server.start_standby().url(), &["primary"]).await;

    let client = connect(&server.url()).await;
    let guard = client.lock("held").ttl(HOUR).await.unwrap();
    // A primary becomes a standby only by a restart.
    server.folder().write("data/standby.signal", "");
    server.restart();
    assert_refused(&server.url(), &["primary"]).await;
    assert_unavailable(client.try_lock("free").await, "read-only");
    assert_unavailable(client.try_lock("free").limit(2).await, "read-only");
    assert_unavailable(guard.refresh().await, "read-only");
}

#[tokio::test]
async fn a_connection_that_has_worked_on_the_primary_writes_nothing_after_a_demotion() {
    let server = MySql::start(&[]);
    let client = connect(&server.url()).await;
    for _ in 0..5 {
        cycle(&client, "k").await;
    }
    let guard = client.lock("k").await.unwrap();
    server.query("SET GLOBAL read_only=1");
    let before = server.query("SELECT * FROM lock_leases");
    assert_unavailable(client.try_lock("free").await, "read_only");
    assert_unavailable(guard.release().await, "read_only");
    assert_eq!(server.query("SELECT * FROM lock_leases"), before);
}
