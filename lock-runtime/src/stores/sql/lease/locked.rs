//! Writing to keys whose rows another transaction may have locked.
//!
//! A statement that meets such a row waits for a second, and then fails for its whole batch. The
//! client finds out which keys are at fault, and repeats the batch without them. From then on, their
//! writes go one key at a time, in a lane of their own, until one finds the rows free.

use std::collections::BTreeSet;

use super::lease_row::by_name;
use super::table::LeaseTable;
use crate::contract::StoreError;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{
    Durability, Fault, FaultKind, Lane, Permit, Reply, Script, SendOptions, StatementId,
    after_sending,
};

impl LeaseTable {
    /// Runs a script that writes the rows of these names, and notes which of them are locked. If it
    /// fails with [`FaultKind::Locked`], at least one is, and it can be repeated for the rest.
    pub(super) async fn write(
        &self,
        permit: Permit,
        script: &Script,
        names: &BTreeSet<&Name>,
    ) -> Result<Reply, Fault> {
        let options = permit.options;
        let outcome = permit.run(script).await;
        let is_locked = matches!(&outcome, Err(fault) if fault.kind == FaultKind::Locked);
        match (options.lane, is_locked) {
            (Lane::LockedKey, true) => names.iter().for_each(|name| self.locked.add(name)),
            // A release may succeed while the key's row in `lock_waiters` is still locked.
            (Lane::LockedKey, false) if outcome.is_ok() => {
                let locked = self.find_locked(names, options).await;
                if locked.is_ok_and(|locked| locked.is_empty()) {
                    names.iter().for_each(|name| self.locked.remove(name));
                }
            }
            (_, true) => {
                // This fails if a whole table is locked. No key is at fault then.
                let locked = self.find_locked(names, options).await?;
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
        options: SendOptions,
    ) -> Result<Vec<Name>, StoreError> {
        let dialect = self.dialect();
        let (hex, among) = (dialect.hex_name(), self.sql.among(names));
        let mut script = Script::new();
        let counts = ["lock_leases", "lock_waiters"].map(|table| {
            let rows = format!("SELECT name FROM {} WHERE {among}", dialect.by_key(table));
            let unlocked = dialect.skip_locked(&rows);
            let count = |rows| format!("SELECT {hex},COUNT(*) FROM ({rows}) r GROUP BY name");
            let all = script.add(count(rows));
            (all, script.write(Durability::Unsynced, count(unlocked)))
        });
        let options = options.in_lane(Lane::Call);
        let reply = self.pool.run(&script, options).await;
        let reply = reply.map_err(after_sending)?;
        let mut locked = Vec::new();
        for (all, unlocked) in counts {
            let read = |id: StatementId| by_name(&reply[id].rows, |row| row.number::<u64>(1));
            let unlocked = read(unlocked)?;
            let mut all = read(all)?;
            all.retain(|name, rows| unlocked.get(name).is_none_or(|free| free < rows));
            locked.extend(all.into_keys());
        }
        Ok(locked)
    }
}
