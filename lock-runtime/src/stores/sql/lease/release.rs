//! Giving up leases and places, and telling the next waiter.

use std::collections::{BTreeSet, HashSet};

use futures_util::future::join_all;

use super::batch::{Answers, ReleaseItem, per_class};
use super::locked::per_name;
use super::statements::Class;
use super::table::LeaseTable;
use crate::contract::{Release, Released, suffix};
use crate::mode::Mode;
use crate::stores::sql::dialect::{Dialect, commas};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{Fault, FaultKind, Lane, Permit, Reply, Script, Slot};

/// A release that has no answer yet, with the index of its request.
type PendingRelease = (usize, ReleaseItem);

impl LeaseTable {
    /// Calls `answer` with the requests that have been decided, until all have.
    pub(crate) async fn release(&self, requests: &[Release], answer: impl Fn(Answers<Released>)) {
        // A downgrade may be waiting for the table, and would get to the server before this release.
        if !self.has_holders.initialized() && requests.iter().any(|it| it.mode == Mode::Shared) {
            let _ = self.prepare_holders().await;
        }
        // An owner that failed to get `lock_holders` can have no more than a lease.
        let has_holders = self.has_holders.initialized();
        let item = |request: &Release| {
            let id = self.row_id(
                &request.key,
                request.owner,
                request.mode,
                request.value.as_deref(),
            );
            ReleaseItem {
                id: if has_holders { id } else { id.as_exclusive() },
                keep: request.keep,
                queued: self.places.lock().remove(&request.key, request.owner),
            }
        };
        let classes = per_class(requests.iter().map(item).enumerate(), |(_, item)| &item.id);
        join_all(classes.map(|group| self.release_alike(group, &answer))).await;
    }

    /// Answers releases that are all of one class.
    async fn release_alike(
        &self,
        mut open: Vec<PendingRelease>,
        answer: &impl Fn(Answers<Released>),
    ) {
        let batcher = &self.releases[&open[0].1.id.class()];
        // Only the engine may repeat a release that may have worked. A second copy finds the lock
        // freed by the first, and the engine must know not to take that for a loss.
        let mut attempt = self.attempt();
        attempt.resend = false;

        let mut locked = Vec::new();
        loop {
            locked.extend(open.extract_if(.., |(_, item)| self.locked.has(&item.id.name)));
            if open.is_empty() {
                break;
            }
            let free = |permit, items| self.free(permit, items);
            match batcher
                .submit(&self.pool, attempt, items(&open), free)
                .await
            {
                Err(fault) if fault.kind == FaultKind::Locked => {}
                freed => {
                    answer(answers(&open, freed.as_deref()));
                    break;
                }
            }
        }

        let alone = async |group: Vec<PendingRelease>| {
            let freed = match self.pool.permit(attempt.in_lane(Lane::LockedKey)).await {
                Ok(permit) => self.free(permit, items(&group)).await,
                Err(fault) => Err(fault),
            };
            answer(answers(&group, freed.as_ref()));
        };
        join_all(per_name(locked, |(_, item)| &item.id.name).map(alone)).await;
    }

    /// Gives the owners that held their key until now, without their suffixes.
    async fn free(
        &self,
        permit: Permit,
        items: Vec<ReleaseItem>,
    ) -> Result<HashSet<String>, Fault> {
        let ids: Vec<_> = items.iter().map(|item| &item.id).collect();
        let names: BTreeSet<_> = items.iter().map(|item| &item.id.name).collect();
        let queued: Vec<_> = items
            .iter()
            .filter(|item| item.queued)
            .map(|item| &item.id)
            .collect();
        let keeps: Vec<_> = items.iter().map(|item| (&item.id, item.keep)).collect();

        let mut script = self.script();
        if !queued.is_empty() {
            script.write_unsynced(&self.sql.leave(&queued));
        }
        if ids[0].class() == Class::Several {
            let held = script.atomically(|script| self.holders().release(script, &keeps));
            self.notify_heads(&mut script, &names);
            let reply = self.write(permit, &script, &names).await?;
            return Ok(owners(&reply, held));
        }

        let mut release = self.sql.release(&keeps);
        // For one lease, the count of rows says whether it was held.
        let holders = (ids.len() > 1).then(|| {
            let held = self.sql.held_by(&ids);
            script.plain(&format!("SELECT owner FROM lock_leases WHERE {held}"))
        });
        // A single release mostly has no waiter to notify, so it notifies in a second round trip,
        // and only if its row is marked as having a queue.
        let single_holder = ids.len() == 1 && queued.is_empty();
        if single_holder && self.dialect() == Dialect::Postgres {
            release += &format!(" RETURNING (queued_until>{})::int", self.dialect().now());
        }
        if single_holder && ids[0].class() == Class::Plain && items[0].keep.is_none() {
            script.recurs_for(&ids[0].name, &ids[0].owner);
        }
        let released = match ids[0].class() {
            // A script that fails for a locked row is sent again, so it must not have freed the lease.
            Class::Leader => script.atomically(|script| {
                let released = script.plain(&release);
                script.plain(&self.sql.delete("lock_holders", &self.sql.places_of(&ids)));
                released
            }),
            Class::Plain | Class::Several => script.write(&release),
        };
        if !single_holder {
            self.notify_heads(&mut script, &names);
        }

        let reply = self.write(permit, &script, &names).await?;
        if reply[released].rows.iter().any(|row| row.text(0) == "1") {
            let mut script = self.script();
            self.notify_heads(&mut script, &names);
            // If this fails, the waiter's next poll finds the lock free.
            let _ = self.pool.run(&script, self.attempt()).await;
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
            script.notify(&notify_owners(&self.sql.fronts(names, 1)));
        }
    }

    /// Has the database wake these owners. Says whether there are any, and it can.
    pub(super) fn notify(&self, script: &mut Script, owners: &[&str]) -> bool {
        if owners.is_empty() || self.dialect() != Dialect::Postgres {
            return false;
        }
        // An owner is sent as a name is, because text from the database must not become SQL.
        let owners = owners
            .iter()
            .map(|it| self.dialect().literal(&Name::new("", it)));
        script.notify(&notify_owners(&format!(
            "SELECT convert_from(id,'UTF8') AS owner FROM unnest(ARRAY[{}]) id",
            commas(owners)
        )));
        true
    }
}

/// The owners that these statements selected, without their suffixes.
fn owners(reply: &Reply, slots: impl IntoIterator<Item = Slot>) -> HashSet<String> {
    let rows = slots.into_iter().flat_map(|slot| &reply[slot].rows);
    rows.map(|row| suffix::split(row.text(0)).0.to_owned())
        .collect()
}

/// A statement that wakes the `owner` of each row of a query. It passes over an owner that is no id of
/// ours, and so may be too long for a notification.
fn notify_owners(query: &str) -> String {
    format!(
        "SELECT count(pg_notify('lock_'||left(owner,32),owner)) FROM ({query}) owners \
         WHERE octet_length(owner)<=LEAST(length(owner),128)"
    )
}

fn items(group: &[PendingRelease]) -> Vec<ReleaseItem> {
    group.iter().map(|(_, item)| item.clone()).collect()
}

fn answers(group: &[PendingRelease], freed: Result<&HashSet<String>, &Fault>) -> Answers<Released> {
    let answer = |item: &ReleaseItem| match freed {
        Ok(freed) if freed.contains(suffix::split(&item.id.owner).0) => Ok(Released::Freed),
        Ok(_) => Ok(Released::NotOwner),
        Err(fault) => Err(fault.error.clone()),
    };
    group
        .iter()
        .map(|(index, item)| (*index, answer(item)))
        .collect()
}
