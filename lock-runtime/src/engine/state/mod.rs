//! The engine's decisions, with no I/O and no clock.
//!
//! Each key in use has a [`KeyState`]. [`State`] routes events to them, and gathers their requests
//! into batches. Its user calls, in this order and under one mutex:
//!
//! 1. [`set_time`](State::set_time) and [`note_read`](State::note_read);
//! 2. any of the methods that report an event, or [`tick`](State::tick), and then perhaps
//!    [`begin_sending`](State::begin_sending);
//! 3. [`poll_effects`](State::poll_effects) and [`rouses_driver`](State::rouses_driver).

mod acquisition;
mod agenda;
mod delay;
mod event;
mod health;
#[cfg(test)]
mod invariants;
mod key_state;
mod key_table;
mod lease;
mod outbox;
mod owners;
mod release;
mod renewals;
mod small_map;
mod timers;
mod unread;
mod wait_queue;

use std::mem;
use std::sync::Arc;

use self::agenda::Agenda;
pub(crate) use self::event::Usage;
pub(super) use self::event::{Answer, CallerId, Effect, Renewal};
use self::event::{Event, KeyId};
use self::key_state::confirm;
use self::key_table::KeyTable;
use self::outbox::Lane;
use self::owners::Stage;
use self::timers::Timer;
use super::clock::{Moment, earliest};
use super::hold::Hold;
use super::id_map;
use super::settings::Settings;
use super::terms::Terms;
use super::wait::{Refusal, Wait};
use crate::contract::{Acquire, Owner, Release, Renew, Request};
use crate::key::Key;

/// The most timers that one tick fires, so that callers soon get the mutex.
const TIMERS_PER_TICK: usize = 1024;

pub(super) struct State {
    life: Life,
    keys: KeyTable,
    agenda: Agenda,
    /// What the driver does until its next tick.
    driver: Next,
    /// The terms of the last caller, which the next one most likely shares.
    last_terms: Arc<Terms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// No client is left, though guards may be.
    Detached,
    Closing,
    Closed,
}

/// What the driver has to tell the store.
pub(super) struct Work {
    pub renewals: Vec<Renew>,
    pub exchange: Exchange,
    pub polls: Vec<Acquire>,
    pub forgotten: Vec<(Key, Owner)>,
    /// Whether [`State::end_sending`] must follow, before callers may send again.
    pub is_sending: bool,
}

/// Releases and acquires that go to the store together.
pub(super) struct Exchange {
    /// No request that was taken with them reaches the store before this moment.
    pub sent: Moment,
    pub releases: Vec<Release>,
    pub acquires: Vec<Acquire>,
}

impl Exchange {
    pub(super) fn is_empty(&self) -> bool {
        self.releases.is_empty() && self.acquires.is_empty()
    }
}

/// What the driver does after a tick.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Continue,
    /// It ticks again then, or when it is roused.
    Sleep {
        until: Option<Moment>,
    },
    Stop,
}

