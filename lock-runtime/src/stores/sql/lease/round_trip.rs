//! One round trip, for all the acquires that need the same kind next.

use std::collections::{BTreeSet, HashSet};

use super::batch::{AcquireItem, RowsRead};
use super::holders::{FRONT, HolderGroup, read_groups, read_holders};
use super::lease_row::{LeaseRow, QueueHead, by_name};
use super::plan::RoundTrip;
use super::statements::{Class, QueueCheck, RowId, Statements, group_by, names_of};
use super::table::LeaseTable;
use crate::stores::sql::wire::{Durability, Fault, Permit, Script};

impl LeaseTable {
    pub(super) async fn round_trip(
        &self,
        trip: RoundTrip,
        permit: Permit,
        items: Vec<AcquireItem>,
    ) -> Result<RowsRead, Fault> {
        let ids: Vec<_> = items.iter().map(|item| &item.id).collect();
        let (names, class) = (names_of(&ids), ids[0].class());
        let (mut script, mut sql) = (Script::new(), self.sql);
        if let (Class::Plain, RoundTrip::Take(_), [only]) = (class, trip, &*items)
            && only.others.is_empty()
        {
            sql = sql.bind(&mut script, &only.id);
        }
        match trip {
            RoundTrip::Read => {}
            RoundTrip::Take(check) => self.take(&mut script, sql, &items, check),
            RoundTrip::RaiseToken => {
                let floor = items.iter().map(|item| item.floor).max().unwrap_or(0);
                script.write(Durability::Confirmed, sql.raise_tokens(&ids, floor));
            }
            RoundTrip::Join => {
                // The place and the mark are committed before the lock is read. So either a release
                // sees them and wakes this owner, or the read sees that the lock is free.
                let places = items.iter().map(|item| (&item.id, item.place_lease));
                script.write(Durability::Unsynced, sql.join(&places.collect::<Vec<_>>()));
            }
        }
        // Mark each key on which we now have a place, and extend the places whose heartbeat is due.
        let has_heartbeat = |item: &&AcquireItem| !item.others.is_empty();
        let has_place = |item: &&AcquireItem| trip == RoundTrip::Join || has_heartbeat(item);
        let with_places = items.iter().filter(has_place);
        let with_places: BTreeSet<_> = with_places.map(|item| &item.id.name).collect();
        if !with_places.is_empty() {
            script.write(Durability::Unsynced, sql.mark_queued(&with_places));
        }
        let mut kept = Vec::new();
        for (lease, due) in group_by(items.iter().filter(has_heartbeat), |item| item.place_lease) {
            let ids: BTreeSet<_> = due.iter().flat_map(|item| &item.others).collect();
            let ids: Vec<_> = ids.into_iter().collect();
            let keep = script.write(Durability::Unsynced, sql.keep_places(&ids, lease));
            kept.push((keep, ids));
        }
        let records = script.add(sql.select(&names));
        let groups = (class == Class::Several).then(|| {
            let holders = script.add(sql.select_holders(&ids));
            let loads = script.add(sql.select_loads(&names));
            (holders, loads, script.add(sql.fronts(&names, FRONT)))
        });
        let needs_heads = trip.reads_head() && groups.is_none();
        let heads = needs_heads.then(|| script.add(sql.fronts(&names, 1)));

        let reply = match trip {
            RoundTrip::Read => permit.run(&script).await?,
            _ => self.write(permit, &script, &names).await?,
        };
        for (kept, ids) in kept {
            if reply[kept].matched < ids.len() as u64 {
                self.wake_those_without_place(&ids).await;
            }
        }
        let mut read = RowsRead {
            records: by_name(&reply[records].rows, LeaseRow::read)?,
            ..RowsRead::default()
        };
        if let Some(heads) = heads {
            read.heads = by_name(&reply[heads].rows, QueueHead::read)?;
        }
        if let Some((holders, loads, fronts)) = groups {
            read.holders = read_holders(&reply[holders])?;
            read.groups = read_groups(&names, &read.records, &reply[loads], &reply[fronts])?;
            self.wake_admitted(trip, read.groups.values()).await;
        }
        Ok(read)
    }

    /// Adds the writes of a take, for owners of one class.
    fn take(&self, script: &mut Script, sql: Statements, items: &[AcquireItem], check: QueueCheck) {
        let (class, holder) = (items[0].id.class(), &self.holder);
        if class == Class::Leader {
            let values = items
                .iter()
                .filter_map(|item| Some((&item.id, (item.value.as_deref()?, item.wanted.lease))));
            let announce = sql.announce(values.collect(), holder);
            script.write(Durability::Unsynced, announce);
        }
        let asked: Vec<_> = items.iter().map(|item| (&item.id, item.wanted)).collect();
        let granted_in = script.transaction(Durability::Confirmed, |script| {
            if class == Class::Several {
                sql.take_holders(script, &asked, holder, check);
                return "lock_holders";
            }
            script.add(sql.take(&asked, holder, check));
            "lock_leases"
        });
        let queued = items.iter().filter(|item| item.queued);
        let queued: Vec<_> = queued.map(|item| &item.id).collect();
        if !queued.is_empty() {
            let leave = sql.leave_if_granted(&queued, granted_in);
            script.write(Durability::Unsynced, leave);
        }
    }

    /// Wakes the waiters whose turn has come.
    ///
    /// For example, a writer leaves, and readers of three clients are next. Its release notifies only
    /// the first reader. When that one takes the lock, its client wakes its own other readers, and
    /// notifies one reader of each other client. Those clients then wake the rest of theirs.
    async fn wake_admitted(&self, trip: RoundTrip, groups: impl Iterator<Item = &HolderGroup>) {
        let mut others = Vec::new();
        for group in groups {
            let mut clients = HashSet::new();
            for id in group.admitted() {
                match self.context.own_owner(id) {
                    Some(owner) => self.context.wake(owner),
                    None if clients.insert(id.split('-').next()) => others.push(id),
                    None => {}
                }
            }
        }
        let mut script = Script::new();
        if matches!(trip, RoundTrip::Take(_)) && self.notify(&mut script, &others) {
            // If this fails, their next polls let them in.
            let _ = self.run(&script).await;
        }
    }

    /// Wakes each of these owners whose place was swept, so that it queues again.
    async fn wake_those_without_place(&self, ids: &[&RowId]) {
        let own = self.sql.places_of(ids);
        let sql = format!("SELECT owner FROM lock_waiters WHERE {own}");
        // If this fails, the next heartbeat tries again.
        let Ok(found) = self.query(&sql).await else {
            return;
        };
        let found: HashSet<_> = found.iter().map(|row| row.text(0)).collect();
        let lost = ids.iter().filter(|id| !found.contains(&*id.owner));
        // The oldest owner is woken first, so that they keep their order.
        let lost = lost.filter_map(|id| self.context.own_owner(&id.owner));
        for owner in lost.collect::<BTreeSet<_>>() {
            self.context.wake(owner);
        }
    }
}
