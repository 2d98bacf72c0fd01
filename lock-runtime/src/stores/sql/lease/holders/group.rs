//! Reading a key's holders and the front of its queue, for the owners that are not exclusive.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{FRONT, SEVERAL};
use crate::contract::admission::{self, Load};
use crate::contract::{StoreError, suffix};
use crate::mode::Mode;
use crate::stores::sql::lease::lease_row::{LeaseRow, QueueHead, StoredLease};
use crate::stores::sql::lease::statements::RowId;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::ResultSet;

/// One key's holders and first waiters, as a round trip read them.
pub(in crate::stores::sql::lease) struct HolderGroup {
    lease: LeaseRow,
    load: Load,
    /// Its holders' weights or limits are impossible. It then counts as held exclusively.
    pub is_damaged: bool,
    /// How soon the first holder expires.
    first_expiry: Option<Duration>,
    /// The first live places.
    front: Vec<QueueHead>,
}

/// Gives a group for each of the `names`, from their `leases`, and from the results of
/// `Statements::select_loads` and `Statements::fronts`.
pub(in crate::stores::sql::lease) fn read_groups(
    names: &BTreeSet<&Name>,
    leases: &HashMap<Name, LeaseRow>,
    loads: &ResultSet,
    fronts: &ResultSet,
) -> Result<HashMap<Name, HolderGroup>, StoreError> {
    let group = |name: &&Name| ((*name).clone(), HolderGroup::new(leases.get(name)));
    let mut groups: HashMap<_, _> = names.iter().map(group).collect();
    for row in &loads.rows {
        if let Some(group) = groups.get_mut(&row.name(0)?) {
            (group.load, group.is_damaged) = match (row.number(1), row.number(2)) {
                (Ok(weight), Ok(limit @ 1..)) => (Load { weight, limit }, false),
                _ => (Load::of(Mode::Exclusive), true),
            };
            group.first_expiry = Some(Duration::from_micros(row.number(3)?));
        }
    }
    let mut places = Vec::new();
    for row in &fronts.rows {
        places.push((row.name(0)?, row.number::<i64>(3)?, QueueHead::read(row)?));
    }
    // A union of queries need not keep the order of each.
    places.sort_by(|(_, a, first), (_, b, second)| (a, &first.owner).cmp(&(b, &second.owner)));
    for (name, _, place) in places {
        if let Some(group) = groups.get_mut(&name) {
            group.front.push(place);
        }
    }
    Ok(groups)
}

/// Reads the result of `Statements::select_holders`, by owner.
pub(in crate::stores::sql::lease) fn read_holders(
    result: &ResultSet,
) -> Result<HashMap<String, StoredLease>, StoreError> {
    let mut holders = HashMap::new();
    for row in &result.rows {
        let lease = StoredLease {
            owner: row.text(0).to_owned(),
            holder: None,
            token: row.number(1)?,
            tokens: 1,
            left: Duration::from_micros(row.number(2)?),
            // The transaction that made the row has already put its token above the floor.
            floor: 0,
        };
        holders.insert(lease.owner.clone(), lease);
    }
    Ok(holders)
}

impl HolderGroup {
    fn new(lease: Option<&LeaseRow>) -> Self {
        let lease = lease.cloned().unwrap_or(LeaseRow::Free);
        let load = match &lease {
            LeaseRow::Held(lease) if lease.owner == SEVERAL => Load::NONE,
            LeaseRow::Free => Load::NONE,
            LeaseRow::Held(_) | LeaseRow::Foreign => Load::of(Mode::Exclusive),
        };
        Self {
            lease,
            load,
            is_damaged: false,
            first_expiry: None,
            front: Vec::new(),
        }
    }

    /// Describes the key in the terms of the plain lock, so that one `plan` serves every mode.
    ///
    /// For example, a reader beside other readers sees a free lock, and a call that finds all permits
    /// taken sees one that another holds. The head of the queue is given only if the waiters ahead
    /// of the owner leave it no room.
    pub(crate) fn as_seen_by(&self, id: &RowId) -> (LeaseRow, Option<&QueueHead>) {
        let mut record = self.lease.clone();
        match &mut record {
            _ if self.load.with(id.mode()).fits() => record = LeaseRow::Free,
            LeaseRow::Held(lease) if lease.owner == SEVERAL => {
                (lease.holder, lease.left) = (None, self.first_expiry.unwrap_or(lease.left));
            }
            _ => {}
        }
        let rank = self.front.iter().position(|place| place.owner == id.owner);
        let ahead = &self.front[..rank.unwrap_or(self.front.len())];
        let modes = ahead.iter().map(|place| suffix::mode(&place.owner));
        let is_next = ahead.len() < FRONT && admission::admits(id.mode(), self.load, modes);
        (record, ahead.first().filter(|_| !is_next))
    }

    /// The owners at the front of the queue whose turn has come.
    pub(crate) fn admitted(&self) -> impl Iterator<Item = &str> {
        let owners = self.front.iter().map(|place| &*place.owner);
        let admitted = admission::admitted(self.load, owners.clone().map(suffix::mode));
        owners.take(admitted)
    }
}
