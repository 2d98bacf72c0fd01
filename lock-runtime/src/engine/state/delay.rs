//! A stage between holding and releasing, for an owner whose body was cut off.
//!
//! That body may have a write on its way. Its hold is over, but the lease stays in the store for
//! `cancel_delay`, so that the next holder sees the write. Local waiters ask the store meanwhile, and
//! are refused like any others.

use super::agenda::Agenda;
use super::event::CallerId;
use super::lease::{Lease, LeaseStatus};
use super::release::{PendingRelease, ReleaseKind};
use crate::engine::clock::{Moment, earliest};

pub(super) struct Delay {
    pub lease: Lease,
    /// No release goes out before this, even if the lease seems to be gone. The store may still
    /// have it, as after a renewal whose reply was lost.
    pub until: Moment,
    /// For the release that follows.
    pub kind: ReleaseKind,
    /// Who waits for the outcome of that release.
    pub caller: Option<CallerId>,
}

impl Delay {
    pub(super) fn timer(&self) -> Option<Moment> {
        // Most leases outlast the delay as they are, and need no renewal.
        let renews = self.is_renewed() && self.lease.deadline < self.until;
        earliest(Some(self.until), self.lease.timer().filter(|_| renews))
    }

    pub(super) fn is_renewed(&self) -> bool {
        self.lease.status == LeaseStatus::Kept
    }

    pub(super) fn release(&self, agenda: &Agenda) -> PendingRelease {
        let (terms, expiry) = (self.lease.terms.clone(), self.lease.expiry);
        PendingRelease::new(self.kind.clone(), terms, expiry, self.caller, agenda)
    }
}
