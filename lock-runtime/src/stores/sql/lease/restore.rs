//! Making the tables again after one has vanished.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::table::LeaseTable;
use crate::stores::sql::schema::HOLDERS;
use crate::stores::sql::wire::{Durability, Fault, Script};

/// How long a table is left missing. That is longer than the pause between two sweeps, so every
/// running client notices. It also lets a restore from a dump make the table that it has just dropped.
const LEAVE_MISSING: Duration = Duration::from_secs(3);

impl LeaseTable {
    /// Says whether the tables are there, after trying to make them if that is due.
    pub(crate) async fn ensure_tables(&self) -> bool {
        let vanished = &self.pool.endpoint.vanished;
        let Some(missing_for) = vanished.missing_for() else {
            return true;
        };
        if missing_for >= LEAVE_MISSING {
            vanished.note_attempt(self.in_time(self.restore()).await);
        }
        vanished.missing_for().is_none()
    }

    async fn restore(&self) -> Result<(), Fault> {
        self.prepare_tables().await?;
        if self.has_holders.initialized() {
            self.schema().prepare(HOLDERS).await?;
        }
        // New tokens come from the clock, which the old ones may have been ahead of.
        let mut script = Script::new();
        let floor = self.highest_token.load(Ordering::Relaxed);
        script.write(Durability::Synced, self.write_floor(floor));
        self.run_in_time(&script).await?;
        crate::report::warning(
            "a lock table had vanished, with any locks in it, and is there again".to_owned(),
        );
        Ok(())
    }
}
