//! The requests that are due, and when they go to the store together.
//!
//! Renewals, releases, acquires and polls each have their own limit on how many are in flight. So a
//! new call never stands behind the polls of 10,000 waiters, and no kind can starve another.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::event::KeyId;
use super::renewals::Renewals;
use crate::contract::{Abilities, Owner};
use crate::engine::clock::Moment;
use crate::engine::id_map::{IdMap, SPARE_CAPACITY};
use crate::key::Key;

/// The longest that a request waits for others to join its batch.
const GATHERING: Duration = Duration::from_millis(1);

/// With no more requests than this in flight, waiting for a batch costs more than it saves.
const NEARLY_IDLE: usize = 4;
/// How many batches of releases and acquires a busy client keeps in flight. With fewer, callers would
/// wait for a batch to fill while a distant store has nothing to do.
const EXCHANGES_IN_FLIGHT: usize = 4;

/// While renewals wait for room, acquires and polls get only one part in this many of theirs.
const SHARE_BESIDE_RENEWALS: usize = 8;

pub(super) struct Outbox {
    /// An entry may be out of date, as when its waiter has left since.
    pub acquires: Window,
    /// The acquires that only a timer asked for. Its entries too may be out of date.
    pub polls: Window,
    pub releases: Window,
    pub renewals: Renewals,
    /// Owners to pass to [`Store::forget`](crate::contract::Store::forget).
    pub forgotten: Vec<(Key, Owner)>,
    /// When the last batch of releases and acquires went out.
    pub last_exchange: Moment,
    /// How many requests that batch had.
    pub last_exchange_size: usize,
}

/// The owners that have one kind of request due, and how many of that kind are in flight.
pub(super) struct Window {
    pub due: VecDeque<Owner>,
    pub in_flight: usize,
    size: usize,
    batch: usize,
}

impl Window {
    fn new(size: usize, batch: usize) -> Self {
        Self {
            due: VecDeque::new(),
            in_flight: 0,
            size,
            batch,
        }
    }

    /// How many requests can go out in the next batch.
    pub(super) fn ready(&self) -> usize {
        self.ready_within(self.size)
    }

    fn ready_within(&self, size: usize) -> usize {
        let room = size.saturating_sub(self.in_flight);
        room.min(self.batch).min(self.due.len())
    }

    /// Whether one more request would have to wait for an answer to an earlier one.
    pub(super) fn is_full(&self) -> bool {
        self.in_flight + self.due.len() >= self.size
    }
}

/// What has made an acquire due. Each trigger has a window of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Trigger {
    /// A caller has just come, or its turn has come.
    Call,
    /// A timer has fired: for a poll, or for another try after a failure.
    Poll,
}

impl Outbox {
    pub(super) fn new(abilities: Abilities) -> Self {
        Self {
            acquires: Window::new(abilities.window, abilities.batch),
            polls: Window::new(abilities.polls, abilities.batch),
            releases: Window::new(abilities.window, abilities.batch),
            renewals: Renewals::new(abilities.renewals),
            forgotten: Vec::new(),
            last_exchange: Moment::START,
            last_exchange_size: 0,
        }
    }

    pub(super) fn window(&mut self, trigger: Trigger) -> &mut Window {
        match trigger {
            Trigger::Call => &mut self.acquires,
            Trigger::Poll => &mut self.polls,
        }
    }

    /// How many acquires with this trigger can go out in the next batch.
    pub(super) fn ready(&self, trigger: Trigger) -> usize {
        let window = match trigger {
            Trigger::Call => &self.acquires,
            Trigger::Poll => &self.polls,
        };
        match self.renewals.backlog() {
            0 => window.ready(),
            _ => window.ready_within(window.size.div_ceil(SHARE_BESIDE_RENEWALS)),
        }
    }

    /// Whether a batch of polls can go out. An acquire must not overtake the release of its key.
    pub(super) fn can_poll(&self) -> bool {
        self.ready(Trigger::Poll) > 0 && self.releases.ready() == 0
    }

    /// When the next releases and acquires go out, if there are any.
    pub(super) fn next_exchange(&self) -> Option<Moment> {
        let (ready, in_flight) = self.exchange_load();
        self.gather(ready, in_flight, EXCHANGES_IN_FLIGHT, self.last_exchange)
    }

    /// When the batch of renewals goes out, unless it is empty.
    pub(super) fn next_renewals(&self) -> Option<Moment> {
        let ready = self.renewals.batch.len();
        let in_flight = self.renewals.in_flight().saturating_sub(ready);
        self.gather(ready, in_flight, 1, self.renewals.last_batch)
    }

    /// When the requests that are `ready` go out, if the batch before them did at `last`.
    ///
    /// A client that is nearly idle sends at once. A busier one gathers a batch, of a size that keeps
    /// about this many `batches` in flight.
    fn gather(
        &self,
        ready: usize,
        in_flight: usize,
        batches: usize,
        last: Moment,
    ) -> Option<Moment> {
        let gathers =
            in_flight > NEARLY_IDLE && ready < (in_flight / batches).min(self.acquires.batch);
        match ready {
            0 => None,
            _ if gathers => Some(last + GATHERING),
            // Not the present time: the driver's alarm may be earlier than that and still not have
            // rung, since Tokio's timers fire on whole milliseconds.
            _ => Some(Moment::START),
        }
    }

    /// Whether nothing but renewals is in flight, and a small exchange is ready to which no other caller
    /// is likely to add.
    ///
    /// For example, one reply wakes eight callers. If the first of them sent its next request at once,
    /// that would travel alone. Left to the driver, it is joined by the others while the driver wakes.
    /// So an exchange counts as complete only if it is at least as large as the one before.
    pub(super) fn has_lone_exchange(&self) -> bool {
        let (ready, in_flight) = self.exchange_load();
        let is_complete = (self.last_exchange_size..=NEARLY_IDLE).contains(&ready);
        in_flight + self.polls.in_flight == 0 && is_complete
    }

    /// How many releases and acquires are ready, and how many are in flight.
    fn exchange_load(&self) -> (usize, usize) {
        let ready = self.releases.ready() + self.ready(Trigger::Call);
        (ready, self.releases.in_flight + self.acquires.in_flight)
    }

    /// Drops the acquires that are repeats or whose owners have gone, once they outnumber the others.
    /// Otherwise they would pile up behind a window that a silent store keeps full.
    pub(super) fn prune(&mut self, owners: &IdMap<Owner, KeyId>) {
        for Window { due, size, .. } in [&mut self.acquires, &mut self.polls] {
            if due.len() > 2 * owners.len() + *size {
                let mut seen = HashSet::new();
                due.retain(|owner| owners.contains_key(owner) && seen.insert(*owner));
            }
        }
    }

    /// Gives back the memory that a burst took. The arguments are those of [`Renewals::trim`].
    pub(super) fn trim(&mut self, leases: usize, owners: &IdMap<Owner, KeyId>) {
        self.renewals.trim(leases, owners);
        for window in [&mut self.acquires, &mut self.polls, &mut self.releases] {
            if window.due.is_empty() {
                window.due.shrink_to(SPARE_CAPACITY);
            }
        }
    }
}
