//! What a call asks of the engine: to acquire, refresh and release a key.

use std::sync::Arc;

use tokio::sync::oneshot::Receiver;

use super::hold::Hold;
use super::replies::{Admission, Confirmation};
use super::shell::Engine;
use super::state::{CallerId, HoldUse, RefreshKind, State};
use super::terms::Terms;
use super::wait::Wait;
use crate::error::{ErrorKind, LockError};
use crate::key::Key;

/// The outcome of a release or a refresh that is under way. Dropping it stops neither.
pub(crate) struct Receipt(Result<Receiver<Confirmation>, LockError>);

impl Receipt {
    pub(crate) async fn outcome(self) -> Result<(), LockError> {
        self.0?.await.map_err(|_| unanswered())?
    }
}

impl Engine {
    /// Waits for a key. The caller must [`release`](Self::release) what it gets. Dropping the
    /// future undoes whatever it had got.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        key: &Key,
        terms: &Terms,
        wait: &Wait,
    ) -> Result<Arc<Hold>, LockError> {
        let joined = self.update_and_send(|core| {
            let (caller, admission) = core.replies.expect_admission();
            core.state.enqueue(caller, key, terms, *wait);
            (caller, admission)
        });
        let (caller, admission) = joined.map_err(|error| error.with_key(key))?;
        let withdraw = move |admission| self.withdraw(key, caller, admission);
        let mut admission = scopeguard::guard(admission, withdraw);
        let error = match (&mut *admission).await {
            Ok(Ok(hold)) => return Ok(hold),
            Ok(Err(refusal)) => refusal.into_error(wait, self.clock.now()),
            Err(_) => unanswered(),
        };
        Err(error.with_key(key))
    }

    /// Undoes an acquire, unless its caller has read the outcome.
    fn withdraw(&self, key: &Key, caller: CallerId, mut admission: Receiver<Admission>) {
        if admission.is_terminated() {
            return;
        }
        // An admission that is sent after this comes back to `deliver`, which releases it.
        admission.close();
        match admission.try_recv() {
            Ok(Ok(unwanted)) => self.release(&unwanted, HoldUse::Unused),
            Ok(Err(_)) => {}
            Err(_) => drop(self.update(|core| core.state.withdraw(key, caller))),
        }
    }

    /// A call now has the last key of its list. See [`Start::AtLastGrant`](super::Start).
    pub(crate) fn start_list<'a>(&self, holds: impl Iterator<Item = &'a Hold>) {
        drop(self.update(|core| holds.for_each(|hold| core.state.start(hold))));
    }

    /// Releases in the background. The driver sends it, perhaps in one batch with the caller's next
    /// request.
    pub(crate) fn release(&self, hold: &Hold, usage: HoldUse) {
        drop(self.update(|core| core.state.release(hold, usage, None)));
    }

    /// Releases for a caller that will await the store's answer. It gives no receipt if the store
    /// is not asked, as when the lease passes to a local waiter.
    pub(crate) fn release_with_receipt(
        self: &Arc<Self>,
        hold: &Hold,
        usage: HoldUse,
    ) -> Option<Receipt> {
        self.with_receipt(|state, caller| state.release(hold, usage, Some(caller)))
    }

    /// Renews now, and waits for the store's answer.
    pub(crate) async fn refresh(
        self: &Arc<Self>,
        hold: &Hold,
        kind: RefreshKind,
    ) -> Result<(), LockError> {
        let outcome = match self.with_receipt(|state, caller| state.refresh(hold, kind, caller)) {
            Some(receipt) => receipt.outcome().await,
            None => Ok(()),
        };
        // A refresh also ends when its hold does, and the check then says why.
        hold.check(self.clock.now()).and(outcome)
    }

    fn with_receipt(self: &Arc<Self>, ask: impl FnOnce(&mut State, CallerId)) -> Option<Receipt> {
        let confirmation = self.update_and_send(|core| {
            let caller = core.replies.next_caller();
            ask(&mut core.state, caller);
            let must_wait = !core.state.take_success(caller);
            must_wait.then(|| core.replies.expect_confirmation(caller))
        });
        confirmation.transpose().map(Receipt)
    }
}

/// The error of a caller whose channel was closed when the engine stopped.
fn unanswered() -> LockError {
    let message = "the client stopped while this call waited: connect a new one";
    LockError::new(ErrorKind::Closed, message)
}
