//! A connection to a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::call::WaitingCalls;
use crate::connect::url::StoreUrl;
use crate::contract::Store;
use crate::engine::Engine;
use crate::error::LockError;
use crate::info::LockInfo;
use crate::key::Key;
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
pub struct LockClient(pub(super) Arc<ClientInner>);

pub(super) struct ClientInner {
    pub engine: Arc<Engine>,
    pub waiting: Arc<WaitingCalls>,
    pub url: StoreUrl,
    pub retry: Option<Retry>,
}

impl Drop for ClientInner {
    fn drop(&mut self) {
        self.engine.detach();
    }
}

impl LockClient {
    pub(crate) fn new(engine: Arc<Engine>, url: StoreUrl, retry: Option<Retry>) -> Self {
        Self(Arc::new(ClientInner {
            engine,
            waiting: Arc::default(),
            url,
            retry,
        }))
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
    ///
    /// # Cancel safety
    ///
    /// Once polled, the request goes on in the background even if this future is dropped. So the lock
    /// may still be freed, and this client's holders of it are still told of their loss.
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
    ///
    /// # Cancel safety
    ///
    /// It takes no lock and frees none. If this future is dropped, the store's answer is discarded.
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

    /// Looks for missing rights and for server settings that put locks at risk. Each finding is a
    /// sentence for an operator; its wording may change.
    ///
    /// # Errors
    ///
    /// `Unavailable` or `Closed`.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the checks go on in the background even if this future is dropped. Their findings
    /// are then discarded.
    pub async fn diagnose(&self) -> Result<Vec<String>, LockError> {
        let findings = |store: Arc<dyn Store>| async move { store.diagnose().await };
        self.0.engine.ask(findings).await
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
