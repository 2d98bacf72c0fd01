//! The state machine of one key: who waits for it, and what its owners do.
//!
//! [`KeyState::handle`] is the only way in. It applies one event, and then takes every step that has
//! become possible. What is to be done as a result is written to the [`Agenda`]. This file has the
//! waiters, and there is one more for each stage of an owner.

mod acquiring;
mod holding;
mod releasing;

use super::acquisition::{Acquisition, Step};
use super::agenda::Agenda;
use super::event::{CallerId, Event, KeyId};
use super::hot_key::{Heat, Sharing};
use super::lease::{Lease, LeaseStatus};
use super::outbox::Trigger;
use super::owners::{Owners, Stage};
use super::small_map::{SmallMap, SmallSet};
use super::wait_queue::{ASKS_BEHIND_HOLDER_AFTER, WaitQueue};
use crate::contract::Owner;
use crate::engine::wait::Refusal;
use crate::key::Key;
use crate::mode::Mode;
use crate::retry::Streak;

pub(super) struct KeyState {
    pub key: Key,
    pub owners: Owners,
    /// The owners whose leases are live.
    pub holders: SmallSet<Owner>,
    /// Boxed, since most keys that are held have no waiters.
    pub queue: Option<Box<WaitQueue>>,
    /// The owners whose next answer must come before a new owner may ask. If its request overtook
    /// theirs, it could find the key taken by our own last holder, or jump ahead of a placed waiter.
    ///
    /// Suppose readers keep leaving a key, so that some release is always in flight. A waiter that stood
    /// behind each of them would never ask. So the release of a holder that is not exclusive names the
    /// last waiter that was here when it began, and holds up only the waiters that came after that one.
    pub in_the_way: SmallMap<Owner, Option<CallerId>>,
    /// How many forced releases are under way. No new owner asks meanwhile, or the force could hit
    /// the next holder.
    pub forces: u32,
    /// How many readers and permits have left, and what is known of the key once that has made it
    /// [hot](super::hot_key).
    pub departures: u8,
    pub heat: Option<Box<Heat>>,
}

impl KeyState {
    pub(super) fn new(id: KeyId, key: Key) -> Self {
        Self {
            key,
            owners: Owners::new(id),
            holders: SmallSet::Empty,
            queue: None,
            in_the_way: SmallMap::Empty,
            forces: 0,
            departures: 0,
            heat: None,
        }
    }

    /// Whether there is nothing left to remember.
    pub(super) fn is_idle(&self) -> bool {
        let is_unused = self.owners.all().is_empty() && self.queue.is_none();
        is_unused && self.forces == 0 && self.heat.is_none()
    }

    /// The lease of a local caller that has the key to itself.
    fn exclusive_lease(&self) -> Option<&Lease> {
        let lease = self.owners.lease(self.holders.first()?);
        Some(lease).filter(|lease| lease.terms.mode == Mode::Exclusive)
    }

    pub(super) fn is_held(&self) -> bool {
        self.exclusive_lease().is_some()
    }

    /// Whether local holders alone are enough to refuse this waiter.
    fn keeps_out(&self, caller: CallerId) -> bool {
        let queue = self.queue.as_ref().expect("the key has a waiter");
        let is_exclusive = queue.waiter(caller).terms.mode.is_exclusive();
        self.is_held() || is_exclusive && !self.holders.is_empty()
    }

