//! The table `lock_holders` itself, which is made when a client first needs it.

use crate::contract::StoreError;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::lease::sweep::{Pages, Swept};
use crate::stores::sql::lease::table::LeaseTable;
use crate::stores::sql::schema::{HOLDERS, IfReadOnly, Schema};
use crate::stores::sql::wire::Script;

impl LeaseTable {
    /// Makes the table if it is missing, and checks it. It must come before this client's first write.
    pub(crate) async fn prepare_holders(&self) -> Result<(), StoreError> {
        let schema = Schema {
            if_read_only: IfReadOnly::Outage,
            ..self.schema()
        };
        let prepare = || schema.prepare(HOLDERS);
        self.has_holders.get_or_try_init(prepare).await.copied()
    }

    /// Deletes the rows that have expired, but for the value of a leader that still leads.
    pub(crate) async fn sweep_holders(&self, pages: usize) -> Swept {
        if !self.has_holders.initialized() && !self.can_see_holders().await? {
            return Ok(());
        }
        let (dialect, now) = (self.dialect(), self.dialect().now());
        let dead = format!(
            "format=1 AND expires_at<={now} AND (token>0 OR NOT EXISTS (SELECT 1 FROM lock_leases l \
             WHERE l.name=lock_holders.name AND l.owner=lock_holders.owner AND l.expires_at>{now}))"
        );
        let dead_holders = Pages {
            table: "lock_holders",
            filter: &dead,
            value: "0",
        };
        let delete = |script: &mut Script, names: String, _| {
            let (key, filter) = (["name", "owner"], format!("{names} AND {dead}"));
            script.write_unsynced(&dialect.delete_unlocked("lock_holders", &key, &filter));
        };
        self.sweep_table(dead_holders, pages, delete).await
    }

    /// Whether another client has made the table, and this user has rights on it.
    async fn can_see_holders(&self) -> Result<bool, StoreError> {
        let mut script = self.script();
        let found = script.plain(match self.dialect() {
            Dialect::MySql => {
                "SELECT 1 FROM information_schema.tables \
                 WHERE table_schema=DATABASE() AND table_name='lock_holders'"
            }
            Dialect::Postgres => {
                "SELECT 1 WHERE has_table_privilege(to_regclass('lock_holders'),'DELETE')"
            }
        });
        Ok(!self.run_in_time(&script).await?[found].rows.is_empty())
    }
}
