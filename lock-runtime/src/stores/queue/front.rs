//! Finding out when a waiter may enter.
//!
//! A waiter is admitted once it fits beside all the older entries. So a client lists the queue, and
//! shares that listing among all its waiters on the key. Entries join only at the back, so a listing
//! that has a waiter has all that will ever be ahead of it. It can be out of date only by entries that
//! have gone or been downgraded, which never admits a waiter too soon.
//!
//! Only the client's first waiter has watches, as the others can't enter before it.
//! For example, the queue is `a b c`, all exclusive, and `c` is ours. We watch `b`. When that goes, we
//! ask whether `a` is still there, and then either watch `a` or enter. So a long queue is not listed
//! again at each hand-off.
//!
//! Nor is it listed at each poll. A poll asks only whether the entries that keep the waiter out are
//! still there: the writer ahead of a reader, or the five entries ahead of a waiter with `limit = 5`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::backend::{Entry, Older, Position, Seen, Snapshot, Until, gone, tail_length};
use super::listing::Listing;
use crate::connect::task::Task;
use crate::contract::{Context, Failure, Owner, StoreError};
use crate::info::Holder;
use crate::mode::Mode;

/// A waiter that polls asks the server again after this long, in case a watch event was lost.
const FRESH_FOR: Duration = Duration::from_millis(400);

/// What one client knows of the front of one queue.
pub(super) struct Front<E> {
    context: Arc<Context>,
    state: Mutex<State<E>>,
    /// Waiters that need to ask the server at the same time take turns, and so mostly share one answer.
    turn: tokio::sync::Mutex<()>,
}

/// An owner whose entry is in the queue.
pub(super) struct Waiter<E> {
    pub owner: Owner,
    pub entry: Arc<E>,
    pub own: Position,
    pub mode: Mode,
}

struct State<E> {
    listing: Listing,
    /// When the listing was last checked. It is `None` once there is reason to think that it is stale.
    listed_at: Option<Instant>,
    /// The position of the client's last entry.
    newest: Position,
    /// Those that have been refused.
    waiters: BTreeMap<Position, Waiter<E>>,
    /// By the name of the entry, and what they wait for.
    watches: HashMap<(Vec<u8>, Until), Task>,
    /// Whether every entry ahead of the first waiter is watched.
    watches_all: bool,
}

impl<E: Entry> Front<E> {
    pub(super) fn new(context: Arc<Context>) -> Self {
        let state = State {
            listing: Listing::default(),
            listed_at: None,
            newest: Position(0),
            waiters: BTreeMap::new(),
            watches: HashMap::new(),
            watches_all: false,
        };
        Self {
            context,
            state: Mutex::new(state),
            turn: tokio::sync::Mutex::new(()),
        }
    }

    /// Has later listings reach as far as this new entry of the client's.
    pub(super) fn note_entry(&self, own: Position) {
        let mut state = self.state.lock();
        state.newest = state.newest.max(own);
    }

    /// Whether an earlier waiter of this client has been refused, so that one at `own` would be too.
    pub(super) fn has_waiter_before(&self, own: Position) -> bool {
        self.state.lock().has_waiter_before(own)
    }

    pub(super) fn holder(&self) -> Option<Holder> {
        self.state.lock().listing.holder.clone()
    }

    /// Applies the admission rule, and asks the server if what is known will not do. It sets `confirmed`
    /// if a request has also done the work of [`Entry::confirm`]. `tail` is what the waiter read as it entered.
    pub(super) async fn admits(
        self: &Arc<Self>,
        waiter: &Waiter<E>,
        tail: Option<Snapshot>,
        confirmed: &mut Option<Duration>,
    ) -> Result<bool, StoreError> {
        let known = || {
            let state = self.state.lock();
            let is_fresh = state.listed_at.is_some_and(|at| at.elapsed() < FRESH_FOR);
            let verdict = state.admits(waiter);
            verdict.filter(|is_admitted| *is_admitted || is_fresh)
        };
        if let Some(is_admitted) = known() {
            return Ok(is_admitted);
        }
        let _turn = self.turn.lock().await;
        if let Some(is_admitted) = known() {
            return Ok(is_admitted);
        }
        let asked = Instant::now();
        let needs_listing = !self.look_ahead(waiter, confirmed).await?;
        if needs_listing {
            let (newest, last) = self.state.lock().extent_for(waiter);
            let list = || waiter.entry.list(newest, last);
            let snapshot = match tail
                .filter(|tail| last.is_some() || !tail.is_tail && tail.as_of == Some(newest))
            {
                Some(tail) => tail,
                // Its turn has most likely come, so the confirmation shares the round trip.
                None if self.state.lock().is_stale_tail_of(waiter) => {
                    let snapshot;
                    (snapshot, *confirmed) =
                        try_join(list(), waiter.entry.confirm(waiter.own)).await?;
                    snapshot
                }
                None => list().await?,
            };
            self.state.lock().listing = Listing::new(snapshot);
        }
        let mut state = self.state.lock();
        // What a later waiter has looked up says nothing of the entries ahead of the first.
        if needs_listing || !state.has_waiter_before(waiter.own) {
            state.listed_at = Some(asked);
        }
        let verdict = state.admits(waiter);
        if verdict != Some(false) {
            state.waiters.remove(&waiter.own);
        }
        self.review(&mut state);
        verdict.ok_or_else(gone)
    }