    pub(super) fn handle(&mut self, event: Event<'_>, agenda: &mut Agenda) {
        match event {
            Event::Arrived(caller, _, wait) if wait.is_over(agenda.now) && self.is_held() => {
                agenda.decide(caller, Err(Refusal::HeldHere));
            }
            Event::Arrived(caller, terms, wait) => {
                let new_queue = || Box::new(WaitQueue::new(self.owners.key));
                let queue = self.queue.get_or_insert_with(new_queue);
                queue.add(caller, terms, wait, agenda);
                self.note_arrival(caller);
                if wait.is_over(agenda.now) {
                    self.end_wait(caller, agenda);
                }
            }
            Event::Withdrew(caller) => {
                if let Some(queue) = &self.queue
                    && queue.waiters.get(caller).is_some()
                {
                    self.refuse(caller, Refusal::Closed, agenda);
                }
            }
            Event::ListCompleted(owner) => {
                self.owners
                    .change_lease(owner, agenda, Lease::list_completed);
            }
            Event::Refreshed(owner, kind, caller) => {
                let now = agenda.now;
                self.owners
                    .change_lease(owner, agenda, |lease, _| lease.refresh(kind, caller, now));
            }
            Event::Released(hold, usage, caller) => self.release(hold, usage, caller, agenda),
            Event::WaiterTimerFired(caller) => self.end_wait(caller, agenda),
            Event::OwnerTimerFired(owner) => self.timer_fired(owner, agenda),
            Event::OutageTimerFired => self.outage_timer_fired(agenda),
            // `advance` sees that the time has come.
            Event::PlaceTimerFired => {}
            Event::HeatTimerFired => self.begin_period(agenda),
            Event::Woken(owner) => match self.owners.stage(owner) {
                Stage::Acquiring(_) => self.owners.ask_again(owner, Trigger::Call, agenda),
                Stage::Holding(_) => self.owners.change_lease(owner, agenda, Lease::wake),
                Stage::Delaying(_) | Stage::Releasing(_) => {}
            },
            Event::AcquireAnswered(answer) => self.acquire_answered(answer, agenda),
            Event::RenewalAnswered(answer) => self.renewal_answered(answer, agenda),
            Event::ReleaseAnswered(answer) => self.release_answered(answer, agenda),
            Event::ForceBegan => self.begin_force(agenda),
            Event::ForceEnded => self.forces -= 1,
            Event::Closing => {
                while let Some(queue) = &self.queue
                    && let Some(caller) = queue.waiters.first()
                {
                    self.refuse(caller, Refusal::Closed, agenda);
                }
            }
            Event::GraceEnded => self.abandon_leases(agenda),
            Event::Finished => self.cool(agenda),
        }
        self.advance(agenda);
    }

    /// Takes every step that the key is ready for.
    fn advance(&mut self, agenda: &mut Agenda) {
        let held_since = self.exclusive_lease().map(|lease| lease.granted);
        while let Some(queue) = &self.queue
            && (!self.holders.is_empty() || queue.last_refusal.is_some())
            && let Some(caller) = queue.overdue.first()
        {
            self.give_up(caller, agenda);
        }
        if let Some(queue) = &mut self.queue {
            // On a store without readers, nobody could pass a waiter that has no place.
            let asks_at = held_since
                .filter(|_| agenda.settings.abilities.shared)
                .map(|since| since + ASKS_BEHIND_HOLDER_AFTER);
            let may_ask = held_since.is_none() || asks_at.is_some_and(|at| at <= agenda.now);
            if may_ask && let Some(caller) = queue.next_plain() {
                queue.ready.add(caller);
            }
            queue.set_place_timer(
                asks_at.filter(|_| !may_ask && !queue.plain.is_empty()),
                agenda,
            );
        }
        while self.forces == 0
            && let Some(caller) = self.queue.as_ref().and_then(|queue| queue.ready.first())
        {
            match self.sharing_for(caller, agenda.now) {
                Some(Sharing::Join(owner)) => self.join(caller, owner, agenda),
                None if self.try_to_ask(caller, agenda) => {}
                Some(Sharing::Follow) | None => break,
            }
        }
        self.queue.take_if(|queue| queue.waiters.is_empty());
        let Some(queue) = &mut self.queue else {
            return;
        };
        if let Some(oldest) = queue.owners.first() {
            self.owners.change_acquisition(oldest, agenda, |oldest, _| {
                if let Step::Refused { poll_at, .. } = &mut oldest.step {
                    poll_at.get_or_insert(queue.next_poll);
                }
            });
        }
        if let Some(limit) = agenda.settings.unavailable_after {
            let oldest = queue.owners.first();
            let step = oldest.map(|owner| self.owners.acquisition(owner).step);
            // A refusal alone is not enough. Suppose the oldest owner leaves with no answer: the next
            // one may have had its refusal before the store went silent.
            let is_answered =
                matches!(step, Some(Step::Refused { .. })) && queue.unanswered_since.is_none();
            let needs_answer = held_since.is_none() && !is_answered;
            queue.watch_store(needs_answer, limit, agenda);
        }
    }

    /// Gives a waiter an owner whose acquire is due, unless an earlier request is in the way. Says
    /// whether it could.
    fn try_to_ask(&mut self, caller: CallerId, agenda: &mut Agenda) -> bool {
        let queue = self.queue.as_mut().expect("the key has a waiter");
        let is_ordered = agenda.settings.abilities.ordered;
        let is_together = !is_ordered && queue.may_enter_together(caller, agenda.now);
        let is_in_the_way = self.in_the_way.values().any(|last| *last < Some(caller));
        if is_in_the_way || !is_together && !queue.entering.is_empty() {
            return false;
        }
        let terms = queue.waiter(caller).terms.clone();
        let may_share = terms.may_share_grant();
        let acquisition =
            Acquisition::new(caller, terms, Step::Due(Trigger::Call), Streak::default());
        let owner = self.owners.add(acquisition, agenda);
        queue.assign(caller, owner);
        agenda.outbox.acquires.due.push_back(owner);
        if is_together {
            queue.entering.add(caller);
        } else if !is_ordered {
            self.in_the_way.insert(owner, None);
        }
        if let Some(heat) = &mut self.heat {
            heat.newest = may_share.then_some(owner);
        }
        true
    }

