//! All of an engine's timers, in one ordered set.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::event::{CallerId, KeyId};
use crate::contract::Owner;
use crate::engine::clock::Moment;

/// Whose timer it is. Each waiter and owner has one at most, and each key one of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Owner(KeyId, Owner),
    Waiter(KeyId, CallerId),
    /// For `unavailable_after`.
    Outage(KeyId),
    /// For the first waiter behind a local holder to take a place in the store's queue.
    Place(KeyId),
    /// For the end of a [hot key's](super::hot_key) period.
    Heat(KeyId),
}

/// The latest timer comes first. Most new timers are later than all the others, and a B-tree searches
/// each node from its start, so this order finds their place soonest.
#[derive(Default)]
pub(super) struct Timers(BTreeSet<Reverse<(Moment, Timer)>>);

impl Timers {
    /// Moves a timer. `None` means that it was not set, or is not to be.
    pub(super) fn reset(&mut self, timer: Timer, from: Option<Moment>, to: Option<Moment>) {
        if from == to {
            return;
        }
        match from.map(|from| Reverse((from, timer))) {
            // The usual case, a timer that has just fired, needs no search.
            Some(entry) if self.0.last() == Some(&entry) => drop(self.0.pop_last()),
            Some(entry) => drop(self.0.remove(&entry)),
            None => {}
        }
        if let Some(to) = to {
            self.0.insert(Reverse((to, timer)));
        }
    }

    pub(super) fn earliest(&self) -> Option<Moment> {
        self.0.last().map(|Reverse((moment, _))| *moment)
    }

    /// The earliest timer, if it is due. It stays until its waiter or owner resets it.
    pub(super) fn due(&self, now: Moment) -> Option<Timer> {
        let Reverse((moment, timer)) = self.0.last()?;
        Some(*timer).filter(|_| *moment <= now)
    }

    #[cfg(test)]
    pub(super) fn all(&self) -> &BTreeSet<Reverse<(Moment, Timer)>> {
        &self.0
    }
}
