//! An application whose `tracing` events go to a `log` logger keeps its log, and finds no secret in it.
//!
//! This is a program of its own: `tracing` falls back to the `log` crate only in a process that has
//! never had a subscriber.

use lock_runtime::LockClient;
use lock_tests::server::Postgres;
use lock_tests::wait::{PATIENCE, until};
use parking_lot::Mutex;

const PASSWORD: &str = "s3cret-word";

/// Keeps every line, of every crate and level.
struct Logger(Mutex<Vec<String>>);

static LOGGER: Logger = Logger(Mutex::new(Vec::new()));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let line = format!("{}: {}", record.target(), record.args());
        self.0.lock().push(line);
    }

    fn flush(&self) {}
}

fn lines_with(text: &str) -> Vec<String> {
    let mut lines = LOGGER.0.lock().clone();
    lines.retain(|line| line.contains(text));
    lines
}

#[tokio::test]
async fn the_application_keeps_its_log_beside_a_synchronous_standby() {
    let primary = Postgres::start(&[]);
    primary.query(&format!(
        "SET password_encryption='scram-sha-256'; CREATE USER app SUPERUSER PASSWORD '{PASSWORD}'"
    ));
    primary.authenticate_by(
        "local replication all trust\nhost replication all all trust\n\
         host all postgres all trust\nhost all app all scram-sha-256",
    );
    let _standby = primary.start_standby();
    primary.query("ALTER SYSTEM SET synchronous_standby_names='*'");
    primary.query("SELECT pg_reload_conf()");
    until("a synchronous standby", || {
        primary.query("SELECT sync_state FROM pg_stat_replication") == [["sync"]]
    });

    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    tracing::info!("before the first lock");
    assert_eq!(lines_with("before the first lock").len(), 1);

    let login = format!("app:{PASSWORD}@");
    let builder = LockClient::builder(primary.url().replace("postgres@", &login));
    let client = builder.timeout(PATIENCE).connect().await.unwrap();
    let guard = client.lock("k").await.unwrap();
    guard.refresh().await.unwrap();
    guard.release().await.unwrap();

    tracing::info!("after the first lock");
    assert_eq!(lines_with("after the first lock").len(), 1);
    assert_eq!(lines_with(PASSWORD), [""; 0]);
    // The `Client` of `tokio-postgres` would log each statement, on the thread that renews.
    assert_eq!(lines_with("tokio_postgres"), [""; 0]);
}
