//! What handles and nested calls see of a call that has its keys.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use smallvec::SmallVec;

use super::key_guard::KeyGuard;
use super::keys::WrittenOrder;
use crate::engine::{End, Engine, Hold};
use crate::error::{ErrorKind, LockError};

/// The keys of one call. It does not keep them held.
pub(crate) struct Scope {
    pub engine: Arc<Engine>,
    /// Sorted by key, and never empty.
    pub(super) keys: SmallVec<[ScopeKey; 1]>,
    pub(super) written: WrittenOrder,
    pub(super) cancel_delay: Duration,
}

/// A weak reference to a [`KeyGuard`]. Its hold and depth stay readable after the guard has gone.
#[derive(Clone)]
pub(super) struct ScopeKey {
    pub hold: Arc<Hold>,
    pub depth: u32,
    guard: Weak<KeyGuard>,
}

impl ScopeKey {
    pub(super) fn of(guard: &Arc<KeyGuard>) -> Self {
        Self {
            hold: guard.hold.clone(),
            depth: guard.depth,
            guard: Arc::downgrade(guard),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.guard.strong_count() == 0
    }

    /// The guard for a nested call to re-enter.
    pub(super) fn guard(&self) -> Result<Arc<KeyGuard>, LockError> {
        self.guard.upgrade().ok_or_else(|| {
            let message = "can't re-enter: the call that held it has ended";
            LockError::new(ErrorKind::Lost, message).with_key(&self.hold.key)
        })
    }
}

impl Scope {
    /// The index of the key that was written first.
    pub(crate) fn first(&self) -> usize {
        self.written.first()
    }

    /// The index of each key, in the order written.
    pub(crate) fn as_written(&self) -> &[usize] {
        self.written.indices()
    }

    pub(crate) fn hold(&self, index: usize) -> &Hold {
        &self.keys[index].hold
    }

    pub(crate) fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.keys.iter().map(|key| &*key.hold)
    }

    pub(crate) fn position(&self, key: &str) -> Option<usize> {
        self.keys
            .binary_search_by(|ours| (*ours.hold.key).cmp(key))
            .ok()
    }

    /// Fails if any of the keys is no longer held.
    pub(crate) fn check(&self) -> Result<(), LockError> {
        if self.engine.is_inherited() {
            return Err(End::Forked.error(&self.hold(self.first()).key));
        }
        let now = self.engine.clock.now();
        self.holds().try_for_each(|hold| hold.check(now))
    }

    /// Work under these keys is being dropped in the middle of an await, so they pass on only after
    /// the `cancel_delay`. It must come before the call's guard is given up.
    ///
    /// A database finishes a statement that it has received, whether or not anyone still awaits it. So
    /// this notes the end of the delay in the guard of each key. A nested call hands that up to its
    /// parent when it ends, and the outermost call hands it to the engine with the release.
    pub(crate) fn cut_off(&self) {
        let until = self.engine.clock.now() + self.cancel_delay;
        for guard in self.keys.iter().filter_map(|key| key.guard.upgrade()) {
            guard.delayed_until.raise_to(until);
        }
    }

    /// Completes when the holder is asked to finish. Handles and leaders both learn of it here.
    pub(crate) async fn stopping(&self) {
        self.engine.closing().await;
    }

    /// Notes that the holder, or a call that has re-entered it, has asked to be told when to finish.
    pub(crate) fn heed_stopping(&self) {
        for hold in self.holds() {
            hold.heeds_stopping.store(true, Ordering::Release);
        }
    }

    pub(crate) fn heeds_stopping(&self) -> bool {
        self.holds()
            .any(|hold| hold.heeds_stopping.load(Ordering::Acquire))
    }

    /// Completes when any of the keys is no longer held.
    pub(crate) async fn ended(&self) {
        let clock = &self.engine.clock;
        match &*self.keys {
            _ if self.engine.is_inherited() => {}
            [only] => only.hold.ended(clock).await,
            _ => {
                let ends = self.holds().map(|hold| hold.ended(clock));
                ends.collect::<FuturesUnordered<_>>().next().await;
            }
        }
    }
}
