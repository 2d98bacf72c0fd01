//! How a call waits for one key, and why it may not get it.

use std::time::Duration;

use super::clock::Moment;
use crate::contract::{Priority, StoreError};
use crate::error::{ErrorKind, LockError};
use crate::info::Holder;

/// What the engine knows of a call that waits, besides its [`Terms`](super::Terms).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub since: Moment,
    /// When it gives up, if ever.
    pub until: Option<Moment>,
    pub priority: Priority,
    pub start: Start,
    /// The call's key template, which labels its metrics.
    pub template: &'static str,
}

/// When `max_hold` and `min_hold` begin to count, and the ttl of a lease without the watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    AtGrant,
    /// When the call has the last key of its list. The lease is renewed until then.
    AtLastGrant,
}

impl Wait {
    pub(crate) fn is_over(&self, now: Moment) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// The error for a wait that ended while someone else had the key.
    pub(crate) fn busy(&self, now: Moment, why: &str) -> LockError {
        let waited = now.since(self.since);
        let message = match waited.as_secs() {
            0 => format!(
                "busy after waiting {:.1}ms: {why}",
                waited.as_secs_f64() * 1e3
            ),
            _ => format!("busy after waiting {waited:.1?}: {why}"),
        };
        LockError::new(ErrorKind::Busy, message)
    }
}

/// Why a waiter did not get its key.
#[derive(Clone, Debug)]
pub(super) enum Refusal {
    /// Another call of this client held it.
    HeldHere,
    /// The store said that someone else holds it, or is next.
    Taken(Option<Holder>),
    Failed(StoreError),
    /// The store said nothing for this long.
    TimedOut(Duration),
    Closed,
}

impl Refusal {
    /// Call it on the caller's thread, and not under the engine's mutex: it searches the ids of all the
    /// clients in this process.
    pub(super) fn into_error(self, wait: &Wait, now: Moment) -> LockError {
        let busy = |why: &str| wait.busy(now, why);
        match self {
            Self::HeldHere => busy(
                "held by another call or a guard in this very process (a spawned task re-enters \
                 only within `handle.scope`, and a guard's own task only within `guard.scope`)",
            ),
            Self::Taken(None) => busy("someone else holds it, or is next"),
            Self::Taken(Some(holder)) if holder.is_this_process() => {
                busy("held by this very process, through another client or a pending release")
            }
            Self::Taken(Some(holder)) => {
                let (pid, host) = (holder.pid(), holder.host());
                busy(&format!("held by process {pid} on {host}"))
            }
            Self::Failed(error) => error.into(),
            Self::TimedOut(limit) => StoreError::timed_out(limit).into(),
            Self::Closed => ErrorKind::Closed.into(),
        }
    }
}
