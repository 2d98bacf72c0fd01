//! The channels on which callers wait. The state knows a caller only by its id.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot::{self, Receiver, Sender};

use super::background::contain;
use super::hold::Hold;
use super::id_map::{self, IdMap};
use super::state::{CallerId, Effect};
use super::wait::Refusal;
use crate::contract::StoreError;
use crate::error::LockError;
use crate::report::Trouble;

/// Whether a waiter got its key.
pub(super) type Admission = Result<Arc<Hold>, Refusal>;
/// How a release or a refresh went.
pub(super) type Confirmation = Result<(), LockError>;

#[derive(Default)]
pub(super) struct Replies {
    admissions: IdMap<CallerId, Sender<Admission>>,
    confirmations: IdMap<CallerId, Sender<Confirmation>>,
    last_caller: u64,
}

/// An [`Effect`] with its channel, to be carried out once the engine's mutex is free.
pub(super) enum Delivery {
    Admission(Sender<Admission>, Admission),
    Confirmation(Sender<Confirmation>, Confirmation),
    Announcement(Arc<Hold>),
    Report(Trouble, Arc<Hold>, Cow<'static, str>),
    Outage(StoreError),
    Recovery(Duration),
}

impl Replies {
    pub(super) fn next_caller(&mut self) -> CallerId {
        let caller = NonZeroU64::MIN.saturating_add(self.last_caller);
        self.last_caller = caller.get();
        CallerId(caller)
    }

    pub(super) fn expect_admission(&mut self) -> (CallerId, Receiver<Admission>) {
        let (caller, (sender, receiver)) = (self.next_caller(), oneshot::channel());
        self.admissions.insert(caller, sender);
        (caller, receiver)
    }

    pub(super) fn expect_confirmation(&mut self, caller: CallerId) -> Receiver<Confirmation> {
        let (sender, receiver) = oneshot::channel();
        self.confirmations.insert(caller, sender);
        receiver
    }

    pub(super) fn address(&mut self, effect: Effect) -> Delivery {
        const ONCE: &str = "each caller gets one reply";
        match effect {
            Effect::Decide(caller, admission) => {
                Delivery::Admission(self.admissions.remove(&caller).expect(ONCE), admission)
            }
            Effect::Confirm(caller, outcome) => {
                Delivery::Confirmation(self.confirmations.remove(&caller).expect(ONCE), outcome)
            }
            Effect::Announce(hold) => Delivery::Announcement(hold),
            Effect::Report(trouble, hold, cause) => Delivery::Report(trouble, hold, cause),
            Effect::Outage(cause) => Delivery::Outage(cause),
            Effect::Recovery(lasted) => Delivery::Recovery(lasted),
        }
    }

    /// Gives back the memory that a burst took.
    pub(super) fn trim(&mut self) {
        id_map::trim(&mut self.admissions);
        id_map::trim(&mut self.confirmations);
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.admissions.len() + self.confirmations.len()
    }

    /// Closes every channel, which wakes its caller.
    pub(super) fn close(self) {
        for sender in self.admissions.into_values() {
            contain(|| drop(sender));
        }
        for sender in self.confirmations.into_values() {
            contain(|| drop(sender));
        }
    }
}
