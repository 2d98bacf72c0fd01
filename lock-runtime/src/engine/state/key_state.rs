//! The state machine of one key: who waits for it, and what its owners do.
//!
//! [`KeyState::handle`] is the only way in. It applies one event, and then takes every step that has
//! become possible. What is to be done as a result is written to the [`Agenda`].

use std::sync::Arc;

use super::acquisition::{Acquisition, Step};
use super::agenda::Agenda;
use super::delay::Delay;
use super::event::{Answer, CallerId, Event, HoldUse, KeyId};
use super::hot_key::{Heat, Sharing};
use super::lease::{Lease, LeaseStatus};
use super::outbox::Trigger;
use super::owners::{Owners, Stage};
use super::release::{PendingRelease, ReleaseKind, ReleaseOutcome, UNDONE_FOR_AT_LEAST};
use super::small_map::{SmallMap, SmallSet};
use super::wait_queue::{ASKS_BEHIND_HOLDER_AFTER, WaitQueue, Waiter};
use crate::contract::{
    Acquire, Acquired, Failure, Grant, Owner, Release, Renew, StoreError, Taken,
};
use crate::engine::clock::Moment;
use crate::engine::hold::{End, Hold};
use crate::engine::terms;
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

    // Waiting.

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
    fn disown(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.set_waiter(owner, None, agenda);
        if self.owners.acquisition(owner).step.is_in_flight() {
            self.in_the_way.insert(owner, None);
        } else {
            self.undo(owner, agenda);
        }
    }

    // Acquiring.

    /// The request of an owner that is in the outbox, unless it has moved on since.
    pub(super) fn poll_acquire(
        &mut self,
        owner: Owner,
        trigger: Trigger,
        agenda: &mut Agenda,
    ) -> Option<Acquire> {
        let Stage::Acquiring(Acquisition {
            waiter: Some(caller),
            step: Step::Due(due_in),
            may_have_left,
            only_keeps_place,
            ..
        }) = *self.owners.stage(owner)
        else {
            return None;
        };
        if due_in != trigger {
            return None;
        }
        // Once the holder has left, this request could still overtake its release.
        let is_behind_holder = self.is_held() || only_keeps_place && !self.in_the_way.is_empty();
        let key = self.key.clone();
        let queue = self.queue();
        queue.excuse_delay(agenda);
        let Waiter { terms, wait, .. } = queue.waiter(caller);
        let passes_on =
            queue.plain.len() > 1 && queue.plain.contains(caller) && terms.may_pass_on();
        let request = Acquire {
            key,
            owner,
            mode: terms.mode,
            value: terms.value(),
            lease: terms.first_lease(),
            tokens: if passes_on {
                queue.tokens_to_pass_on
            } else {
                1
            },
            queue: !wait.is_over(agenda.now) || may_have_left,
            priority: wait.priority,
        };
        let step = if request.queue {
            Step::Sent { woken: false }
        } else {
            Step::SentOnce
        };
        let only_keeps_place = is_behind_holder && queue.plain.contains(caller);
        self.owners
            .change_acquisition(owner, agenda, |acquisition, _| {
                (acquisition.step, acquisition.only_keeps_place) = (step, only_keeps_place);
            });
        Some(request)
    }

    fn acquire_answered(&mut self, answer: Answer<'_, Acquire>, agenda: &mut Agenda) {
        let (request, owner) = (answer.request, answer.request.owner);
        self.in_the_way.remove(owner);
        let owners = &mut self.owners;
        let waiter = owners.change_acquisition(owner, agenda, |acquisition, _| {
            acquisition.note_remains(request, &answer.outcome);
            acquisition.waiter
        });
        if let (Some(queue), Ok(_)) = (&mut self.queue, &answer.outcome) {
            queue.unanswered_since = None;
        }
        let Some(caller) = waiter else {
            return self.undo(owner, agenda);
        };
        self.queue().entering.remove(caller);
        let outcome = match answer.outcome {
            Ok(Acquired::Granted(grant)) => {
                match self.granted(caller, request, answer.sent, grant, agenda) {
                    Ok(()) => return,
                    Err(unusable) => Err(unusable),
                }
            }
            Ok(Acquired::Taken(taken)) => Ok(taken),
            Err(error) => Err(error),
        };
        let refusal = match &outcome {
            Ok(taken) => Refusal::Taken(taken.holder.clone()),
            Err(error) => Refusal::Failed(error.clone()),
        };
        self.queue().note_refusal(caller, &refusal);
        match outcome.map_err(|error| error.failure) {
            Err(Failure::Config) => {
                self.retire(caller, owner, agenda);
                self.refuse(caller, refusal, agenda);
            }
            _ if !request.queue => {
                self.retire(caller, owner, agenda);
                self.give_up(caller, agenda);
            }
            outcome => self.plan_retry(caller, owner, outcome, agenda),
        }
    }

    /// Admits the waiter. It fails if the grant can't be used.
    fn granted(
        &mut self,
        caller: CallerId,
        request: &Acquire,
        sent: Moment,
        mut grant: Grant,
        agenda: &mut Agenda,
    ) -> Result<(), StoreError> {
        let (owner, now) = (request.owner, agenda.now);
        // The grant's last token must fit too, since a local caller may get it.
        let spare = u64::from(grant.tokens.saturating_sub(1));
        let offset = agenda.settings.token_offset;
        grant.token = offset.reported(grant.token.saturating_add(spare))? - spare;
        let terms = &self.queue().waiter(caller).terms;
        let counted = terms.counted(request.lease, grant.lease);
        let deadline = terms::deadline(sent, counted);
        // A body that starts on the last scrap of a lease would only be cancelled midway.
        if now + counted / 4 >= deadline {
            let took = now.since(sent);
            let message =
                format!("a grant took {took:.1?} to arrive, too much of its {counted:?} lease");
            return Err(StoreError::new(Failure::Void, message));
        }
        // A local holder conflicts with this grant. The store would not have both, so it has dropped
        // the one with the lower token.
        if self.keeps_out(caller) {
            let is_later = |holder| self.owners.lease(holder).hold.token > grant.token;
            if self.holders.keys().any(is_later) {
                let message = "a grant arrived after a later one, so the store has dropped it";
                return Err(StoreError::new(Failure::Void, message));
            }
            self.lose_all(End::Dropped, agenda);
        }

        let caller = self.yield_to_earlier(caller, owner, agenda);
        let (waiter, hold) = self.admit(caller, owner, grant.token, deadline, agenda);
        let (terms, start) = (waiter.terms, waiter.wait.start);
        let lease = Lease::new(hold, terms, start, grant, (sent, counted), now);
        self.owners.advance(owner, Stage::Holding(lease), agenda);
        self.holders.add(owner);
        Ok(())
    }

    /// Says who gets the grant of `owner`. If an earlier placed waiter can use it, the two swap owners,
    /// and with them their places in the store's queue.
    fn yield_to_earlier(
        &mut self,
        caller: CallerId,
        owner: Owner,
        agenda: &mut Agenda,
    ) -> CallerId {
        let Some((first, its_owner)) = self.queue().first_in_line(caller, agenda.now) else {
            return caller;
        };
        if self.owners.acquisition(its_owner).step == Step::SentOnce {
            return caller;
        }
        self.owners.set_waiter(its_owner, Some(caller), agenda);
        let queue = self.queue();
        queue.assign(caller, its_owner);
        queue.assign(first, owner);
        queue.waiter_mut(caller).last_refusal = queue.waiter_mut(first).last_refusal.take();
        if queue.entering.contains(first) {
            queue.entering.add(caller);
        }
        first
    }

    /// Makes a waiter a holder.
    pub(super) fn admit(
        &mut self,
        caller: CallerId,
        owner: Owner,
        token: u64,
        deadline: Moment,
        agenda: &mut Agenda,
    ) -> (Waiter, Arc<Hold>) {
        let waiter = self.queue().remove(caller, agenda);
        let (key, template, mode) = (self.key.clone(), waiter.wait.template, waiter.terms.mode);
        let hold = Arc::new(Hold::new(
            key, owner, caller, token, template, mode, deadline,
        ));
        agenda.decide(caller, Ok(hold.clone()));
        (waiter, hold)
    }

    /// A request got no grant. The waiter asks again later, unless that was its last attempt.
    fn plan_retry(
        &mut self,
        caller: CallerId,
        mut owner: Owner,
        outcome: Result<Taken, Failure>,
        agenda: &mut Agenda,
    ) {
        let is_attempt = !self.owners.acquisition(owner).only_keeps_place;
        // After a grant that could not be used, the old owner is released, and that release may arrive
        // late. So the waiter goes on with a new owner, which it can't touch. The waiter backs off
        // first, and so need not wait for the release.
        if let Err(Failure::Void) = outcome {
            let Acquisition {
                terms, failures, ..
            } = self.owners.acquisition(owner);
            let step = Step::BackingOff { until: agenda.now };
            let next = Acquisition::new(caller, terms.clone(), step, *failures);
            self.retire(caller, owner, agenda);
            owner = self.owners.add(next, agenda);
            self.queue().assign(caller, owner);
        }

        let waiter = self.queue().waiter_mut(caller);
        waiter.attempts = waiter.attempts.saturating_add(is_attempt.into());
        let retry = waiter.terms.retry;
        let is_spent = retry.is_some_and(|retry| retry.is_spent_by(waiter.attempts));
        // A waiter whose wait has ended has stayed only for this answer.
        let is_last = is_spent || waiter.wait.is_over(agenda.now);
        let owners = &mut self.owners;
        match outcome {
            Ok(taken) => {
                let pause = owners.change_acquisition(owner, agenda, |acquisition, agenda| {
                    acquisition.refused(owner, &taken, agenda)
                });
                self.queue().next_poll = agenda.now + pause;
            }
            Err(_) => owners.change_acquisition(owner, agenda, Acquisition::back_off),
        }
        if is_last {
            self.give_up(caller, agenda);
        }
    }

    /// Takes its owner from a waiter, so that nobody takes it over.
    fn retire(&mut self, caller: CallerId, owner: Owner, agenda: &mut Agenda) {
        self.queue().unassign(caller);
        self.undo(owner, agenda);
    }

    /// Ends an acquisition, and removes whatever it may have left in the store.
    fn undo(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.in_the_way.remove(owner);
        let acquisition = self.owners.acquisition(owner);
        if !acquisition.may_have_left {
            return self.owners.remove(owner, agenda);
        }
        let terms = acquisition.terms.clone();
        let expiry = agenda.now + terms.first_lease().max(UNDONE_FOR_AT_LEAST);
        let undo = PendingRelease::new(ReleaseKind::Undo, terms, expiry, None, agenda);
        self.begin_release(owner, undo, agenda);
    }

    // Holding.

    fn renew(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.change_lease(owner, agenda, |lease, agenda| {
            lease.renew(&self.key, owner, agenda);
        });
    }

    /// Whether the owner's lease is still being renewed, for its holder or for a delay.
    fn keeps_lease(&self, owner: Owner) -> bool {
        self.holders.contains(owner)
            || matches!(self.owners.stage(owner), Stage::Delaying(delay) if delay.is_renewed())
    }

    fn renewal_answered(&mut self, answer: Answer<'_, Renew>, agenda: &mut Agenda) {
        let owner = answer.request.owner;
        // A renewal can be answered after its lease was lost or released.
        if !self.keeps_lease(owner) {
            return;
        }
        let renewed = |lease: &mut Lease, agenda: &mut _| lease.renewed(answer, agenda);
        match self.owners.change_lease(owner, agenda, renewed) {
            Ok(()) => {}
            Err(end) if self.holders.contains(owner) => self.lose(owner, end, agenda),
            // The release that follows finds the lock gone, and reports that.
            Err(_) => self.owners.set_status(owner, LeaseStatus::Lost, agenda),
        }
    }

    /// Sends the renewal of an owner that waited for room, unless its lease has ended since.
    pub(super) fn poll_renewal(&mut self, owner: Owner, agenda: &mut Agenda) {
        if self.keeps_lease(owner) {
            self.owners.change_lease(owner, agenda, |lease, agenda| {
                lease.got_room(&self.key, owner, agenda);
            });
        }
    }

    fn lose(&mut self, owner: Owner, why: End, agenda: &mut Agenda) {
        self.owners
            .change_lease(owner, agenda, |lease, agenda| lease.lose(why, agenda));
        self.vacate(owner, agenda.now);
    }

    fn lose_all(&mut self, why: End, agenda: &mut Agenda) {
        while let Some(holder) = self.holders.first() {
            self.lose(holder, why, agenda);
        }
    }

    /// No local caller relies on this owner's lease any more.
    fn vacate(&mut self, owner: Owner, now: Moment) {
        self.holders.remove(owner);
        if let Some(queue) = &mut self.queue {
            (queue.last_refusal, queue.vacated) = (None, Some(now));
        }
    }

    /// Tells the holders, and keeps the local waiters from getting a grant that the force could hit.
    fn begin_force(&mut self, agenda: &mut Agenda) {
        self.forces += 1;
        if self.is_held()
            && let Some(queue) = &mut self.queue
            && let Some(first) = queue.plain.first()
            && let Some(owner) = queue.waiter(first).owner
        {
            queue.unassign(first);
            self.disown(owner, agenda);
        }
        self.cool(agenda);
        self.lose_all(End::Forced, agenda);
    }

    fn abandon_leases(&mut self, agenda: &mut Agenda) {
        self.lose_all(End::Shutdown, agenda);
        let owners: Vec<_> = self.owners.all().keys().collect();
        for owner in owners {
            if let Stage::Holding(_) = self.owners.stage(owner) {
                self.owners
                    .set_status(owner, LeaseStatus::Abandoned, agenda);
            }
        }
    }

    // Releasing.

    fn release(
        &mut self,
        hold: &Hold,
        usage: HoldUse,
        caller: Option<CallerId>,
        agenda: &mut Agenda,
    ) {
        let (owner, loss) = (hold.owner, hold.end(agenda.now));
        let own_delay = match usage {
            HoldUse::CutOff { until } if until > agenda.now => Some(until),
            _ => None,
        };
        if let Some(end) = loss.filter(|_| self.holders.contains(owner)) {
            self.lose(owner, end, agenda);
        }
        if !hold.mode.is_exclusive() {
            self.note_departure(owner, agenda);
            let leave = |lease: &mut Lease, _: &mut _| lease.remove_reader(hold.caller, own_delay);
            if let Some(hold) = self.owners.change_lease(owner, agenda, leave) {
                agenda.end_hold(hold, End::Released);
                return agenda.confirm(caller);
            }
        }
        if loss.is_none() {
            self.owners.change_lease(owner, agenda, |lease, agenda| {
                lease.end_holds(End::Released, agenda);
            });
            if own_delay.is_none()
                && (self.pass_on(owner, agenda) || self.pass_permit_on(owner, agenda))
            {
                return agenda.confirm(caller);
            }
            self.vacate(owner, agenda.now);
        }
        let lease = self.owners.lease(owner);
        if lease.status == LeaseStatus::Abandoned {
            return agenda.confirm(caller);
        }
        let kind = ReleaseKind::Release {
            kept_until: lease.kept_until().filter(|_| usage != HoldUse::Unused),
            intact: loss.is_none().then(|| lease.hold.clone()),
        };
        let delayed_until =
            own_delay.max(lease.delayed_until().filter(|until| *until > agenda.now));
        // A caller waits neither for another reader's delay, nor for a store that has let the lease run out.
        let mut caller = caller;
        agenda
            .confirm(caller.take_if(|_| delayed_until != own_delay || loss == Some(End::Expired)));
        let Some(until) = delayed_until else {
            let release =
                PendingRelease::new(kind, lease.terms.clone(), lease.expiry, caller, agenda);
            return self.begin_release(owner, release, agenda);
        };
        let Stage::Holding(mut lease) = self.owners.take(owner, agenda) else {
            panic!("{owner:?} is not holding");
        };
        // After any other loss, the lease is not ours to renew.
        if matches!(loss, None | Some(End::MaxHold)) {
            lease.keep(agenda.now);
        }
        let delay = Delay {
            lease,
            until,
            kind,
            caller,
        };
        self.owners
            .put(owner, Stage::Delaying(Box::new(delay)), agenda);
    }

    /// Gives the next token of a fresh grant to the next local waiter, with no round trip. Says
    /// whether it could.
    fn pass_on(&mut self, owner: Owner, agenda: &mut Agenda) -> bool {
        let lease = self.owners.lease(owner);
        let queue = self.queue.as_ref();
        let successor = queue.and_then(|queue| queue.successor(&lease.terms));
        let Some((caller, token)) = successor.zip(lease.spare_token(agenda.now)) else {
            if let Some(queue) = &mut self.queue {
                queue.grant_has_served(lease.served());
            }
            return false;
        };
        self.pass_to(caller, owner, token, agenda);
        true
    }

    /// Makes a waiter the next holder of a lease.
    pub(super) fn pass_to(
        &mut self,
        caller: CallerId,
        owner: Owner,
        token: u64,
        agenda: &mut Agenda,
    ) {
        let deadline = self.owners.lease(owner).deadline;
        let (waiter, hold) = self.admit(caller, owner, token, deadline, agenda);
        let (start, now) = (waiter.wait.start, agenda.now);
        self.owners
            .change_lease(owner, agenda, |lease, _| lease.pass_to(hold, start, now));
    }

    fn begin_release(&mut self, owner: Owner, release: PendingRelease, agenda: &mut Agenda) {
        // The key's next acquire must wait for this release if it could overtake it. It can on an
        // unordered store, and on any store while a full window holds the release back.
        if !agenda.settings.abilities.ordered || agenda.outbox.releases.is_full() {
            let is_one_of_several = !release.terms.mode.is_exclusive();
            let queue = self.queue.as_ref().filter(|_| is_one_of_several);
            let last_waiter = queue.and_then(|queue| queue.waiters.keys().next_back());
            self.in_the_way.insert(owner, last_waiter);
        }
        self.owners
            .advance(owner, Stage::Releasing(release), agenda);
        agenda.outbox.releases.due.push_back(owner);
    }

    /// The request of an owner whose release is in the outbox.
    pub(super) fn poll_release(&mut self, owner: Owner, agenda: &mut Agenda) -> Release {
        let (owners, key, now) = (&mut self.owners, &self.key, agenda.now);
        owners.change_release(owner, agenda, |release, _| release.request(key, owner, now))
    }

    fn release_answered(&mut self, answer: Answer<'_, Release>, agenda: &mut Agenda) {
        let owner = answer.request.owner;
        self.in_the_way.remove(owner);
        let owners = &mut self.owners;
        let outcome = owners.change_release(owner, agenda, |release, agenda| {
            release.answered(&self.key, answer.outcome, agenda)
        });
        match outcome {
            ReleaseOutcome::Retry => {}
            ReleaseOutcome::GiveUp => self.forget(owner, agenda),
            ReleaseOutcome::Confirmed => {
                self.owners.remove(owner, agenda);

                if let Some(oldest) = self.queue.as_ref().and_then(|queue| queue.owners.first())
                    && self.owners.acquisition(oldest).may_miss_release()
                {
                    self.owners.ask_again(oldest, Trigger::Call, agenda);
                }
            }
        }
    }

    /// Gives up on an owner without a confirmed release.
    fn forget(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.remove(owner, agenda);
        agenda.outbox.forgotten.push((self.key.clone(), owner));
    }
}
