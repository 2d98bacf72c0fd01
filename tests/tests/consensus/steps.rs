//! Steps that many of the tests take.

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError, LockGuard};
use lock_tests::wait::{PATIENCE, eventually};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A request's time-out, which a busy machine does not reach.
const TIMEOUT: Duration = secs(20);

/// Held by a test that starts servers or works hard. All of them at once would starve the rest.
pub async fn permit() -> SemaphorePermit<'static> {
    static PERMITS: Semaphore = Semaphore::const_new(2);
    PERMITS.acquire().await.unwrap()
}

async fn try_connect(url: &str, timeout: Duration) -> Result<LockClient, LockError> {
    LockClient::builder(url).timeout(timeout).connect().await
}

pub async fn connect(url: &str) -> LockClient {
    try_connect(url, TIMEOUT).await.expect("connect")
}

/// Asserts that connecting fails in this way, and gives the message.
pub async fn refused(url: &str, kind: ErrorKind, cause: &str) -> String {
    // `Unavailable` comes only when the time-out ends. A short one is mostly enough to see the cause.
    let mut error = try_connect(url, secs(3)).await.expect_err(url);
    if error.kind() != kind || !error.to_string().contains(cause) {
        error = try_connect(url, TIMEOUT).await.expect_err(url);
    }
    let text = format!("{error} {error:?}");
    assert_eq!(error.kind(), kind, "{url}: {text}");
    assert!(error.to_string().contains(cause), "{url}: {text}");
    text
}

pub async fn take_and_free(client: &LockClient) {
    let guard = client.lock("any").await.expect("lock");
    guard.release().await.expect("release");
}

pub async fn assert_busy(client: &LockClient, key: &str) {
    let error = client.try_lock(key).await.expect_err("the lock is held");
    assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
}

/// Starts a waiter, and returns once it has its place in the store's queue.
pub async fn queue_up(
    client: &LockClient,
    key: &str,
    ttl: Duration,
) -> JoinHandle<Result<LockGuard, LockError>> {
    let waiters = async || {
        client
            .inspect(key)
            .await
            .unwrap()
            .and_then(|info| info.waiters())
    };
    let before = waiters().await;
    let request = client.lock(key).ttl(ttl).wait(PATIENCE).fair(true);
    let waiter = tokio::spawn(request.into_future());
    eventually("a place in the queue", async || waiters().await > before).await;
    waiter
}

pub async fn loss_of(guard: &LockGuard) {
    let told = tokio::time::timeout(PATIENCE, guard.lost()).await;
    told.expect("the holder learns of its loss");
}

/// Splits `x1-<client>-<number>`, asserting its form, and gives what follows the client.
pub fn after_client(entry: &str) -> &str {
    let (client, rest) = entry.strip_prefix("x1-").unwrap().split_once('-').unwrap();
    assert_eq!(client.len(), 32, "{entry}");
    assert!(
        client
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')),
        "{entry}"
    );
    rest
}

/// Asserts that a stored value is `<this process>@<the host that inspect shows>`.
pub async fn assert_names_us(value: &[u8], client: &LockClient, key: &str) {
    let info = client.inspect(key).await.unwrap().unwrap();
    let expected = format!("{}@{}", std::process::id(), info.holder().unwrap().host());
    assert_eq!(String::from_utf8_lossy(value), expected);
}
