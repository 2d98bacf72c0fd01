//! Finding out when a shared or limited waiter may enter.
//!
//! Such a waiter is admitted once it fits beside all the older entries, and any of them may be the
//! one whose leaving lets it in. So a client lists the queue, and shares that listing among all its
//! waiters on the key. Entries join only at the back, so a listing that has a waiter has all that will
//! ever be ahead of it. It can be out of date only by entries that have gone or been downgraded, which
//! never admits a waiter too soon.
//!
//! Only the client's first waiter needs watches, as the others can't enter before it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::{Entry, Listed, Older, Position, Seen, Snapshot, Until};
use crate::connect::task::Task;
use crate::contract::admission::{self, Load, Tally};
use crate::contract::{Context, Failure, Owner, StoreError};
use crate::mode::Mode;

/// A waiter that polls lists the queue again after this long, in case a watch event was lost.
const FRESH_FOR: Duration = Duration::from_millis(400);

/// With `limit = 2`, a waiter need watch only the two entries before its own. But if no more than this
/// many others are ahead, it watches them too. It then knows when it is admitted, without a listing.
const SPARE_WATCHES: usize = 64;

/// Where the limit is higher than this, a holder that is not watched is seen to go at the next poll.
const MOST_WATCHES: usize = 128;

/// What one client knows of the front of one queue.
pub(super) struct Front<E> {
    context: Arc<Context>,
    state: Mutex<State<E>>,
    /// Waiters that need a listing at the same time take turns, and so mostly share one.
    listing: tokio::sync::Mutex<()>,
}

/// An owner whose entry is in the queue.
pub(super) struct Waiter<E> {
    pub owner: Owner,
    pub entry: Arc<E>,
    pub own: Position,
}

struct State<E> {
    listing: Listing,
    /// When the listing was asked for. It is `None` once there is reason to think that it is stale.
    listed_at: Option<Instant>,
    /// Those that have been refused.
    waiters: BTreeMap<Position, Waiter<E>>,
    /// By the name of the entry.
    watches: HashMap<Vec<u8>, Task>,
    /// Whether every entry ahead of the first waiter is watched.
    watches_all: bool,
}

/// The entries of a queue, less those that are known to have gone, by their rank in it.
#[derive(Default)]
struct Listing {
    entries: BTreeMap<usize, Listed>,
    ranks: HashMap<Vec<u8>, usize>,
    as_of: Option<Position>,
    /// Every entry with a lower rank is admitted.
    first_refused: usize,
    admitted: Tally,
}

