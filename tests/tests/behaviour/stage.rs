//! What a test is given: a store, and a prefix that no other test uses.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError, LockGuard};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Form, Mode, Proxy, Worker};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::facts::Facts;
use crate::remote::RemoteDeployment;
use crate::requested_keys::RequestedKeys;

/// A ttl that a test can outlast, and that a busy machine can still renew in time.
pub const LEASE: Duration = Duration::from_secs(3);
/// Half the default ttl: what is free within this time was released, and did not expire.
pub const SOON: Duration = Duration::from_secs(15);
/// Long enough for something that must not happen to have happened.
pub const MOMENT: Duration = Duration::from_millis(300);
/// What a lost wake-up may cost.
pub const LOST_WAKE_UP: Duration = Duration::from_secs(1);
/// Added to a promised time, which can't cover a machine too busy to run the waiter.
pub const SCHEDULING: Duration = Duration::from_secs(1);

pub struct Stage {
    pub facts: Facts,
    pub deployment: RemoteDeployment,
    pub prefix: String,
    /// Filled only on `memory://`.
    requested: RequestedKeys,
}

pub fn run(deployment: RemoteDeployment, prefix: String, test: impl AsyncFnOnce(Stage)) {
    let stage = Stage {
        facts: Facts::of(deployment.form()),
        deployment,
        prefix,
        requested: RequestedKeys::default(),
    };
    let _recording = (stage.deployment.form() == Form::Memory).then(|| stage.requested.record());
    let limited = async { tokio::time::timeout(2 * PATIENCE, test(stage)).await };
    runtime().block_on(limited).expect("the test ends");
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

impl Stage {
    pub fn url(&self) -> String {
        self.deployment.url(&self.prefix)
    }

    /// A new client, which the store can't tell from another process.
    pub async fn client(&self) -> LockClient {
        connect(&self.url(), PATIENCE).await
    }

    pub async fn clients<const N: usize>(&self) -> [LockClient; N] {
        let clients = futures_util::future::join_all([(); N].map(|()| self.client())).await;
        clients.try_into().unwrap()
    }

    /// A client behind a proxy of its own, with this time-out for its requests.
    pub async fn proxied(&self, timeout: Duration) -> (Proxy, LockClient) {
        let proxy = self.deployment.proxy();
        let client = connect(&self.deployment.url_through(&proxy, &self.prefix), timeout).await;
        (proxy, client)
    }

    /// A `lock-worker` process with this job.
    pub fn worker(&self, job: &[&str]) -> Worker {
        Worker::spawn(Command::new(WORKER).arg(self.url()).args(job))
    }

    /// Waits until the store's queue for a held key has this many places taken, or for a while
    /// if the store does not tell.
    pub async fn await_waiters(&self, observer: &LockClient, key: &str, count: usize) {
        if !self.facts.shows_waiters {
            return tokio::time::sleep(MOMENT).await;
        }
        let waiters = async || observer.inspect(key).await.unwrap().unwrap().waiters();
        eventually("the waiters to queue", async || {
            waiters().await == Some(count)
        })
        .await;
    }

    /// What the store keeps under the prefix. On `memory://`, only the held keys.
    pub async fn stored(&self) -> Vec<String> {
        if self.deployment.form() == Form::Memory {
            return list(&self.client().await, "").await;
        }
        self.deployment.stored(&self.prefix)
    }

    /// Waits until the store keeps nothing under the prefix, which must be before a ttl ends.
    pub async fn assert_nothing_left(&self) {
        let emptied = eventually("an empty store", async || self.stored().await.is_empty());
        if tokio::time::timeout(SOON, emptied).await.is_err() {
            assert_eq!(self.stored().await, [""; 0], "left in the store");
        }
        if self.deployment.form() == Form::Memory {
            self.assert_no_queue_places().await;
        }
    }

    /// `memory://` lists no queue, but a place in the queue of a free key refuses a single attempt.
    ///
    /// A forgotten place expires after a second, so this can't wait for long. It counts round trips
    /// instead, as the thread that answers them also withdraws the places.
    async fn assert_no_queue_places(&self) {
        const ROUND_TRIPS: usize = 20;
        let client = &self.client().await;
        let mut keys = self.requested.all();
        for _ in 0..ROUND_TRIPS {
            let refused = async |key: String| {
                let outcome = failure(client.try_lock(&key).run(async {}).await);
                let is_busy = outcome == Some(ErrorKind::Busy);
                is_busy.then_some(key)
            };
            let outcomes = futures_util::future::join_all(keys.into_iter().map(refused)).await;
            keys = outcomes.into_iter().flatten().collect();
            if keys.is_empty() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        panic!("places are left in the queues of {keys:?}");
    }
}

pub const WORKER: &str = env!("CARGO_BIN_EXE_lock-worker");

async fn connect(url: &str, timeout: Duration) -> LockClient {
    LockClient::builder(url)
        .timeout(timeout)
        .connect()
        .await
        .unwrap()
}

/// The kind of the error, or `None` for success.
pub fn failure<T>(result: Result<T, LockError>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Starts waiting for a key in a task of its own.
pub fn spawn_waiter(client: &LockClient, key: &str) -> JoinHandle<Result<LockGuard, LockError>> {
    spawn_as(Mode::Exclusive, client, key)
}

pub fn spawn_as(
    mode: Mode,
    client: &LockClient,
    key: &str,
) -> JoinHandle<Result<LockGuard, LockError>> {
    tokio::spawn(mode.ask(client.lock(key)).into_future())
}

/// The guard of a spawned waiter, which must enter well before a default ttl ends.
pub async fn entered(waiter: JoinHandle<Result<LockGuard, LockError>>) -> LockGuard {
    soon(waiter).await.unwrap().unwrap()
}

/// The result of a future that must end well before a default ttl does.
pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(SOON, future)
        .await
        .expect("it happens soon")
}

pub async fn assert_held(rival: &LockClient, key: &str) {
    assert_kept_out(Mode::Exclusive, rival, key).await;
}

pub async fn assert_kept_out(mode: Mode, rival: &LockClient, key: &str) {
    assert_eq!(
        failure(mode.ask(rival.try_lock(key)).await),
        Some(ErrorKind::Busy),
        "{key:?} has no room for {mode:?}"
    );
}

pub async fn assert_free(rival: &LockClient, key: &str) {
    rival.try_lock(key).run(async {}).await.unwrap();
}

pub async fn assert_freed_soon(rival: &LockClient, key: &str) {
    rival.lock(key).wait(SOON).run(async {}).await.unwrap();
}

/// The keys on every page of a listing, in order. A listing may repeat a key; this does not.
pub async fn list(client: &LockClient, prefix: &str) -> Vec<String> {
    let (mut pages, mut keys) = (client.list(prefix), BTreeSet::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        keys.extend(page.iter().map(|lock| lock.key().to_owned()));
    }
    keys.into_iter().collect()
}
