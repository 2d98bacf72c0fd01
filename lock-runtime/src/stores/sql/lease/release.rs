//! Giving up leases and places, and telling the next waiter.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::join_all;

use super::batch::{Answers, ReleaseItem};
use super::statements::{Class, group_by, names_of};
use super::table::LeaseTable;
use crate::contract::{Release, Released, suffix};
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{
    Durability, Fault, FaultKind, Lane, Permit, Reply, Script, StatementId,
};

impl LeaseTable {
    /// Calls `answer` with the requests that have been decided, until all have.
    pub(crate) async fn release(&self, requests: &[Release], answer: impl Fn(Answers<Released>)) {
        // A downgrade may still be waiting for `lock_holders` to be made. It would then reach the server
        // before this release, and leave a reader's row behind. So the release waits for the table too.
        let has_reader = || requests.iter().any(|request| request.mode == Mode::Shared);
        if !self.has_holders.initialized() && has_reader() {
            let _ = self.prepare_holders().await;
        }
        // An owner that failed to get `lock_holders` can have no more than a lease.
        let has_holders = self.has_holders.initialized();
        let item = |(index, request): (usize, &Release)| {
            let id = self.row_id(&request.key, request.owner, request.mode, &request.value);
            ReleaseItem {
                index,
                id: if has_holders { id } else { id.as_exclusive() },
                keep: request.keep,
                queued: self.places.lock().remove(&request.key, request.owner),
            }
        };
        let items = requests.iter().enumerate().map(item);
        let classes = group_by(items, |item| item.id.class()).into_values();
        join_all(classes.map(|group| self.release_alike(group, &answer))).await;
    }

    /// Answers releases that are all of one class.
    async fn release_alike(&self, mut open: Vec<ReleaseItem>, answer: &impl Fn(Answers<Released>)) {
        // Only the engine may repeat a release that may have worked. A second copy finds the lock
        // freed by the first, and the engine must know not to take that for a loss.
        let mut options = self.options();
        options.resend = false;

        let send = async |items: &[ReleaseItem], lane| {
            let free = |permit, items| self.free(permit, items);
            let (options, batch) = (options.in_lane(lane), (items[0].id.class(), items.to_vec()));
            self.releases.submit(&self.pool, options, batch, free).await
        };
        let mut locked = Vec::new();
        loop {
            locked.extend(open.extract_if(.., |item| self.locked.has(&item.id.name)));
            if open.is_empty() {
                break;
            }
            match send(&open, Lane::Call).await {
                // The keys at fault are known by now, so the next try goes without them.
                Err(fault) if fault.kind == FaultKind::Locked => {}
                freed => break answer(answers(&open, freed.as_deref())),
            }
        }

        let alone = async |group: Vec<ReleaseItem>| {
            let freed = send(&group, Lane::LockedKey).await;
            answer(answers(&group, freed.as_deref()));
        };
        let keys = group_by(locked, |item| item.id.name.clone()).into_values();
        join_all(keys.map(alone)).await;
    }

