//! The owners that have a key's lease, and wait for its row or for a connection.
//!
//! Such an owner must ask again and again, to try the row and to extend its lease. But the engine
//! polls only with a client's oldest owner on each key. If that is another one, each of its polls
//! wakes the blocked owner.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::contract::{Context, Owner, Taken};
use crate::key::Key;

pub(super) struct BlockedOwners {
    context: Context,
    by_key: Mutex<HashMap<Key, Blocked>>,
}

struct Blocked {
    owner: Owner,
    /// How often it must ask to keep its lease.
    ask_within: Duration,
    /// It waits for a connection, and will be woken when it has one. So the key needs no quick polls.
    pushed: bool,
    /// An older owner of ours that has slowed its polls for that reason. It must be woken when this
    /// one is no longer blocked.
    poller: Option<Owner>,
}

impl BlockedOwners {
    pub(super) fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            by_key: Mutex::default(),
        }
    }

    /// Notes an owner with the refusal that it gets.
    pub(super) fn insert(&self, key: &Key, owner: Owner, refusal: &Taken) {
        let mut by_key = self.by_key.lock();
        let blocked = Blocked {
            owner,
            ask_within: refusal.ask_within,
            pushed: refusal.pushed,
            poller: by_key.get(key).and_then(|earlier| earlier.poller),
        };
        let earlier = by_key.insert(key.clone(), blocked);
        // A key has one lease, so the earlier owner has lost it, and must queue again.
        if let Some(earlier) = earlier.filter(|earlier| earlier.owner != owner) {
            self.context.wake(earlier.owner);
        }
    }

    pub(super) fn remove(&self, key: &Key, owner: Owner) {
        let mut by_key = self.by_key.lock();
        if by_key
            .get(key)
            .is_some_and(|blocked| blocked.owner == owner)
            && let Some(poller) = by_key.remove(key).and_then(|blocked| blocked.poller)
        {
            self.context.wake(poller);
        }
    }

    /// Notes that `asker` was refused the lease. If a younger owner is blocked on the key, this
    /// wakes it, and makes `asker` poll as often as that owner needs.
    pub(super) fn refused(&self, key: &Key, asker: Owner, refusal: &mut Taken) {
        self.remove(key, asker);
        let mut by_key = self.by_key.lock();
        if let Some(blocked) = by_key.get_mut(key).filter(|other| other.owner > asker) {
            self.context.wake(blocked.owner);
            refusal.ask_after = Duration::ZERO;
            refusal.ask_within = refusal.ask_within.min(blocked.ask_within);
            if blocked.pushed {
                refusal.pushed = true;
                blocked.poller = Some(blocked.poller.map_or(asker, |other| other.min(asker)));
            }
        }
    }
}
