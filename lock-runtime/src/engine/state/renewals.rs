//! Limits the renewals that are in flight, so that they can't pile up behind a slow store.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::hash_map::Entry;

use super::event::KeyId;
use crate::contract::{Owner, Renew};
use crate::engine::clock::Moment;
use crate::engine::id_map::{self, IdMap, SPARE_CAPACITY};

/// The room beyond the window, as one part in this many of it.
const RESERVE: usize = 8;

#[derive(Default)]
pub(super) struct Renewals {
    /// They go out together, within a millisecond. They count as in flight already.
    pub batch: Vec<Renew>,
    /// When the last batch went out.
    pub last_batch: Moment,
    /// When each owner's last renewal joined a batch, for as long as it has no answer.
    unanswered: IdMap<Owner, Moment>,
    /// An entry may be out of date, as when its lease has been released since.
    waiting: BinaryHeap<Reverse<(Moment, Owner)>>,
    window: usize,
}

impl Renewals {
    pub(super) fn new(window: usize) -> Self {
        Self {
            window,
            ..Self::default()
        }
    }

    pub(super) fn unanswered_since(&self, owner: Owner) -> Option<Moment> {
        self.unanswered.get(&owner).copied()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.unanswered.len()
    }

    pub(super) fn backlog(&self) -> usize {
        self.waiting.len()
    }

    /// Whether a renewal that falls due now can go out at once.
    pub(super) fn is_clear(&self) -> bool {
        self.backlog() == 0 && self.in_flight() < self.window
    }

    /// Whether a renewal that waits can go out now.
    pub(super) fn is_ready(&self) -> bool {
        self.backlog() > 0 && self.in_flight() < self.window
    }

    /// Whether a renewal that has waited for its whole interval can go out beyond the window.
    pub(super) fn has_reserve(&self) -> bool {
        self.in_flight() < self.window + self.window.div_ceil(RESERVE)
    }

    /// The earliest `deadline` gets room first.
    pub(super) fn wait(&mut self, owner: Owner, deadline: Moment) {
        self.waiting.push(Reverse((deadline, owner)));
    }

    /// The most urgent owner that waits, if there is room for it.
    pub(super) fn next(&mut self) -> Option<Owner> {
        let Reverse((_, owner)) = self.is_ready().then(|| self.waiting.pop())??;
        Some(owner)
    }

    /// Adds a renewal to the batch, in place of any that its owner has there already.
    pub(super) fn send(&mut self, mut renewal: Renew, now: Moment) {
        let owner = renewal.owner;
        if self.unanswered.insert(owner, now) >= Some(self.last_batch)
            && let Some(at) = self.batch.iter().position(|other| other.owner == owner)
        {
            let replaced = self.batch.remove(at);
            renewal.unanswered_for = renewal.unanswered_for.max(replaced.unanswered_for);
        }
        self.batch.push(renewal);
    }

    pub(super) fn answered(&mut self, owner: Owner, sent: Moment) {
        if let Entry::Occupied(last) = self.unanswered.entry(owner)
            && *last.get() <= sent
        {
            last.remove();
        }
    }

    /// Gives back the memory that a burst took. It also drops the waiting entries that are not among
    /// the client's `owners`, once it has none, or far fewer `leases` than there are entries.
    pub(super) fn trim(&mut self, leases: usize, owners: &IdMap<Owner, KeyId>) {
        if owners.is_empty() || self.backlog() > 2 * leases + SPARE_CAPACITY {
            self.waiting
                .retain(|Reverse((_, owner))| owners.contains_key(owner));
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(SPARE_CAPACITY);
        }
        // The map is often empty between two rounds of renewals, so it is measured against the leases.
        if id_map::is_oversized(leases, self.unanswered.capacity()) {
            id_map::trim(&mut self.unanswered);
        }
    }
}
