//! Deleting the rows of free locks, dead waiters and dead holders, whatever their prefix.

use std::time::Duration;

use super::lease_row::by_name;
use super::statements::{FLOOR, capped_sum, micros};
use super::table::LeaseTable;
use crate::contract::StoreError;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{Durability, Script};

/// How often one of the database's clients sweeps.
pub(crate) const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// The most names that one statement of a sweep covers.
const PAGE: usize = 500;
/// A lease stays if its tokens are further than this ahead of both the clock and the floor. Its row may
/// be damaged, and the floor would pass that on to every key.
const MOST_AHEAD: Duration = Duration::from_secs(24 * 3600);

type Swept = Result<(), StoreError>;

impl LeaseTable {
    /// Sweeps up to `pages` pages of each table, unless another client has just begun to.
    pub(crate) async fn sweep(&self, pages: usize) -> Swept {
        if !self.claim_sweep().await? {
            return Ok(());
        }
        let dialect = self.dialect();
        let now = dialect.now();
        let dead = format!("format=1 AND expires_at<={now}");
        let free = format!("{dead} AND queued_until<={now}");
        let (next_token, ahead) = (capped_sum("token", "tokens"), micros(MOST_AHEAD));
        let plausible =
            format!("{free} AND {next_token}>=0 AND {next_token}-{ahead}<=GREATEST({now},{FLOOR})");

        let delete = |script: &mut Script, names: String, floor: i64| {
            // The floor is raised before the rows go. A take that then finds no row reads a floor
            // that covers the deleted token.
            script.write(Durability::Synced, self.write_floor(floor));
            let filter = format!("{names} AND {free} AND {next_token}-1<={floor}");
            let delete = dialect.delete_unlocked("lock_leases", &["name"], &filter);
            script.write(Durability::Unsynced, delete);
        };
        let leases = format!("token+tokens-1 FROM lock_leases WHERE {plausible}");
        self.sweep_table(&leases, pages, delete).await?;
        self.sweep_owners("lock_waiters", &dead, pages).await?;

        if !self.has_holders.initialized() && !self.can_see_holders().await? {
            return Ok(());
        }
        // A leader's value has a token of 0, and stays for as long as the leader has its lease.
        let dead = format!(
            "{dead} AND (token>0 OR NOT EXISTS (SELECT 1 FROM lock_leases l \
             WHERE l.name=lock_holders.name AND l.owner=lock_holders.owner AND l.expires_at>{now}))"
        );
        self.sweep_owners("lock_holders", &dead, pages).await
    }

    /// Deletes the `dead` rows of a table that has a row for each owner.
    async fn sweep_owners(&self, table: &str, dead: &str, pages: usize) -> Swept {
        let delete = |script: &mut Script, names: String, _| {
            let (key, filter) = (["name", "owner"], format!("{names} AND {dead}"));
            let delete = self.dialect().delete_unlocked(table, &key, &filter);
            script.write(Durability::Unsynced, delete);
        };
        let rows = format!("0 FROM {table} WHERE {dead}");
        self.sweep_table(&rows, pages, delete).await
    }

    /// Whether another client has made `lock_holders`, and this user has rights on it.
    async fn can_see_holders(&self) -> Result<bool, StoreError> {
        let sql = match self.dialect() {
            Dialect::MySql => {
                "SELECT 1 FROM information_schema.tables \
                 WHERE table_schema=DATABASE() AND table_name='lock_holders'"
            }
            Dialect::Postgres => {
                "SELECT 1 WHERE has_table_privilege(to_regclass('lock_holders'),'DELETE')"
            }
        };
        Ok(!self.query_in_time(sql).await?.is_empty())
    }

    /// Finds `rows` without locking any. They are given as `<number> FROM <table> WHERE <filter>`.
    /// For each page of them, `delete` gets a condition on their names and their highest number, and
    /// adds the statements to run.
    pub(crate) async fn sweep_table(
        &self,
        rows: &str,
        pages: usize,
        delete: impl Fn(&mut Script, String, i64),
    ) -> Swept {
        let (hex, mut after) = (self.dialect().hex_name(), String::new());
        for _ in 0..pages {
            let page = format!("SELECT {hex},{rows}{after} ORDER BY name LIMIT {PAGE}");
            let page = self.query_in_time(&page).await?;
            let numbers = by_name(&page, |row| row.number::<i64>(1))?;
            let Some(&highest) = numbers.values().max() else {
                break;
            };

            let (mut script, among) = (Script::new(), self.sql.among(&numbers.keys().collect()));
            delete(&mut script, among, highest);
            self.run_in_time(&script).await?;
            let Some(last) = page.get(PAGE - 1) else {
                break;
            };
            after = format!(" AND name>{}", self.dialect().literal(&last.name(0)?));
        }
        Ok(())
    }

    /// Says whether it is this client's turn to sweep.
    async fn claim_sweep(&self) -> Result<bool, StoreError> {
        let now = self.dialect().now();
        let recent = format!("ABS({now}-swept_at)<{}", micros(SWEEP_EVERY));
        // It names the leases too, so that even an idle client notices if their table has vanished.
        let swept = format!(
            "SELECT 1 FROM lock_sweeps WHERE format=1 AND {recent} \
             AND NOT EXISTS (SELECT 1 FROM lock_leases WHERE 1=0)"
        );
        if !self.query_in_time(&swept).await?.is_empty() {
            return Ok(false);
        }
        let mut script = Script::new();
        script.requires_primary = true;
        script.write(Durability::Unsynced, self.write_floor(0));
        let claim =
            format!("UPDATE lock_sweeps SET swept_at={now} WHERE format=1 AND NOT ({recent})");
        let claimed = script.write(Durability::Unsynced, claim);
        Ok(self.run_in_time(&script).await?[claimed].matched > 0)
    }

    /// Raises the floor to at least `floor`, and makes its row if that is missing.
    pub(super) fn write_floor(&self, floor: i64) -> String {
        format!(
            "INSERT INTO lock_sweeps (format,token_floor,swept_at) VALUES ({},{floor},0) \
             {} token_floor=GREATEST(lock_sweeps.token_floor,{floor})",
            self.dialect().format_of_new_row(),
            self.dialect().on_conflict("format")
        )
    }
}
