//! A stage between holding and releasing, for an owner whose body was cut off.
//!
//! That body may have a write on its way. Its hold is over, but the lease stays in the store for
//! `cancel_delay`, so that the next holder sees the write. Local waiters ask the store meanwhile, and
//! are refused like any others.

use super::agenda::Agenda;
use super::event::CallerId;
use super::lease::{Lease, Status};
use super::release::{PendingRelease, Purpose};
use crate::engine::clock::{Moment, earliest};

pub(super) struct Delay {
    pub lease: Lease,
    pub until: Moment,
    /// For the release that follows.
    pub purpose: Purpose,
    /// Who waits for the outcome of that release.
    pub caller: Option<CallerId>,
}

impl Delay {
    /// When the release is due. A lease that has run out keeps nobody out, so that ends it early.
    pub(super) fn end(&self) -> Moment {
        self.until.min(self.lease.expiry)
    }

    pub(super) fn timer(&self) -> Option<Moment> {
        // Most leases outlast the delay as they are, and need no renewal.
        let falls_short = self.lease.deadline < self.until;
        earliest(Some(self.end()), self.lease.timer().filter(|_| falls_short))
    }

    pub(super) fn is_renewed(&self) -> bool {
        self.lease.status == Status::Kept
    }

    pub(super) fn release(&self, agenda: &Agenda) -> PendingRelease {
        let (terms, expiry) = (self.lease.terms.clone(), self.lease.expiry);
        PendingRelease::new(self.purpose.clone(), terms, expiry, self.caller, agenda)
    }
}
