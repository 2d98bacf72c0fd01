//! Whether the database's wake-ups reach this client.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::contract::Owner;

/// The most holders that are noted while the listener starts.
const MOST_EARLY_HOLDERS: usize = 1024;

/// How long the listener stays away after a waiter has last found itself in a rush.
const PAUSE: Duration = Duration::from_secs(2);

/// Whether the listener receives notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ListenerStatus {
    /// Nobody has held a lock or waited yet, so nothing listens.
    Unneeded,
    Starting,
    Receiving,
    NotReceiving,
    /// The client does not listen until then, to spare the server.
    Paused(Instant),
}

pub(super) struct WakeUps {
    pub status: watch::Sender<ListenerStatus>,
    /// The owners that got their locks while the listener was starting or paused. It wakes them once it
    /// listens, in case it has missed a forced release.
    pub early_holders: Mutex<Vec<Owner>>,
}

impl WakeUps {
    pub(super) fn new(status: ListenerStatus) -> Self {
        Self {
            status: watch::Sender::new(status),
            early_holders: Mutex::default(),
        }
    }

    /// A holder needs the listener too, to hear of a forced release.
    pub(super) fn note_holder(&self, owner: Owner) {
        self.arrive();
        if let ListenerStatus::Starting | ListenerStatus::Paused(_) = *self.status.borrow() {
            let mut holders = self.early_holders.lock();
            if holders.len() < MOST_EARLY_HOLDERS {
                holders.push(owner);
            }
        }
    }

    /// Says whether wake-ups arrive at present. The first call starts the listener.
    pub(super) fn arrive(&self) -> bool {
        self.status.send_if_modified(|status| {
            let start = *status == ListenerStatus::Unneeded;
            if start {
                *status = ListenerStatus::Starting;
            }
            start
        });
        self.are_arriving()
    }

    pub(super) fn are_arriving(&self) -> bool {
        *self.status.borrow() == ListenerStatus::Receiving
    }

    pub(super) fn is_unneeded(&self) -> bool {
        *self.status.borrow() == ListenerStatus::Unneeded
    }

    /// Makes the listener stay away for a while, unless notifications do not arrive anyway.
    pub(super) fn pause(&self) {
        self.status.send_if_modified(|status| {
            let may_work = *status != ListenerStatus::NotReceiving;
            if may_work {
                *status = ListenerStatus::Paused(Instant::now() + PAUSE);
            }
            may_work
        });
    }

    /// Like [`arrive`](Self::arrive), but waits for the listener's first test of that.
    pub(super) async fn are_known_to_arrive(&self) -> bool {
        self.arrive();
        let mut status = self.status.subscribe();
        let verdict = status
            .wait_for(|status| *status != ListenerStatus::Starting)
            .await;
        verdict.is_ok_and(|status| *status != ListenerStatus::NotReceiving)
    }
}
