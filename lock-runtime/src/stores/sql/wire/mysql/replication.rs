//! Checks that the server is no replica, and that its semi-synchronous replica has each commit that
//! a grant or a renewal rests on.
//!
//! Either check costs about as much as a grant. So it travels with a script that needs it, and is left
//! out if this connection has just passed it.

use std::time::Duration;

use tokio::time::Instant;

use crate::connect::url::Risk;
use crate::contract::Failure;
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::wire::fault::{Fault, FaultKind};
use crate::stores::sql::wire::script::{Durability, Row, Script};

/// For how long a grant or a renewal trusts the last check. To check more often would gain nothing:
/// a server can also become a replica just after a grant.
const FRESH: Duration = Duration::from_millis(20);
/// The same for other writes, which could only disturb a replica's copy of the tables.
const RECENT: Duration = Duration::from_secs(1);
/// The same for a waiter that only extends the place that it has.
const NOW_AND_THEN: Duration = Duration::from_secs(10);

/// Selects whether the server is MariaDB, whether it is MySQL 8.0.26 or later, and whether this user
/// may read the replication status. Only those servers run the SQL in the two comments.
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
    replica: Option<ServerCheck>,
    /// It follows the commit, and selects [`MYSQL_SEMI_SYNC`] or its like.
    semi_sync: Option<ServerCheck>,
}

pub(super) struct ServerCheck {
    pub sql: String,
    /// When it last passed in a way that also holds for later scripts.
    pub passed: Option<Instant>,
}

impl Replication {
    /// `features` is the row that [`ASK_FEATURES`] has selected.
    pub(super) fn new(url: &MySqlUrl, features: &Row) -> Self {
        let (is_replica, semi_sync) = match [0, 1, 2].map(|column| features.text(column) == "1") {
            [true, _, _] => (MARIADB_IS_REPLICA.to_owned(), MARIADB_SEMI_SYNC),
            [_, _, true] => (MYSQL_IS_REPLICA.to_owned(), MYSQL_SEMI_SYNC),
            [_, true, _] => (follows_usual_log("SOURCE_POS_WAIT"), MYSQL_SEMI_SYNC),
            _ => (follows_usual_log("MASTER_POS_WAIT"), MYSQL_SEMI_SYNC),
        };
        let check = |sql| ServerCheck { sql, passed: None };
        Self {
            // It overflows, as `Dialect::on_primary` does.
            replica: (!url.accepts_replica).then(|| check(format!("SELECT ~0+({is_replica})"))),
            semi_sync: (!url.accepts_async_fallback).then(|| check(semi_sync.to_owned())),
        }
    }

    /// The check that must go before the script, and the one that must follow it.
    pub(super) fn checks_for(
        &mut self,
        script: &Script,
    ) -> (Option<&mut ServerCheck>, Option<&mut ServerCheck>) {
        let Self { replica, semi_sync } = self;
        let commits = script.sections().filter_map(|section| section.durability);
        match commits.max() {
            Some(Durability::Confirmed) => (due(replica, FRESH), due(semi_sync, FRESH)),
            _ if script.requires_primary => (due(replica, FRESH), None),
            Some(_) if script.is_routine => (due(replica, NOW_AND_THEN), None),
            Some(_) => (due(replica, RECENT), None),
            None => (None, None),
        }
    }
}

pub(super) fn is_replica() -> Fault {
    let message = Risk::Replica.or_accept(
        "the server is a replica, so its primary can grant the same lock; point the URL at the \
         primary, or stop this server's replication",
    );
    Fault::new(FaultKind::Replication, Failure::Unknown, &message)
}

pub(super) fn has_fallen_back() -> Fault {
    let message = Risk::AsyncFallback.or_accept(
        "the server's semi-synchronous replication has fallen back to asynchronous, so a \
         fail-over can lose a grant; bring a replica back, or turn that replication off",
    );
    Fault::new(FaultKind::Replication, Failure::Unknown, &message)
}

/// The check, unless it has passed within `limit`. It is then due for every script until it passes.
fn due(check: &mut Option<ServerCheck>, limit: Duration) -> Option<&mut ServerCheck> {
    let check = check.as_mut()?;
    check.passed.take_if(|passed| passed.elapsed() >= limit);
    check.passed.is_none().then_some(check)
}

/// The condition that the server is a replica, for a user who may not read the replication status.
///
/// Such a user may still wait for a position in the primary's log, and gets `NULL` unless the server
/// is replaying a log of that name. So this tries the name of the server's own log, and two usual ones.
fn follows_usual_log(wait: &str) -> String {
    let own = "SUBSTRING_INDEX(@@log_bin_basename,'/',-1)";
    let waits = [own, "'binlog'", "'mysql-bin'"];
    let waits = waits.map(|log| format!("{wait}(CONCAT({log},'.0'),0,0.001,'')"));
    format!("COALESCE({}) IS NOT NULL", waits.join(","))
}