impl State {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            life: Life::Open,
            keys: KeyTable::default(),
            agenda: Agenda::new(settings),
            driver: Next::Continue,
            last_terms: Arc::default(),
        }
    }

    pub(super) fn set_time(&mut self, now: Moment) {
        self.agenda.now = now;
    }

    /// Callers have read this many more of their admissions and confirmations.
    pub(super) fn note_read(&mut self, answers: usize) {
        self.agenda.outbox.unread.note_read(answers);
    }

    pub(super) fn poll_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.agenda.effects.drain(..)
    }

    /// Takes the effect that confirms this caller, if it has succeeded at once, and says whether so.
    pub(super) fn take_success(&mut self, caller: CallerId) -> bool {
        let is_it = |it: &mut Effect| matches!(it, Effect::Confirm(to, Ok(())) if *to == caller);
        self.agenda.effects.extract_if(.., is_it).next().is_some()
    }

    /// Gives an event to a key's state, and drops that state if the key is no longer in use.
    fn dispatch(&mut self, id: KeyId, event: Event<'_>) {
        let state = &mut self.keys[id];
        state.handle(event, &mut self.agenda);
        #[cfg(test)]
        invariants::check_key(state, &self.agenda);
        if state.is_idle() {
            self.keys.remove(id);
        }
        let Agenda {
            outbox, directory, ..
        } = &mut self.agenda;
        for window in [&mut outbox.acquires, &mut outbox.polls] {
            window.prune(directory.keys.len(), |it| directory.keys.contains_key(it));
        }
        #[cfg(test)]
        invariants::check_client(&self.keys, &self.agenda);
    }

    /// [Dispatches](Self::dispatch) an answer of the store's, and counts the callers that it reaches.
    fn dispatch_answer(&mut self, id: KeyId, event: Event<'_>) {
        let earlier = self.agenda.effects.len();
        self.dispatch(id, event);
        for effect in &self.agenda.effects[earlier..] {
            if let Effect::Decide(..) | Effect::Confirm(..) = effect {
                self.agenda.outbox.unread.note_given(self.agenda.now);
            }
        }
    }

    fn dispatch_to_all(&mut self, event: impl Fn() -> Event<'static>) {
        for id in Vec::from_iter(self.keys.iter().map(|state| state.owners.key)) {
            self.dispatch(id, event());
        }
    }

    /// The key of an owner, unless that has been released or forgotten.
    fn key_of(&self, owner: Owner) -> Option<KeyId> {
        self.agenda.directory.keys.get(&owner).copied()
    }

    /// The key of an owner that is known to be there, as one with a request in flight is.
    fn key_of_known(&self, owner: Owner) -> KeyId {
        self.key_of(owner).expect("the owner is in the directory")
    }

    // What callers do.

    pub(super) fn enqueue(&mut self, caller: CallerId, key: &Key, terms: &Terms, wait: Wait) {
        if self.life != Life::Open {
            return (self.agenda.effects).push(Effect::Decide(caller, Err(Refusal::Closed)));
        }
        if *self.last_terms != *terms {
            self.last_terms = Arc::new(terms.clone());
        }
        let id = self.keys.open(key);
        self.dispatch(id, Event::Arrived(caller, self.last_terms.clone(), wait));
    }

    pub(super) fn withdraw(&mut self, key: &Key, caller: CallerId) {
        // The caller may have been refused a moment ago, as the key's last waiter.
        if let Some(id) = self.keys.find(key) {
            self.dispatch(id, Event::Withdrew(caller));
        }
    }

    pub(super) fn start(&mut self, hold: &Hold) {
        if hold.end(self.agenda.now).is_none() {
            let event = Event::ListCompleted(hold.owner);
            self.dispatch(self.key_of_known(hold.owner), event);
        }
    }

    pub(super) fn refresh(&mut self, hold: &Hold, renewal: Renewal, caller: CallerId) {
        if hold.end(self.agenda.now).is_some() {
            return confirm(Some(caller), &mut self.agenda);
        }
        let event = Event::Refreshed(hold.owner, renewal, caller);
        self.dispatch(self.key_of_known(hold.owner), event);
    }

    pub(super) fn release(&mut self, hold: &Hold, usage: Usage, caller: Option<CallerId>) {
        match self.key_of(hold.owner) {
            Some(id) => self.dispatch(id, Event::Released(hold.owner, usage, caller)),
            // The body has outlasted a lease that was lost, and has expired since.
            None => confirm(caller, &mut self.agenda),
        }
    }

    /// Tells the key's local holders that they are being released by force, and says whether there
    /// were any. [`end_force`](Self::end_force) must follow.
    pub(super) fn begin_force(&mut self, key: &Key) -> bool {
        let id = self.keys.open(key);
        let was_held = !self.keys[id].holders.is_empty();
        self.dispatch(id, Event::ForceBegan);
        was_held
    }

    pub(super) fn end_force(&mut self, key: &Key) {
        let id = self.keys.find(key).expect("the force keeps the key in use");
        self.dispatch(id, Event::ForceEnded);
    }

    // What the store does.

    pub(super) fn wake(&mut self, owner: Owner) {
        // A wake-up can come at any time, also for an owner that has gone.
        if let Some(id) = self.key_of(owner) {
            self.dispatch(id, Event::Woken(owner));
        }
    }

    fn note_health<R: Request>(&mut self, answer: &Answer<'_, R>) {
        let Agenda { health, now, .. } = &mut self.agenda;
        let news = match &answer.outcome {
            Ok(_) => health.succeeded(*now),
            Err(error) => health.failed(error, answer.sent, *now),
        };
        self.agenda.effects.extend(news);
    }

    pub(super) fn acquire_answered(&mut self, answer: Answer<'_, Acquire>) {
        self.answered_in(Lane::Call, answer);
    }

    pub(super) fn poll_answered(&mut self, answer: Answer<'_, Acquire>) {
        self.answered_in(Lane::Poll, answer);
    }

    fn answered_in(&mut self, lane: Lane, answer: Answer<'_, Acquire>) {
        self.note_health(&answer);
        self.agenda.outbox.lane(lane).in_flight -= 1;
        (self.agenda.outbox).note_round_trip(self.agenda.now.since(answer.sent));
        let id = self.key_of_known(answer.request.owner);
        self.dispatch_answer(id, Event::AcquireAnswered(answer));
    }

    pub(super) fn renewal_answered(&mut self, answer: Answer<'_, Renew>) {
        self.note_health(&answer);
        (self.agenda.outbox.renewals).answered(answer.request.owner, answer.sent);
        // An owner's release does not wait for its renewals.
        if let Some(id) = self.key_of(answer.request.owner) {
            self.dispatch_answer(id, Event::RenewalAnswered(answer));
        }
    }

    pub(super) fn release_answered(&mut self, answer: Answer<'_, Release>) {
        self.note_health(&answer);
        self.agenda.outbox.releases.in_flight -= 1;
        (self.agenda.outbox).note_round_trip(self.agenda.now.since(answer.sent));
        let id = self.key_of_known(answer.request.owner);
        self.dispatch_answer(id, Event::ReleaseAnswered(answer));
    }

    // The driver.

    /// Fires the timers that are due, and takes a batch of each kind of request. The driver's alarm
    /// is set for `armed`.
    pub(super) fn tick(&mut self, armed: Option<Moment>) -> (Work, Next) {
        self.fire_timers();
        self.fill_renewals();
        let now = self.agenda.now;
        let (renewals, exchange) = (self.take_renewals(), self.take_exchange());
        let polls = match self.agenda.outbox.can_poll() {
            true => self.take_acquires(Lane::Poll),
            false => Vec::new(),
        };
        self.trim();

        self.driver = match self.next_work() {
            _ if self.is_finished() => Next::Stop,
            Some(due) if due <= now => Next::Continue,
            // An alarm that rings early costs less than resetting it for every call.
            due => Next::Sleep {
                until: earliest(due, armed),
            },
        };
        let is_sending =
            self.agenda.abilities.inline.is_some() && !(exchange.is_empty() && polls.is_empty());
        self.agenda.outbox.is_sending |= is_sending;
        let work = Work {
            is_sending,
            renewals,
            exchange,
            polls,
            forgotten: mem::take(&mut self.agenda.outbox.forgotten),
        };
        (work, self.driver)
    }

    /// Whether releases or acquires should go out now.
    fn has_exchange(&self) -> bool {
        (self.agenda.outbox.next_exchange()).is_some_and(|due| due <= self.agenda.now)
    }

    /// Whether a caller should send them, and not wait for the driver to wake. Once that has been
    /// roused, as by a release in the background, this would save nothing.
    pub(super) fn has_exchange_for_caller(&self) -> bool {
        let Agenda {
            outbox, directory, ..
        } = &self.agenda;
        outbox.lets_callers_send()
            && matches!(self.driver, Next::Sleep { .. })
            && outbox.is_exchange_complete(directory.counts.acquiring)
            && self.has_exchange()
    }

    /// Takes those for a caller to send in the driver's place. [`end_sending`](Self::end_sending)
    /// must follow.
    pub(super) fn begin_sending(&mut self) -> Exchange {
        let exchange = self.take_exchange();
        self.agenda.outbox.is_sending = true;
        exchange
    }

    pub(super) fn end_sending(&mut self) {
        self.agenda.outbox.is_sending = false;
    }

    fn take_exchange(&mut self) -> Exchange {
        let sent = self.agenda.now;
        let (mut releases, mut acquires) = (Vec::new(), Vec::new());
        if self.has_exchange() {
            self.agenda.outbox.last_exchange = sent;
            releases = self.take_releases();
            // An acquire must not overtake the release of its key.
            if self.agenda.outbox.releases.ready() == 0 {
                acquires = self.take_acquires(Lane::Call);
            }
            self.agenda.outbox.last_exchange_size = releases.len() + acquires.len();
        }
        Exchange {
            sent,
            releases,
            acquires,
        }
    }

    fn has_full_batch(&self) -> bool {
        self.agenda.outbox.renewals.batch.len() >= self.agenda.abilities.batch
    }

    fn fill_renewals(&mut self) {
        while !self.has_full_batch()
            && let Some(owner) = self.agenda.outbox.renewals.next()
        {
            if let Some(id) = self.key_of(owner) {
                self.keys[id].poll_renewal(owner, &mut self.agenda);
            }
        }
    }

    fn take_renewals(&mut self) -> Vec<Renew> {
        let Agenda { outbox, now, .. } = &mut self.agenda;
        if outbox.next_renewals().is_none_or(|due| due > *now) {
            return Vec::new();
        }
        outbox.renewals.last_batch = *now;
        mem::take(&mut outbox.renewals.batch)
    }

    fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_TICK {
            match self.agenda.timers.due(self.agenda.now) {
                Some(Timer::Owner(id, owner)) => self.dispatch(id, Event::OwnerTimerFired(owner)),
                Some(Timer::Waiter(id, caller)) => {
                    self.dispatch(id, Event::WaiterTimerFired(caller));
                }
                Some(Timer::Outage(id)) => self.dispatch(id, Event::OutageTimerFired),
                None => return,
            }
            if self.has_full_batch() {
                return;
            }
        }
    }

    fn take_releases(&mut self) -> Vec<Release> {
        let ready = self.agenda.outbox.releases.ready();
        let mut batch = Vec::with_capacity(ready);
        while batch.len() < ready
            && let Some(owner) = self.agenda.outbox.releases.due.pop_front()
        {
            let id = self.key_of_known(owner);
            batch.push(self.keys[id].poll_release(owner, &mut self.agenda));
        }
        self.agenda.outbox.releases.in_flight += batch.len();
        batch
    }

    fn take_acquires(&mut self, lane: Lane) -> Vec<Acquire> {
        let ready = self.agenda.outbox.ready(lane);
        let mut batch = Vec::with_capacity(ready);
        while batch.len() < ready
            && let Some(owner) = self.agenda.outbox.lane(lane).due.pop_front()
        {
            if let Some(id) = self.key_of(owner) {
                batch.extend(self.keys[id].poll_acquire(owner, lane, &mut self.agenda));
            }
        }
        self.agenda.outbox.lane(lane).in_flight += batch.len();
        batch
    }

    fn next_work(&self) -> Option<Moment> {
        let Agenda { timers, outbox, .. } = &self.agenda;
        earliest(timers.earliest(), outbox.next_batch())
    }

    /// Whether the driver sleeps and must be roused. It counts as roused from then on.
    pub(super) fn rouses_driver(&mut self) -> bool {
        let Next::Sleep { until } = self.driver else {
            return false;
        };
        let rouse = earliest(self.next_work(), until) != until
            || !self.agenda.outbox.forgotten.is_empty()
            || self.is_finished()
            || self.keys.is_oversized();
        if rouse {
            self.driver = Next::Continue;
        }
        rouse
    }

    /// Gives back the memory that a burst took.
    fn trim(&mut self) {
        if self.keys.is_oversized() {
            self.keys.compact(&mut self.agenda);
        }
        id_map::trim(&mut self.agenda.directory.keys);
        self.agenda.effects.shrink_to(id_map::SPARE_CAPACITY);
        let Agenda {
            outbox, directory, ..
        } = &mut self.agenda;
        outbox.trim();
        (outbox.renewals).trim(directory.counts.holding, |it| {
            directory.keys.contains_key(it)
        });
    }

    // The client's end.

    pub(super) fn life(&self) -> Life {
        self.life
    }

    pub(super) fn detach(&mut self) {
        if self.life == Life::Open {
            self.life = Life::Detached;
        }
    }

    pub(super) fn begin_closing(&mut self) {
        if self.life == Life::Open {
            self.life = Life::Closing;
            self.dispatch_to_all(|| Event::Closing);
        }
    }

    pub(super) fn abandon_leases(&mut self) {
        self.dispatch_to_all(|| Event::GraceEnded);
    }

    pub(super) fn close(&mut self) {
        self.life = Life::Closed;
    }

    pub(super) fn has_no_leases(&self) -> bool {
        let counts = &self.agenda.directory.counts;
        counts.holding + counts.delaying == 0
    }

    /// Whether nothing is left to tell the store.
    pub(super) fn is_flushed(&self) -> bool {
        let counts = &self.agenda.directory.counts;
        counts.acquiring + counts.delaying + counts.releasing == 0
    }

    fn is_finished(&self) -> bool {
        matches!(self.life, Life::Detached | Life::Closed) && self.agenda.directory.keys.is_empty()
    }

    /// Every hold whose holder may not know of its end. It relies on no invariant.
    pub(super) fn into_holds(self) -> Vec<Arc<Hold>> {
        let stages = (self.keys.iter()).flat_map(|state| state.owners.all().iter());
        let held = stages.filter_map(|(_, stage)| match stage {
            Stage::Holding(lease) => Some(lease.hold.clone()),
            _ => None,
        });
        held.collect()
    }

    /// The name and size of each collection.
    #[cfg(test)]
    pub(super) fn sizes(&self) -> [(&'static str, usize); 16] {
        let Agenda {
            timers,
            outbox,
            directory,
            ..
        } = &self.agenda;
        [
            ("keys", self.keys.iter().len()),
            ("owners", directory.keys.len()),
            ("acquisitions", directory.counts.acquiring),
            ("leases", directory.counts.holding),
            ("delays", directory.counts.delaying),
            ("releases", directory.counts.releasing),
            ("timers", timers.all().len()),
            ("acquires due", outbox.acquires.due.len()),
            ("acquires in flight", outbox.acquires.in_flight),
            ("polls due", outbox.polls.due.len()),
            ("polls in flight", outbox.polls.in_flight),
            ("renewals due", outbox.renewals.backlog()),
            ("renewals in flight", outbox.renewals.in_flight()),
            ("releases due", outbox.releases.due.len()),
            ("releases in flight", outbox.releases.in_flight),
            ("forgotten", outbox.forgotten.len()),
        ]
    }
}
