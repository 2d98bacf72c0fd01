//! What each request adds to a batch, and what a batch of acquires reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::holders::Group;
use super::record::{Head, Record};
use super::statements::{Class, RowId, WantedGrant};
use crate::contract::StoreError;
use crate::stores::sql::name::Name;

/// Answers to requests, by their index.
pub(super) type Answers<T> = Vec<(usize, Result<T, StoreError>)>;

/// One acquire's share of a round trip.
pub(super) struct AcquireItem {
    pub id: RowId,
    pub wanted: WantedGrant,
    /// A leader's.
    pub value: Option<Arc<str>>,
    /// It may have a place, which a grant removes.
    pub queued: bool,
    /// The token floor that its token must be raised above, if that is what the round trip does.
    pub floor: i64,
    /// This client's other places in its queue, if their heartbeat is due.
    pub others: Vec<RowId>,
    /// How long its own place and those others are to last.
    pub place_lease: Duration,
}

/// What a round trip of acquires read after its writes.
pub(super) struct Snapshot {
    pub records: HashMap<Name, Record>,
    pub heads: HashMap<Name, Head>,
    /// For owners that are not exclusive, these take the place of the two above.
    pub groups: HashMap<Name, Group>,
}

impl Snapshot {
    /// The error for a key whose rows make no sense.
    pub(super) fn damage(&self, name: &Name) -> Option<StoreError> {
        let is_damaged = self.groups.get(name)?.is_damaged;
        is_damaged.then(|| {
            StoreError::config(
                "a row of this key in lock_holders has an impossible `weight` or `weight_limit`; \
                 delete the row, or release the key by force",
            )
        })
    }

    /// An owner's lock, and the waiter that is first if that may be in the owner's way.
    pub(super) fn as_seen_by(&self, id: &RowId) -> (Record, Option<&Head>) {
        match self.groups.get(&id.name) {
            Some(group) => group.as_seen_by(id),
            None => {
                let record = self.records.get(&id.name).cloned();
                (record.unwrap_or(Record::Free), self.heads.get(&id.name))
            }
        }
    }
}

/// One release's share of a round trip.
#[derive(Clone)]
pub(super) struct ReleaseItem {
    pub id: RowId,
    pub keep: Option<Duration>,
    /// It may have a place.
    pub queued: bool,
}

/// Groups requests by their class, and keeps their order within each group. No group is empty.
pub(super) fn per_class<T>(
    requests: impl Iterator<Item = T>,
    id: impl Fn(&T) -> &RowId,
) -> impl Iterator<Item = Vec<T>> {
    let mut groups = Class::ALL.map(|_| Vec::new());
    for request in requests {
        groups[id(&request).class() as usize].push(request);
    }
    // With its length known, `join_all` makes room for no more of the large futures than it needs.
    Vec::from_iter(groups.into_iter().filter(|group| !group.is_empty())).into_iter()
}
