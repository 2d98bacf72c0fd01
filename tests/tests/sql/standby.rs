//! PostgreSQL with a synchronous standby: a commit counts only once the standby has it.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::server::{PgBouncer, Postgres};
use lock_tests::wait::{eventually, until};

use crate::database::{assert_unavailable, connect, cycle};

const HOUR: Duration = Duration::from_secs(3600);
const CAUSE: &str = "synchronous standby";

fn require_a_standby(primary: &Postgres) {
    primary.query("ALTER SYSTEM SET synchronous_standby_names='*'");
    primary.query("SELECT pg_reload_conf()");
    until("a synchronous standby", || {
        primary.query("SELECT sync_state FROM pg_stat_replication") == [["sync"]]
    });
}

/// Runs `work` while an operator cancels each commit that waits for the standby.
async fn with_waits_cancelled<T>(primary: &Postgres, work: impl Future<Output = T>) -> T {
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event='SyncRep'";
    let operator = eventually("the work to end", async || {
        primary.query(cancel);
        false
    });
    tokio::select! {
        done = work => done,
        () = operator => unreachable!(),
    }
}

/// The client connects before the server has a synchronous standby, and must notice the change.
async fn assert_cancelled_commits_do_not_count(primary: &Postgres, url: &str) {
    let standby = primary.start_standby();
    let client = connect(url).await;
    let guard = client.lock("held").ttl(HOUR).await.unwrap();
    require_a_standby(primary);
    standby.kill();

    let refused = async {
        assert_unavailable(client.try_lock("once").await, CAUSE);
        // Each repeat finds the owner's own lease in the table, committed on the primary alone.
        let retry = lock_runtime::Retry::fixed(Duration::from_millis(1)).max_attempts(4);
        assert_unavailable(client.lock("repeated").retry(retry).await, CAUSE);
        for _ in 0..2 {
            assert_unavailable(guard.refresh().await, CAUSE);
        }
    };
    with_waits_cancelled(primary, refused).await;

    standby.restart();
    guard.refresh().await.unwrap();
    cycle(&client, "repeated").await;
}

#[tokio::test]
async fn a_cancelled_wait_for_the_standby_is_no_grant_and_no_renewal() {
    // Neither a user without rights to the statistics, nor a server that hides warnings, matters.
    let primary = Postgres::start(&["client_min_messages=error"]);
    primary.query("CREATE USER app; GRANT ALL ON SCHEMA public TO app");
    let url = primary.url().replace("postgres@", "app@");
    assert_cancelled_commits_do_not_count(&primary, &url).await;
}

#[tokio::test]
async fn a_cancelled_wait_is_noticed_behind_pgbouncer() {
    let primary = Postgres::start(&[]);
    let pooler = PgBouncer::start(&primary, &[]);
    assert_cancelled_commits_do_not_count(&primary, &pooler.url()).await;
}

#[tokio::test]
async fn a_warning_before_the_commit_costs_no_grant() {
    let primary = Postgres::start(&[]);
    let _standby = primary.start_standby();
    require_a_standby(&primary);
    let pooler = PgBouncer::start(&primary, &[]);
    let client = connect(&pooler.url()).await;
    primary.query(
        "CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN RAISE WARNING ''an audit''; RETURN NEW; END';\
         CREATE TRIGGER warn BEFORE INSERT OR UPDATE ON lock_leases \
         FOR EACH ROW EXECUTE FUNCTION warn()",
    );
    let guard = client.try_lock("k").await.unwrap();
    guard.refresh().await.unwrap();
}

/// The warning of a cancelled wait has no code of its own, so no warning of a commit is trusted.
#[tokio::test]
async fn any_warning_during_the_commit_is_no_grant() {
    let primary = Postgres::start(&[]);
    let _standby = primary.start_standby();
    require_a_standby(&primary);
    let client = connect(&primary.url()).await;
    primary.query(
        "CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN RAISE WARNING ''an audit''; RETURN NEW; END';\
         CREATE CONSTRAINT TRIGGER warn AFTER INSERT OR UPDATE ON lock_leases \
         INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION warn()",
    );
    assert_unavailable(client.try_lock("k").await, CAUSE);
}

/// The old primary keeps its connections, and its commits wait for ever for the standby.
#[tokio::test]
async fn a_client_follows_a_fail_over_that_leaves_the_old_primary_running() {
    let primary = Postgres::start(&[]);
    let standby = primary.start_standby();
    require_a_standby(&primary);
    let address = Proxy::start(primary.port());
    let url = format!("postgres://postgres@127.0.0.1:{}/locks", address.port());
    let client = LockClient::builder(url).connect_lazy().unwrap();
    let guard = client.lock("held").ttl(HOUR).await.unwrap();

    assert_eq!(standby.query("SELECT pg_promote()"), [["t"]]);
    guard.refresh().await.unwrap_err();
    let checks =
        "SELECT 1 FROM pg_stat_activity WHERE state='idle' AND query LIKE '%pg_stat_activity%'";
    until(
        "the client to ask the old primary about its renewal",
        || !primary.query(checks).is_empty(),
    );
    address.reroute(standby.port());
    eventually("a renewal", async || guard.refresh().await.is_ok()).await;
    cycle(&client, "afterwards").await;
    guard.release().await.unwrap();
}
