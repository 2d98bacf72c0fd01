//! Noticing that a lock table has vanished under a running client, and holding grants back after that.
//!
//! For example, the table is dropped while another process has a lease of 10 s. That holder may work on
//! for 10 s, and the new table knows nothing of it. We can't know its lease, but the callers of a key
//! mostly ask for the same one. So a call is refused until its own lease has passed since we noticed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::fault::{Fault, FaultKind};
use crate::contract::{Failure, StoreError};
use crate::stores::sql::dialect::Dialect;

/// The default ttl. A call with a lease of hours should not be refused for hours.
const LONGEST_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct VanishedTables(Mutex<Presence>);

#[derive(Default)]
enum Presence {
    #[default]
    Present,
    Missing {
        noticed: Instant,
        /// Why they are still missing.
        cause: StoreError,
    },
    Back {
        noticed: Instant,
    },
}

impl VanishedTables {
    /// Takes note of a failed round trip. If it will work once the tables are back, its error becomes
    /// an outage, so that waiters go on waiting.
    pub(super) fn note_fault(&self, dialect: Dialect, mut fault: Fault) -> Fault {
        let mut state = self.0.lock();
        // A MySQL connection outlives its database.
        let is_gone = fault.kind == FaultKind::NoTable
            || fault.kind == FaultKind::NoDatabase && dialect == Dialect::MySql;
        match *state {
            // PostgreSQL drops a table's rights with it, so they are granted after it is back.
            Presence::Missing { .. } if is_gone || fault.kind == FaultKind::Denied => {}
            _ if is_gone => {
                let (noticed, cause) = (Instant::now(), fault.error.clone());
                *state = Presence::Missing { noticed, cause };
            }
            _ => return fault,
        }
        fault.error.failure = Failure::Unknown;
        fault
    }

    /// Takes note of an attempt to make the tables again.
    pub(crate) fn note_attempt(&self, outcome: Result<(), StoreError>) {
        let mut state = self.0.lock();
        if let Presence::Missing { noticed, .. } = *state {
            *state = match outcome {
                Ok(()) => Presence::Back { noticed },
                Err(cause) => Presence::Missing { noticed, cause },
            };
        }
    }

    pub(crate) fn missing_for(&self) -> Option<Duration> {
        match *self.0.lock() {
            Presence::Missing { noticed, .. } => Some(noticed.elapsed()),
            Presence::Present | Presence::Back { .. } => None,
        }
    }

    /// Fails if it is too early to ask for a lease of this length.
    pub(crate) fn allow_grant(&self, lease: Duration) -> Result<(), StoreError> {
        let message = match &*self.0.lock() {
            Presence::Missing { cause, .. } => format!("a lock table has vanished: {cause}"),
            Presence::Back { noticed } if noticed.elapsed() < lease.min(LONGEST_DELAY) => {
                "a lock table had vanished, and the leases that it had may still be in use"
                    .to_owned()
            }
            Presence::Present | Presence::Back { .. } => return Ok(()),
        };
        Err(StoreError::new(Failure::NotApplied, message))
    }
}
