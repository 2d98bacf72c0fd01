//! A replica grants nothing, even if it takes writes.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::server::{MySql, Postgres};
use lock_tests::wait::eventually;

use crate::database::{assert_refused, assert_unavailable, connect, cycle};

const HOUR: Duration = Duration::from_secs(3600);
const REFUSAL: [&str; 3] = ["is a replica", "primary", "accept=replica"];

/// A primary whose log has this name, and a server that can follow it.
fn start_pair(log: &str) -> (MySql, MySql) {
    let primary = MySql::start(&[&format!("--log-bin={log}"), "--server-id=1"]);
    let replica = MySql::start(&["--server-id=2", "--replicate-do-db=none"]);
    replica.query("CREATE USER app; GRANT ALL ON locks.* TO app");
    (primary, replica)
}

fn app_url(server: &MySql, parameters: &str) -> String {
    format!("{}?{parameters}", server.url().replace("root", "app"))
}

#[tokio::test]
async fn a_mysql_replica_without_read_only_is_refused() {
    let (primary, replica) = start_pair("binlog");
    replica.follow(&primary);
    for mode in ["mode=lease", "mode=row", "accept=async_fallback"] {
        assert_refused(&app_url(&replica, mode), &REFUSAL).await;
    }
    assert!(replica.query("SHOW TABLES").is_empty());
    cycle(&connect(&primary.url()).await, "k").await;

    for mode in ["lease", "row"] {
        let url = app_url(&replica, &format!("mode={mode}&accept=replica"));
        cycle(&connect(&url).await, "k").await;
    }
    assert_refused(&app_url(&replica, ""), &REFUSAL).await;
    assert_refused(&app_url(&replica, "accept=eviction"), &["knows only"]).await;
}

#[tokio::test]
async fn a_privileged_user_finds_a_replica_whatever_its_primarys_log_is_called() {
    let (primary, replica) = start_pair("unusual");
    replica.follow(&primary);
    primary.query("CREATE TABLE t (id int PRIMARY KEY)");
    assert_refused(&replica.url(), &REFUSAL).await;
}

#[tokio::test]
async fn a_mysql_that_becomes_a_replica_grants_and_renews_nothing() {
    let (primary, server) = start_pair("binlog");
    for mode in ["mode=lease", "mode=row"] {
        let client = connect(&app_url(&server, mode)).await;
        let operator = connect(&app_url(&server, mode)).await;
        let guard = client.lock("held").ttl(HOUR).await.unwrap();
        guard.refresh().await.unwrap();

        server.follow(&primary);
        // For this long, a connection goes by what it last saw.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let leases = || server.query("SELECT * FROM lock_leases WHERE owner<>''");
        let before = leases();
        assert_unavailable(client.try_lock("free").await, "is a replica");
        if mode == "mode=lease" {
            assert_unavailable(client.try_lock("free").shared(true).await, "is a replica");
        }
        assert_unavailable(guard.refresh().await, "is a replica");
        assert_unavailable(operator.force_release("held").await, "is a replica");
        assert_eq!(leases(), before);

        server.query("STOP REPLICA");
        guard.refresh().await.unwrap();
        guard.release().await.unwrap();
        cycle(&client, "free").await;
    }
}

#[tokio::test]
async fn a_postgres_that_subscribes_to_the_lock_tables_is_refused() {
    let (publisher, subscriber) = (
        Postgres::start(&["wal_level=logical"]),
        Postgres::start(&[]),
    );
    subscriber.query("CREATE USER app; GRANT ALL ON SCHEMA public TO app");
    let url = subscriber.url().replace("postgres@", "app@");
    for url in [&publisher.url(), &url] {
        connect(url).await.shutdown(Duration::ZERO).await;
    }
    publisher.query("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.query(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything WITH (copy_data=false)",
        publisher.url()
    ));
    assert_refused(&url, &["subscri", "accept=replica"]).await;
    cycle(&connect(&format!("{url}?accept=replica")).await, "k").await;

    subscriber.query("ALTER SUBSCRIPTION copy DISABLE");
    eventually("a client", async || LockClient::connect(&url).await.is_ok()).await;
}
