//! What only MySQL needs: checks that the server is no replica, and that its semi-synchronous
//! replica has each commit that a grant or a renewal rests on.
//!
//! Either check costs about as much as a grant. So it travels with a script that needs it, and is left
//! out if this connection has just passed it.

use std::time::Duration;

use sqlx::{Executor, MySqlConnection};
use tokio::time::Instant;

use super::endpoint::Accepted;
use super::fault::{Fault, FaultKind};
use super::fetch::{fetch, ignore_warnings, roll_back};
use super::script::{Reliance, Reply, Script};

/// For how long a grant or a renewal goes by the last check. To check more often would gain nothing:
/// a server can also become a replica just after a grant.
const FRESH: Duration = Duration::from_millis(20);
/// The same for other writes, which could only disturb a replica's copy of the tables.
const RECENT: Duration = Duration::from_secs(1);

/// Selects the flags for [`Replication::new`]. Only a server that a comment names reads it.
pub(super) const ASK_FEATURES: &str = "SELECT 0/*M!+1*/,0/*!80026+1*/,\
    EXISTS (SELECT 1 FROM information_schema.columns WHERE table_schema='performance_schema' \
    AND table_name='replication_applier_status' AND privileges LIKE '%select%')";

const MARIADB_IS_REPLICA: &str = "(SELECT variable_value>0 FROM information_schema.session_status \
    WHERE variable_name='SLAVES_RUNNING')";
/// The members of a group apply each other's changes too, but are no replicas.
const MYSQL_IS_REPLICA: &str = "EXISTS (SELECT 1 FROM performance_schema.replication_applier_status \
    WHERE service_state='ON' AND channel_name NOT LIKE 'group_replication%')";

/// Selects `ON` or `OFF` if semi-synchronous replication is enabled. MariaDB's status stays `ON`
/// when it has been told not to wait without a replica, and has none.
const MARIADB_SEMI_SYNC: &str = "SELECT IF(SUM(variable_value IN ('OFF','0'))=0,'ON','OFF') \
    FROM information_schema.session_status WHERE @@rpl_semi_sync_master_enabled \
    AND (variable_name='RPL_SEMI_SYNC_MASTER_STATUS' \
    OR variable_name='RPL_SEMI_SYNC_MASTER_CLIENTS' AND NOT @@rpl_semi_sync_master_wait_no_slave) \
    HAVING COUNT(*)>0";
/// The same for MySQL, where it is one of two plugins, so that its variables may not exist.
const MYSQL_SEMI_SYNC: &str = "SELECT IF(variable_value='ON','ON',\
    (SELECT 'OFF' FROM performance_schema.global_variables WHERE variable_value='ON' AND \
    variable_name IN ('rpl_semi_sync_source_enabled','rpl_semi_sync_master_enabled'))) \
    FROM performance_schema.global_status \
    WHERE variable_name IN ('Rpl_semi_sync_source_status','Rpl_semi_sync_master_status')";

/// The checks of one connection. It has none for a risk that is accepted.
pub(super) struct Replication {
    /// It fails on a replica, and so stops the script before it writes.
    replica: Option<Check>,
    /// It follows the commit. Only a server without semi-synchronous replication passes it for later
    /// commits too.
    semi_sync: Option<Check>,
}

struct Check {
    sql: String,
    passed: Option<Instant>,
}

impl Replication {
    pub(super) fn new(accepted: Accepted, features: [bool; 3]) -> Self {
        let (is_replica, semi_sync) = match features {
            [true, _, _] => (MARIADB_IS_REPLICA.to_owned(), MARIADB_SEMI_SYNC),
            [_, _, true] => (MYSQL_IS_REPLICA.to_owned(), MYSQL_SEMI_SYNC),
            [_, true, _] => (follows_usual_log("SOURCE_POS_WAIT"), MYSQL_SEMI_SYNC),
            _ => (follows_usual_log("MASTER_POS_WAIT"), MYSQL_SEMI_SYNC),
        };
        let check = |sql| Check { sql, passed: None };
        Self {
            // It overflows, as `Dialect::on_primary` does.
            replica: (!accepted.replica).then(|| check(format!("SELECT ~0+({is_replica})"))),
            semi_sync: (!accepted.async_fallback).then(|| check(semi_sync.to_owned())),
        }
    }

    /// One round trip, with the checks that are due.
    pub(super) async fn send(
        &mut self,
        connection: &mut MySqlConnection,
        script: &Script,
    ) -> Result<Reply, Fault> {
        let (before, after) = match script.reliance {
            Reliance::None => (None, None),
            Reliance::Writes => (due(&mut self.replica, RECENT), None),
            Reliance::Primary => (due(&mut self.replica, FRESH), None),
            Reliance::Confirmation => (
                due(&mut self.replica, FRESH),
                due(&mut self.semi_sync, FRESH),
            ),
        };
        let [first, last] = [&before, &after].map(|check| Some(&*check.as_ref()?.sql));
        let (script, sent) = (script.between(first, last), Instant::now());
        let fetched = fetch(
            &mut *connection,
            &script,
            |result| result.rows_affected(),
            ignore_warnings,
        );
        let mut reply = match fetched.await {
            Ok(reply) => reply,
            Err(failed) => {
                let is_check = before.is_some() && failed.statement == 0;
                let fault = roll_back(&script, failed, connection.execute("ROLLBACK")).await;
                if is_check && fault.kind == FaultKind::ReadOnly {
                    return Err(Fault::replica());
                }
                return Err(fault);
            }
        };
        if let Some(check) = before {
            reply.0.remove(0);
            check.passed = Some(sent);
        }
        if let Some(check) = after {
            let rows = reply
                .0
                .pop()
                .map(|outcome| outcome.rows)
                .unwrap_or_default();
            match rows.first().map_or("", |row| row.text(0)) {
                "" => check.passed = Some(sent),
                "ON" => {}
                _ => return Err(Fault::fallen_back()),
            }
        }
        Ok(reply)
    }
}

/// The check, unless it has passed within `limit`. It is then due for every script until it passes.
fn due(check: &mut Option<Check>, limit: Duration) -> Option<&mut Check> {
    let check = check.as_mut()?;
    check.passed.take_if(|passed| passed.elapsed() >= limit);
    check.passed.is_none().then_some(check)
}

/// All that MySQL tells a user without special rights: a wait for the start of the primary's log gives
/// `NULL` unless the server is replaying a log of that name. So this tries the name of the server's
/// own log, and the two usual ones.
fn follows_usual_log(wait: &str) -> String {
    let own = "SUBSTRING_INDEX(@@log_bin_basename,'/',-1)";
    let waits = [own, "'binlog'", "'mysql-bin'"];
    let waits = waits.map(|log| format!("{wait}(CONCAT({log},'.0'),0,0.001,'')"));
    format!("COALESCE({}) IS NOT NULL", waits.join(","))
}
