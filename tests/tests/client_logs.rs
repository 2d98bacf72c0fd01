//! The stores' client libraries log nothing, because they run on the thread that renews, which a
//! blocked logger would stop.
//!
//! This is a program of its own: `tracing` falls back to the `log` crate only in a process that has
//! never had a subscriber.

use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::server::{MySql, Postgres, Redis};
use lock_tests::wait::{PATIENCE, eventually};
use parking_lot::Mutex;

/// Keeps the lines that the library's background thread logs for another crate.
struct Logger(Mutex<Vec<String>>);

static LOGGER: Logger = Logger(Mutex::new(Vec::new()));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let thread = std::thread::current();
        let is_ours = thread
            .name()
            .is_some_and(|name| name.starts_with("lock-runtime"));
        if is_ours && !record.target().starts_with("lock_runtime") {
            let line = format!("{}: {}", record.target(), record.args());
            self.0.lock().push(line);
        }
    }

    fn flush(&self) {}
}

/// Grants, renews, waits and releases, before and after a crash of the server.
async fn use_across_a_crash(url: &str, crash: impl FnOnce()) {
    let builder = LockClient::builder(url).timeout(PATIENCE);
    let client = builder.connect().await.unwrap();
    let work = async |key| {
        let guard = client.lock(key).await.unwrap();
        eventually("a renewal", async || guard.refresh().await.is_ok()).await;
        // On PostgreSQL this starts the listener.
        client.diagnose().await.unwrap();
    };
    work("before").await;
    crash();
    work("after").await;
}

#[tokio::test]
async fn no_client_library_logs_from_our_connections() {
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Debug);

    let redis = Redis::start(&[]);
    use_across_a_crash(&redis.url(), || redis.restart()).await;
    let mysql = MySql::start(&[]);
    use_across_a_crash(&mysql.url(), || mysql.restart()).await;

    // The server sends a warning at each commit that changes a lease, and another as it crashes.
    let postgres = Postgres::start(&[]);
    drop(LockClient::connect(postgres.url()).await.unwrap());
    postgres.query(
        "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN RAISE WARNING ''an audit''; RETURN NEW; END';\
         CREATE CONSTRAINT TRIGGER audit AFTER INSERT OR UPDATE ON lock_leases \
         INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION audit()",
    );
    use_across_a_crash(&postgres.url(), || postgres.restart()).await;

    // The listener gives up on a silent connection, which then breaks.
    let proxy = Proxy::start(postgres.port());
    let url = format!("postgres://postgres@127.0.0.1:{}/locks", proxy.port());
    let client = LockClient::connect(url).await.unwrap();
    let await_new_listener = async |disturb: &dyn Fn()| {
        let since = postgres.query("SELECT now()").concat().concat();
        disturb();
        let listeners = format!(
            "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND backend_start>'{since}'"
        );
        eventually("a listener", async || {
            !postgres.query(&listeners).is_empty()
        })
        .await;
    };
    await_new_listener(&|| drop(lock_tests::block_on(client.diagnose()))).await;
    await_new_listener(&|| proxy.silence()).await;
    await_new_listener(&|| proxy.reset()).await;

    assert_eq!(*LOGGER.0.lock(), [""; 0]);
    assert!(!tracing::dispatcher::has_been_set());
}
