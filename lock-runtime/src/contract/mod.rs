//! What the engine needs from a store. This module knows neither the engine nor any store.
//!
//! The engine decides when to ask, retry, renew and give up. A store carries out one attempt at
//! each request. All of a store's code, its `Drop` too, runs inside the background thread's
//! Tokio runtime, and must never block. Only [`Abilities::inline`] lets any of it run on another thread.
//!
//! A store implements [`Connector`], [`Store`] and [`Admin`]. Beside those traits and their types
//! stand the rules that all stores follow:
//!
//! | Module | Has |
//! |---|---|
//! | `admission` | The rule for who may take a key, and the cases to test a store against |
//! | `inline` | How a caller's thread starts a request |
//! | `suffix` | How a stored owner gives its mode |
//! | `timeouts` | How much of the client's time-out a store may use |

mod abilities;
pub(crate) mod admission;
mod calls;
mod context;
mod error;
pub(crate) mod inline;
mod observe;
mod request;
#[cfg_attr(not(feature = "_server"), allow(dead_code))]
pub(crate) mod suffix;
pub(crate) mod timeouts;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

pub(crate) use self::abilities::Abilities;
pub(crate) use self::calls::Calls;
pub(crate) use self::context::{Context, Owner};
pub(crate) use self::error::{Failure, StoreError};
pub(crate) use self::observe::{Bookmark, Observe, Observed};
pub(crate) use self::request::{
    Acquire, Acquired, Grant, Priority, Release, Released, Renew, Renewed, Request, Taken,
};
use crate::info::LockInfo;
use crate::key::Key;

/// A store's settings, read from its URL.
///
/// Making one reaches no server, and fails for every mistake that the URL alone can show. So
/// `connect_lazy` can check a URL while its store is down.
#[async_trait]
pub(crate) trait Connector: Send + Sync + 'static {
    /// What this store can do, and how much the engine may ask of it at once.
    fn abilities(&self) -> Abilities;

    /// Makes one attempt to connect, and checks that locks can be taken. Unless the error
    /// [needs mending](StoreError::needs_mending), trying again may help.
    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError>;
}

/// Somewhere to keep locks.
///
/// Any request may be repeated, or arrive late. Any future may be dropped: the engine drops it
/// after [`Context::timeout`], and fails whatever it left unanswered as [`Failure::Unknown`].
///
/// Only the primary may grant or renew. A replica, or a server that has lost its majority, must
/// fail the request, also if it was the primary when the client connected.
///
/// # Waiters
///
/// Several owners of one client may wait for the same key. The engine polls only with the oldest,
/// which has the lowest [`Owner`], so that the cost of polling does not grow with the queue. The
/// store looks after the others:
///
/// - Each acquire keeps all of this client's places in that key's queue alive.
/// - It calls [`Context::wake`] for any of them that needs to ask: its turn has come, or it has
///   lost its place or its watch. Several can have their turns at once.
///
/// For example, owners 1, 2 and 3 wait, and only 1 polls. If the client is paused until all three
/// places expire, the next acquire of 1 queues it again, and the store wakes 2 and 3 to do the same.
#[async_trait]
pub(crate) trait Store: Admin {
    /// Carries out releases and acquires. An owner has at most one of them in flight.
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>);

    /// Renews leases. An owner may have several renewals in flight, and a release beside them.
    async fn renew(&self, renewals: &Calls<Renew>);

    /// Tells the store that the engine has given up on this owner without a confirmed release, and
    /// will send nothing more for it. No body relies on its lease. The store drops what it keeps
    /// for the owner, and removes from the server anything that would not expire by itself.
    fn forget(&self, _key: &Key, _owner: Owner) {}

    /// The time before which a store that has just connected grants nothing. `connect` waits for it.
    fn grants_from(&self) -> Option<Instant> {
        None
    }
}

/// The calls of an operator, as `dlock` makes them, and of observers. Taking a lock needs none of them.
#[async_trait]
pub(crate) trait Admin: Send + Sync + 'static {
    /// Describes the lock, or gives `None` if it is free.
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError>;

    /// Names the leaders of some keys, which all differ. An error stands for each request that has no
    /// answer yet. A store with a server does this in few round trips.
    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        let inspect = async |request: &Observe| Ok(self.inspect(&request.key).await?.into());
        calls.each(inspect).await;
        Ok(())
    }

    /// One bounded page of the held locks whose keys start with `prefix`. `cursor` is the `next`
    /// of the page before.
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError>;

    /// Frees the lock of all its holders, and lets the next waiters in. Says whether it was held. A
    /// value in an unknown format is left alone, and is [`Failure::Config`].
    async fn force_release(&self, key: &Key) -> Result<bool, StoreError>;

    /// Missing rights and risky server settings, a sentence each, with the fix.
    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        Ok(Vec::new())
    }
}

/// Part of a listing. It may be empty and yet not be the last.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub locks: Vec<LockInfo>,
    pub next: Option<String>,
}
