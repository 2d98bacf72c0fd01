//! Each trouble under a holder is one warning and one count.

use std::future;
use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError, current, distributed_lock};
use lock_tests::Proxy;
use lock_tests::proxy::Flow;
use lock_tests::server::Redis;
use lock_tests::wait::eventually;

use crate::{connect, journal, recorder};

struct Store {
    client: LockClient,
    proxy: Proxy,
    redis: Redis,
}

impl Store {
    async fn start() -> Self {
        let redis = Redis::start(&[]);
        let proxy = Proxy::start(redis.port());
        let client = connect(format!("redis://127.0.0.1:{}", proxy.port()));
        Self {
            client: client.await.unwrap(),
            proxy,
            redis,
        }
    }
}

fn token() -> u64 {
    current().unwrap().fencing_token()
}

/// Waits for the count and the warning. Gives the cause. The key is its own template.
async fn reported_once(message: &str, counter: &str, key: &str, token: u64) -> String {
    let series = format!("{counter}{{template={key},store=redis,mode=exclusive}}");
    eventually(&series, async || recorder::value(&series) > 0.0).await;
    assert_eq!(recorder::value(&series), 1.0);

    let start = format!(r#"WARN lock_runtime: {message} key="{key}" store="redis" token={token} "#);
    eventually(&start, async || !journal::lines(&start).is_empty()).await;
    let lines = journal::lines(&start);
    assert_eq!(lines.len(), 1, "{:#?}", journal::lines(key));
    let cause = lines[0][start.len()..].strip_prefix("cause=");
    cause.unwrap().to_owned()
}

#[tokio::test]
async fn a_lease_that_runs_out_is_a_loss() {
    #[distributed_lock(key = "expired", ttl = "2s", client = store.client)]
    async fn hang(store: &Store, seen: &mut u64) -> Result<(), LockError> {
        *seen = token();
        store.proxy.set_both(Flow::Hold);
        future::pending().await
    }

    let (store, mut token) = (Store::start().await, 0);
    let error = hang(&store, &mut token).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Lost);
    let cause = reported_once("lock lost", "lock_losses_total", "expired", token).await;
    assert!(cause.contains("lease ran out"), "{cause}");
    let held = recorder::samples("locks_held{template=expired,store=redis,mode=exclusive}");
    assert_eq!(held, [1.0, -1.0]);
}

#[tokio::test]
async fn a_loss_found_at_the_release_is_reported_and_keeps_the_result() {
    #[distributed_lock(key = "deleted", ttl = "1h", client = store.client)]
    async fn lose(store: &Store) -> Result<u64, LockError> {
        assert_eq!(store.redis.command::<u32>(&["DEL", "lock:deleted"]), 1);
        Ok(token())
    }

    let token = lose(&Store::start().await).await.unwrap();
    let cause = reported_once("lock lost", "lock_losses_total", "deleted", token).await;
    assert!(cause.contains("the store no longer has it"), "{cause}");
}

#[tokio::test]
async fn a_run_of_failed_renewals_is_reported_once() {
    #[distributed_lock(key = "renewal", ttl = "1h", client = store.client)]
    async fn outlast_an_outage(store: &Store) -> Result<u64, LockError> {
        let lock = current().unwrap();
        store.proxy.refuse();
        for _ in 0..3 {
            let error = lock.refresh().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unavailable);
        }
        store.proxy.heal();
        eventually("a renewal", async || lock.refresh().await.is_ok()).await;
        Ok(token())
    }

    let token = outlast_an_outage(&Store::start().await).await.unwrap();
    let counter = "lock_renewal_failures_total";
    reported_once("lock renewal failed", counter, "renewal", token).await;
    assert_eq!(journal::warnings("renewal").len(), 1);
}

#[tokio::test]
async fn a_failed_release_is_reported_once_and_retried() {
    #[distributed_lock(key = "release", ttl = "1h", release = "background", client = store.client)]
    async fn end_in_an_outage(store: &Store) -> Result<u64, LockError> {
        store.proxy.refuse();
        Ok(token())
    }

    let store = Store::start().await;
    let token = end_in_an_outage(&store).await.unwrap();
    let counter = "lock_release_failures_total";
    reported_once("lock release failed", counter, "release", token).await;
    store.proxy.heal();
    let freed = async || store.redis.keys("lock:release").is_empty();
    eventually("the release", freed).await;
    store.client.shutdown(Duration::ZERO).await;
    assert_eq!(journal::warnings("release").len(), 1);
}