    fn queue(&mut self) -> &mut WaitQueue {
        self.queue.as_mut().expect("the key has a waiter")
    }

    fn timer_fired(&mut self, owner: Owner, agenda: &mut Agenda) {
        match self.owners.stage(owner) {
            Stage::Acquiring(_) => self.owners.ask_again(owner, Trigger::Poll, agenda),
            Stage::Holding(lease) => match (lease.status, lease.timed_out(agenda.now)) {
                (LeaseStatus::Live, None) | (LeaseStatus::Kept, _) => self.renew(owner, agenda),
                (LeaseStatus::Live, Some(end)) => self.lose(owner, end, agenda),
                (LeaseStatus::Lost | LeaseStatus::Abandoned, _) => self.forget(owner, agenda),
            },
            Stage::Delaying(delay) if agenda.now < delay.until => self.renew(owner, agenda),
            Stage::Delaying(delay) => self.begin_release(owner, delay.release(agenda), agenda),
            Stage::Releasing(_) => {
                let (owners, key) = (&mut self.owners, &self.key);
                owners.change_release(owner, agenda, |release, agenda| {
                    release.timer_fired(key, owner, agenda);
                });
            }
        }
    }

    fn end_wait(&mut self, caller: CallerId, agenda: &mut Agenda) {
        if self.keeps_out(caller) || !self.queue().make_overdue(caller, agenda) {
            return self.give_up(caller, agenda);
        }
        // The first plain waiter asks for all the plain ones, and its next poll may be far off.
        let queue = self.queue();
        if queue.plain.contains(caller)
            && let Some(first) = queue.plain.first()
            && let Some(owner) = queue.waiter(first).owner
            && let Step::Refused { .. } = self.owners.acquisition(owner).step
        {
            self.owners.ask_again(owner, Trigger::Call, agenda);
        }
    }

    fn outage_timer_fired(&mut self, agenda: &mut Agenda) {
        let queue = self.queue.as_mut().expect("the key has a waiter");
        let limit = agenda.settings.unavailable_after.unwrap_or_default();
        let is_held_up_here = match queue.owners.first() {
            Some(oldest) => !self.owners.acquisition(oldest).step.is_in_flight(),
            // The waiter stands behind a release, which may itself wait for room.
            None => agenda.outbox.releases.is_full(),
        };
        if is_held_up_here {
            queue.excuse_delay(agenda);
        }
        if let Some(since) = queue.unanswered_since
            && since + limit <= agenda.now
            && let Some(caller) = queue.waiters.first()
        {
            let refusal = match &queue.last_refusal {
                Some(failure @ Refusal::Failed(_)) => failure.clone(),
                _ => Refusal::TimedOut(limit),
            };
            self.refuse(caller, refusal, agenda);
        }
    }

    fn give_up(&mut self, caller: CallerId, agenda: &mut Agenda) {
        let refusal = if self.keeps_out(caller) {
            Refusal::HeldHere
        } else {
            self.queue().refusal(caller, agenda)
        };
        self.refuse(caller, refusal, agenda);
    }

    /// Sends a waiter away. The next one takes over its owner if it can, and with that its place in
    /// the store's queue. Otherwise a client whose callers give up quickly would never get a turn.
    fn refuse(&mut self, caller: CallerId, refusal: Refusal, agenda: &mut Agenda) {
        let waiter = self.queue().remove(caller, agenda);
        agenda.decide(caller, Err(refusal));
        let Some(owner) = waiter.owner else {
            return;
        };
        let step = self.owners.acquisition(owner).step;
        let successor = self.queue().successor(&waiter.terms);
        match successor.filter(|_| step != Step::SentOnce) {
            Some(successor) => {
                self.owners.set_waiter(owner, Some(successor), agenda);
                self.queue().assign(successor, owner);
            }
            None => self.disown(owner, agenda),
        }
    }

    /// Undoes an acquisition that no waiter wants any more: now, or when its answer has come.
    pub(super) fn disown(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.set_waiter(owner, None, agenda);
        if self.owners.acquisition(owner).step.is_in_flight() {
            self.in_the_way.insert(owner, None);
        } else {
            self.undo(owner, agenda);
        }
    }
}
