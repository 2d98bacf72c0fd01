//! An operator's requests. They go straight to the store, with no batch and no retry.

use std::sync::Arc;

use futures_util::TryFutureExt;

use super::background;
use super::shell::Engine;
use super::state::Life;
use crate::contract::timeouts::within;
use crate::contract::{Store, StoreError};
use crate::error::{ErrorKind, LockError};
use crate::key::Key;

impl Engine {
    /// Puts one question to the store, on the background thread and within the time-out. Once it
    /// has been polled, the question runs to its end even if this future is dropped.
    pub(crate) async fn ask<T, F>(
        &self,
        question: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> Result<T, LockError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let answer = question(self.open_store()?);
        let answer = within(self.settings.timeout, answer);
        background::run_on(&self.runtime, answer.err_into()).await
    }

    /// The store, unless the client is closing or closed.
    pub(super) fn open_store(&self) -> Result<Arc<dyn Store>, LockError> {
        let is_open = self.inspect(|core| core.state.life() == Life::Open)?;
        let store = is_open.then(|| self.store.lock().clone()).flatten();
        Ok(store.ok_or(ErrorKind::Closed)?)
    }

    /// Frees the lock in the store. A holder in this client is told before anyone can enter.
    pub(crate) async fn force_release(self: &Arc<Self>, key: Key) -> Result<bool, LockError> {
        let engine = self.clone();
        self.ask(|store| async move {
            let held_here = engine.update(|core| core.state.begin_force(&key));
            scopeguard::defer! { drop(engine.update(|core| core.state.end_force(&key))) }
            let freed = store.force_release(&key).await?;
            Ok(freed || held_here.unwrap_or(false))
        })
        .await
    }
}
