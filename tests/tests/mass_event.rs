//! An outage under many held locks, beside a slow log and a slow recorder. Both are global, so this
//! test has a process of its own.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, eventually};
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

const LOCKS: u64 = 100_000;
const TTL: Duration = Duration::from_secs(36);
/// What a line of the log takes, and a count of failures.
const SLOW: Duration = Duration::from_micros(500);

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct SlowLog;

impl Write for SlowLog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        thread::sleep(SLOW);
        LINES.lock().push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts failed renewals, and nothing else.
struct SlowRecorder(Arc<AtomicU64>);

impl Recorder for SlowRecorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        if key.name() != "lock_renewal_failures_total" {
            return Counter::noop();
        }
        thread::sleep(SLOW);
        Counter::from_arc(self.0.clone())
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

const OUTAGE: &str = "lock store unavailable";

/// How many locks the lines so far speak of.
fn logged() -> u64 {
    let count = |line: &String| match line.split_once(" count=") {
        Some((_, count)) => count.trim().parse().unwrap(),
        None => 1,
    };
    let lines = LINES.lock();
    let about_locks = lines.iter().filter(|line| !line.contains(OUTAGE));
    about_locks.map(count).sum()
}

#[tokio::test]
async fn a_mass_event_loses_no_lock_and_gives_a_few_lines_and_exact_metrics() {
    let failures = Arc::new(AtomicU64::new(0));
    metrics::set_global_recorder(SlowRecorder(failures.clone())).unwrap();
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    log.with_writer(|| SlowLog).init();

    let redis = Redis::start(&[]);
    let proxy = Proxy::start(redis.port());
    let url = format!("redis://127.0.0.1:{}", proxy.port());
    let client = LockClient::builder(url).timeout(PATIENCE).connect().await;
    let client = client.unwrap();
    let mut guards = Vec::new();
    for list in 0..LOCKS / 1000 {
        let keys = (0..1000).map(|key| format!("{list}:{key}"));
        guards.push(client.lock_all(keys).ttl(TTL).await.unwrap());
    }
    let another_client = LockClient::connect(redis.url()).await.unwrap();
    guards.push(another_client.lock("k").ttl(TTL / 3).await.unwrap());

    proxy.refuse();
    eventually("every failure", async || failures.load(SeqCst) >= LOCKS).await;
    proxy.heal();
    let reconnected = async || client.inspect("k").await.is_ok();
    eventually("a new connection", reconnected).await;
    let kept = async || {
        guards.iter().try_for_each(|guard| guard.check()).unwrap();
        try_join_all(guards.iter().map(|guard| guard.refresh()))
            .await
            .is_ok()
    };
    eventually("every lock to be renewed", kept).await;

    eventually("every line", async || logged() >= LOCKS).await;
    assert_eq!((logged(), failures.load(SeqCst)), (LOCKS, LOCKS));
    let lines = LINES.lock();
    assert!(lines.len() <= 30, "{} lines", lines.len());
    let others = lines.iter().filter(|line| !line.contains("renewal failed"));
    let others: Vec<_> = others.collect();
    match &*others {
        [] => {}
        [line] if line.contains(OUTAGE) => {}
        others => panic!("{others:?}"),
    }
}
