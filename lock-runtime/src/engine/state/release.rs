//! An owner's last stage: a release, repeated until the store confirms it or the lease has ended.

use std::sync::Arc;
use std::time::Duration;

use super::agenda::Agenda;
use super::event::{CallerId, Effect};
use crate::contract::{Failure, Owner, Release, Released, StoreError};
use crate::engine::clock::{Moment, earliest};
use crate::engine::hold::{End, Hold};
use crate::engine::terms::Terms;
use crate::error::LockError;
use crate::key::Key;
use crate::report::Trouble;
use crate::retry::{Retry, Streak};

/// With this many releases pending, an undo that fails is left to expire. Callers that come and go
/// while the store is down then can't fill the memory.
const MOST_UNDOS: usize = 8192;
/// An undo is repeated for this long, however short its lease. A place in the queue does not end with
/// the lease: the client's other waiters keep it alive, and it then wastes a turn.
pub(super) const UNDONE_FOR_AT_LEAST: Duration = Duration::from_secs(10);

pub(super) struct PendingRelease {
    kind: ReleaseKind,
    pub terms: Arc<Terms>,
    /// When there is nothing left to release.
    expiry: Moment,
    /// Who waits for the outcome, and until when.
    caller: Option<(CallerId, Moment)>,
    /// When to send it again after a failure. `None` while it is due or in flight.
    retry_at: Option<Moment>,
    failures: Streak,
    last_error: Option<Box<StoreError>>,
    /// An earlier attempt may have worked, so finding the lock gone proves no loss.
    may_have_applied: bool,
}

#[derive(Clone)]
pub(super) enum ReleaseKind {
    /// No caller got a grant. It removes the place or the lease that an acquire may have left.
    Undo,
    /// A holder is done with its lease.
    Release {
        /// Until when `min_hold` keeps others out.
        kept_until: Option<Moment>,
        /// The hold to report troubles about. `None` if its loss has been reported already.
        intact: Option<Arc<Hold>>,
    },
}

/// What is to become of a release after an answer.
#[derive(PartialEq, Eq)]
pub(super) enum ReleaseOutcome {
    Confirmed,
    Retry,
    /// What the store has, if anything, is left to expire.
    GiveUp,
}

impl PendingRelease {
    pub(super) fn new(
        kind: ReleaseKind,
        terms: Arc<Terms>,
        expiry: Moment,
        caller: Option<CallerId>,
        agenda: &Agenda,
    ) -> Self {
        Self {
            kind,
            terms,
            expiry,
            caller: caller.map(|caller| (caller, agenda.now + agenda.settings.timeout)),
            retry_at: None,
            failures: Streak::default(),
            last_error: None,
            may_have_applied: false,
        }
    }

    pub(super) fn timer(&self) -> Option<Moment> {
        earliest(self.retry_at, self.caller.map(|(_, until)| until))
    }

    pub(super) fn request(&self, key: &Key, owner: Owner, now: Moment) -> Release {
        let kept_until = match self.kind {
            ReleaseKind::Undo => None,
            ReleaseKind::Release { kept_until, .. } => kept_until.filter(|until| *until > now),
        };
        Release {
            key: key.clone(),
            owner,
            mode: self.terms.mode,
            value: self.terms.value(),
            keep: kept_until.map(|until| until.since(now)),
        }
    }

    pub(super) fn timer_fired(&mut self, key: &Key, owner: Owner, agenda: &mut Agenda) {
        if self.caller.is_some_and(|(_, until)| until <= agenda.now) {
            let timed_out = || StoreError::timed_out(agenda.settings.timeout);
            let error = self.last_error.as_deref().cloned();
            self.tell_caller(key, Err(error.unwrap_or_else(timed_out).into()), agenda);
        }
        if self.retry_at.take_if(|at| *at <= agenda.now).is_some() {
            agenda.outbox.releases.due.push_back(owner);
        }
    }

    pub(super) fn answered(
        &mut self,
        key: &Key,
        outcome: Result<Released, StoreError>,
        agenda: &mut Agenda,
    ) -> ReleaseOutcome {
        match outcome {
            Ok(Released::NotOwner) if !self.may_have_applied => {
                self.report(Trouble::Lost, End::Dropped.cause().into(), agenda);
                self.tell_caller(key, Err(End::Dropped.error(key)), agenda);
                ReleaseOutcome::Confirmed
            }
            Ok(_) => {
                self.tell_caller(key, Ok(()), agenda);
                ReleaseOutcome::Confirmed
            }
            Err(error) => self.failed(key, error, agenda),
        }
    }

    fn failed(&mut self, key: &Key, error: StoreError, agenda: &mut Agenda) -> ReleaseOutcome {
        if self.failures.is_empty() {
            self.report(Trouble::ReleaseFailed, error.to_string(), agenda);
        }
        let is_crowded = agenda.directory.counts.releasing > MOST_UNDOS;
        let retry = match &self.kind {
            ReleaseKind::Undo if is_crowded || error.failure == Failure::Config => None,
            ReleaseKind::Undo => Some(Retry::AFTER_ERRORS),
            ReleaseKind::Release { .. } => Some(self.terms.after_errors()),
        };
        let Some(retry) = retry.filter(|_| agenda.now < self.expiry) else {
            self.tell_caller(key, Err(error.into()), agenda);
            return ReleaseOutcome::GiveUp;
        };
        let pause = retry.pause(self.failures.extend());
        self.retry_at = Some(self.expiry.min(agenda.now + pause));
        self.may_have_applied |= error.failure != Failure::NotApplied;
        self.last_error = Some(Box::new(error));
        ReleaseOutcome::Retry
    }

    fn report(&self, trouble: Trouble, cause: String, agenda: &mut Agenda) {
        if let ReleaseKind::Release {
            intact: Some(hold), ..
        } = &self.kind
        {
            agenda.report(trouble, hold.clone(), cause.into());
        }
    }

    fn tell_caller(&mut self, key: &Key, outcome: Result<(), LockError>, agenda: &mut Agenda) {
        if let Some((caller, _)) = self.caller.take() {
            let outcome = outcome.map_err(|error| error.with_key(key));
            agenda.effects.push(Effect::Confirm(caller, outcome));
        }
    }
}
