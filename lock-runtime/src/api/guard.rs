//! A lock that is held until its guard goes.

use std::fmt;
use std::ops::Deref;

use super::LockHandle;
use crate::call::{CallGuard, ReleaseMode};
use crate::error::LockError;

/// Keeps a lock, or a list of them, held and renewed. Dropping it releases in the background.
///
/// It derefs to the [`LockHandle`] of the key that was written first. Unlike
/// [`run`](crate::LockRequest::run), a guard cancels nothing when the lock is lost, so
/// [`check`](LockHandle::check) it. Nor does it grant re-entry, except within its
/// [`scope`](LockHandle::scope).
///
/// A guard can't know that its task was cancelled, so it releases at once, though a write may be on
/// its way. Await writes within its `scope`, and they get the
/// [`cancel_delay`](crate::LockRequest::cancel_delay).
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct LockGuard {
    handle: LockHandle,
    keys: CallGuard,
    mode: ReleaseMode,
}

impl LockGuard {
    pub(super) fn new(keys: CallGuard, mode: ReleaseMode) -> Self {
        let handle = LockHandle::first(&keys.scope);
        Self { handle, keys, mode }
    }

    /// The handle of one of the guard's keys, or `None` if it has no such key.
    pub fn handle(&self, key: impl AsRef<str>) -> Option<LockHandle> {
        LockHandle::of(&self.keys.scope, key.as_ref())
    }

    /// A handle for each of the guard's keys, in the order written, as from
    /// [`handles`](crate::handles).
    pub fn handles(&self) -> Vec<LockHandle> {
        LockHandle::all(&self.keys.scope)
    }

    /// Turns the plain lock into a [shared](crate::LockRequest::shared) one, with nobody getting in
    /// between. The readers that are next in the queue enter, and writers stay out.
    ///
    /// The token stays the same, and the lease is renewed as by [`refresh`](LockHandle::refresh). It
    /// first waits, with no time limit, for the nested calls and guards that are not shared. If the
    /// store does not make the change, the guard is still returned: it then keeps readers out too,
    /// until a later renewal makes it. A guard that is shared already comes back as it is. There is
    /// no upgrade.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
    /// # let client = lock_runtime::LockClient::connect("memory://").await?;
    /// let writer = client.lock("catalogue").await?;
    /// let reader = writer.downgrade().await?;
    /// let another = client.try_lock("catalogue").shared(true).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Lost` if the lock is no longer ours. `Config` if the guard has a `limit` above 1, or the store
    /// can't honour `shared`. `Deadlock` inside a nested call that it would wait for. After an error
    /// the lock is released.
    ///
    /// # Cancel safety
    ///
    /// The future owns the guard. So if it is dropped, the lock is released in the background.
    pub async fn downgrade(self) -> Result<Self, LockError> {
        self.check()?;
        self.keys.downgrade().await?;
        self.check()?;
        Ok(self)
    }

    /// Releases the lock, and waits for the store's answer. If a nested call is still running, the
    /// lock stays held until that ends. If work in its scope has just been cut off, it first waits
    /// for the rest of the [`cancel_delay`](crate::LockRequest::cancel_delay).
    ///
    /// # Errors
    ///
    /// `Lost` if the lock was no longer ours. `Unavailable` if the store did not confirm within the
    /// client's `timeout`; the release is then retried until the lease would have ended.
    ///
    /// # Cancel safety
    ///
    /// If this future is dropped, even before its first poll, the lock is released in the background.
    pub async fn release(self) -> Result<(), LockError> {
        let intact = self.check();
        match (self.keys.release(), self.mode) {
            (Some(release), ReleaseMode::Await) => intact.and(release.await),
            _ => intact,
        }
    }
}

impl Deref for LockGuard {
    type Target = LockHandle;

    fn deref(&self) -> &LockHandle {
        &self.handle
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.handle).finish()
    }
}
