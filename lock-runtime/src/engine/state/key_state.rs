//! The state machine of one key: who waits for it, and what its owners do.
//!
//! [`KeyState::handle`] is the only way in. It applies one event, and then takes every step that has
//! become possible. What is to be done as a result is written to the [`Agenda`].

use std::sync::Arc;

use super::acquisition::{Acquisition, Step};
use super::agenda::Agenda;
use super::delay::Delay;
use super::event::{Answer, CallerId, Event, KeyId, Usage};
use super::lease::{Lease, Status};
use super::outbox::Trigger;
use super::owners::{Owners, Stage};
use super::release::{PendingRelease, Purpose, Verdict};
use super::small_map::{SmallMap, SmallSet};
use super::wait_queue::{WaitQueue, Waiter};
use crate::contract::{
    Acquire, Acquired, Failure, Grant, Owner, Release, Renew, StoreError, Taken,
};
use crate::engine::clock::Moment;
use crate::engine::hold::{End, Hold};
use crate::engine::terms;
use crate::engine::wait::Refusal;
use crate::key::Key;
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
    /// The release of one of several holders comes with the last waiter that was here before it began.
    /// Up to that one, waiters pass it, or a stream of such releases would keep them from ever asking.
    pub in_the_way: SmallMap<Owner, Option<CallerId>>,
    /// How many forced releases are under way. No new owner asks meanwhile, or the force could hit
    /// the next holder.
    pub forces: u32,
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
        }
    }

    /// Whether there is nothing left to remember.
    pub(super) fn is_idle(&self) -> bool {
        self.owners.all().is_empty() && self.queue.is_none() && self.forces == 0
    }

    /// Whether a local caller has the key to itself, so that no plain waiter need ask the store.
    pub(super) fn is_held(&self) -> bool {
        let mode = |holder| self.owners.lease(holder).terms.mode;
        self.holders
            .first()
            .is_some_and(|it| mode(it).is_exclusive())
    }

    /// Whether local holders alone are enough to refuse this waiter.
    fn keeps_out(&self, caller: CallerId) -> bool {
        let queue = self.queue.as_ref().expect("the key has a waiter");
        match queue.waiter(caller).terms.mode.is_exclusive() {
            true => !self.holders.is_empty(),
            false => self.is_held(),
        }
    }

    pub(super) fn handle(&mut self, event: Event<'_>, agenda: &mut Agenda) {
        match event {
            Event::Arrived(caller, _, wait) if wait.is_over(agenda.now) && self.is_held() => {
                agenda.decide(caller, Err(Refusal::HeldHere));
            }
            Event::Arrived(caller, terms, wait) => {
                let new_queue = || Box::new(WaitQueue::new(self.owners.key));
                (self.queue.get_or_insert_with(new_queue)).add(caller, terms, wait, agenda);
                if wait.is_over(agenda.now) {
                    self.end_wait(caller, agenda);
                }
            }
            Event::Withdrew(caller) => {
                if (self.queue.as_ref()).is_some_and(|queue| queue.waiters.get(caller).is_some()) {
                    self.refuse(caller, Refusal::Closed, agenda);
                }
            }
            Event::ListCompleted(owner) => {
                (self.owners).change_lease(owner, agenda, |it, at| it.list_completed(at));
            }
            Event::Refreshed(owner, renewal, caller) => {
                (self.owners)
                    .change_lease(owner, agenda, |it, at| it.refresh(renewal, caller, at.now));
            }
            Event::Released(owner, usage, caller) => self.release(owner, usage, caller, agenda),
            Event::WaiterTimerFired(caller) => self.end_wait(caller, agenda),
            Event::OwnerTimerFired(owner) => self.timer_fired(owner, agenda),
            Event::OutageTimerFired => self.outage_timer_fired(agenda),
            Event::Woken(owner) => match self.owners.stage(owner) {
                Stage::Acquiring(_) => self.owners.ask_again(owner, Trigger::Call, agenda),
                Stage::Holding(_) => {
                    (self.owners).change_lease(owner, agenda, |it, at| it.wake(at))
                }
                Stage::Delaying(_) | Stage::Releasing(_) => {}
            },
            Event::AcquireAnswered(answer) => self.acquire_answered(answer, agenda),
            Event::RenewalAnswered(answer) => self.renewal_answered(answer, agenda),
            Event::ReleaseAnswered(answer) => self.release_answered(answer, agenda),
            Event::ForceBegan => {
                self.forces += 1;
                self.lose_all(End::Forced, agenda);
            }
            Event::ForceEnded => self.forces -= 1,
            Event::Closing => {
                while let Some(caller) = self.queue.as_ref().and_then(|it| it.waiters.first()) {
                    self.refuse(caller, Refusal::Closed, agenda);
                }
            }
            Event::GraceEnded => self.abandon_leases(agenda),
        }
        self.advance(agenda);
    }

    /// Takes every step that the key is ready for.
    fn advance(&mut self, agenda: &mut Agenda) {
        let is_held = self.is_held();
        while let Some(queue) = &self.queue
            && (!self.holders.is_empty() || queue.last_refusal.is_some())
            && let Some(caller) = queue.overdue.first()
        {
            self.give_up(caller, agenda);
        }
        self.queue.take_if(|queue| queue.waiters.is_empty());
        let Some(queue) = &mut self.queue else {
            return;
        };

        if !is_held && let Some(caller) = queue.next_plain() {
            queue.ready.add(caller);
        }
        while self.forces == 0
            && let Some(caller) = queue.ready.first()
            && (self.in_the_way.iter()).all(|(_, passed_by)| Some(caller) <= *passed_by)
        {
            let is_together =
                !agenda.settings.abilities.ordered && queue.may_enter_together(caller, agenda.now);
            if !is_together && !queue.entering.is_empty() {
                break;
            }
            let terms = queue.waiter(caller).terms.clone();
            let acquisition =
                Acquisition::new(caller, terms, Step::Due(Trigger::Call), Streak::default());
            let owner = self.owners.add(acquisition, agenda);
            queue.assign(caller, owner);
            agenda.outbox.acquires.due.push_back(owner);
            if is_together {
                queue.entering.add(caller);
            } else if !agenda.settings.abilities.ordered {
                self.in_the_way.insert(owner, None);
            }
        }
        if let Some(oldest) = queue.owners.first() {
            self.owners.change_acquisition(oldest, agenda, |it, _| {
                if let Step::Refused { poll_at, .. } = &mut it.step {
                    poll_at.get_or_insert(queue.next_poll);
                }
            });
        }
        if let Some(limit) = agenda.settings.unavailable_after {
            let step = queue
                .owners
                .first()
                .map(|it| self.owners.acquisition(it).step);
            // An owner that takes over from one that got no answer may have a refusal that is old.
            let is_answered =
                matches!(step, Some(Step::Refused { .. })) && queue.unanswered_since.is_none();
            let needs_answer = !is_held && !is_answered;
            queue.watch_store(needs_answer, limit, agenda);
        }
    }

    fn queue(&mut self) -> &mut WaitQueue {
        self.queue.as_mut().expect("the key has a waiter")
    }

    fn timer_fired(&mut self, owner: Owner, agenda: &mut Agenda) {
        match self.owners.stage(owner) {
            Stage::Acquiring(_) => self.owners.ask_again(owner, Trigger::Poll, agenda),
            Stage::Holding(lease) => match (lease.status, lease.timed_out(agenda.now)) {
                (Status::Live, None) | (Status::Kept, _) => self.renew(owner, agenda),
                (Status::Live, Some(end)) => self.lose(owner, end, agenda),
                (Status::Lost | Status::Abandoned, _) => self.forget(owner, agenda),
            },
            Stage::Delaying(delay) if agenda.now < delay.until => self.renew(owner, agenda),
            Stage::Delaying(delay) => self.begin_release(owner, delay.release(agenda), agenda),
            Stage::Releasing(_) => self.owners.change_release(owner, agenda, |it, agenda| {
                it.timer_fired(&self.key, owner, agenda);
            }),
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
            && let Some(owner) = queue.plain.first().and_then(|it| queue.waiter(it).owner)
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
        if queue
            .unanswered_since
            .is_some_and(|since| since + limit <= agenda.now)
            && let Some(caller) = queue.waiters.first()
        {
            let failure =
                (queue.last_refusal.clone()).filter(|it| matches!(it, Refusal::Failed(_)));
            self.refuse(caller, failure.unwrap_or(Refusal::TimedOut(limit)), agenda);
        }
    }

    fn give_up(&mut self, caller: CallerId, agenda: &mut Agenda) {
        let refusal = match self.keeps_out(caller) {
            true => Refusal::HeldHere,
            false => self.queue().refusal(caller, agenda),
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
        let successor = (self.queue().successor(&waiter.terms)).filter(|_| step != Step::SentOnce);
        (self.owners).change_acquisition(owner, agenda, |it, _| it.waiter = successor);
        match successor {
            Some(successor) => self.queue().assign(successor, owner),
            None if step.is_in_flight() => self.in_the_way.insert(owner, None),
            None => self.undo(owner, agenda),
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
            ..
        }) = *self.owners.stage(owner)
        else {
            return None;
        };
        if due_in != trigger {
            return None;
        }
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
            tokens: match passes_on {
                true => queue.tokens_to_pass_on,
                false => 1,
            },
            queue: !wait.is_over(agenda.now) || may_have_left,
            priority: wait.priority,
        };
        let step = match request.queue {
            true => Step::Sent { woken: false },
            false => Step::SentOnce,
        };
        (self.owners).change_acquisition(owner, agenda, |it, _| it.step = step);
        Some(request)
    }

    fn acquire_answered(&mut self, answer: Answer<'_, Acquire>, agenda: &mut Agenda) {
        let (request, owner) = (answer.request, answer.request.owner);
        self.in_the_way.remove(owner);
        let waiter = self.owners.change_acquisition(owner, agenda, |it, _| {
            it.note_remains(request, &answer.outcome);
            it.waiter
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
        grant.token = agenda
            .settings
            .token_offset
            .reported(grant.token.saturating_add(spare))?
            - spare;
        let counted = (self.queue().waiter(caller).terms).counted(request.lease, grant.lease);
        let deadline = terms::deadline(sent, counted);
        // A body that starts on the last scrap of a lease would only be cancelled midway.
        if now + counted / 4 >= deadline {
            let took = now.since(sent);
            let message =
                format!("a grant took {took:.1?} to arrive, too much of its {counted:?} lease");
            return Err(StoreError::new(Failure::Void, message));
        }
        // The store would not have granted the key if it still had a lease that conflicts.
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
        (self.owners).change_acquisition(its_owner, agenda, |it, _| it.waiter = Some(caller));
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
    fn admit(
        &mut self,
        caller: CallerId,
        owner: Owner,
        token: u64,
        deadline: Moment,
        agenda: &mut Agenda,
    ) -> (Waiter, Arc<Hold>) {
        let waiter = self.queue().remove(caller, agenda);
        let hold = Hold::new(
            self.key.clone(),
            owner,
            token,
            waiter.wait.template,
            waiter.terms.mode,
            deadline,
        );
        let hold = Arc::new(hold);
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
        // The waiter goes on with a new owner, which a late undo of the old one can't touch. It need
        // not wait for that undo, because it backs off first.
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
        waiter.attempts = waiter.attempts.saturating_add(1);
        let is_spent = (waiter.terms.retry).is_some_and(|it| it.is_spent_by(waiter.attempts));
        // A waiter whose wait has ended has stayed only for this answer.
        let is_last = is_spent || waiter.wait.is_over(agenda.now);
        match outcome {
            Ok(taken) => {
                let pause = (self.owners).change_acquisition(owner, agenda, |it, agenda| {
                    it.refused(owner, &taken, agenda)
                });
                self.queue().next_poll = agenda.now + pause;
            }
            Err(_) => (self.owners).change_acquisition(owner, agenda, |it, at| it.back_off(at)),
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
        let expiry = agenda.now + terms.first_lease();
        let undo = PendingRelease::new(Purpose::Undo, terms, expiry, None, agenda);
        self.begin_release(owner, undo, agenda);
    }

    // Holding.

    fn renew(&mut self, owner: Owner, agenda: &mut Agenda) {
        (self.owners).change_lease(owner, agenda, |lease, at| lease.renew(&self.key, owner, at));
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
            Err(_) => {
                (self.owners).change_lease(owner, agenda, |lease, _| lease.status = Status::Lost)
            }
        }
    }

    /// Sends the renewal of an owner that waited for room, unless its lease has ended since.
    pub(super) fn poll_renewal(&mut self, owner: Owner, agenda: &mut Agenda) {
        if self.keeps_lease(owner) {
            (self.owners).change_lease(owner, agenda, |it, at| it.got_room(&self.key, owner, at));
        }
    }

    fn lose(&mut self, owner: Owner, why: End, agenda: &mut Agenda) {
        (self.owners).change_lease(owner, agenda, |lease, agenda| lease.lose(why, agenda));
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

    fn abandon_leases(&mut self, agenda: &mut Agenda) {
        self.lose_all(End::Shutdown, agenda);
        let holding =
            |(owner, stage): (_, &_)| matches!(stage, &Stage::Holding(_)).then_some(owner);
        for owner in Vec::from_iter(self.owners.all().iter().filter_map(holding)) {
            (self.owners).change_lease(owner, agenda, |it, _| it.status = Status::Abandoned);
        }
    }

    // Releasing.

    fn release(
        &mut self,
        owner: Owner,
        usage: Usage,
        caller: Option<CallerId>,
        agenda: &mut Agenda,
    ) {
        let loss = self.owners.lease(owner).hold.end(agenda.now);
        let delayed_until = match usage {
            Usage::CutOff { until } if until > agenda.now => Some(until),
            _ => None,
        };
        match loss {
            Some(end) if self.holders.contains(owner) => self.lose(owner, end, agenda),
            Some(_) => {}
            None => {
                (self.owners).change_lease(owner, agenda, |it, at| it.end_hold(End::Released, at));
                if delayed_until.is_none() && self.pass_on(owner, agenda) {
                    return agenda.confirm(caller);
                }
                self.vacate(owner, agenda.now);
            }
        }
        let lease = self.owners.lease(owner);
        if lease.status == Status::Abandoned {
            return agenda.confirm(caller);
        }
        let purpose = Purpose::Release {
            kept_until: lease.kept_until().filter(|_| usage != Usage::Unused),
            intact: loss.is_none().then(|| lease.hold.clone()),
        };
        // A store that has let the lease run out is not worth waiting for.
        let mut caller = caller;
        agenda.confirm(caller.take_if(|_| loss == Some(End::Expired)));
        let Some(until) = delayed_until else {
            let release =
                PendingRelease::new(purpose, lease.terms.clone(), lease.expiry, caller, agenda);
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
            purpose,
            caller,
        };
        self.owners
            .put(owner, Stage::Delaying(Box::new(delay)), agenda);
    }

    /// Gives the next token of a fresh grant to the next local waiter, with no round trip. Says
    /// whether it could.
    fn pass_on(&mut self, owner: Owner, agenda: &mut Agenda) -> bool {
        let lease = self.owners.lease(owner);
        let successor = (self.queue.as_ref()).and_then(|queue| queue.successor(&lease.terms));
        let Some((caller, token)) = successor.zip(lease.spare_token(agenda.now)) else {
            if let Some(queue) = &mut self.queue {
                queue.grant_has_served(lease.served());
            }
            return false;
        };
        let (waiter, hold) = self.admit(caller, owner, token, lease.deadline, agenda);
        let start = waiter.wait.start;
        (self.owners).change_lease(owner, agenda, |it, at| it.pass_to(hold, start, at.now));
        true
    }

    fn begin_release(&mut self, owner: Owner, release: PendingRelease, agenda: &mut Agenda) {
        // Even an ordered store would get a new acquire first, if a full window holds this back.
        if !agenda.settings.abilities.ordered || agenda.outbox.releases.is_full() {
            let queue = (self.queue.as_ref()).filter(|_| !release.terms.mode.is_exclusive());
            let last_waiter = queue.and_then(|queue| queue.waiters.keys().next_back());
            self.in_the_way.insert(owner, last_waiter);
        }
        self.owners
            .advance(owner, Stage::Releasing(release), agenda);
        agenda.outbox.releases.due.push_back(owner);
    }

    /// The request of an owner whose release is in the outbox.
    pub(super) fn poll_release(&mut self, owner: Owner, agenda: &mut Agenda) -> Release {
        (self.owners).change_release(owner, agenda, |it, at| it.request(&self.key, owner, at.now))
    }

    fn release_answered(&mut self, answer: Answer<'_, Release>, agenda: &mut Agenda) {
        let owner = answer.request.owner;
        self.in_the_way.remove(owner);
        let verdict = self.owners.change_release(owner, agenda, |it, agenda| {
            it.answered(&self.key, answer.outcome, agenda)
        });
        match verdict {
            Verdict::Retry => {}
            Verdict::GiveUp => self.forget(owner, agenda),
            Verdict::Confirmed => {
                self.owners.remove(owner, agenda);
                // A store that sends no wake-ups would leave our own waiter to its next poll.
                if let Some(oldest) = self.queue.as_ref().and_then(|queue| queue.owners.first())
                    && let Step::Refused { pushed: false, .. } | Step::Due(Trigger::Poll) =
                        self.owners.acquisition(oldest).step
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
