//! MySQL with semi-synchronous replication: a commit counts only if a replica has confirmed it.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::server::MySql;
use lock_tests::wait::{eventually, until};

use crate::database::{assert_refused, assert_unavailable, connect, cycle};

const HOUR: Duration = Duration::from_secs(3600);
const CAUSE: &str = "semi-synchronous";

struct Pair {
    primary: MySql,
    replica: MySql,
    /// How the names of the primary's settings begin.
    semi_sync: &'static str,
}

impl Pair {
    /// Semi-synchronous replication is still off.
    fn start() -> Self {
        let primary = MySql::start(&["--log-bin=log", "--server-id=1"]);
        let replica = MySql::start(&["--server-id=2", "--replicate-do-db=none"]);
        let ([semi_sync, _], [_, as_replica]) =
            (primary.load_semi_sync(), replica.load_semi_sync());
        primary.query("SET sql_log_bin=0; CREATE USER app; GRANT ALL ON locks.* TO app");
        replica.query(&format!("SET GLOBAL {as_replica}_enabled=ON"));
        replica.follow(&primary);
        Self {
            primary,
            replica,
            semi_sync,
        }
    }

    fn url(&self, parameters: &str) -> String {
        format!("{}?{parameters}", self.primary.url().replace("root", "app"))
    }

    fn set(&self, setting: &str) {
        let semi_sync = self.semi_sync;
        self.primary
            .query(&format!("SET GLOBAL {semi_sync}_{setting}"));
    }

    fn await_status(&self, name: &str, value: &str) {
        let name = format!("{}_{name}", self.semi_sync);
        until(&name, || self.primary.status(&name) == value);
    }

    fn turn_on(&self) {
        self.set("timeout=600000");
        self.set("enabled=ON");
        self.await_status("clients", "1");
    }

    fn cut_off_the_replica(&self) {
        self.replica.query("STOP REPLICA");
    }
}

#[tokio::test]
async fn nothing_is_granted_or_renewed_while_it_has_fallen_back() {
    let pair = Pair::start();
    // The clients connect before it is turned on, and must notice the change.
    let lease = connect(&pair.url("mode=lease")).await;
    let row = connect(&pair.url("mode=row")).await;
    pair.turn_on();
    let guards = [
        lease.lock("a").ttl(HOUR).await.unwrap(),
        lease.lock("b").shared(true).ttl(HOUR).await.unwrap(),
        row.lock("c").ttl(HOUR).await.unwrap(),
    ];
    let to_release = lease.lock("d").await.unwrap();

    pair.cut_off_the_replica();
    pair.set("timeout=100");
    assert_unavailable(lease.try_lock("plain").await, CAUSE);
    assert_unavailable(lease.try_lock("shared").shared(true).await, CAUSE);
    assert_unavailable(row.try_lock("row").await, CAUSE);
    for guard in &guards {
        assert_unavailable(guard.refresh().await, CAUSE);
    }
    to_release.release().await.unwrap();
    let findings = row.diagnose().await.unwrap();
    let reported = findings
        .iter()
        .filter(|text| text.contains("async_fallback"));
    assert_eq!(reported.count(), 1, "{findings:?}");
    assert_refused(&pair.url(""), &[CAUSE, "accept=async_fallback"]).await;
    assert_refused(&pair.url("accept=replica"), &[CAUSE]).await;
    cycle(&connect(&pair.url("accept=async_fallback")).await, "k").await;

    pair.set("timeout=600000");
    pair.replica.query("START REPLICA");
    for guard in &guards {
        eventually("a renewal", async || guard.refresh().await.is_ok()).await;
    }
    cycle(&lease, "plain").await;
}

/// MariaDB's status stays `ON` meanwhile.
#[tokio::test]
async fn a_server_that_does_not_wait_without_a_replica_grants_nothing() {
    let pair = Pair::start();
    pair.set(if pair.primary.is_mariadb() {
        "wait_no_slave=OFF"
    } else {
        "wait_no_replica=OFF"
    });
    pair.turn_on();
    let client = connect(&pair.url("")).await;
    cycle(&client, "k").await;
    pair.cut_off_the_replica();
    pair.await_status("clients", "0");
    assert_unavailable(client.try_lock("k").await, CAUSE);
}

/// MariaDB ends the wait, reports success, and keeps its status `ON`. MySQL goes on waiting.
#[tokio::test]
async fn a_killed_wait_for_the_replica_is_no_renewal() {
    let pair = Pair::start();
    let builder = LockClient::builder(pair.url("")).timeout(Duration::from_secs(3));
    let client = builder.connect_lazy().unwrap();
    pair.turn_on();
    let guard = client.lock("k").ttl(HOUR).await.unwrap();
    pair.cut_off_the_replica();

    let waiting = "SELECT id FROM information_schema.processlist \
                   WHERE user='app' AND state LIKE '%semi-sync ACK%'";
    let operator = eventually("the renewal to end", async || {
        for id in pair.primary.query(waiting).concat() {
            pair.primary.query(&format!("KILL QUERY {id}"));
        }
        false
    });
    tokio::select! {
        renewed = guard.refresh() => assert_unavailable(renewed, ""),
        () = operator => unreachable!(),
    }
}

/// If the client took it for lost, it would open another connection for each request that times out.
#[tokio::test]
async fn a_statement_whose_commit_is_stuck_keeps_its_connection() {
    let server = MySql::start(&["--log-bin=changes", "--server-id=1"]);
    let builder = LockClient::builder(server.url()).timeout(Duration::from_secs(1));
    let client = builder.connect_lazy().unwrap();
    eventually("a connection", async || client.ping().await.is_ok()).await;
    let [semi_sync, _] = server.load_semi_sync();
    server.query(&format!(
        "SET GLOBAL {semi_sync}_timeout=600000; SET GLOBAL {semi_sync}_enabled=ON"
    ));
    client.try_lock("k").await.unwrap_err();
    let sessions = "SELECT id FROM information_schema.processlist WHERE";
    let stuck = server.query(&format!("{sessions} state LIKE '%semi-sync ACK%'"));
    assert!(!stuck.is_empty());

    // The client looks for its request several times meanwhile.
    tokio::time::sleep(Duration::from_secs(2)).await;
    server.query(&format!("SET GLOBAL {semi_sync}_enabled=OFF"));
    let is_idle = format!("{sessions} id={} AND command='Sleep'", stuck[0][0]);
    for _ in 0..2 {
        let what = "the connection to be idle, and still open";
        eventually(what, async || !server.query(&is_idle).is_empty()).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
