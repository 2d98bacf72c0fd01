//! A short operations run on every store, and the controls that show that it can fail.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use lock_tests::operations::{Fate, Plan, Report, Requirement, Run, Site, start_site};
use lock_tests::server::Postgres;
use lock_tests::{Form, Proxy, block_on, wait};
use sqlx::{Connection, PgConnection};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A run is a dozen processes, and much of their traffic goes through one thread of this one.
fn take_turn(form: Form) -> SemaphorePermit<'static> {
    static RUNS: Semaphore = Semaphore::const_new(6);
    let is_ensemble = matches!(form, Form::ZooKeeperEnsemble | Form::EtcdCluster);
    block_on(RUNS.acquire_many(if is_ensemble { 2 } else { 1 })).unwrap()
}

fn start(site: &dyn Site) -> Run<'_> {
    let program = Path::new(env!("CARGO_BIN_EXE_operations"));
    Run::start(site, Plan::short(), program)
}

/// Time and memory are left to the full run, since a busy machine changes them.
fn ride_out_operations(form: Form) {
    let _turn = take_turn(form);
    let site = start_site(form);
    let mut run = start(&*site);
    for operation in site.operations() {
        println!("{form}: {}", run.perform(*operation));
    }
    let measured = [Requirement::QuickResumption, Requirement::BoundedMemory];
    let mut shortfalls = run.finish().shortfalls();
    shortfalls.retain(|shortfall| !measured.contains(&shortfall.requirement));
    let first: Vec<_> = shortfalls.iter().take(10).map(|s| s.to_string()).collect();
    assert!(first.is_empty(), "{form}:\n{}", first.join("\n"));
}

macro_rules! operations_are_ridden_out_on {
    ($($name:ident: $form:ident,)*) => {
        mod operations_are_ridden_out_on {
            $(
                #[test]
                fn $name() {
                    super::ride_out_operations(lock_tests::Form::$form);
                }
            )*
        }
    };
}

operations_are_ridden_out_on! {
    redis: Redis,
    sentinel: Sentinel,
    cluster: Cluster,
    redlock: Redlock,
    mysql: MySql,
    mysql_row: MySqlRow,
    postgres: Postgres,
    zookeeper_ensemble: ZooKeeperEnsemble,
    etcd_cluster: EtcdCluster,
}

fn misses(report: &Report, requirement: Requirement) -> bool {
    let shortfalls = report.shortfalls();
    shortfalls
        .iter()
        .any(|shortfall| shortfall.requirement == requirement)
}

#[test]
fn lost_locks_late_service_and_extra_connections_are_caught() {
    let _turn = take_turn(Form::Redis);
    let site = start_site(Form::Redis);
    let mut run = start(&*site);

    let redis = format!("redis://127.0.0.1:{}", site.deployment().ports()[0]);
    let mut redis = redis::Client::open(redis).unwrap();
    let keys: Vec<_> = (0..7).map(|key| format!("lock:held:{key}")).collect();
    let delete = |_: &Proxy| redis::cmd("DEL").arg(&keys).exec(&mut redis).unwrap();
    assert_eq!(run.suffer("Deletion", Fate::Kept, delete).lost, keys.len());

    let shut_out = |proxy: &Proxy| {
        proxy.refuse();
        sleep(Duration::from_secs(4));
        proxy.heal();
    };
    // On a busy machine the probe may be slow too, which looks like an outage of the store.
    wait::until("the holder to lack service while the store works", || {
        run.suffer("ShutOut", Fate::Kept, shut_out).resumed_after > Duration::from_secs(3)
    });

    let mut extra = Vec::new();
    let mut connect = |proxy: &Proxy| {
        let mut stream = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
        stream.write_all(b"PING\r\n").unwrap();
        extra.push(stream);
        sleep(Duration::from_millis(500));
    };
    wait::until("connections to exceed the limit", || {
        run.suffer("Leak", Fate::Kept, &mut connect).connections > site.most_connections(0)
    });

    let report = run.finish();
    assert!(misses(&report, Requirement::LocksKept));
    assert!(misses(&report, Requirement::QuickResumption));
    assert!(misses(&report, Requirement::BoundedConnections));
    assert!(!misses(&report, Requirement::CleanHistory));
}

/// The run counts connections in the holder's proxy, which must agree with the server.
#[tokio::test]
async fn a_connection_that_its_client_gave_up_counts_while_the_server_keeps_it() {
    let server = Postgres::start(&[]);
    let proxy = Proxy::start(server.port());
    let url = format!("postgres://postgres@127.0.0.1:{}/locks", proxy.port());
    let sleepers = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    let is_asleep = || server.query(&format!("SELECT count(*) {sleepers}")) == [["1"]];

    let mut connection = PgConnection::connect(&url).await.unwrap();
    tokio::select! {
        _ = sqlx::raw_sql("SELECT pg_sleep(600)").execute(&mut connection) => unreachable!(),
        () = wait::eventually("the backend to sleep", async || is_asleep()) => drop(connection),
    }
    for _ in 0..10 {
        assert!(is_asleep());
        assert_eq!(proxy.open_at_servers(), 1);
    }

    server.query(&format!("SELECT pg_terminate_backend(pid) {sleepers}"));
    wait::until("the count to fall", || proxy.open_at_servers() == 0);
}
