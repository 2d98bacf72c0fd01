//! The requests that are due, and when they go to the store together.
//!
//! Renewals, releases, acquires and polls each have their own limit on how many are in flight. So a
//! new call never stands behind the polls of 10,000 waiters, and no kind can starve another.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use super::renewals::Renewals;
use super::unread::UnreadAnswers;
use crate::contract::{Abilities, Owner};
use crate::engine::clock::{Moment, earliest};
use crate::engine::id_map::SPARE_CAPACITY;
use crate::key::Key;

/// The longest that a request waits for others to join its batch.
const GATHERING: Duration = Duration::from_millis(1);

/// With no more requests than this in flight, waiting for a batch costs more than it saves.
const NEARLY_IDLE: usize = 4;

/// A batch waits for one request for each this many unread answers. Waiting for more would leave the
/// store idle.
const UNREAD_PER_REQUEST: usize = 4;

/// With more owners than this waiting in the store, callers leave all sending to the driver.
const MANY_WAITERS: usize = 64;

/// After this many slow round trips in a row, callers leave all sending to the driver.
const SLOW_ROUND_TRIPS: u32 = 16;

/// While renewals wait for room, acquires and polls get only one part in this many of theirs.
const SHARE_BESIDE_RENEWALS: usize = 8;

pub(super) struct Outbox {
    /// An entry may be out of date, as when its waiter has left since.
    pub acquires: Window,
    /// The acquires that only a timer asked for. Its entries too may be out of date.
    pub polls: Window,
    pub releases: Window,
    pub renewals: Renewals,
    pub unread: UnreadAnswers,
    /// Owners to pass to [`Store::forget`](crate::contract::Store::forget).
    pub forgotten: Vec<(Key, Owner)>,
    /// When the last batch of releases and acquires went out.
    pub last_exchange: Moment,
    /// How many requests that batch had.
    pub last_exchange_size: usize,
    /// Whether a thread has taken releases or acquires, and has yet to start them. No more are given
    /// out meanwhile, as they could overtake those.
    pub is_sending: bool,
    /// See [`Abilities::inline`].
    inline: Option<Duration>,
    /// How many of the latest round trips took longer than that.
    slow_round_trips: u32,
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

    /// Drops repeats and the entries that fail `is_current`, once they must be the majority. They
    /// would pile up behind a window that a silent store keeps full.
    #[inline]
    pub(super) fn prune(&mut self, most_current: usize, is_current: impl Fn(&Owner) -> bool) {
        if self.due.len() > 2 * most_current + self.size {
            let mut seen = HashSet::new();
            (self.due).retain(|owner| is_current(owner) && seen.insert(*owner));
        }
    }
}

/// The two windows that acquires go through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// For a caller that has just come, or whose turn has come.
    Call,
    /// For a poll, or another try after a failure.
    Poll,
}

impl Outbox {
    pub(super) fn new(abilities: Abilities) -> Self {
        Self {
            acquires: Window::new(abilities.window, abilities.batch),
            polls: Window::new(abilities.polls, abilities.batch),
            releases: Window::new(abilities.window, abilities.batch),
            renewals: Renewals::new(abilities.renewals),
            unread: UnreadAnswers::new(),
            forgotten: Vec::new(),
            last_exchange: Moment::START,
            last_exchange_size: 0,
            is_sending: false,
            inline: abilities.inline,
            slow_round_trips: 0,
        }
    }

    pub(super) fn lane(&mut self, lane: Lane) -> &mut Window {
        match lane {
            Lane::Call => &mut self.acquires,
            Lane::Poll => &mut self.polls,
        }
    }

    /// How many acquires of this lane can go out in the next batch.
    pub(super) fn ready(&self, lane: Lane) -> usize {
        let window = match lane {
            Lane::Call => &self.acquires,
            Lane::Poll => &self.polls,
        };
        match self.renewals.backlog() {
            0 => window.ready(),
            _ => window.ready_within(window.size.div_ceil(SHARE_BESIDE_RENEWALS)),
        }
    }

