//! The engine's decisions, with no I/O and no clock.
//!
//! Each key in use has a [`KeyState`](key_state::KeyState). [`State`] routes events to them, and
//! gathers their requests into batches. It knows nothing of threads. Its user calls, in this order:
//!
//! 1. [`set_time`](State::set_time);
//! 2. any of the methods that report an event, or that take requests for the store;
//! 3. [`poll_effects`](State::poll_effects).

mod acquisition;
mod agenda;
mod delay;
mod event;
mod health;
mod hot_key;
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
mod wait_queue;

use std::mem;
use std::sync::Arc;

use self::agenda::Agenda;
pub(super) use self::event::{Answer, CallerId, Effect};
use self::event::{Event, KeyId};
pub(crate) use self::event::{HoldUse, RefreshKind};
use self::key_table::KeyTable;
use self::outbox::Trigger;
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

/// Releases and acquires that go to the store together.
pub(super) struct Exchange {
    /// None of them reaches the store before this moment.
    pub sent: Moment,
    /// Which window the acquires count against.
    pub trigger: Trigger,
    pub releases: Vec<Release>,
    pub acquires: Vec<Acquire>,
}

impl Exchange {
    fn len(&self) -> usize {
        self.releases.len() + self.acquires.len()
    }
}

impl State {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            life: Life::Open,
            keys: KeyTable::default(),
            agenda: Agenda::new(settings),
            last_terms: Arc::default(),
        }
    }

    pub(super) fn set_time(&mut self, now: Moment) {
        self.agenda.now = now;
    }

    pub(super) fn now(&self) -> Moment {
        self.agenda.now
    }

    pub(super) fn poll_effects(&mut self) -> impl Iterator<Item = Effect> {
        self.agenda.effects.drain(..)
    }

    /// Whether this caller's release or refresh has succeeded at once. If so, its confirmation is
    /// removed from the effects, so that the caller needs no channel.
    pub(super) fn take_success(&mut self, caller: CallerId) -> bool {
        let confirms =
            |effect: &mut _| matches!(effect, Effect::Confirm(to, Ok(())) if *to == caller);
        let mut confirmations = self.agenda.effects.extract_if(.., confirms);
        confirmations.next().is_some()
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
        self.agenda.outbox.prune(&self.agenda.directory.keys);
        #[cfg(test)]
        invariants::check_client(&self.keys, &self.agenda);
    }

    fn dispatch_to_all(&mut self, event: impl Fn() -> Event<'static>) {
        let ids: Vec<_> = self.keys.iter().map(|state| state.owners.key).collect();
        for id in ids {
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
            return self.agenda.decide(caller, Err(Refusal::Closed));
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

    pub(super) fn refresh(&mut self, hold: &Hold, kind: RefreshKind, caller: CallerId) {
        if hold.end(self.agenda.now).is_some() {
            return self.agenda.confirm(Some(caller));
        }
        let event = Event::Refreshed(hold.owner, kind, caller);
        self.dispatch(self.key_of_known(hold.owner), event);
    }

    pub(super) fn release(&mut self, hold: &Hold, usage: HoldUse, caller: Option<CallerId>) {
        match self.key_of(hold.owner) {
            Some(id) => self.dispatch(id, Event::Released(hold, usage, caller)),
            // The body has outlasted a lease that was lost, and has expired since.
            None => self.agenda.confirm(caller),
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

    pub(super) fn acquire_answered(&mut self, trigger: Trigger, answer: Answer<'_, Acquire>) {
        self.note_health(&answer);
        self.agenda.outbox.window(trigger).in_flight -= 1;
        let id = self.key_of_known(answer.request.owner);
        self.dispatch(id, Event::AcquireAnswered(answer));
    }

    pub(super) fn renewal_answered(&mut self, answer: Answer<'_, Renew>) {
        self.note_health(&answer);
        let owner = answer.request.owner;
        self.agenda.outbox.renewals.answered(owner, answer.sent);
        // An owner's release does not wait for its renewals.
        if let Some(id) = self.key_of(owner) {
            self.dispatch(id, Event::RenewalAnswered(answer));
        }
    }

    pub(super) fn release_answered(&mut self, answer: Answer<'_, Release>) {
        self.note_health(&answer);
        self.agenda.outbox.releases.in_flight -= 1;
        let id = self.key_of_known(answer.request.owner);
        self.dispatch(id, Event::ReleaseAnswered(answer));
    }

    // Timers, and requests for the store.

    /// When a timer next fires or renewals next go out, if ever.
    pub(super) fn next_timer_or_renewal(&self) -> Option<Moment> {
        let Agenda { timers, outbox, .. } = &self.agenda;
        if outbox.renewals.is_ready() {
            return Some(Moment::START);
        }
        earliest(timers.earliest(), outbox.next_renewals())
    }

    /// When releases, acquires or polls next go out, if there are any.
    pub(super) fn next_exchange(&self) -> Option<Moment> {
        let polls = self.agenda.outbox.can_poll().then_some(Moment::START);
        polls.or_else(|| self.agenda.outbox.next_exchange())
    }

    /// Whether the store lets callers send, and the next exchange is one that a caller should send.
    pub(super) fn has_lone_exchange(&self) -> bool {
        self.agenda.settings.abilities.inline && self.agenda.outbox.has_lone_exchange()
    }

    pub(super) fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_TICK {
            let (id, event) = match self.agenda.timers.due(self.agenda.now) {
                Some(Timer::Owner(id, owner)) => (id, Event::OwnerTimerFired(owner)),
                Some(Timer::Waiter(id, caller)) => (id, Event::WaiterTimerFired(caller)),
                Some(Timer::Outage(id)) => (id, Event::OutageTimerFired),
                Some(Timer::Place(id)) => (id, Event::PlaceTimerFired),
                Some(Timer::Heat(id)) => (id, Event::HeatTimerFired),
                None => return,
            };
            self.dispatch(id, event);
            if self.has_full_batch() {
                return;
            }
        }
    }

    fn has_full_batch(&self) -> bool {
        self.agenda.outbox.renewals.batch.len() >= self.agenda.settings.abilities.batch
    }

    /// The renewals that should go out now.
    pub(super) fn take_renewals(&mut self) -> Vec<Renew> {
        while !self.has_full_batch()
            && let Some(owner) = self.agenda.outbox.renewals.next()
        {
            if let Some(id) = self.key_of(owner) {
                self.keys[id].poll_renewal(owner, &mut self.agenda);
            }
        }
        let Agenda { outbox, now, .. } = &mut self.agenda;
        if outbox.next_renewals().is_none_or(|due| due > *now) {
            return Vec::new();
        }
        outbox.renewals.last_batch = *now;
        mem::take(&mut outbox.renewals.batch)
    }

    /// The releases, and the acquires of calls, that should go out now.
    pub(super) fn take_exchange(&mut self) -> Option<Exchange> {
        let now = self.agenda.now;
        if self.agenda.outbox.next_exchange()? > now {
            return None;
        }
        let releases = self.take_releases();
        let exchange = self.exchange_of(releases, Trigger::Call);
        self.agenda.outbox.last_exchange = now;
        self.agenda.outbox.last_exchange_size = exchange.as_ref().map_or(0, Exchange::len);
        exchange
    }

    /// The acquires that only a timer has asked for.
    pub(super) fn take_polls(&mut self) -> Option<Exchange> {
        self.exchange_of(Vec::new(), Trigger::Poll)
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

    /// Adds a batch of acquires to these releases. It gives `None` if there is nothing to send.
    fn exchange_of(&mut self, releases: Vec<Release>, trigger: Trigger) -> Option<Exchange> {
        // An acquire must not overtake the release of its key, so none goes while releases are ready.
        let ready = match self.agenda.outbox.releases.ready() {
            0 => self.agenda.outbox.ready(trigger),
            _ => 0,
        };
        let mut acquires = Vec::with_capacity(ready);
        while acquires.len() < ready
            && let Some(owner) = self.agenda.outbox.window(trigger).due.pop_front()
        {
            if let Some(id) = self.key_of(owner) {
                acquires.extend(self.keys[id].poll_acquire(owner, trigger, &mut self.agenda));
            }
        }
        self.agenda.outbox.window(trigger).in_flight += acquires.len();
        let exchange = Exchange {
            sent: self.agenda.now,
            trigger,
            releases,
            acquires,
        };
        Some(exchange).filter(|exchange| exchange.len() > 0)
    }

    /// The owners to pass to [`Store::forget`](crate::contract::Store::forget).
    pub(super) fn take_forgotten(&mut self) -> Vec<(Key, Owner)> {
        mem::take(&mut self.agenda.outbox.forgotten)
    }

    /// Whether there are owners to forget or memory to give back, or the client has finished.
    pub(super) fn needs_tidying(&self) -> bool {
        !self.agenda.outbox.forgotten.is_empty() || self.is_finished() || self.keys.is_oversized()
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        if self.is_finished() {
            self.dispatch_to_all(|| Event::Finished);
        }
        self.keys.trim();
        self.agenda.effects.shrink_to(id_map::SPARE_CAPACITY);
        let (directory, outbox) = (&mut self.agenda.directory, &mut self.agenda.outbox);
        id_map::trim(&mut directory.keys);
        outbox.trim(directory.counts.holding, &directory.keys);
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

    /// Whether the client has gone or is closed, and has no owners left.
    pub(super) fn is_finished(&self) -> bool {
        matches!(self.life, Life::Detached | Life::Closed) && self.agenda.directory.keys.is_empty()
    }

    /// Every hold whose holder may not know of its end. It is called after a panic too, so it relies
    /// on no invariant.
    pub(super) fn into_holds(self) -> Vec<Arc<Hold>> {
        let stages = self.keys.iter().flat_map(|state| state.owners.all().iter());
        let held = stages.filter_map(|(_, stage)| match stage {
            Stage::Holding(lease) => Some(lease.holds()),
            _ => None,
        });
        held.flatten().cloned().collect()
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
            ("keys", self.keys.len()),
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
