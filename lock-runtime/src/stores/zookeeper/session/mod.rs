//! Sessions: the leases that nodes live on.
//!
//! A client has a [`Pool`] of sessions. Each [`Session`] has a [`SessionKeeper`], which replaces its
//! [`Connection`] whenever that breaks, and gets the next from the client's [`Dialer`].

mod connection;
mod dialer;
mod keeper;
mod lease;
mod login;
mod pool;
mod tls;

use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use zookeeper_client::EventType;

pub(super) use self::connection::Connection;
pub(super) use self::dialer::Dialer;
use self::keeper::SessionKeeper;
pub(super) use self::pool::Pool;
use super::error::found;
use crate::connect::task::Task;
use crate::contract::{Failure, StoreError};
use crate::stores::queue::{Seen, Until, format};

/// A session whose paths add up to this takes no new owners. The server writes them all into the
/// transaction that ends it, and one above `jute.maxbuffer`, 1 MiB, stops the whole ensemble
/// (ZOOKEEPER-4306).
const FULL_AT_BYTES: usize = 512 * 1024;

/// The most requests in flight that set a watch. After a reconnection thousands of watches are set
/// again, and renewals must not stand behind them all.
const WATCHES_IN_FLIGHT: usize = 32;

pub(crate) struct Session {
    keeper: Arc<SessionKeeper>,
    /// The time-outs for which the server is known to give the one that this session has.
    serves: Mutex<RangeInclusive<Duration>>,
    /// The size of the paths that its owners have, or may create.
    path_bytes: AtomicUsize,
    watch_room: Semaphore,
    /// Whether it was used since the last sweep.
    used: AtomicBool,
    retired: AtomicBool,
    _upkeep: Task,
}

impl Session {
    /// Takes over a session that asked for the time-out `asked_for`.
    fn new(keeper: SessionKeeper, asked_for: Duration) -> Self {
        let keeper = Arc::new(keeper);
        Self {
            _upkeep: Task::spawn(keeper.clone().keep_up()),
            serves: Mutex::new(lease::served(asked_for, keeper.timeout)),
            keeper,
            path_bytes: AtomicUsize::new(0),
            watch_room: Semaphore::new(WATCHES_IN_FLIGHT),
            used: AtomicBool::new(true),
            retired: AtomicBool::new(false),
        }
    }

    /// The [`lease`](SessionKeeper::lease), if it is long enough to start on. After a silence, little of it
    /// is certain for a while, and no renewal can extend it.
    pub(super) fn lease_to_grant(&self) -> Option<Duration> {
        Some(self.lease()).filter(|lease| *lease >= self.timeout / 2)
    }

    /// Waits for a node to go or change. It sets its watch again on each new connection.
    pub(super) async fn watch(&self, path: &str, until: Until) -> Result<Seen, StoreError> {
        let watch = |connection: Arc<Connection>| async move {
            let room = self.watch_room.acquire().await;
            // Unlike `exists`, this leaves no watch on a node that is gone already.
            let Some((data, _, watcher)) = found(connection.get_and_watch_data(path).await)? else {
                return Ok(Seen::Gone);
            };
            drop(room);
            if until == Until::GoneOrDowngraded && format::is_downgraded(&data) {
                return Ok(Seen::Change);
            }
            Ok(match connection.event(watcher).await?.event_type {
                EventType::NodeDeleted => Seen::Gone,
                _ => Seen::Change,
            })
        };
        loop {
            match self.run(watch).await {
                // Access that is refused is refused at once, so asking again here would spin.
                Err(error) if error.failure == Failure::NotApplied && !error.needs_mending() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn add_path(&self, bytes: usize) {
        self.path_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn remove_path(&self, bytes: usize) {
        self.path_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }

    /// Takes no new owners from now on. It closes after the last one, which deletes its nodes.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    fn takes_owners(&self) -> bool {
        self.is_usable() && !self.is_full() && self.lease_to_grant().is_some()
    }

    fn is_full(&self) -> bool {
        self.path_bytes.load(Ordering::Relaxed) >= FULL_AT_BYTES
    }

    fn is_usable(&self) -> bool {
        self.is_in_service() && self.is_connected()
    }

    fn is_in_service(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && !self.has_ended()
    }
}

impl Deref for Session {
    type Target = SessionKeeper;

    fn deref(&self) -> &SessionKeeper {
        &self.keeper
    }
}