    /// Whether a batch of polls can go out. An acquire must not overtake the release of its key.
    pub(super) fn can_poll(&self) -> bool {
        self.ready(Lane::Poll) > 0 && self.releases.ready() == 0 && !self.is_sending
    }

    /// When the next batch of any kind goes out, if there is one.
    pub(super) fn next_batch(&self) -> Option<Moment> {
        match self.renewals.is_ready() || self.can_poll() {
            true => Some(Moment::START),
            false => earliest(self.next_exchange(), self.next_renewals()),
        }
    }

    /// When the next releases and acquires go out, if there are any.
    pub(super) fn next_exchange(&self) -> Option<Moment> {
        let (ready, in_flight) = self.exchange_load();
        (self.gather(ready, in_flight, self.last_exchange)).filter(|_| !self.is_sending)
    }

    /// When the batch of renewals goes out, unless it is empty.
    pub(super) fn next_renewals(&self) -> Option<Moment> {
        let ready = self.renewals.batch.len();
        let in_flight = self.renewals.in_flight().saturating_sub(ready);
        self.gather(ready, in_flight, self.renewals.last_batch)
    }

    /// When the requests that are `ready` go out, if the batch before them did at `last`.
    ///
    /// A client that is nearly idle sends at once. A busier one gathers until as many requests are
    /// ready as are in flight. So it sends two large batches by turns, and the store works on one while
    /// the callers prepare the other. It also gathers while many answers are unread. Otherwise a store
    /// that keeps up would get their callers' next requests a few at a time, which costs far more.
    fn gather(&self, ready: usize, in_flight: usize, last: Moment) -> Option<Moment> {
        let wanted = in_flight.max(self.unread.count() / UNREAD_PER_REQUEST);
        let gathers = wanted > NEARLY_IDLE && ready < wanted.min(self.acquires.batch);
        match ready {
            0 => None,
            _ if gathers => Some(last + GATHERING),
            // Earlier than any alarm, even one that is overdue and waits for Tokio's next millisecond.
            _ => Some(Moment::START),
        }
    }

    /// Notes how long the answer to a release or an acquire took. Only one that leaves nothing in
    /// flight counts, so that a slow batch counts once.
    pub(super) fn note_round_trip(&mut self, took: Duration) {
        if self.releases.in_flight + self.acquires.in_flight + self.polls.in_flight == 0 {
            self.slow_round_trips = match self.inline.is_some_and(|near| took > near) {
                true => self.slow_round_trips.saturating_add(1),
                false => 0,
            };
        }
    }

    /// Whether the store allows callers to send, and is near enough for that to pay.
    pub(super) fn lets_callers_send(&self) -> bool {
        self.inline.is_some() && self.slow_round_trips < SLOW_ROUND_TRIPS
    }

    /// Whether no other caller is likely to add to the next batch: nothing is in flight, and as many
    /// requests are ready as were last answered together.
    ///
    /// For example, one reply wakes eight callers. If the first of them sent its next request at once,
    /// that would travel alone. Left to the driver, it is joined by the others while the driver wakes.
    /// A large batch is left to the driver in any case, since it hardly notices one switch of thread.
    /// So is any batch while many owners are `acquiring`, since their wake-ups keep the driver busy.
    pub(super) fn is_exchange_complete(&self, acquiring: usize) -> bool {
        let (ready, in_flight) = self.exchange_load();
        let is_nearly_idle = in_flight == 0 && acquiring <= MANY_WAITERS;
        is_nearly_idle && (self.last_exchange_size..=NEARLY_IDLE).contains(&ready)
    }

    /// How many releases and acquires are ready, and how many are in flight.
    fn exchange_load(&self) -> (usize, usize) {
        let ready = self.releases.ready() + self.ready(Lane::Call);
        (ready, self.releases.in_flight + self.acquires.in_flight)
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        for window in [&mut self.acquires, &mut self.polls, &mut self.releases] {
            if window.due.is_empty() {
                window.due.shrink_to(SPARE_CAPACITY);
            }
        }
    }
}