impl<E: Entry> Front<E> {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let state = State {
            listing: Listing::default(),
            listed_at: None,
            waiters: BTreeMap::new(),
            watches: HashMap::new(),
            watches_all: false,
        };
        Self {
            context,
            state: Mutex::new(state),
            listing: tokio::sync::Mutex::new(()),
        }
    }

    /// Whether an earlier waiter of this client has been refused, so that one at `own` would be too.
    pub(super) fn has_waiter_before(&self, own: Position) -> bool {
        self.state.lock().waiters.range(..own).next().is_some()
    }

    /// Applies the admission rule, with a new listing if need be.
    pub(super) async fn admits(self: &Arc<Self>, waiter: &Waiter<E>) -> Result<bool, StoreError> {
        let known = || {
            let state = self.state.lock();
            let is_fresh = state.listed_at.is_some_and(|at| at.elapsed() < FRESH_FOR);
            let verdict = state.listing.admits(waiter);
            verdict.filter(|is_admitted| *is_admitted || is_fresh)
        };
        if let Some(is_admitted) = known() {
            return Ok(is_admitted);
        }
        let _turn = self.listing.lock().await;
        if let Some(is_admitted) = known() {
            return Ok(is_admitted);
        }
        let asked = Instant::now();
        let listing = Listing::new(waiter.entry.list().await?);
        let gone = || StoreError::new(Failure::Void, "our entry in the lock's queue has gone");
        let is_admitted = listing.admits(waiter).ok_or_else(gone)?;

        let mut state = self.state.lock();
        (state.listing, state.listed_at) = (listing, Some(asked));
        if is_admitted {
            state.waiters.remove(&waiter.own);
        }
        self.review(&mut state);
        Ok(is_admitted)
    }

    /// Has a waiter that was refused woken when its turn comes.
    pub(super) fn wait(self: &Arc<Self>, waiter: Waiter<E>) {
        let (mut state, own) = (self.state.lock(), waiter.own);
        state.waiters.insert(own, waiter);
        if state.waiters.keys().next() == Some(&own) {
            self.review(&mut state);
        }
    }

    pub(super) fn stop_waiting(self: &Arc<Self>, own: Position) {
        let mut state = self.state.lock();
        let was_first = state.waiters.keys().next() == Some(&own);
        state.waiters.remove(&own);
        if was_first {
            self.review(&mut state);
        }
    }

    /// Wakes the waiters that are admitted, and sets the watches for the first of the rest.
    fn review(self: &Arc<Self>, state: &mut State<E>) {
        while let Some(first) = state.waiters.first_entry()
            && state.listing.admits(first.get()) == Some(true)
        {
            self.context.wake(first.remove().owner);
        }
        let Some(first) = state.waiters.values().next() else {
            return state.watches.clear();
        };
        let Some(rank) = state.listed_at.and_then(|_| state.listing.rank(first)) else {
            // It lists the queue when it asks.
            return self.context.wake(first.owner);
        };
        let (to_watch, is_all) = state.listing.in_the_way_of(rank);
        let mut running = std::mem::take(&mut state.watches);
        for listed in to_watch {
            let name = &listed.entry.name;
            let watch = running.remove(name).filter(|task| !task.is_finished());
            let watch = watch.unwrap_or_else(|| self.watch(first.entry.clone(), listed));
            state.watches.insert(name.clone(), watch);
        }
        state.watches_all = is_all;
    }

    fn watch(self: &Arc<Self>, watcher: Arc<E>, listed: &Listed) -> Task {
        let (front, older) = (Arc::downgrade(self), listed.entry.clone());
        let until = match listed.mode {
            Mode::Exclusive => Until::GoneOrDowngraded,
            Mode::Shared | Mode::Limited { .. } => Until::Gone,
        };
        Task::spawn(async move {
            // A watch that fails is set again after the next poll's listing.
            if let Ok(seen) = watcher.watch(&older, until).await
                && let Some(front) = front.upgrade()
            {
                front.note(&older, seen);
            }
        })
    }

    fn note(self: &Arc<Self>, older: &Older, seen: Seen) {
        let mut state = self.state.lock();
        state.watches.remove(&older.name);
        if seen == Seen::Gone {
            state.listing.remove(older);
        }
        // Where one entry has gone, those ahead of it that were not watched most likely have too.
        if seen != Seen::Gone || !state.watches_all {
            state.listed_at = None;
        }
        self.review(&mut state);
    }
}

impl Listing {
    fn new(Snapshot { entries, as_of }: Snapshot) -> Self {
        let names = entries.iter().map(|listed| listed.entry.name.clone());
        let mut listing = Self {
            ranks: names.zip(0..).collect(),
            entries: (0..).zip(entries).collect(),
            as_of,
            ..Self::default()
        };
        listing.admit_more();
        listing
    }

    fn admit_more(&mut self) {
        let waiting = self.entries.range(self.first_refused..);
        let modes = waiting.clone().map(|(_, listed)| listed.mode);
        for (rank, listed) in waiting.take(admission::admitted(self.admitted.load(), modes)) {
            self.admitted.add(listed.mode);
            self.first_refused = rank + 1;
        }
    }

    /// A name can come back at a new position, so that must match too where the listing has it.
    fn find(&self, name: &[u8], position: Option<Position>) -> Option<usize> {
        let rank = *self.ranks.get(name)?;
        let listed_at = self.entries[&rank].entry.seen_at;
        (listed_at.is_none() || listed_at == position).then_some(rank)
    }

    fn rank<E: Entry>(&self, waiter: &Waiter<E>) -> Option<usize> {
        self.find_own(&waiter.entry.name()?, waiter.own)
    }

