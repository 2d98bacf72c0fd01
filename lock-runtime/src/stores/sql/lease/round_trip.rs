//! One round trip, for all the acquires that need the same kind next.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::batch::{AcquireItem, Snapshot};
use super::holders::{Group, GroupQuery};
use super::plan::RoundTrip;
use super::record::{Head, Record, by_name};
use super::statements::{Class, QueueCheck, RowId};
use super::table::LeaseTable;
use crate::stores::sql::wire::{Fault, Permit, Script};

impl LeaseTable {
    pub(super) async fn round_trip(
        &self,
        trip: RoundTrip,
        permit: Permit,
        items: Vec<AcquireItem>,
    ) -> Result<Snapshot, Fault> {
        let names: BTreeSet<_> = items.iter().map(|item| &item.id.name).collect();
        let ids: Vec<_> = items.iter().map(|item| &item.id).collect();
        let (class, mut script) = (ids[0].class(), self.script());
        match trip {
            RoundTrip::Read => {}
            RoundTrip::Take(check) => self.take(&mut script, class, &items, check),
            RoundTrip::RaiseToken => {
                let floor = items.iter().map(|item| item.floor).max().unwrap_or(0);
                script.write_confirmed(&self.sql.raise_tokens(&ids, floor));
            }
            RoundTrip::Join => {
                // The place and the mark are committed before the lock is read. So either a release
                // sees them and wakes this owner, or the read sees that the lock is free.
                let places = items.iter().map(|item| (&item.id, item.place_lease));
                script.write_unsynced(&self.sql.join(&Vec::from_iter(places)));
            }
        }
        let mut others = BTreeMap::<_, BTreeSet<_>>::new();
        for item in items.iter().filter(|item| !item.others.is_empty()) {
            others
                .entry(item.place_lease)
                .or_default()
                .extend(&item.others);
        }
        let with_places = items
            .iter()
            .filter(|item| trip == RoundTrip::Join || !item.others.is_empty());
        let with_places: BTreeSet<_> = with_places.map(|item| &item.id.name).collect();
        if !with_places.is_empty() {
            script.write_unsynced(&self.sql.mark_queued(&with_places));
        }
        let keep = |(lease, ids)| {
            let ids = Vec::from_iter(ids);
            (
                script.write_unsynced(&self.sql.keep_places(&ids, lease)),
                ids,
            )
        };
        let kept: Vec<_> = others.into_iter().map(keep).collect();
        if let (Class::Plain, RoundTrip::Take(_), [only]) = (class, trip, &*items)
            && only.others.is_empty()
        {
            script.recurs_for(&only.id.name, &only.id.owner);
        }
        let records = script.plain(&Record::select(self.dialect(), names.iter().copied()));
        let groups = (class == Class::Several)
            .then(|| GroupQuery::add_to(&mut script, self.holders(), &ids));
        let heads = (trip.reads_head() && groups.is_none())
            .then(|| script.plain(&self.sql.fronts(&names, 1)));

        let reply = match trip {
            RoundTrip::Read => permit.run(&script).await?,
            _ => self.write(permit, &script, &names).await?,
        };
        for (kept, ids) in kept {
            if reply[kept].matched < ids.len() as u64 {
                self.wake_those_without_place(&ids).await;
            }
        }
        let heads = heads.map(|heads| by_name(&reply[heads], Head::read));
        let records = by_name(&reply[records], Record::read)?;
        let groups = groups.map(|groups| groups.read(&reply, &names, &records));
        let groups = groups.transpose()?.unwrap_or_default();
        self.wake_admitted(trip, groups.values()).await;
        Ok(Snapshot {
            records,
            heads: heads.transpose()?.unwrap_or_default(),
            groups,
        })
    }

    /// Adds the writes of a take, for owners of one class.
    fn take(&self, script: &mut Script, class: Class, items: &[AcquireItem], check: QueueCheck) {
        if class == Class::Leader {
            let values = (items.iter())
                .filter_map(|item| Some((&item.id, item.value.as_deref()?, item.wanted.lease)));
            script.write_unsynced(
                &self
                    .holders()
                    .announce(&Vec::from_iter(values), &self.holder),
            );
        }
        let granted_in = if class == Class::Several {
            let asked = Vec::from_iter(items.iter().map(|item| (&item.id, item.wanted.lease)));
            script.atomically(|script| {
                self.holders().take(script, &asked, &self.holder, check);
                script.confirm_commit();
            });
            "lock_holders"
        } else {
            let asked = Vec::from_iter(items.iter().map(|item| (&item.id, item.wanted)));
            script.write_confirmed(&self.sql.take(&asked, &self.holder, check));
            "lock_leases"
        };
        let queued = Vec::from_iter(items.iter().filter(|it| it.queued).map(|it| &it.id));
        if !queued.is_empty() {
            script.write_unsynced(&self.sql.leave_if_granted(&queued, granted_in));
        }
    }

    /// Wakes the waiters whose turn has come. A release notifies only the first, so an owner that
    /// has taken its turn tells the other clients, each of which then wakes the rest of its own.
    async fn wake_admitted(&self, trip: RoundTrip, groups: impl Iterator<Item = &Group>) {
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
        let mut script = self.script();
        if matches!(trip, RoundTrip::Take(_)) && self.notify(&mut script, &others) {
            // If this fails, their next polls let them in.
            let _ = self.pool.run(&script, self.attempt()).await;
        }
    }

    /// Wakes each of these owners whose place was swept, so that it queues again.
    async fn wake_those_without_place(&self, ids: &[&RowId]) {
        let mut script = self.script();
        let found = script.plain(&self.sql.owners_with_place(ids));
        // If this fails, the next heartbeat tries again.
        let Ok(reply) = self.pool.run(&script, self.attempt()).await else {
            return;
        };
        let found: HashSet<_> = reply[found].rows.iter().map(|row| row.text(0)).collect();
        let lost = ids.iter().filter(|id| !found.contains(&*id.owner));
        // The oldest owner is woken first, so that they keep their order.
        let lost: BTreeSet<_> = lost
            .filter_map(|id| self.context.own_owner(&id.owner))
            .collect();
        for owner in lost {
            self.context.wake(owner);
        }
    }
}
