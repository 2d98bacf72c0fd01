//! The locks of one in-process store.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tokio::time::Instant;

use super::lock::{Asker, Claim, Lock, State};
use crate::contract::{Acquire, Acquired, Context, Grant, Release, Released, Renew, Renewed};
use crate::info::LockInfo;

pub(crate) struct Table {
    /// By prefix and key.
    pub(super) locks: BTreeMap<String, Lock>,
    last_token: u64,
}

impl Table {
    pub(crate) fn new(last_token: u64) -> Self {
        Self {
            locks: BTreeMap::new(),
            last_token,
        }
    }

    /// Changes one lock, and keeps it only while it is in use.
    fn with_lock<T>(
        &mut self,
        context: &Context,
        key: &str,
        change: impl FnOnce(&mut Lock, &mut u64, Instant) -> T,
    ) -> T {
        let name = format!("{}{key}", context.prefix);
        let mut lock = self.locks.remove(&name).unwrap_or_default();
        let now = Instant::now();
        lock.expire(now);
        let value = change(&mut lock, &mut self.last_token, now);
        lock.admit_waiters(now);
        if !lock.is_unused() {
            self.locks.insert(name, lock);
        }
        value
    }

    pub(crate) fn acquire(&mut self, context: &Arc<Context>, request: &Acquire) -> Acquired {
        let Acquire { lease, tokens, .. } = *request;
        let asker = Asker {
            context: context.clone(),
            owner: request.owner,
            mode: request.mode,
            value: request.value.clone(),
        };
        self.with_lock(context, &request.key, |lock, last_token, now| {
            lock.hear_from(context, now);
            let (id, expires) = (asker.id(), now + lease);
            let state = lock.claim(&id).map(|claim| claim.state);
            let (token, tokens) = if let Some(State::Held(token)) = state {
                lock.change(&id, |own| own.expires = own.expires.max(expires));
                (token, 1)
            } else if state.map_or_else(
                || lock.admits(&asker, now),
                |state| state == State::Reserved,
            ) {
                let token = *last_token + 1;
                *last_token += u64::from(tokens);
                lock.add(Claim {
                    asker,
                    state: State::Held(token),
                    expires,
                });
                (token, tokens)
            } else {
                if request.queue {
                    lock.join(asker, now);
                }
                return Acquired::Taken(lock.refusal(now));
            };
            Acquired::Granted(Grant {
                token,
                tokens,
                lease,
            })
        })
    }

    pub(crate) fn renew(&mut self, context: &Context, request: &Renew) -> Renewed {
        let id = (context.client.clone(), request.owner);
        self.with_lock(context, &request.key, |lock, _, now| {
            if lock.claim(&id).map(|own| own.state) != Some(State::Held(request.token)) {
                return Renewed::NotOwner;
            }
            lock.change(&id, |own| {
                own.expires = own.expires.max(now + request.lease);
                if request.downgrade {
                    own.asker.mode = request.mode;
                }
            });
            Renewed::For(request.lease)
        })
    }

    pub(crate) fn release(&mut self, context: &Context, request: &Release) -> Released {
        let id = (context.client.clone(), request.owner);
        self.with_lock(context, &request.key, |lock, _, now| {
            lock.leave(&id);
            match (lock.claim(&id).map(|own| own.state), request.keep) {
                (Some(State::Held(token)), Some(keep)) => {
                    let kept = (State::Kept(token), now + keep);
                    lock.change(&id, |own| (own.state, own.expires) = kept);
                    // It then learns that the claim ends sooner.
                    lock.wake_first_waiter();
                    Released::Freed
                }
                (Some(State::Held(_)), None) => {
                    lock.remove(&id);
                    Released::Freed
                }
                (Some(State::Reserved), _) => {
                    lock.remove(&id);
                    Released::NotOwner
                }
                (Some(State::Kept(_)) | None, _) => Released::NotOwner,
            }
        })
    }

    pub(crate) fn force_release(&mut self, context: &Context, key: &str) -> bool {
        self.with_lock(context, key, |lock, _, _| lock.remove_holders())
    }

    pub(crate) fn inspect(&mut self, context: &Context, key: &str) -> Option<LockInfo> {
        self.with_lock(context, key, |lock, _, now| lock.info(key, now))
    }

    /// The held locks under `prefix` whose keys come `after` the given one, in order.
    pub(crate) fn list<'a>(
        &'a self,
        context: &'a Context,
        prefix: &'a str,
        after: Option<&str>,
    ) -> impl Iterator<Item = LockInfo> + use<'a> {
        let name = |key| format!("{}{key}", context.prefix);
        let start = after.map_or_else(
            || Bound::Included(name(prefix)),
            |key| Bound::Excluded(name(key)),
        );
        let now = Instant::now();
        self.locks
            .range((start, Bound::Unbounded))
            .map_while(|(name, lock)| Some((name.strip_prefix(&*context.prefix)?, lock)))
            .take_while(move |(key, _)| key.starts_with(prefix))
            .filter_map(move |(key, lock)| lock.info(key, now))
    }

    /// This client's owners whose turn has come, and that have yet to ask.
    #[cfg(test)]
    pub(crate) fn reserved_for(
        &self,
        context: &Context,
        key: &str,
    ) -> impl Iterator<Item = crate::contract::Owner> {
        let lock = self.locks.get(&format!("{}{key}", context.prefix));
        lock.into_iter()
            .flat_map(Lock::reserved)
            .filter(|asker| asker.context.client == context.client)
            .map(|asker| asker.owner)
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.locks.is_empty()
    }

    /// Drops the locks that expired with nobody left to ask about them.
    pub(crate) fn sweep(&mut self) {
        let now = Instant::now();
        self.locks.retain(|_, lock| {
            lock.expire(now);
            lock.forget_silent_clients(now);
            !lock.is_unused()
        });
    }
}
