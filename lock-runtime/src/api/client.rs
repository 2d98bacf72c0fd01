//! A connection to a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::{Campaign, ClientBuilder, LockPages, LockRequest, Observer, default};
use crate::call::{Keys, WaitingCalls};
use crate::connect::url::StoreUrl;
use crate::engine::Engine;
use crate::error::LockError;
use crate::info::LockInfo;
use crate::key::{Key, PING_PREFIX};
use crate::report::{LEADER, MANUAL, PING};
use crate::retry::Retry;

/// A connection to a store of locks.
///
/// Make one per process and clone it: clones are cheap, and share connections and queues. It works
/// from any async runtime, also after the one that made it has gone, because its I/O and timers run
/// on a background thread. It reconnects by itself. In a child of `fork` it fails with `Closed`, so
/// connect a new one there.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// use lock_runtime::{ErrorKind, LockClient};
///
/// let client = LockClient::connect("memory://").await?;
/// let guard = client.lock("order:7").await?;
/// assert_eq!(client.try_lock("order:7").await.unwrap_err().kind(), ErrorKind::Busy);
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct LockClient(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub waiting: Arc<WaitingCalls>,
    pub url: StoreUrl,
    pub retry: Option<Retry>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.engine.detach();
    }
}

impl LockClient {
    pub(crate) fn new(engine: Arc<Engine>, url: StoreUrl, retry: Option<Retry>) -> Self {
        Self(Arc::new(Shared {
            engine,
            waiting: Arc::default(),
            url,
            retry,
        }))
    }

    /// Connects with the default settings. The [crate's front page](crate#stores) lists the URLs.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts on a client with settings of its own.
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::new(url.as_ref())
    }

    /// Makes this the default client, which `#[distributed_lock]` uses.
    ///
    /// # Errors
    ///
    /// `Config` if another client is the default and has not been shut down.
    pub fn install(&self) -> Result<(), LockError> {
        default::install(self)
    }

    /// Makes this the default client within `future`, such as one test. Tasks that `future` spawns
    /// don't inherit it.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        default::scope(self.clone(), future)
    }

    /// A request for the lock on `key`: any text of 1 to 1,024 bytes. Set its options, then await it
    /// or [`run`](LockRequest::run) a future under it.
    pub fn lock(&self, key: impl AsRef<str>) -> LockRequest {
        LockRequest::new(Ok(self.clone()), Keys::one(key.as_ref()), MANUAL)
    }

    /// As [`lock`](Self::lock), but it tries once and fails with `Busy` if the key is held.
    pub fn try_lock(&self, key: impl AsRef<str>) -> LockRequest {
        self.lock(key).wait(Duration::ZERO)
    }

    /// A request for 1 to 1,024 keys, taken all or none within one `wait`. To lose one is to lose
    /// them all.
    ///
    /// It waits for them in sorted order, so two such requests can't deadlock each other. Nested
    /// requests still can, until one's `wait` ends. Keys that are free take a few round trips in all.
    pub fn lock_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> LockRequest {
        LockRequest::new(Ok(self.clone()), Keys::list(keys), MANUAL)
    }

    /// A campaign to lead `key`. Of all the processes that [`run`](Campaign::run) one, one leads at a
    /// time, and another takes over when it stops or fails.
    pub fn leader(&self, key: impl AsRef<str>) -> Campaign {
        Campaign::new(self.clone(), key.as_ref())
    }

    /// The request for one term of a leader.
    pub(super) fn leadership(&self, key: &str, value: &str) -> LockRequest {
        let request = LockRequest::new(Ok(self.clone()), Keys::one(key), LEADER);
        request.for_leader(value).wait_forever().reentrant(false)
    }

    /// Follows who [leads](Self::leader) `key`, without being a candidate.
    pub fn observe(&self, key: impl AsRef<str>) -> Observer {
        Observer::new(self.clone(), key.as_ref())
    }

    /// Frees the lock of all its holders, and says whether it had any. It is for operators, and for
    /// testing how a holder copes with a loss.
    ///
    /// A holder in another client may run on until its next renewal, beside the next holder. Only a
    /// [fencing token](crate::LockHandle::fencing_token) keeps its writes out.
    ///
    /// # Errors
    ///
    /// `Config` if the lock was taken by another library, whose value is never altered.
    /// `Unavailable` if the store did not answer; the lock may or may not have been freed.
    pub async fn force_release(&self, key: impl AsRef<str>) -> Result<bool, LockError> {
        let key = Key::new(key.as_ref())?;
        let freed = self.0.engine.force_release(key.clone()).await;
        freed.map_err(|error| error.with_key(&key))
    }

    /// Asks the store who holds `key`. Gives `None` if it is free.
    ///
    /// # Errors
    ///
    /// `InvalidKey`, `Unavailable`, `Closed`, or `Config` for a missing right.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Option<LockInfo>, LockError> {
        let key = Key::new(key.as_ref())?;
        let (asked, offset) = (key.clone(), self.0.engine.settings.token_offset);
        let info = self.0.engine.ask(|store| async move {
            let mut info = store.inspect(&asked).await?;
            info.iter_mut().try_for_each(|lock| offset.apply_to(lock))?;
            Ok(info)
        });
        info.await.map_err(|error| error.with_key(&key))
    }

    /// The held locks whose keys start with `prefix`, which is plain text and may be empty.
    pub fn list(&self, prefix: impl Into<String>) -> LockPages {
        LockPages::new(self.clone(), prefix.into())
    }

    /// For a readiness probe: `Ok` only if the store could grant a lock just now.
    ///
    /// It takes and releases a key that nobody else uses. So unlike a check of the connection, it
    /// fails on a server that is read-only, out of memory or without its majority. It tries once.
    ///
    /// # Errors
    ///
    /// `Unavailable`, `Closed`, or `Config` for a missing right or a login that has never worked.
    pub async fn ping(&self) -> Result<(), LockError> {
        let key = format!("{PING_PREFIX}{}", Uuid::new_v4().simple());
        let request = LockRequest::new(Ok(self.clone()), Keys::one(&key), PING);
        let outcome = async { request.wait(Duration::ZERO).await?.release().await };
        outcome.await.map_err(LockError::of_ping)
    }

    /// Looks for missing rights and for server settings that put locks at risk. Each finding is a
    /// sentence for an operator; its wording may change.
    ///
    /// # Errors
    ///
    /// `Unavailable` or `Closed`.
    pub async fn diagnose(&self) -> Result<Vec<String>, LockError> {
        self.0
            .engine
            .ask(|store| async move { store.diagnose().await })
            .await
    }

    /// The kind of store, as spans and metrics name it, such as `"redis"` or `"etcd"`.
    pub fn store_name(&self) -> &'static str {
        self.0.engine.settings.store_name
    }

    /// Shuts down this client and its clones.
    ///
    /// Waiters and new calls fail with `Closed`, and [`stopping`](crate::LockHandle::stopping)
    /// completes. A leader that has not called that is dropped, and resigns. Other holders get `grace`
    /// to finish, and may still re-enter. What is held after that is marked lost and left to expire,
    /// never freed under a running body. Then pending releases and log lines are flushed, within the
    /// client's `timeout`.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the shutdown runs to its end even if this future is dropped.
    pub async fn shutdown(&self, grace: Duration) {
        self.0.engine.shutdown(grace).await;
    }
}

impl fmt::Debug for LockClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockClient")
            .field("url", &self.0.url)
            .finish_non_exhaustive()
    }
}
