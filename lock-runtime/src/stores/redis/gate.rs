//! Bounds the requests that wait for one server of several.
//!
//! The engine's limits are for the whole store. Without this, a silent shard of a cluster would use
//! them up and starve the other shards. A silent Redlock node would collect requests without any
//! bound, since the other nodes go on deciding.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// Requests wait for room, but fail once the server has been silent for this long.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Gate {
    /// The most requests in flight.
    size: u32,
    room: Semaphore,
    /// Keeps requests in order: without it, one that finds room could pass one that waited for it.
    turn: tokio::sync::Mutex<()>,
    /// Since when the server has owed an answer and given none.
    silent_since: Mutex<Option<Instant>>,
    /// The longest that a request waits for room on a server that is slow, but not silent.
    pub limit: Duration,
}

impl Gate {
    pub(super) fn new(size: u32, limit: Duration) -> Arc<Self> {
        Arc::new(Self {
            size,
            room: Semaphore::new(size as usize),
            turn: tokio::sync::Mutex::default(),
            silent_since: Mutex::default(),
            limit,
        })
    }

    /// Room for a call of this many requests, or `None` if the call must not be sent. The next call
    /// enters only once the guard has been dropped.
    pub(super) async fn enter(
        &self,
        requests: usize,
    ) -> Option<(SemaphorePermit<'_>, MutexGuard<'_, ()>)> {
        let deadline = Instant::now() + self.limit;
        let turn = self.turn.lock().await;
        let requests = requests.min(self.size as usize) as u32;
        let give_up = || {
            let mut since = self.silent_since.lock();
            deadline.min(*since.get_or_insert_with(Instant::now) + PATIENCE)
        };
        let mut until = give_up();
        if let Ok(room) = self.room.try_acquire_many(requests) {
            return Some((room, turn));
        }
        while until > Instant::now() {
            if let Ok(room) = timeout_at(until, self.room.acquire_many(requests)).await {
                return Some((room.ok()?, turn));
            }
            until = give_up();
        }
        None
    }

    pub(super) fn note_answer(&self) {
        *self.silent_since.lock() = None;
    }
}
