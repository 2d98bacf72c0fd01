//! An owner's first stage: asking the store for the key, until it is granted or nobody wants it.

use std::sync::Arc;
use std::time::Duration;

use super::agenda::Agenda;
use super::event::CallerId;
use super::outbox::Trigger;
use crate::contract::{Acquire, Acquired, Failure, Owner, StoreError, Taken};
use crate::engine::clock::Moment;
use crate::engine::terms::Terms;
use crate::retry::Streak;

pub(super) struct Acquisition {
    /// `None` if its waiter left while a request was in flight. The answer is then undone.
    pub waiter: Option<CallerId>,
    pub step: Step,
    /// The terms of its waiter. Only a waiter with equal terms can take the owner over.
    pub terms: Arc<Terms>,
    /// Whether the store may have a place or a lease of this owner's.
    pub may_have_left: bool,
    /// Its last request was for a plain waiter behind a local holder, and so was no attempt to get the key.
    pub only_keeps_place: bool,
    pub failures: Streak,
    polls: Streak,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// It is in the outbox.
    Due(Trigger),
    /// Its request is in flight. If it was `woken` meanwhile, a refusal may be out of date.
    Sent { woken: bool },
    /// Its request is in flight, for a waiter whose wait is over. That request takes no place in the
    /// store's queue, and is this owner's last.
    SentOnce,
    /// The key was taken. Only a key's oldest acquisition polls, and so has a time to do that.
    Refused {
        /// The store will send a wake-up when this owner's turn comes.
        pushed: bool,
        poll_at: Option<Moment>,
    },
    /// Its request failed.
    BackingOff { until: Moment },
}

impl Step {
    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::Sent { .. } | Self::SentOnce)
    }
}

impl Acquisition {
    pub(super) fn new(waiter: CallerId, terms: Arc<Terms>, step: Step, failures: Streak) -> Self {
        Self {
            waiter: Some(waiter),
            step,
            terms,
            may_have_left: false,
            only_keeps_place: false,
            failures,
            polls: Streak::default(),
        }
    }

    pub(super) fn timer(&self) -> Option<Moment> {
        match self.step {
            Step::Due(_) | Step::Sent { .. } | Step::SentOnce => None,
            Step::Refused { poll_at, .. } => poll_at,
            Step::BackingOff { until } => Some(until),
        }
    }

    /// Whether it might not hear from the store of a local holder's release, and so wait for its timer.
    pub(super) fn may_miss_release(&self) -> bool {
        match self.step {
            Step::Refused { pushed, .. } => !pushed,
            Step::Due(trigger) => trigger == Trigger::Poll,
            Step::Sent { .. } | Step::SentOnce | Step::BackingOff { .. } => self.only_keeps_place,
        }
    }

    /// Asks the store again: now, or after a refusal of the request that is in flight.
    pub(super) fn ask_again(&mut self, owner: Owner, trigger: Trigger, agenda: &mut Agenda) {
        match &mut self.step {
            Step::Due(Trigger::Call) | Step::SentOnce => {}
            Step::Sent { woken } => *woken = true,
            Step::Due(Trigger::Poll) | Step::Refused { .. } | Step::BackingOff { .. } => {
                self.step = Step::Due(trigger);
                agenda.outbox.window(trigger).due.push_back(owner);
            }
        }
    }

    /// Notes whether a request that ended this way may have left something to undo.
    pub(super) fn note_remains(
        &mut self,
        request: &Acquire,
        outcome: &Result<Acquired, StoreError>,
    ) {
        self.may_have_left |= match outcome {
            Ok(Acquired::Granted(_)) => true,
            Ok(Acquired::Taken(_)) => request.queue,
            Err(error) => error.failure != Failure::NotApplied,
        };
    }

    /// Takes in a refusal, and returns how soon the key must be polled.
    pub(super) fn refused(&mut self, owner: Owner, taken: &Taken, agenda: &mut Agenda) -> Duration {
        let woken = self.step == Step::Sent { woken: true };
        self.failures = Streak::default();
        self.step = Step::Refused {
            pushed: taken.pushed,
            poll_at: None,
        };
        if woken {
            self.ask_again(owner, Trigger::Call, agenda);
        }
        if taken.pushed {
            return taken.ask_within;
        }
        let mut pause = self.terms.between_polls().pause(self.polls.extend());
        if self.terms.retry.is_none() && taken.ask_after > pause {
            // When its turn is near, it polls as quickly as a waiter that has just come.
            (pause, self.polls) = (taken.ask_after, Streak::default());
        }
        pause.min(taken.ask_within)
    }

    pub(super) fn back_off(&mut self, agenda: &mut Agenda) {
        let pause = self.terms.after_errors().pause(self.failures.extend());
        // The store gets several chances before `unavailable_after` ends the call.
        let limit = agenda.settings.unavailable_after;
        let longest = limit.map_or(pause, |limit| limit / 4);
        // The local holder has left since the request went out, so the first attempt is due.
        let is_due = self.only_keeps_place && self.step == Step::Sent { woken: true };
        let until = agenda.now
            + if is_due {
                Duration::ZERO
            } else {
                pause.min(longest)
            };
        self.step = Step::BackingOff { until };
    }
}
