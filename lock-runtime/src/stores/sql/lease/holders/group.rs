//! Reading a key's holders and the front of its queue, for the owners that are not exclusive.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{HolderStatements, LEAST_LIMIT, SEVERAL};
use crate::contract::admission::{self, Load};
use crate::contract::{StoreError, suffix};
use crate::mode::Mode;
use crate::stores::sql::lease::lease_row::{LeaseRow, QueueHead, StoredLease};
use crate::stores::sql::lease::statements::{RowId, names_of};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Reply, ResultSet, Script, StatementId};

/// How many places of a queue are read. Those behind them wait until these have entered.
const FRONT: usize = 256;

/// One key's holders and first waiters, as a round trip read them.
pub(in crate::stores::sql::lease) struct HolderGroup {
    lease: LeaseRow,
    load: Load,
    /// Its holders' weights or limits are impossible. It then counts as held exclusively.
    pub is_damaged: bool,
    /// How soon the first holder expires.
    first_expiry: Option<Duration>,
    /// The holders among the owners that asked.
    own: HashMap<String, StoredLease>,
    /// The first live places.
    front: Vec<QueueHead>,
}

/// The statements that read [`HolderGroup`]s.
pub(in crate::stores::sql::lease) struct HolderGroupQuery {
    loads: StatementId,
    own: StatementId,
    fronts: StatementId,
}

impl HolderGroupQuery {
    pub(crate) fn add_to(script: &mut Script, sql: HolderStatements, ids: &[&RowId]) -> Self {
        let dialect = sql.0.dialect;
        let names = names_of(ids);
        let (hex, now) = (dialect.hex_name(), dialect.now());
        let among = sql.0.among(&names);
        Self {
            own: sql.select_own(script, ids),
            loads: script.add(format!(
                "SELECT {hex},SUM(weight),{LEAST_LIMIT},MIN(expires_at)-{now} FROM lock_holders \
                 JOIN (SELECT name AS lease_name,token AS first_token FROM lock_leases \
                 WHERE {among} AND owner='{SEVERAL}' AND expires_at>{now}) leases ON name=lease_name \
                 WHERE token>=first_token AND expires_at>{now} GROUP BY name"
            )),
            fronts: script.add(sql.0.fronts(&names, FRONT)),
        }
    }

    /// Gives a group for each of the `names`, from their `leases` and the reply.
    pub(crate) fn read(
        &self,
        reply: &Reply,
        names: &BTreeSet<&Name>,
        leases: &HashMap<Name, LeaseRow>,
    ) -> Result<HashMap<Name, HolderGroup>, StoreError> {
        let group = |name: &&Name| ((*name).clone(), HolderGroup::new(leases.get(name)));
        let mut groups: HashMap<_, _> = names.iter().map(group).collect();
        for row in &reply[self.loads].rows {
            if let Some(group) = groups.get_mut(&row.name(0)?) {
                (group.load, group.is_damaged) = match (row.number(1), row.number(2)) {
                    (Ok(weight), Ok(limit @ 1..)) => (Load { weight, limit }, false),
                    _ => (Load::of(Mode::Exclusive), true),
                };
                group.first_expiry = Some(Duration::from_micros(row.number(3)?));
            }
        }
        for (name, lease) in Self::read_own(&reply[self.own])? {
            if let Some(group) = groups.get_mut(&name) {
                group.own.insert(lease.owner.clone(), lease);
            }
        }
        let mut places = Vec::new();
        for row in &reply[self.fronts].rows {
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

    /// Reads the result of [`HolderStatements::select_own`].
    pub(crate) fn read_own(result: &ResultSet) -> Result<Vec<(Name, StoredLease)>, StoreError> {
        let mut holders = Vec::new();
        for row in &result.rows {
            let lease = StoredLease {
                owner: row.text(1).to_owned(),
                holder: None,
                token: row.number(2)?,
                tokens: 1,
                left: Duration::from_micros(row.number(3)?),
                // The transaction that made the row has already put its token above the floor.
                floor: 0,
            };
            holders.push((row.name(0)?, lease));
        }
        Ok(holders)
    }
}

impl HolderStatements {
    /// Selects those of these owners that hold their keys.
    pub(crate) fn select_own(self, script: &mut Script, ids: &[&RowId]) -> StatementId {
        let (hex, now) = (self.0.dialect.hex_name(), self.0.dialect.now());
        let (own, counts) = (self.0.places_of(ids), self.counts());
        script.add(format!(
            "SELECT {hex},owner,token,expires_at-{now} FROM lock_holders \
             WHERE {own} AND kept=0 AND {counts}"
        ))
    }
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
            own: HashMap::new(),
            front: Vec::new(),
        }
    }

    /// Describes the key in the terms of the plain lock, so that one `plan` serves every mode.
    ///
    /// For example, a reader beside other readers sees a free lock, and a call that finds all permits
    /// taken sees one that another holds. An owner that is a holder already sees its own lease. The head
    /// of the queue is given only if the waiters ahead of the owner leave it no room.
    pub(crate) fn as_seen_by(&self, id: &RowId) -> (LeaseRow, Option<&QueueHead>) {
        if let Some(own) = self.own.get(&id.owner) {
            return (LeaseRow::Held(own.clone()), None);
        }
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
