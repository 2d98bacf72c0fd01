//! What row mode adds to the sweep, to a forced release and to `diagnose`.

use super::locks::RowLocks;
use super::row_lock::label;
use crate::contract::StoreError;
use crate::key::Key;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{Durability, FaultKind, Script};

impl RowLocks {
    /// Deletes the rows that have no lease, and that nobody has locked.
    pub(crate) async fn sweep(&self, pages: usize) -> Result<(), StoreError> {
        let without_lease = "0 FROM lock_rows WHERE format=1 \
            AND NOT EXISTS (SELECT 1 FROM lock_leases l WHERE l.name=lock_rows.name)";
        let delete = |script: &mut Script, names: String, _| {
            let filter = format!("{names} AND format=1");
            let delete = Dialect::MySql.delete_unlocked("lock_rows", &["name"], &filter);
            script.write(Durability::Synced, delete);
        };
        self.leases.sweep_table(without_lease, pages, delete).await
    }

    /// Closes the connection that has the key's row locked, if it is one of this library's. Says
    /// whether there was one.
    pub(crate) async fn disconnect_holder(&self, key: &Key) -> Result<bool, StoreError> {
        let (leases, mut script) = (&self.leases, Script::new());
        let holder = format!("IS_USED_LOCK({})", label(&leases.name(key)));
        script.requires_primary = true;
        let found = script.add(format!("SELECT {holder}"));
        if leases.run(&script).await?[found].value().is_empty() {
            return Ok(false);
        }
        // This finds the connection again, as by now the one above might hold another key's row.
        let kill = format!("KILL CONNECTION {holder}");
        let mut options = leases.options();
        options.resend = false;
        let killed = leases.pool.query(&kill, options).await;
        if killed.is_err_and(|fault| fault.kind == FaultKind::Denied) {
            let warning = "the holder is connected as another user, so its row stays locked until \
                           its next renewal";
            crate::report::warning(warning.to_owned());
        }
        Ok(true)
    }

    pub(crate) async fn diagnose(&self) -> Result<Option<String>, StoreError> {
        let limit = self.quota.lock().limit;
        let settings = self.leases.settings(&["max_connections"]).await?;
        let allowed = settings.values().find_map(|value| value.parse().ok());
        let too_few = allowed.filter(|allowed: &usize| *allowed <= limit);
        Ok(too_few.map(|allowed| {
            format!(
                "max_connections is {allowed}, and this client alone may hold {limit} locks, with \
                 a connection each; raise it, or lower `connections` in the URL"
            )
        }))
    }
}