    /// One round trip. It gives the owners that held their key until now, without their suffixes.
    async fn free(
        &self,
        permit: Permit,
        items: Vec<ReleaseItem>,
    ) -> Result<HashSet<String>, Fault> {
        let ids: Vec<_> = items.iter().map(|item| &item.id).collect();
        let names = names_of(&ids);
        let queued = items.iter().filter(|item| item.queued);
        let queued: Vec<_> = queued.map(|item| &item.id).collect();
        let keeps: Vec<_> = items.iter().map(|item| (&item.id, item.keep)).collect();

        let mut script = Script::new();
        if !queued.is_empty() {
            script.write(Durability::Unsynced, self.sql.leave(&queued));
        }
        if ids[0].class() == Class::Several {
            let release = |script: &mut Script| self.sql.release_holders(script, &keeps);
            let held = script.transaction(Durability::Synced, release);
            self.notify_heads(&mut script, &names);
            let reply = self.write(permit, &script, &names).await?;
            return Ok(owners(&reply, held));
        }

        // A single release mostly has no waiter to notify, so it notifies in a second round trip,
        // and only if its row is marked as having a queue.
        let single_holder = ids.len() == 1 && queued.is_empty();
        let mut sql = self.sql;
        if single_holder && ids[0].class() == Class::Plain && items[0].keep.is_none() {
            sql = sql.bind(&mut script, ids[0]);
        }
        let mut release = sql.release(&keeps);
        if single_holder && sql.dialect == Dialect::Postgres {
            release += &format!(" RETURNING (queued_until>{})::int", sql.dialect.now());
        }
        // For one lease, the count of rows says whether it was held.
        let holders = (ids.len() > 1).then(|| script.add(sql.select_holding(&ids)));
        // A script that fails on a locked row is sent again. So a leader's lease and its value go in
        // one transaction, or the second copy would find the lease freed, and report it lost.
        let released = script.transaction(Durability::Synced, |script| {
            let released = script.add(release);
            if ids[0].class() == Class::Leader {
                script.add(sql.delete("lock_holders", &sql.places_of(&ids)));
            }
            released
        });
        if !single_holder {
            self.notify_heads(&mut script, &names);
        }

        let reply = self.write(permit, &script, &names).await?;
        if reply[released].value() == "1" {
            let mut script = Script::new();
            self.notify_heads(&mut script, &names);
            // If this fails, the waiter's next poll finds the lock free.
            let _ = self.run(&script).await;
        }
        Ok(match holders {
            Some(holders) => owners(&reply, [holders]),
            None if reply[released].matched == 0 => HashSet::new(),
            None => ids.iter().map(|id| id.as_exclusive().owner).collect(),
        })
    }

    /// Has the database wake the first live waiter for each of these locks, if it can.
    pub(super) fn notify_heads(&self, script: &mut Script, names: &BTreeSet<&Name>) {
        if self.dialect() == Dialect::Postgres {
            script.notify(notify_owners(&self.sql.fronts(names, 1)));
        }
    }

    /// Has the database wake these owners. Says whether there are any, and it can.
    pub(super) fn notify(&self, script: &mut Script, owners: &[&str]) -> bool {
        if owners.is_empty() || self.dialect() != Dialect::Postgres {
            return false;
        }
        // An owner is sent as a name is, because text from the database must not become SQL.
        let literal = |owner: &&str| self.dialect().literal(&Name::new("", owner));
        script.notify(notify_owners(&format!(
            "SELECT convert_from(id,'UTF8') AS owner FROM unnest(ARRAY[{}]) id",
            commas(owners.iter().map(literal))
        )));
        true
    }
}

/// The owners that these statements selected, without their suffixes.
fn owners(reply: &Reply, selects: impl IntoIterator<Item = StatementId>) -> HashSet<String> {
    let rows = selects.into_iter().flat_map(|id| &reply[id].rows);
    rows.map(|row| suffix::split(row.text(0)).0.to_owned())
        .collect()
}

/// A statement that wakes the `owner` of each row of a query. It passes over an owner that is too long
/// or not ASCII. No client writes such a one, and `pg_notify` could fail the whole script for it.
fn notify_owners(query: &str) -> String {
    format!(
        "SELECT count(pg_notify('lock_'||left(owner,32),owner)) FROM ({query}) owners \
         WHERE octet_length(owner)<=LEAST(length(owner),128)"
    )
}

fn answers(group: &[ReleaseItem], freed: Result<&HashSet<String>, &Fault>) -> Answers<Released> {
    let answer = |item: &ReleaseItem| match freed {
        Ok(freed) if freed.contains(suffix::split(&item.id.owner).0) => Ok(Released::Freed),
        Ok(_) => Ok(Released::NotOwner),
        Err(fault) => Err(fault.error.clone()),
    };
    let answers = group.iter().map(|item| (item.index, answer(item)));
    answers.collect()
}
