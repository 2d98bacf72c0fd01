//! The keys whose rows another transaction has locked.
//!
//! A statement that meets such a row waits for a second, and then fails for its whole batch. The
//! client finds out which keys are at fault, and repeats the batch without them. From then on, their
//! writes go one key at a time, in a lane of their own, until one finds the rows free.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::record::by_name;
use super::table::LeaseTable;
use crate::contract::StoreError;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{
    Attempt, Fault, FaultKind, Lane, Permit, Reply, Script, after_sending,
};

/// How long a key counts as locked after the last write that found it so.
const REMEMBER: Duration = Duration::from_secs(30);

/// With the time of that write.
#[derive(Default)]
pub(super) struct LockedKeys(Mutex<HashMap<Name, Instant>>);

impl LockedKeys {
    pub(super) fn has(&self, name: &Name) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(super) fn add(&self, name: &Name) {
        self.0.lock().insert(name.clone(), Instant::now());
    }

    pub(super) fn remove(&self, name: &Name) {
        self.0.lock().remove(name);
    }

    pub(super) fn forget_old(&self) {
        self.0.lock().retain(|_, seen| seen.elapsed() < REMEMBER);
    }
}

impl LeaseTable {
    /// Runs a script that writes the rows of these names, and notes which of them are locked. If it
    /// fails with [`FaultKind::Locked`], at least one is, and it can be repeated for the rest.
    pub(super) async fn write(
        &self,
        permit: Permit,
        script: &Script,
        names: &BTreeSet<&Name>,
    ) -> Result<Reply, Fault> {
        let attempt = permit.attempt();
        let outcome = permit.run(script).await;
        let is_locked = matches!(&outcome, Err(fault) if fault.kind == FaultKind::Locked);
        match (attempt.lane(), is_locked) {
            (Lane::LockedKey, true) => names.iter().for_each(|name| self.locked.add(name)),
            // The write may have needed only one of the key's rows.
            (Lane::LockedKey, false) if outcome.is_ok() => {
                if (self.find_locked(names, attempt).await).is_ok_and(|locked| locked.is_empty()) {
                    names.iter().for_each(|name| self.locked.remove(name));
                }
            }
            (_, true) => {
                // This fails if a whole table is locked. No key is at fault then.
                let locked = self.find_locked(names, attempt).await?;
                locked.iter().for_each(|name| self.locked.add(name));
                // A row that is not yet committed can't be seen, so each key is tried alone.
                if locked.is_empty() {
                    names.iter().for_each(|name| self.locked.add(name));
                }
            }
            (_, false) => {}
        }
        outcome
    }

    /// Those of the names that have a row which can be read, but not locked.
    async fn find_locked(
        &self,
        names: &BTreeSet<&Name>,
        attempt: Attempt,
    ) -> Result<Vec<Name>, StoreError> {
        let dialect = self.dialect();
        let (hex, among) = (dialect.hex_name(), dialect.among(names.iter().copied()));
        let mut script = self.script();
        let counts = ["lock_leases", "lock_waiters"].map(|table| {
            let rows = format!("SELECT name FROM {} WHERE {among}", dialect.by_key(table));
            let unlocked = dialect.skip_locked(&rows);
            let count = |rows| format!("SELECT {hex},COUNT(*) FROM ({rows}) r GROUP BY name");
            (
                script.plain(&count(rows)),
                script.write_unsynced(&count(unlocked)),
            )
        });
        let attempt = attempt.in_lane(Lane::Call);
        let reply = self.pool.run(&script, attempt).await;
        let reply = reply.map_err(after_sending)?;
        let mut locked = Vec::new();
        for (all, unlocked) in counts {
            let read = |slot| by_name(&reply[slot], |row| row.number::<u64>(1));
            let unlocked = read(unlocked)?;
            let has_fewer =
                |(name, all): &(Name, u64)| unlocked.get(name).is_none_or(|it| it < all);
            locked.extend(
                read(all)?
                    .into_iter()
                    .filter(has_fewer)
                    .map(|(name, _)| name),
            );
        }
        Ok(locked)
    }
}

/// Groups items by their names, and keeps their order within each group.
pub(super) fn per_name<T>(
    items: Vec<T>,
    name: impl Fn(&T) -> &Name,
) -> impl Iterator<Item = Vec<T>> {
    let mut groups = BTreeMap::<Name, Vec<T>>::new();
    for item in items {
        groups.entry(name(&item).clone()).or_default().push(item);
    }
    groups.into_values()
}
