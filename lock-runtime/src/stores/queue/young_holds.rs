//! Gives a hold a watch on its own entry, once it has lasted a while.
//!
//! Most holds end sooner. They cost no more requests, and no task or timer of their own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::backend::Entry;
use super::place::Place;
use crate::connect::task::Task;
use crate::contract::Context;

const WATCH_AFTER: Duration = Duration::from_millis(100);

/// The holds of one client that have no watch yet.
pub(super) struct YoungHolds<E> {
    /// Each with the time when its watch is due. Those times never fall.
    holds: mpsc::UnboundedSender<(Instant, Weak<Place<E>>)>,
    _task: Task,
}

impl<E: Entry> YoungHolds<E> {
    pub(super) fn start(context: Arc<Context>) -> Self {
        let (holds, mut in_order) = mpsc::unbounded_channel::<(Instant, Weak<Place<E>>)>();
        let _task = Task::spawn(async move {
            while let Some((due, place)) = in_order.recv().await {
                if place.strong_count() > 0 {
                    sleep_until(due).await;
                }
                if let Some(place) = place.upgrade() {
                    place.watch_own(&context);
                }
            }
        });
        Self { holds, _task }
    }

    /// Notes that this place has just been granted its lock.
    pub(super) fn add(&self, place: &Arc<Place<E>>) {
        // The task ends only with its runtime.
        let _ = (self.holds).send((Instant::now() + WATCH_AFTER, Arc::downgrade(place)));
    }
}
