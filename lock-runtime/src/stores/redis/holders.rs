//! Telling a client's holders when their server has changed.
//!
//! A lock with a ttl of 30 s is renewed every 10 s, and its holder would learn no sooner that a restart
//! or a fail-over has dropped it. So a client surveys each server on which it holds a lock twice a
//! second (see `survey.rs`). When a survey finds another server than before, every holder renews
//! at once.

use std::collections::BTreeSet;
use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::contract::{Context, Owner};

/// This client's owners that have been granted a lock, and have not released it.
#[derive(Default)]
pub(super) struct Holders {
    /// Each with the slot of its key, which is 0 unless the store is a cluster.
    owners: Mutex<BTreeSet<(u16, Owner)>>,
    alarms: AtomicU64,
}

impl Holders {
    pub(super) fn add(&self, slot: u16, owner: Owner) {
        self.owners.lock().insert((slot, owner));
    }

    pub(super) fn remove(&self, slot: u16, owner: Owner) {
        self.owners.lock().remove(&(slot, owner));
    }

    pub(super) fn renew_all(&self, context: &Context) {
        self.alarms.fetch_add(1, Ordering::Relaxed);
        for (_, owner) in self.owners.lock().iter() {
            context.wake(*owner);
        }
    }

    /// How many times [`renew_all`](Self::renew_all) has run. If that changes while an acquire is in
    /// flight, its owner was not yet a holder to be woken, and needs a renewal of its own.
    pub(super) fn alarms(&self) -> u64 {
        self.alarms.load(Ordering::Relaxed)
    }

    /// The slots that have a holder.
    pub(super) fn slots(&self) -> impl Iterator<Item = u16> {
        let first_from = |slot: u16| Some(self.owners.lock().range((slot, Owner(0))..).next()?.0);
        iter::successors(first_from(0), move |slot| first_from(slot + 1))
    }
}
