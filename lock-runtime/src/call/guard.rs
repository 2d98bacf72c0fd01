//! What keeps all the keys of one call held.

use std::sync::Arc;

use futures_util::future::try_join_all;
use smallvec::SmallVec;
use tracing::Span;

use super::cancel_delay::CancelDelay;
use super::key_guard::KeyGuard;
use super::keys::WrittenOrder;
use super::plan::KeyGuards;
use super::scope::{Scope, ScopeKey};
use super::stack;
use crate::engine::Engine;
use crate::error::LockError;

/// Dropping it releases the keys in the background.
pub(crate) struct CallGuard {
    pub scope: Arc<Scope>,
    keys: SmallVec<[Arc<KeyGuard>; 1]>,
    /// Boxed, since it is mostly disabled and guards are many.
    pub span: Option<Box<Span>>,
}

impl CallGuard {
    /// The `keys` are sorted.
    pub(super) fn new(
        engine: &Arc<Engine>,
        keys: KeyGuards,
        written: WrittenOrder,
        cancel_delay: CancelDelay,
        span: Span,
    ) -> Self {
        let mut guard = match keys.into_inner() {
            Ok([only]) => Self::of_one(engine, only, written, cancel_delay),
            Err(list) => {
                let keys = list.into_iter().map(Arc::new);
                let (scope_keys, keys) = keys.map(|key| (ScopeKey::of(&key), key)).unzip();
                Self::assemble(engine, scope_keys, keys, written, cancel_delay)
            }
        };
        guard.span = (!span.is_disabled()).then(|| Box::new(span));
        guard
    }

    /// One key is the usual case, and collecting it would cost a tenth of a nested call.
    #[inline]
    pub(super) fn of_one(
        engine: &Arc<Engine>,
        key: KeyGuard,
        written: WrittenOrder,
        cancel_delay: CancelDelay,
    ) -> Self {
        let key = Arc::new(key);
        Self::assemble(
            engine,
            [ScopeKey::of(&key)].into(),
            [key].into(),
            written,
            cancel_delay,
        )
    }

    #[inline]
    fn assemble(
        engine: &Arc<Engine>,
        scope_keys: SmallVec<[ScopeKey; 1]>,
        keys: SmallVec<[Arc<KeyGuard>; 1]>,
        written: WrittenOrder,
        cancel_delay: CancelDelay,
    ) -> Self {
        let scope = Arc::new(Scope {
            engine: engine.clone(),
            keys: scope_keys,
            written,
            cancel_delay,
        });
        let span = None;
        Self { scope, keys, span }
    }

    /// Makes the call a shared holder of all its keys.
    pub(crate) async fn downgrade(&self) -> Result<(), LockError> {
        let engine = &self.scope.engine;
        let is_inside_child = |key: &KeyGuard| {
            let is_child = |inner: &ScopeKey, _: Option<&_>| {
                Arc::ptr_eq(&inner.hold, &key.hold) && inner.depth > key.depth
            };
            stack::enclosing(engine, &key.hold.key, is_child).unwrap_or(false)
        };
        let downgrade = async |key: &Arc<KeyGuard>| {
            let outcome = key.downgrade(engine, is_inside_child(key)).await;
            outcome.map_err(|error| error.with_key(&key.hold.key))
        };
        try_join_all(Vec::from_iter(self.keys.iter().map(downgrade))).await?;
        Ok(())
    }

    /// Gives the keys back now. Returns the wait for the store's answers, unless there is nothing to
    /// wait for, as when other calls in the tree keep every key.
    pub(crate) fn release(
        self,
    ) -> Option<impl Future<Output = Result<(), LockError>> + Send + use<>> {
        let mut receipts = SmallVec::<[_; 1]>::new();
        for receipt in self.keys.into_iter().filter_map(KeyGuard::release) {
            receipts.push(receipt);
        }
        let span = self.span;
        (!receipts.is_empty()).then_some(async move {
            let _open = span;
            let mut outcome = Ok(());
            for receipt in receipts {
                outcome = outcome.and(receipt.outcome().await);
            }
            outcome
        })
    }
}
