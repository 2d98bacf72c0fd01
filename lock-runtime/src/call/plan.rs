//! The order in which a call takes its keys.
//!
//! A call waits for a key only while it holds no later one, so two lists can't deadlock. Taking a
//! long list strictly in turn would cost a round trip for each key, though. So a call *tries* the
//! later keys side by side, keeps those before the first that fails, and waits only for that one.

use std::sync::{Arc, OnceLock};

use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesOrdered;
use smallvec::SmallVec;

use super::key_guard::KeyGuard;
use super::keys::Keys;
use super::scope::ScopeKey;
use crate::contract::Priority;
use crate::engine::{Engine, Moment, Start, Terms, Wait};
use crate::error::{ErrorKind, LockError};

/// A guard for each of a call's keys, in their sorted order.
pub(super) type KeyGuards = SmallVec<[KeyGuard; 1]>;

/// The enclosing call for each key, if it has one. It is empty for a call that is nested in none.
pub(super) type Parents<T> = SmallVec<[Option<T>; 1]>;

/// If a round of tries got 10 keys, the next round tries this many times 10. Without such a limit, a
/// list with many busy keys would take and release all the later ones again and again.
const GROWTH: usize = 4;

/// All that is needed to take a call's keys. It is kept, since an attempt may have to start again.
pub(super) struct Plan {
    pub engine: Arc<Engine>,
    pub keys: Keys,
    /// Set before the first attempt, if the call is made inside another.
    pub parents: OnceLock<Box<Parents<ScopeKey>>>,
    pub terms: Terms,
    pub wait: Wait,
}

impl Plan {
    fn now(&self) -> Moment {
        self.engine.clock.now()
    }

    /// Takes all the keys or none. Dropping the future gives back whatever it had got.
    pub(super) async fn take_all(&self, wait: &Wait) -> Result<KeyGuards, LockError> {
        // While this call waits for one key, its parents keep the others held.
        let mut parents = Parents::new();
        for parent in self.parents.get().into_iter().flat_map(|boxed| &**boxed) {
            parents.push(parent.as_ref().map(ScopeKey::guard).transpose()?);
        }
        // A list that can never be had must not wait for its other keys first.
        for parent in parents.iter().flatten() {
            parent.check_covers(self.terms.mode)?;
        }
        loop {
            let taken = match self.keys.sorted.len() {
                1 => KeyGuards::from([self.take(0, &parents, wait).await?]),
                _ => Box::pin(self.take_list(&parents, wait)).await?,
            };

            let now = self.now();
            for parent in parents.iter().flatten() {
                parent.hold.check(now)?;
            }
            // A grant can be lost while the later keys are awaited, or before this task is polled.
            let Some(lost) = taken.iter().find(|key| key.hold.check(now).is_err()) else {
                if wait.start == Start::AtLastGrant {
                    let granted = taken.iter().filter(|key| !key.is_nested());
                    self.engine.start_list(granted.map(|key| &*key.hold));
                }
                return Ok(taken);
            };
            if wait.is_over(now) {
                let message = "the grant ran out before the call could start";
                let error = LockError::new(ErrorKind::Unavailable, message);
                return Err(error.with_key(&lost.hold.key));
            }
        }
    }

    async fn take_list(
        &self,
        parents: &Parents<Arc<KeyGuard>>,
        wait: &Wait,
    ) -> Result<KeyGuards, LockError> {
        let all = self.keys.sorted.len();
        let (mut taken, mut at_once) = (KeyGuards::with_capacity(all), all);
        while taken.len() < all {
            taken.push(self.take(taken.len(), parents, wait).await?);
            // The last key alone is simply waited for.
            while taken.len() + 1 < all {
                let (from, now) = (taken.len(), self.now());
                let until = Some(wait.until.map_or(now, |until| until.min(now)));
                let no_wait = Wait { until, ..*wait };
                let attempt = |index| self.take(index, parents, &no_wait);
                let mut attempts: FuturesOrdered<_> =
                    (from..all).take(at_once).map(attempt).collect();
                let failure = loop {
                    match attempts.next().await {
                        Some(Ok(key)) => taken.push(key),
                        Some(Err(error)) => break Some(error),
                        None => break None,
                    }
                };
                at_once = GROWTH * (taken.len() - from).max(1);
                if let Some(error) = failure {
                    let may_pass = matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable);
                    if !may_pass || wait.is_over(self.now()) {
                        return Err(error);
                    }
                    break;
                }
            }
        }
        Ok(taken)
    }

    async fn take(
        &self,
        index: usize,
        parents: &Parents<Arc<KeyGuard>>,
        wait: &Wait,
    ) -> Result<KeyGuard, LockError> {
        if let Some(Some(parent)) = parents.get(index) {
            return Box::pin(self.take_turn(parent, wait)).await;
        }
        let priority = Priority {
            held: wait.priority.held + index as u32,
            to_come: (self.keys.sorted.len() - index - 1) as u32,
        };
        let wait = Wait { priority, ..*wait };
        let key = &self.keys.sorted[index];
        let hold = self.engine.acquire(key, &self.terms, &wait).await?;
        Ok(KeyGuard::granted(self.engine.clone(), hold))
    }

    /// Re-enters a key, after the other calls that are nested in its holder and conflict with it.
    async fn take_turn(&self, parent: &Arc<KeyGuard>, wait: &Wait) -> Result<KeyGuard, LockError> {
        let mode = self.terms.mode;
        let child = match parent.clone().try_child(mode, &self.engine.clock)? {
            Some(child) => Some(child),
            None => {
                let wait_ends = wait.until.map(|until| self.engine.sleep_until(until));
                tokio::select! {
                    biased;
                    child = parent.child(mode, &self.engine) => Some(child?),
                    () = parent.hold.ended(&self.engine.clock) => None,
                    Some(()) = OptionFuture::from(wait_ends) => None,
                }
            }
        };
        parent.hold.check(self.now())?;
        child.ok_or_else(|| {
            let why = "held by another call nested in the same holder, in this very process";
            wait.busy(self.now(), why).with_key(&parent.hold.key)
        })
    }
}
