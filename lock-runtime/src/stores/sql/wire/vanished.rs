//! Noticing that a lock table has vanished under a running client, and holding grants back after that.
//!
//! The leases went with the table, but their holders may not know it yet. None of them was renewed
//! after this client noticed. So a call is refused until its own lease would have run out since then,
//! because the holders of a key mostly ask for the same lease.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::fault::{Fault, FaultKind};
use crate::contract::{Failure, StoreError};
use crate::stores::sql::dialect::Dialect;

/// The default ttl. A call with a lease of hours should not be refused for hours.
const LONGEST_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct VanishedTables(Mutex<State>);

#[derive(Default)]
enum State {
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
    /// Takes note of a failed round trip, and makes an outage of one that the tables' return will cure.
    pub(super) fn note_fault(&self, dialect: Dialect, mut fault: Fault) -> Fault {
        let mut state = self.0.lock();
        // A MySQL connection outlives its database.
        let is_gone = fault.kind == FaultKind::NoTable
            || fault.kind == FaultKind::NoDatabase && dialect == Dialect::MySql;
        match *state {
            // PostgreSQL drops a table's rights with it, so they are granted after it is back.
            State::Missing { .. } if is_gone || fault.kind == FaultKind::Denied => {}
            _ if is_gone => {
                let (noticed, cause) = (Instant::now(), fault.error.clone());
                *state = State::Missing { noticed, cause };
            }
            _ => return fault,
        }
        fault.error.failure = Failure::Unknown;
        fault
    }

    /// Takes note of an attempt to make the tables again.
    pub(crate) fn note_attempt(&self, outcome: Result<(), StoreError>) {
        let mut state = self.0.lock();
        if let State::Missing { noticed, .. } = *state {
            *state = match outcome {
                Ok(()) => State::Back { noticed },
                Err(cause) => State::Missing { noticed, cause },
            };
        }
    }

    pub(crate) fn missing_for(&self) -> Option<Duration> {
        match *self.0.lock() {
            State::Missing { noticed, .. } => Some(noticed.elapsed()),
            State::Present | State::Back { .. } => None,
        }
    }

    /// Fails if it is too early to ask for a lease of this length.
    pub(crate) fn allow_grant(&self, lease: Duration) -> Result<(), StoreError> {
        let message = match &*self.0.lock() {
            State::Missing { cause, .. } => format!("a lock table has vanished: {cause}"),
            State::Back { noticed } if noticed.elapsed() < lease.min(LONGEST_DELAY) => {
                "a lock table had vanished, and the leases that it had may still be in use"
                    .to_owned()
            }
            State::Present | State::Back { .. } => return Ok(()),
        };
        Err(StoreError::new(Failure::NotApplied, message))
    }
}
