//! Waking those of this client's waiters that do not poll.
//!
//! Of a client's owners that wait for one key, the engine polls only with the oldest. Its acquire
//! keeps all their places alive. This reads from its replies when another of them must ask too,
//! since a published wake-up can be lost, and a user without channels gets none.

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::entry::TakenLock;
use crate::contract::{Acquire, Context, Owner};
use crate::key::Key;

/// A client that polls more often than this loses no place and misses no reservation. It is
/// `RESERVATION_MS` of `format.lua`.
const LONGEST_SAFE_GAP: Duration = Duration::from_secs(1);

/// A waiter polls this often, in case a wake-up is lost or the holder is another library's.
const POLL: Duration = Duration::from_millis(500);
/// Each key costs a poll. So a client that waits for many keys, and gets wake-ups, polls less often.
/// That leaves the server's time to the calls that end those waits.
const POLL_AMONG_MANY: Duration = Duration::from_millis(900);
const MANY_KEYS: usize = 1000;

pub(super) struct Waiters {
    context: Context,
    by_key: Mutex<HashMap<Key, KeyWaiters>>,
}

/// This client's owners that have queued for one key. There is at least one.
struct KeyWaiters {
    owners: BTreeSet<Owner>,
    /// When the last answered acquire of the oldest owner was sent.
    polled: Instant,
}

impl Waiters {
    pub(super) fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            by_key: Mutex::default(),
        }
    }

    /// The longest time until a waiter that has been refused this key asks again.
    pub(super) fn poll_within(&self, key: &Key, pushed: bool) -> Duration {
        let by_key = self.by_key.lock();
        // If the key had other waiters here, a rare poll that is answered slowly would pass
        // `LONGEST_SAFE_GAP`, and they would all be woken.
        let is_alone = || {
            by_key
                .get(key)
                .is_some_and(|waiters| waiters.owners.len() == 1)
        };
        let may_rest = pushed && by_key.len() > MANY_KEYS && is_alone();
        if may_rest { POLL_AMONG_MANY } else { POLL }
    }

    /// Notes that an acquire, sent at `sent`, was refused. Each server that refused it has given
    /// one of the `taken_locks`.
    pub(super) fn refused<'a>(
        &self,
        request: &Acquire,
        sent: Instant,
        taken_locks: impl IntoIterator<Item = &'a TakenLock>,
    ) {
        let mut had_no_place = false;
        for taken in taken_locks {
            had_no_place |= taken.gave_new_place;
            if let Some(next) = &taken.reserved_for {
                self.context.wake_by_id(next.as_bytes());
            }
        }
        if request.queue {
            let mut by_key = self.by_key.lock();
            let waiters = by_key
                .entry(request.key.clone())
                .or_insert_with(|| KeyWaiters {
                    owners: BTreeSet::new(),
                    polled: sent,
                });
            self.check_places(waiters, request.owner, sent, had_no_place);
            waiters.owners.insert(request.owner);
        }
    }

    /// Notes that an acquire, sent at `sent`, was granted.
    pub(super) fn granted(&self, request: &Acquire, sent: Instant) {
        if let Some(waiters) = self.by_key.lock().get_mut(&request.key) {
            self.check_places(waiters, request.owner, sent, false);
        } else {
            return;
        }
        self.remove(&request.key, request.owner);
    }

    pub(super) fn remove(&self, key: &Key, owner: Owner) {
        let mut by_key = self.by_key.lock();
        if let Some(waiters) = by_key.get_mut(key)
            && waiters.owners.remove(&owner)
            && waiters.owners.is_empty()
        {
            by_key.remove(key);
        }
    }

    /// After an answer to the oldest owner, wakes all the others if they may have lost their places:
    /// because it had lost its own, or because it has not polled for a while.
    fn check_places(
        &self,
        waiters: &mut KeyWaiters,
        asker: Owner,
        sent: Instant,
        had_no_place: bool,
    ) {
        if waiters.owners.first() != Some(&asker) {
            return;
        }
        let gap = std::mem::replace(&mut waiters.polled, sent).elapsed();
        if had_no_place || gap >= LONGEST_SAFE_GAP {
            for other in waiters.owners.iter().skip(1) {
                self.context.wake(*other);
            }
        }
    }
}
