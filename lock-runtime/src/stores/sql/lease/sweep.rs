//! Deleting the rows of free locks, dead waiters and dead holders, whatever their prefix.

use std::time::Duration;

use super::statements::{FLOOR, capped_sum, micros};
use super::table::LeaseTable;
use crate::contract::StoreError;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::Script;

/// How often one of the database's clients sweeps.
const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// The most names that one statement of a sweep covers.
const PAGE: usize = 500;
/// A lease stays if its tokens are further than this ahead of both the clock and the floor. Its row may
/// be damaged, and the floor would pass that on to every key.
const MOST_AHEAD: Duration = Duration::from_secs(24 * 3600);

pub(crate) type Swept = Result<(), StoreError>;

impl LeaseTable {
    /// Sweeps up to `pages` pages of each table, unless another client has just begun to.
    pub(super) async fn sweep(&self, pages: usize) -> Swept {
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

        let free_leases = Pages {
            table: "lock_leases",
            filter: &plausible,
            value: "token+tokens-1",
        };
        let delete = |script: &mut Script, names: String, floor: i64| {
            // The floor is raised before the rows go. A take that then finds no row reads a floor
            // that covers the deleted token.
            script.write(&self.write_floor(floor));
            let filter = format!("{names} AND {free} AND {next_token}-1<={floor}");
            script.write_unsynced(&dialect.delete_unlocked("lock_leases", &["name"], &filter));
        };
        self.sweep_table(free_leases, pages, delete).await?;

        let dead_places = Pages {
            table: "lock_waiters",
            filter: &dead,
            value: "0",
        };
        let delete = |script: &mut Script, names: String, _| {
            let (key, filter) = (["name", "owner"], format!("{names} AND {dead}"));
            script.write_unsynced(&dialect.delete_unlocked("lock_waiters", &key, &filter));
        };
        self.sweep_table(dead_places, pages, delete).await?;
        self.sweep_holders(pages).await
    }

    /// Finds rows without locking any. For each page of them, `delete` gets a condition on their
    /// names and their highest value, and writes the statements to run.
    pub(crate) async fn sweep_table(
        &self,
        Pages {
            table,
            filter,
            value,
        }: Pages<'_>,
        pages: usize,
        delete: impl Fn(&mut Script, String, i64),
    ) -> Swept {
        let dialect = self.dialect();
        let mut after = String::new();
        for _ in 0..pages {
            let mut script = self.script();
            let found = script.plain(&format!(
                "SELECT {},{value} FROM {table} WHERE {filter}{after} ORDER BY name LIMIT {PAGE}",
                dialect.hex_name()
            ));
            let reply = self.run_in_time(&script).await?;
            let rows = reply[found]
                .rows
                .iter()
                .map(|row| Ok((row.name(0)?, row.number::<i64>(1)?)));
            let (names, values): (Vec<Name>, Vec<i64>) = rows.collect::<Result<_, StoreError>>()?;
            let Some(highest) = values.into_iter().max() else {
                break;
            };

            let mut script = self.script();
            delete(&mut script, dialect.among(&names), highest);
            self.run_in_time(&script).await?;
            let Some(last) = names.get(PAGE - 1) else {
                break;
            };
            after = format!(" AND name>{}", dialect.literal(last));
        }
        Ok(())
    }

    async fn claim_sweep(&self) -> Result<bool, StoreError> {
        let mut script = self.script();
        let age = format!("ABS({}-swept_at)", self.dialect().now());
        let recent = format!("{age}<{}", micros(SWEEP_EVERY));
        // It names the leases too, so that even an idle client notices if their table has vanished.
        let swept = script.plain(&format!(
            "SELECT 1 FROM lock_sweeps WHERE format=1 AND {recent} \
             AND NOT EXISTS (SELECT 1 FROM lock_leases WHERE 1=0)"
        ));
        if !self.run_in_time(&script).await?[swept].rows.is_empty() {
            return Ok(false);
        }
        let mut script = self.script();
        script.require_primary();
        script.write_unsynced(&self.write_floor(0));
        let claimed = script.write_unsynced(&format!(
            "UPDATE lock_sweeps SET swept_at={} WHERE format=1 AND NOT ({recent})",
            self.dialect().now()
        ));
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

/// The rows of a table that a sweep deletes, and a number to read from each.
pub(crate) struct Pages<'a> {
    pub table: &'a str,
    pub filter: &'a str,
    pub value: &'a str,
}

/// Runs a short sweep, because short-lived clients may all exit before their first periodic one.
pub(crate) async fn at_connect(leases: &LeaseTable, sweep: impl Future<Output = Swept>) {
    if let Ok(swept) = tokio::time::timeout(leases.context.timeout / 10, sweep).await {
        report(swept);
    }
}

/// Sweeps at intervals, which vary so that clients do not all try at once.
pub(crate) async fn periodically<F: Future<Output = Swept>>(sweep: impl Fn() -> F) {
    loop {
        tokio::time::sleep(SWEEP_EVERY.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
        report(sweep().await);
    }
}

/// A sweep that fails costs no lock, and the next makes up for it.
fn report(swept: Swept) {
    if let Err(error) = swept {
        crate::report::detail(format!("a sweep of the lock tables failed: {error}"));
    }
}
