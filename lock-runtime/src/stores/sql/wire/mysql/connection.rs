//! Running a script on MySQL or MariaDB.

use futures_util::TryStreamExt;
use sqlx::mysql::MySqlRow;
use sqlx::{AssertSqlSafe, Either, Executor, Row as _};
use tokio::time::Instant;

use super::replication::{self, ASK_FEATURES, Replication};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::wire::fault::{Fault, FaultKind};
use crate::stores::sql::wire::script::{QueryText, Reply, ResultSet, Row, Script};
use crate::stores::sql::wire::{IDLE_SECONDS, ROW_WAIT_SECONDS};

pub(crate) struct MySqlConnection {
    driver: sqlx::MySqlConnection,
    replication: Replication,
}

impl MySqlConnection {
    /// Overrides each server default that the statements depend on.
    pub(super) async fn set_up(
        mut driver: sqlx::MySqlConnection,
        url: &MySqlUrl,
    ) -> sqlx::Result<Self> {
        // Under REPEATABLE READ, gap locks would make one key wait for another. MariaDB's
        // idle time-outs for transactions would take the place of `wait_timeout`.
        let setup = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\
             SET autocommit=1,completion_type=0,sql_safe_updates=0,\
             sql_mode='STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',\
             sql_select_limit=18446744073709551615,wait_timeout={IDLE_SECONDS},\
             innodb_lock_wait_timeout={ROW_WAIT_SECONDS},lock_wait_timeout={ROW_WAIT_SECONDS} \
             /*M! ,idle_transaction_timeout=0,idle_readonly_transaction_timeout=0,\
             idle_write_transaction_timeout=0 */;{ASK_FEATURES}"
        );
        let rows = driver.fetch_all(AssertSqlSafe(setup)).await?;
        let features = read_row(rows.first().ok_or(sqlx::Error::RowNotFound)?);
        let replication = Replication::new(url, &features);
        Ok(Self {
            driver,
            replication,
        })
    }

    /// One round trip, with the checks of replication that are due.
    pub(crate) async fn run(&mut self, script: &Script) -> Result<Reply, Fault> {
        let (before, after) = self.replication.checks_for(script);
        let mut query = QueryText::default();
        // The process list shows only the statement that is running, so each has the tag.
        let tagged = |sql: &str| format!("{}{sql}", script.tag);
        if let Some(check) = &before {
            query.add_own(&tagged(&check.sql));
        }
        if script.requires_primary {
            query.add_own(&tagged(&format!("SELECT {}", Dialect::MySql.on_primary())));
        }
        for section in script.sections() {
            // A single statement commits by itself.
            let is_transaction = section.durability.is_some() && section.statements.len() > 1;
            if is_transaction {
                query.add_own(&tagged("START TRANSACTION"));
            }
            for sql in &section.statements {
                query.add_from_script(&tagged(&script.fill_in(sql)));
            }
            if is_transaction {
                query.add_own(&tagged("COMMIT"));
            }
        }
        let after = after.map(|check| (query.add_own(&tagged(&check.sql)), check));

        let (sent, mut results) = (Instant::now(), Vec::new());
        if let Err(error) = fetch(&mut self.driver, &query, &mut results).await {
            let mut fault = Fault::running(error);
            if before.is_some() && results.is_empty() && fault.kind == FaultKind::ReadOnly {
                return Err(replication::is_replica());
            }
            // A transaction that the failure has left open would keep its rows locked.
            if !fault.kind.ends_connection() && self.driver.execute("ROLLBACK").await.is_err() {
                fault.kind = FaultKind::Broken;
            }
            return Err(fault);
        }
        if let Some(check) = before {
            check.passed = Some(sent);
        }
        if let Some((index, check)) = after {
            match results[index].value() {
                // Semi-synchronous replication is turned off, so the next commits need no check.
                "" => check.passed = Some(sent),
                "ON" => {}
                _ => return Err(replication::has_fallen_back()),
            }
        }
        Ok(query.into_reply(results))
    }
}

/// Adds a result for each statement. After a failure, `results` has those of the earlier statements.
async fn fetch(
    driver: &mut sqlx::MySqlConnection,
    query: &QueryText,
    results: &mut Vec<ResultSet>,
) -> sqlx::Result<()> {
    let mut stream = driver.fetch_many(AssertSqlSafe(query.text.as_str()));
    let mut rows = Vec::new();
    while let Some(item) = stream.try_next().await? {
        match item {
            Either::Left(done) => results.push(ResultSet {
                matched: done.rows_affected(),
                rows: std::mem::take(&mut rows),
            }),
            Either::Right(row) => rows.push(read_row(&row)),
        }
    }
    if results.len() != query.statements() {
        let problem = "not every statement got its own result";
        return Err(sqlx::Error::Protocol(problem.to_owned()));
    }
    Ok(())
}

fn read_row(row: &MySqlRow) -> Row {
    // Bytes that are no text must not fail the other keys of a batch.
    let text = |column| match row.try_get_unchecked::<Option<&str>, _>(column) {
        Ok(text) => text.unwrap_or_default().to_owned(),
        Err(_) => char::REPLACEMENT_CHARACTER.to_string(),
    };
    Row((0..row.len()).map(text).collect())
}
