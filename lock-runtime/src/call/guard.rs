//! What keeps all the keys of one call held.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use smallvec::SmallVec;
use tracing::Span;

use super::key_guard::KeyGuard;
use super::keys::WrittenOrder;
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
        keys: impl IntoIterator<Item = KeyGuard>,
        written: WrittenOrder,
        cancel_delay: Duration,
        span: Span,
    ) -> Self {
        let keys: SmallVec<_> = keys.into_iter().map(Arc::new).collect();
        let scope = Arc::new(Scope {
            engine: engine.clone(),
            keys: keys.iter().map(ScopeKey::of).collect(),
            written,
            cancel_delay,
        });
        let span = (!span.is_disabled()).then(|| Box::new(span));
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
        let downgrades: Vec<_> = self.keys.iter().map(downgrade).collect();
        try_join_all(downgrades).await?;
        Ok(())
    }

    /// Gives the keys back now. Returns the wait for the store's answers, unless there is nothing to
    /// wait for, as when other calls in the tree keep every key.
    pub(crate) fn release(
        self,
    ) -> Option<impl Future<Output = Result<(), LockError>> + Send + use<>> {
        let receipts = self.keys.into_iter().filter_map(KeyGuard::release);
        let receipts: SmallVec<[_; 1]> = receipts.collect();
        let (span, must_wait) = (self.span, !receipts.is_empty());
        must_wait.then_some(async move {
            let _open = span;
            let mut outcome = Ok(());
            for receipt in receipts {
                outcome = outcome.and(receipt.outcome().await);
            }
            outcome
        })
    }
}