    /// Asks which of the entries in a waiter's way are still there, unless a listing would serve better.
    /// It says whether that has settled the matter.
    async fn look_ahead(
        &self,
        waiter: &Waiter<E>,
        confirmed: &mut Option<Duration>,
    ) -> Result<bool, StoreError> {
        let questions = {
            let state = self.state.lock();
            let rank = state
                .rank(waiter)
                .filter(|_| !state.is_stale_tail_of(waiter));
            let is_poll = state.listed_at.is_some();
            rank.and_then(|rank| state.listing.worth_asking_about(rank, is_poll))
        };
        let Some(questions) = questions else {
            return Ok(false);
        };
        let older = questions
            .about
            .iter()
            .map(|listed| listed.entry.name.clone());
        let names = older.chain([waiter.entry.name().ok_or_else(gone)?]);
        let found = waiter.entry.look_up(names.collect()).await?;
        if !found.ends_with(waiter.own) {
            return Err(gone());
        }
        *confirmed = found.confirmed;
        let listing = &mut self.state.lock().listing;
        Ok(listing.take_answers(&questions, &found.entries, waiter.own))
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
        while let Some((&own, first)) = state.waiters.first_key_value()
            && state.admits(first) == Some(true)
        {
            self.context.wake(first.owner);
            state.waiters.remove(&own);
        }
        let Some(first) = state.waiters.values().next() else {
            return state.watches.clear();
        };
        let Some(rank) = state.listed_at.and_then(|_| state.rank(first)) else {
            // It brings the listing up to date when it asks.
            return self.context.wake(first.owner);
        };
        let (to_watch, is_all) = state.listing.in_the_way_of(rank);
        let mut running = std::mem::take(&mut state.watches);
        for listed in to_watch {
            // A downgrade makes no room for an exclusive waiter.
            let may_help = listed.mode.is_exclusive() && !first.mode.is_exclusive();
            let until = if may_help {
                Until::GoneOrDowngraded
            } else {
                Until::Gone
            };
            let id = (listed.entry.name.clone(), until);
            let watch = running.remove(&id).filter(|task| !task.is_finished());
            let watch = watch.unwrap_or_else(|| self.watch(first, listed.entry.clone(), until));
            state.watches.insert(id, watch);
        }
        state.watches_all = is_all;
    }

    fn watch(self: &Arc<Self>, waiter: &Waiter<E>, older: Older, until: Until) -> Task {
        let (front, watcher) = (Arc::downgrade(self), waiter.entry.clone());
        Task::spawn(async move {
            let seen = match watcher.watch(&older, until).await {
                Ok(seen) => seen,
                // The lease that the watch was on has ended, and that may be the waiter's own.
                Err(error) if error.failure == Failure::Void => Seen::Change,
                // It is set again at the next poll.
                Err(_) => return,
            };
            if let Some(front) = front.upgrade() {
                front.note(&older, until, seen);
            }
        })
    }

    fn note(self: &Arc<Self>, older: &Older, until: Until, seen: Seen) {
        let mut state = self.state.lock();
        state.watches.remove(&(older.name.clone(), until));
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

impl<E: Entry> State<E> {
    fn has_waiter_before(&self, own: Position) -> bool {
        self.waiters.range(..own).next().is_some()
    }

    /// What to ask of [`Entry::list`]. A waiter that is alone in its client needs only enough of the
    /// nearest entries to keep it out. When one of those has gone, it lists again.
    fn extent_for(&self, waiter: &Waiter<E>) -> (Position, Option<usize>) {
        let is_alone = self.newest == waiter.own && !self.has_waiter_before(waiter.own);
        (self.newest, tail_length(waiter.mode).filter(|_| is_alone))
    }

    /// Whether the listing is this waiter's tail, and a watch on its nearest entries has fired. Asking
    /// about the tail's other entries would leave open what is ahead of them.
    fn is_stale_tail_of(&self, waiter: &Waiter<E>) -> bool {
        self.listing.is_tail && self.listed_at.is_none() && self.rank(waiter).is_some()
    }

    fn rank(&self, waiter: &Waiter<E>) -> Option<usize> {
        self.listing.find_own(&waiter.entry.name()?, waiter.own)
    }

    /// It gives `None` if the waiter is not in the listing.
    fn admits(&self, waiter: &Waiter<E>) -> Option<bool> {
        Some(self.rank(waiter)? < self.listing.first_refused)
    }
}
