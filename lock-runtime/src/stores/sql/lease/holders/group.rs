//! Reading a key's holders, and how much room they leave.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::SEVERAL;
use crate::contract::StoreError;
use crate::contract::admission::{self, Load};
use crate::mode::Mode;
use crate::stores::sql::lease::lease_row::{LeaseRow, StoredLease};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{ResultSet, Row};

/// One key's holders, as a round trip read them. An exclusive owner reads only the lease.
pub(in crate::stores::sql::lease) struct HolderGroup {
    pub lease: LeaseRow,
    pub load: Load,
    /// Its holders' weights or limits are impossible. It then counts as held exclusively.
    pub is_damaged: bool,
    /// How soon the first holder expires.
    first_expiry: Option<Duration>,
}

/// Gives a group for each of the `names`, from their `leases`, and from the rows of
/// `Statements::select_loads`.
pub(in crate::stores::sql::lease) fn read_groups(
    names: &BTreeSet<&Name>,
    mut leases: HashMap<Name, LeaseRow>,
    loads: &[Row],
) -> Result<HashMap<Name, HolderGroup>, StoreError> {
    let group = |name: &&Name| ((*name).clone(), HolderGroup::new(leases.remove(name)));
    let mut groups: HashMap<_, _> = names.iter().map(group).collect();
    for row in loads {
        if let Some(group) = groups.get_mut(&row.name(0)?) {
            group.read_load(row, 1)?;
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
    pub(crate) fn new(lease: Option<LeaseRow>) -> Self {
        let lease = lease.unwrap_or(LeaseRow::Free);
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
        }
    }

    /// Reads the holders' weight, their least limit and their first expiry, from this column on.
    pub(crate) fn read_load(&mut self, row: &Row, column: usize) -> Result<(), StoreError> {
        (self.load, self.is_damaged) = match (row.number(column), row.number(column + 1)) {
            (Ok(weight), Ok(limit @ 1..)) => (Load { weight, limit }, false),
            _ => (Load::of(Mode::Exclusive), true),
        };
        self.first_expiry = Some(Duration::from_micros(row.number(column + 2)?));
        Ok(())
    }

    /// Whether an owner fits beside the holders and the waiters `ahead` of it.
    pub(crate) fn admits(&self, mode: Mode, ahead: impl IntoIterator<Item = Mode>) -> bool {
        let is_free = matches!(self.lease, LeaseRow::Free);
        (is_free || !mode.is_exclusive()) && admission::admits(mode, self.load, ahead)
    }

    /// Describes the key in the terms of the plain lock, so that one `plan` serves every mode.
    ///
    /// For example, a reader beside other readers sees a free lock, and a call that finds all permits
    /// taken sees one that another holds.
    pub(crate) fn as_seen_by(&self, mode: Mode) -> LeaseRow {
        let mut record = self.lease.clone();
        match &mut record {
            _ if self.admits(mode, []) => record = LeaseRow::Free,
            LeaseRow::Held(lease) if lease.owner == SEVERAL && !mode.is_exclusive() => {
                (lease.holder, lease.left) = (None, self.first_expiry.unwrap_or(lease.left));
            }
            _ => {}
        }
        record
    }
}
