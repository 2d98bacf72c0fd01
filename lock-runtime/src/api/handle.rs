//! A holder's view of its lock.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{Either, try_join_all};

use super::{LockClient, default};
use crate::call::{self, Scope, Scoped};
use crate::engine::RefreshKind;
use crate::error::LockError;

/// The innermost lock that the running code is under. Of a list, the key that was written first,
/// whose token is of no use for the other keys: see [`handles`].
///
/// It is `None` outside a locked body, and in a task spawned from one without
/// [`LockHandle::scope`]. Call it in the body itself, and not in a closure that is given to rayon:
/// there it finds the lock of whichever body that thread happens to be waiting in.
pub fn current() -> Option<LockHandle> {
    call::innermost(|scope| Some(LockHandle::first(scope)))
}

/// A handle for each key of the innermost call, in the order written. A key that is written twice
/// comes twice, so the handles line up with the list. It is empty where [`current`] is `None`.
///
/// Tokens of different keys can't be compared, so fence each row with the token of its own key.
///
/// ```
/// use lock_runtime::{LockError, distributed_lock};
///
/// #[distributed_lock(key = ["account:<from>", "account:<to>"])]
/// async fn transfer(from: u64, to: u64) -> Result<(), LockError> {
///     for (account, lock) in [from, to].into_iter().zip(lock_runtime::handles()) {
///         println!("writing account {account} with token {}", lock.fencing_token());
///     }
///     Ok(())
/// }
/// ```
pub fn handles() -> Vec<LockHandle> {
    call::innermost(|scope| Some(LockHandle::all(scope))).unwrap_or_default()
}

/// The lock on `key`, if the running code is under it at any depth.
pub fn held(key: impl AsRef<str>) -> Option<LockHandle> {
    call::innermost(|scope| LockHandle::of(scope, key.as_ref()))
}

/// A view of one held key. It is cheap to clone, and keeping one does not prolong the hold.
///
/// Get one from [`current`], [`handles`], [`held`] or a [`LockGuard`](crate::LockGuard). Where the
/// key is one of a list, `check`, `lost`, `refresh`, `scope` and `enter` cover the whole list.
#[derive(Clone)]
pub struct LockHandle {
    scope: Arc<Scope>,
    index: usize,
    /// The client of the [`LockClient::scope`] in which the handle was got, if there was one.
    scoped_client: Option<LockClient>,
}

impl LockHandle {
    fn new(scope: &Arc<Scope>, index: usize) -> Self {
        Self {
            scope: scope.clone(),
            index,
            scoped_client: default::scoped(),
        }
    }

    pub(super) fn first(scope: &Arc<Scope>) -> Self {
        Self::new(scope, scope.first())
    }

    pub(super) fn all(scope: &Arc<Scope>) -> Vec<Self> {
        let indices = scope.as_written().iter();
        indices.map(|index| Self::new(scope, *index)).collect()
    }

    pub(super) fn of(scope: &Arc<Scope>, key: &str) -> Option<Self> {
        Some(Self::new(scope, scope.position(key)?))
    }

    /// The default client for code that runs within this handle's lock, if it is not the installed one.
    fn client_to_carry_over(&self) -> Option<LockClient> {
        default::scoped().or_else(|| self.scoped_client.clone())
    }

    /// The key, without the client's prefix.
    pub fn key(&self) -> &str {
        &self.scope.hold(self.index).key
    }

    /// A number that rises strictly from one holder of this key to the next. It stays the same on
    /// re-entry, and fits in 53 bits. Among holders that may be inside together, such as readers, the
    /// order of tokens means nothing, and two may be equal.
    ///
    /// No lease can stop a paused process from finishing a write that it had begun. Send the token
    /// with each read and write, and have the resource refuse any below the highest it has seen.
    pub fn fencing_token(&self) -> u64 {
        self.scope.hold(self.index).token
    }

    /// Checks, with no I/O, that the lease has time left and that no loss is known.
    ///
    /// # Errors
    ///
    /// `Lost` once the lock is lost or released. It never comes back.
    pub fn check(&self) -> Result<(), LockError> {
        self.scope.check()
    }

    /// Completes when the lock is lost or released.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future has no effect, so it suits `select!`.
    pub async fn lost(&self) {
        self.scope.ended().await;
    }

