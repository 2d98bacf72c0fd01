//! What each request adds to a batch, and what a batch of acquires reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::holders::HolderGroup;
use super::lease_row::{LeaseRow, QueueHead, StoredLease};
use super::statements::{RowId, WantedGrant};
use crate::contract::StoreError;
use crate::stores::sql::name::Name;

/// Answers to requests, by their index.
pub(super) type Answers<T> = Vec<(usize, Result<T, StoreError>)>;

/// One acquire's share of a round trip.
pub(super) struct AcquireItem {
    pub id: RowId,
    pub wanted: WantedGrant,
    /// The value of a leader.
    pub value: Option<Arc<str>>,
    /// It may have a place, which a grant removes.
    pub queued: bool,
    /// The floor above which `RoundTrip::RaiseToken` must move its token.
    pub floor: i64,
    /// This client's other places in its queue, if their heartbeat is due.
    pub others: Vec<RowId>,
    /// How long its own place and those others are to last.
    pub place_lease: Duration,
}

/// What a round trip of acquires read after its writes.
#[derive(Default)]
pub(super) struct RowsRead {
    pub records: HashMap<Name, LeaseRow>,
    pub heads: HashMap<Name, QueueHead>,
    /// Only for readers and permits, which go by these and not by the two maps above.
    pub groups: HashMap<Name, HolderGroup>,
    /// Those of the readers and permits that hold their keys, by owner.
    pub holders: HashMap<String, StoredLease>,
}

impl RowsRead {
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

    /// The lock as it concerns this owner, and the first waiter if that may be in the owner's way.
    /// One of several holders sees its own lease.
    pub(super) fn as_seen_by(&self, id: &RowId) -> (LeaseRow, Option<&QueueHead>) {
        if let Some(own) = self.holders.get(&id.owner) {
            return (LeaseRow::Held(own.clone()), None);
        }
        match self.groups.get(&id.name) {
            Some(group) => group.as_seen_by(id),
            None => {
                let record = self.records.get(&id.name).cloned();
                (record.unwrap_or(LeaseRow::Free), self.heads.get(&id.name))
            }
        }
    }
}

/// One release's share of a round trip.
#[derive(Clone)]
pub(super) struct ReleaseItem {
    /// The index of its request.
    pub index: usize,
    pub id: RowId,
    pub keep: Option<Duration>,
    /// It may have a place.
    pub queued: bool,
}
