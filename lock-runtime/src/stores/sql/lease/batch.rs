//! What each request adds to a batch, and what a batch of acquires reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::holders::HolderGroup;
use super::lease_row::{LeaseRow, QueueHead, StoredLease};
use super::standing::Standing;
use super::statements::{RowId, WantedGrant};
use crate::contract::{Failure, StoreError};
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
    /// This client's places in its queue, if their heartbeat is due.
    pub kept: Vec<RowId>,
    /// How long its own place and those are to last.
    pub place_lease: Duration,
    /// How long a heartbeat marks the lease's row for, if the mark would end before the places.
    pub mark_lease: Duration,
    /// It polls for its client, and the length of the queue decides how.
    pub is_paced: bool,
}

/// What a round trip of acquires read after its writes.
#[derive(Default)]
pub(super) struct RowsRead {
    /// By owner. A round trip that reads these reads nothing else.
    pub standings: HashMap<String, Standing>,
    pub groups: HashMap<Name, HolderGroup>,
    /// Those of the readers and permits that hold their keys, by owner.
    pub holders: HashMap<String, StoredLease>,
}

/// What a round trip read that concerns one owner.
pub(super) struct View<'a> {
    /// One of several holders sees its own lease.
    pub record: LeaseRow,
    /// The first waiter, if the waiters ahead leave the owner no room.
    pub head: Option<&'a QueueHead>,
    pub group: &'a HolderGroup,
    pub standing: Option<&'a Standing>,
}

impl RowsRead {
    /// It fails for a key whose rows make no sense.
    pub(super) fn as_seen_by(&self, id: &RowId) -> Result<View<'_>, StoreError> {
        let standing = self.standings.get(&id.owner);
        let group = standing.map(|standing| &standing.key);
        let group = group.or(self.groups.get(&id.name)).ok_or_else(|| {
            StoreError::new(Failure::Unknown, "the database's reply left a key out")
        })?;
        if group.is_damaged {
            return Err(StoreError::config(
                "a row of this key in lock_holders has an impossible `weight` or `weight_limit`; \
                 delete the row, or release the key by force",
            ));
        }
        let (record, head) = match (standing, self.holders.get(&id.owner)) {
            (Some(standing), _) => standing.as_seen_by(id.mode()),
            (None, Some(own)) => (LeaseRow::Held(own.clone()), None),
            (None, None) => (group.as_seen_by(id.mode()), None),
        };
        Ok(View {
            record,
            head,
            group,
            standing,
        })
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
