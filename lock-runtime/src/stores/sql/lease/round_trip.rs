//! One round trip, for all the acquires that need the same kind next.

use std::collections::{BTreeSet, HashSet};

use super::batch::{AcquireItem, RowsRead};
use super::holders::{read_groups, read_holders};
use super::lease_row::{LeaseRow, by_name};
use super::plan::RoundTrip;
use super::standing::Standing;
use super::statements::{Class, KeptPlaces, QueueCheck, RowId, Statements, names_of};
use super::table::LeaseTable;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{Durability, Fault, Permit, Script, SendOptions, after_sending};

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
        if let [only] = &*items
            && only.kept.iter().all(|id| *id == only.id)
            && (trip.reads_head() || class == Class::Plain && trip != RoundTrip::RaiseToken)
        {
            sql = sql.bind(&mut script, &only.id);
        }
        match trip {
            RoundTrip::Read | RoundTrip::Heartbeat => {
                script.is_routine = items.iter().all(|item| item.queued);
            }
            RoundTrip::Take(check) => self.take(&mut script, sql, &items, check),
            RoundTrip::RaiseToken => {
                let floor = items.iter().map(|item| item.floor).max().unwrap_or(0);
                script.write(Durability::Confirmed, sql.raise_tokens(&ids, floor));
            }
            RoundTrip::Join | RoundTrip::Rejoin => {
                let places = items.iter().map(|item| (&item.id, item.place_lease));
                script.write(Durability::Unsynced, sql.join(&places.collect::<Vec<_>>()));
            }
        }

        let mut kept = KeptPlaces::new();
        for item in &items {
            kept.extend(item.kept.iter().map(|id| (id, item.place_lease)));
        }
        // PostgreSQL can extend the places in the statement that reads.
        let keeps_as_it_reads =
            !kept.is_empty() && trip == RoundTrip::Heartbeat && sql.dialect == Dialect::Postgres;
        let keeps_first = !kept.is_empty() && !keeps_as_it_reads;
        let keep = keeps_first.then(|| script.write(Durability::Unsynced, sql.keep_places(&kept)));
        // A new place and its mark are committed before the lock is read. So either a release sees
        // them and wakes the owner, or the read sees that the lock is free.
        let marks = |item: &&AcquireItem| match trip {
            RoundTrip::Take(_) => !item.kept.is_empty(),
            _ => trip == RoundTrip::Join,
        };
        let marked = items.iter().filter(marks);
        if let Some(lasting) = marked.clone().map(|item| item.place_lease).max() {
            let marked = marked.map(|item| &item.id.name).collect();
            script.write(Durability::Unsynced, sql.mark_queued(&marked, lasting));
        }
        let records = script.add(match trip {
            _ if keeps_as_it_reads => sql.keep_places_and(&kept, &sql.standings(&items)),
            _ if trip.reads_head() => sql.standings(&items),
            _ => sql.select(&names),
        });
        let several = (class == Class::Several && !trip.reads_head()).then(|| {
            let holders = script.add(sql.select_holders(&ids));
            (holders, script.add(sql.select_loads(&names)))
        });

        let options = permit.options;
        let reply = match trip {
            RoundTrip::Read => permit.run(&script).await?,
            _ => self.write(permit, &script, &names).await?,
        };
        let records = &reply[records].rows;
        let mut read = RowsRead::default();
        if trip.reads_head() {
            read.standings = Standing::read_all(records)?;
        } else {
            let mut loads = &[][..];
            if let Some((holders, of_keys)) = several {
                (read.holders, loads) = (read_holders(&reply[holders])?, &reply[of_keys].rows);
            }
            read.groups = read_groups(&names, by_name(records, LeaseRow::read)?, loads)?;
        }
        if matches!(trip, RoundTrip::Heartbeat | RoundTrip::Rejoin) {
            self.extend_marks(&items, &read, options).await?;
        }
        let found = match (keep, records.first()) {
            (Some(keep), _) => reply[keep].matched,
            (None, Some(row)) if keeps_as_it_reads => row.number(row.last_column())?,
            (None, _) => 0,
        };
        if found < kept.len() as u64 {
            let ids: Vec<_> = kept.into_keys().collect();
            self.wake_those_without_place(&ids).await;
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

    /// Extends the marks that would end before the places that have just been written. Mostly
    /// none would, so waiters leave the lease's row to its holders.
    async fn extend_marks(
        &self,
        items: &[AcquireItem],
        read: &RowsRead,
        options: SendOptions,
    ) -> Result<(), Fault> {
        let ends_too_soon = |item: &&AcquireItem| {
            let standing = read.standings.get(&item.id.owner);
            let left = standing.and_then(|standing| standing.mark_left);
            left.is_some_and(|left| left < item.place_lease)
        };
        let due = items.iter().filter(ends_too_soon);
        let Some(lasting) = due.clone().map(|item| item.mark_lease).max() else {
            return Ok(());
        };
        let (names, mut script) = (due.map(|item| &item.id.name).collect(), Script::new());
        script.is_routine = true;
        script.write(Durability::Unsynced, self.sql.mark_queued(&names, lasting));
        let permit = self.pool.permit(options).await;
        let permit = permit.map_err(after_sending)?;
        self.write(permit, &script, &names).await.map(drop)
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
        let lost = lost.filter_map(|id| self.context.own_owner(&id.owner));
        let lost: BTreeSet<_> = lost.collect();
        self.places.lock().note_missing(&lost);
        // The oldest owner is woken first, so that they keep their order.
        for owner in lost {
            self.context.wake(owner);
        }
    }
}