    /// Completes when the holder is asked to finish, as at [`LockClient::shutdown`]. The lock is
    /// still held then, for the shutdown's grace. A loss does not complete it: see [`lost`](Self::lost).
    ///
    /// A [leader](LockClient::leader) that has called this in its term gets the grace, like any
    /// holder. One that has not is dropped at once. The call counts even before the future is
    /// polled, so make it before the first piece of work.
    ///
    /// ```
    /// # async fn relay_a_batch() {}
    /// use std::pin::pin;
    /// use std::time::Duration;
    ///
    /// async fn lead(term: lock_runtime::LockHandle) {
    ///     let mut stopping = pin!(term.stopping());
    ///     loop {
    ///         relay_a_batch().await;
    ///         tokio::select! {
    ///             () = &mut stopping => return,
    ///             () = tokio::time::sleep(Duration::from_secs(1)) => {}
    ///         }
    ///     }
    /// }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing, since a later call completes too. So it suits `select!`.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let scope = self.scope.clone();
        scope.heed_stopping();
        async move { scope.stopping().await }
    }

    /// Renews the lease now, also without the watchdog, and waits for the store to confirm. It does
    /// not move `max_hold`.
    ///
    /// # Errors
    ///
    /// `Lost` if the lock is no longer ours. `Unavailable` if the store did not confirm; the lock
    /// then lives on until its deadline.
    ///
    /// # Cancel safety
    ///
    /// If this future is dropped, the lock stays held, and a renewal that it has begun goes on.
    pub async fn refresh(&self) -> Result<(), LockError> {
        self.check()?;
        let refresh = |hold| self.scope.engine.refresh(hold, RefreshKind::Renew);
        try_join_all(self.scope.holds().map(refresh)).await?;
        Ok(())
    }

    /// Lets the calls in `future` re-enter this lock, as in a spawned task. They exclude each other
    /// and the holder's other nested calls, unless both are shared, but not the holder itself.
    ///
    /// It does not keep the lock held, and does not cancel `future` on a loss. Once the holder has
    /// ended, re-entry fails with `Lost`. An enclosing [`LockClient::scope`](crate::LockClient::scope)
    /// carries over into `future`; other enclosing locks don't.
    ///
    /// ```
    /// use lock_runtime::{LockError, distributed_lock};
    ///
    /// #[distributed_lock(key = "order:<id>")]
    /// async fn audit(id: u64) -> Result<(), LockError> {
    ///     Ok(())
    /// }
    ///
    /// #[distributed_lock(key = "order:<id>")]
    /// async fn pay(id: u64) -> Result<(), LockError> {
    ///     let handle = lock_runtime::current().expect("this body is locked");
    ///     tokio::spawn(handle.scope(audit(id))).await.expect("no panic")
    /// }
    /// # #[tokio::main] async fn main() -> Result<(), LockError> {
    /// # lock_runtime::init("memory://").await?;
    /// # pay(7).await }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the returned future drops `future`, and does not release the lock. If `future` was in
    /// the middle of an await while the lock is held, the key passes on no sooner than the holder's
    /// [`cancel_delay`](crate::LockRequest::cancel_delay) after that.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let future = Scoped::new(self.scope.clone(), future);
        match self.client_to_carry_over() {
            Some(client) => Either::Left(client.scope(future)),
            None => Either::Right(future),
        }
    }

    /// As [`scope`](Self::scope), for blocking code: the calls that `work` blocks on re-enter this
    /// lock, on any thread.
    ///
    /// On a rayon thread, keep parallel work out of `work` itself. A job that rayon steals in there
    /// would be taken for part of it. The bodies of the locked calls may use rayon freely.
    ///
    /// ```
    /// use lock_runtime::{LockError, distributed_lock};
    /// use tokio::runtime::Handle;
    ///
    /// #[distributed_lock(key = "order:<id>")]
    /// async fn audit(id: u64) -> Result<(), LockError> {
    ///     Ok(())
    /// }
    ///
    /// #[distributed_lock(key = "order:<id>")]
    /// async fn pay(id: u64) -> Result<(), LockError> {
    ///     let handle = lock_runtime::current().expect("this body is locked");
    ///     let work = move || handle.enter(|| Handle::current().block_on(audit(id)));
    ///     tokio::task::spawn_blocking(work).await.expect("no panic")
    /// }
    /// # #[tokio::main] async fn main() -> Result<(), LockError> {
    /// # lock_runtime::init("memory://").await?;
    /// # pay(7).await }
    /// ```
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let work = || call::run_within(&self.scope, work);
        match self.client_to_carry_over() {
            Some(client) => default::SCOPED.sync_scope(client, work),
            None => work(),
        }
    }
}

impl fmt::Debug for LockHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockHandle")
            .field("key", &self.key())
            .field("fencing_token", &self.fencing_token())
            .finish()
    }
}
