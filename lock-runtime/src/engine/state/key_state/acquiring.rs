//! How a key's owners ask the store, and what follows from each answer.

use std::sync::Arc;

use super::KeyState;
use crate::contract::{Acquire, Acquired, Failure, Grant, Owner, StoreError, Taken};
use crate::engine::clock::Moment;
use crate::engine::hold::{End, Hold};
use crate::engine::state::acquisition::{Acquisition, Step};
use crate::engine::state::agenda::Agenda;
use crate::engine::state::event::{Answer, CallerId};
use crate::engine::state::lease::Lease;
use crate::engine::state::outbox::Trigger;
use crate::engine::state::owners::Stage;
use crate::engine::state::release::{PendingRelease, ReleaseKind, UNDONE_FOR_AT_LEAST};
use crate::engine::state::wait_queue::Waiter;
use crate::engine::terms;
use crate::engine::wait::Refusal;

impl KeyState {
    /// The request of an owner that is in the outbox, unless it has moved on since.
    pub(in crate::engine::state) fn poll_acquire(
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

    pub(super) fn acquire_answered(&mut self, answer: Answer<'_, Acquire>, agenda: &mut Agenda) {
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
    pub(in crate::engine::state) fn admit(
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
    pub(super) fn undo(&mut self, owner: Owner, agenda: &mut Agenda) {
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
}