    /// In a queue that was made anew, an owner's next entry can have the very name of its last.
    fn find_own(&self, name: &[u8], own: Position) -> Option<usize> {
        let rank = self.find(name, Some(own));
        rank.filter(|_| Some(own) <= self.as_of)
    }

    /// It gives `None` if the waiter is not in the listing.
    fn admits<E: Entry>(&self, waiter: &Waiter<E>) -> Option<bool> {
        Some(self.rank(waiter)? < self.first_refused)
    }

    fn remove(&mut self, older: &Older) {
        if let Some(rank) = self.find(&older.name, older.seen_at)
            && let Some(listed) = self.entries.remove(&rank)
        {
            self.ranks.remove(&older.name);
            if rank < self.first_refused {
                self.admitted.remove(listed.mode);
            }
            self.admit_more();
        }
    }

    /// Entries of which one at least must go before the refused entry of this rank is admitted, and
    /// whether they are all that is ahead of it.
    fn in_the_way_of(&self, rank: usize) -> (Vec<&Listed>, bool) {
        let mut ahead = self.entries.range(..rank).rev().map(|(_, listed)| listed);
        let (mut load, mut nearest) = (Load::of(self.entries[&rank].mode), Vec::new());
        while load.fits()
            && let Some(older) = ahead.next()
        {
            if older.mode.is_exclusive() {
                return (vec![older], nearest.is_empty() && ahead.next().is_none());
            }
            if nearest.len() == MOST_WATCHES {
                return (nearest, false);
            }
            load = load.with(older.mode);
            nearest.push(older);
        }
        let rest: Vec<_> = ahead.take(SPARE_WATCHES + 1).collect();
        let is_all = rest.len() <= SPARE_WATCHES;
        nearest.extend(rest.into_iter().filter(|_| is_all));
        (nearest, is_all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn older(rank: usize) -> Older {
        let name = rank.to_string().into_bytes();
        Older {
            name,
            seen_at: None,
        }
    }

    fn listing(modes: impl IntoIterator<Item = Mode>) -> Listing {
        let listed = |(rank, mode)| Listed {
            entry: older(rank),
            mode,
        };
        Listing::new(Snapshot {
            entries: modes.into_iter().enumerate().map(listed).collect(),
            as_of: Some(Position(10)),
        })
    }

    fn watched(listing: &Listing, rank: usize) -> (Vec<usize>, bool) {
        let (entries, is_all) = listing.in_the_way_of(rank);
        let ranks = entries
            .iter()
            .map(|listed| listing.ranks[&listed.entry.name]);
        (ranks.collect(), is_all)
    }

    #[test]
    fn any_holder_that_goes_lets_the_next_waiter_in_and_no_waiter_that_goes_does() {
        let mut listing = listing([Mode::limited(2, 1).unwrap(); 6]);
        assert_eq!(listing.first_refused, 2);
        listing.remove(&older(3));
        assert_eq!(listing.first_refused, 2);
        listing.remove(&older(1));
        assert_eq!(listing.first_refused, 3);
        listing.remove(&older(0));
        assert_eq!(listing.first_refused, 5);
    }

    #[test]
    fn a_waiter_watches_all_that_is_ahead_only_near_the_front() {
        let permits = listing([Mode::limited(2, 1).unwrap(); 100]);
        assert_eq!(watched(&permits, 4), (vec![3, 2, 1, 0], true));
        assert_eq!(watched(&permits, 99), (vec![98, 97], false));

        let (reader, writer) = (Mode::Shared, Mode::Exclusive);
        let mixed = listing([reader, writer, reader, reader]);
        assert_eq!(watched(&mixed, 3), (vec![1], false));

        let many = listing([Mode::limited(1000, 1).unwrap(); 1001]);
        assert_eq!(watched(&many, 1000).0.len(), MOST_WATCHES);
    }

    #[test]
    fn a_listing_says_nothing_of_a_later_entry_with_the_same_name() {
        let readers = listing([Mode::Shared; 2]);
        assert_eq!(readers.find_own(b"1", Position(10)), Some(1));
        assert_eq!(readers.find_own(b"1", Position(11)), None);
    }
}
