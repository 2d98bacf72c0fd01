//! Where an owner stands in its queue: the one statement of a poll, and what it reads.
//!
//! The server sums up the places ahead of the owner, in a row for each mode among them. So the
//! answer is as short for the last of 300 readers as for the first.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::time::Duration;

use super::batch::AcquireItem;
use super::holders::{FRONT, HolderGroup};
use super::lease_row::{LeaseRow, QueueHead};
use super::statements::{Class, Statements};
use crate::contract::admission::Load;
use crate::contract::{StoreError, suffix};
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas, join};
use crate::stores::sql::wire::Row;

/// The columns after those of the lease.
const OWNER: usize = LeaseRow::NEXT_COLUMN;
const MARK_LEFT: usize = OWNER + 1;
const HEAD: usize = OWNER + 2;
const SUFFIX: usize = OWNER + 3;
const PLACES: usize = OWNER + 4;
const CLIENTS: usize = OWNER + 5;
const PLACES_LEFT: usize = OWNER + 6;
const HOLDS: usize = OWNER + 7;
const LOAD: usize = OWNER + 8;

/// What an exclusive owner has in the last columns, as it must do without `lock_holders`.
const NO_HOLDERS: &str = "SELECT 0 AS holds,'' AS held_weight";

pub(super) struct Standing {
    pub key: HolderGroup,
    /// How long the lease's row stays marked as having a queue, if there is such a row.
    pub mark_left: Option<Duration>,
    /// The first live place, if that is ahead of the owner. Its time is the longest that a place
    /// ahead has left.
    pub head: Option<QueueHead>,
    /// It is one of the key's several holders already, as after a reply that was lost.
    holds: bool,
    ahead: Vec<PlacesAhead>,
}

/// The live places of one mode that are ahead of an owner.
struct PlacesAhead {
    mode: Mode,
    places: usize,
    clients: u32,
}

impl Statements {
    /// Selects what [`Standing::read_all`] reads, for owners of one class.
    pub(super) fn standings(self, items: &[AcquireItem]) -> String {
        let class = items[0].id.class();
        let askers = items.iter().map(|item| {
            // As many places as the owner's limit keep it out. It counts more only to pace itself.
            let limit = Load::of(item.id.mode()).limit;
            let most = if item.is_paced {
                FRONT as u64
            } else {
                limit.min(FRONT as u64)
            };
            [
                self.name(&item.id.name),
                self.owner(&item.id),
                most.to_string(),
            ]
        });
        match self.dialect {
            Dialect::MySql => join(
                askers.map(|asker| self.standing(class, asker)),
                " UNION ALL ",
            ),
            Dialect::Postgres => {
                let askers = commas(askers.map(|asker| format!("({})", asker.join(","))));
                let each = self.standing(class, ["asked", "asker", "most"].map(String::from));
                format!(
                    "SELECT standing.* FROM (VALUES {askers}) askers(asked,asker,most),\
                     LATERAL ({each}) standing"
                )
            }
        }
    }

    fn standing(self, class: Class, [name, owner, most]: [String; 3]) -> String {
        let (lease, now) = (LeaseRow::columns(self.dialect), self.dialect.now());
        let live = format!("lock_waiters WHERE name={name} AND expires_at>{now}");
        // An owner without a place stands behind all that have one.
        let joined = format!(
            "COALESCE((SELECT joined_at FROM lock_waiters WHERE name={name} AND owner={owner}),{})",
            i64::MAX
        );
        // The first comparison lets MySQL stop at the owner's place, which the second would not.
        let ahead = format!(
            "SELECT SUBSTR(owner,POSITION('.' IN CONCAT(owner,'.'))) AS suffix,\
             LEFT(owner,32) AS client,expires_at AS ends FROM {live} AND joined_at<={joined} \
             AND (joined_at,owner)<({joined},{owner}) ORDER BY joined_at,owner LIMIT {most}"
        );
        let holders = match class {
            Class::Several => self.load(&name, &owner),
            Class::Plain | Class::Leader => NO_HOLDERS.to_owned(),
        };
        format!(
            "SELECT {lease},{owner},GREATEST(queued_until,{now})-{now},\
             (SELECT owner FROM {live} ORDER BY joined_at,owner LIMIT 1),modes.*,held.* \
             FROM ({holders}) held LEFT JOIN lock_leases ON name={name} \
             LEFT JOIN (SELECT suffix,COUNT(*) AS places,COUNT(DISTINCT client) AS clients,\
             MAX(ends)-{now} AS longest FROM ({ahead}) ahead GROUP BY suffix) modes ON TRUE"
        )
    }
}

impl Standing {
    /// Gives the standings by owner.
    pub(super) fn read_all(rows: &[Row]) -> Result<HashMap<String, Self>, StoreError> {
        let mut all = HashMap::new();
        for row in rows {
            let entry = all.entry(row.text(OWNER).to_owned());
            let standing = entry.or_insert(Self::read(row)?);
            if row.text(PLACES).is_empty() {
                continue;
            }
            standing.ahead.push(PlacesAhead {
                mode: suffix::mode(row.text(SUFFIX)),
                places: row.number(PLACES)?,
                clients: row.number(CLIENTS)?,
            });
            let left = Duration::from_micros(row.number(PLACES_LEFT)?);
            let owner = row.text(HEAD).to_owned();
            let head = standing.head.get_or_insert(QueueHead { owner, left });
            head.left = head.left.max(left);
        }
        Ok(all)
    }

    fn read(row: &Row) -> Result<Self, StoreError> {
        let has_lease = !row.text(0).is_empty();
        let lease = has_lease.then(|| LeaseRow::read(row)).transpose()?;
        let is_ours = matches!(lease, Some(LeaseRow::Free | LeaseRow::Held(_)));
        let mark_left = is_ours.then(|| row.number(MARK_LEFT)).transpose()?;
        let mut key = HolderGroup::new(lease);
        if !row.text(LOAD).is_empty() {
            key.read_load(row, LOAD)?;
        }
        Ok(Self {
            key,
            mark_left: mark_left.map(Duration::from_micros),
            head: None,
            holds: row.text(HOLDS) == "1",
            ahead: Vec::new(),
        })
    }

    /// The lock as it concerns an owner of this mode, and the head of the queue if the waiters ahead
    /// leave the owner no room.
    pub(super) fn as_seen_by(&self, mode: Mode) -> (LeaseRow, Option<&QueueHead>) {
        if self.holds {
            return (LeaseRow::Free, None);
        }
        let ahead = self.ahead.iter();
        let ahead = ahead.flat_map(|ahead| repeat_n(ahead.mode, ahead.places));
        let is_next = ahead.clone().count() < FRONT && self.key.admits(mode, ahead);
        let head = self.head.as_ref().filter(|_| !is_next);
        (self.key.as_seen_by(mode), head)
    }

    pub(super) fn clients_ahead(&self) -> u32 {
        self.ahead.iter().map(|ahead| ahead.clients).sum()
    }

    /// About how many times the key must pass from client to client before it is this owner's turn.
    /// For example, ten permits of five take two turns, and readers take none.
    pub(super) fn turns_ahead(&self) -> f64 {
        let turns = self.ahead.iter().map(|ahead| {
            let Load { weight, limit } = Load::of(ahead.mode);
            f64::from(ahead.clients) * weight as f64 / limit as f64
        });
        turns.sum()
    }
}
