//! Server settings that put locks at risk.

use std::collections::HashMap;

use super::table::LeaseTable;
use crate::contract::{Failure, StoreError};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::schema::at_connect;
use crate::stores::sql::wire::Script;

/// A setting, the values that are risky, and what to say about them.
type RiskySetting = (&'static str, &'static [&'static str], &'static str);

const MYSQL_RISKS: &[RiskySetting] = &[
    (
        "innodb_flush_log_at_trx_commit",
        &["0", "2"],
        "a crash can lose a grant, and so admit a second holder; set it to 1",
    ),
    (
        "wsrep_on",
        &["ON"],
        "Galera nodes share no row locks and no clock; send every client to the same node",
    ),
    (
        "group_replication_single_primary_mode",
        &["OFF"],
        "the members share no row locks and no clock; send every client to the same member",
    ),
];

const POSTGRES_RISKS: &[RiskySetting] = &[
    (
        "fsync",
        &["off"],
        "a crash can lose a grant, and so admit a second holder; turn it on",
    ),
    (
        "autovacuum",
        &["off"],
        "the lock tables grow with each grant and renewal; turn it on",
    ),
];

/// The settings of either database that say how commits reach a replica.
const REPLICATION: &[&str] = &[
    "log_bin",
    "sync_binlog",
    "Rpl_semi_sync_master_status",
    "Rpl_semi_sync_source_status",
    "Slaves_connected",
    "synchronous_standby_names",
];

impl LeaseTable {
    pub(crate) async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = Vec::new();
        let rights = self.schema().check_rights(&self.tables).await;
        findings.extend(finding(rights.map_err(at_connect))?);
        findings.extend(finding(self.schema().refuse_subscriber().await)?);
        findings.extend(self.schema().other_tables().await?);
        findings.extend(self.pool.endpoint.findings());
        findings.extend(self.server_risks().await?);
        if self.dialect() == Dialect::Postgres && !self.wake_ups.are_known_to_arrive().await {
            findings.push(
                "notifications do not arrive, as behind a pooler of transactions, so waiters \
                 poll; for quicker hand-offs, connect directly or pool by session"
                    .to_owned(),
            );
        }
        Ok(findings)
    }

    /// The risks that only the server's owner can weigh. They are also logged at connect.
    pub(crate) async fn server_risks(&self) -> Result<Vec<String>, StoreError> {
        let risks = match self.dialect() {
            Dialect::MySql => MYSQL_RISKS,
            Dialect::Postgres => POSTGRES_RISKS,
        };
        let names: Vec<_> = risks.iter().map(|(name, ..)| *name).collect();
        let settings = self.settings(&[&names, REPLICATION].concat()).await?;
        let value = |name: &str| settings.get(name).map_or("", String::as_str);
        let mut findings = Vec::new();
        for (name, risky, advice) in risks {
            if risky.contains(&value(name)) {
                findings.push(format!("{name} is {}: {advice}", value(name)));
            }
        }

        // The rest could make a replica lack a commit when it takes over.
        if value("log_bin") == "ON" && value("sync_binlog") != "1" {
            findings.push(format!(
                "sync_binlog is {}: a crash can lose a grant from the binary log, and so admit a \
                 second holder; set it to 1",
                value("sync_binlog")
            ));
        }

        let (replicas, waits_for_one, fix) = match self.dialect() {
            // A user without the right PROCESS sees only its own threads.
            Dialect::MySql => (
                "information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
                value("Rpl_semi_sync_master_status") == "ON"
                    || value("Rpl_semi_sync_source_status") == "ON",
                "turn semi-synchronous replication on",
            ),
            // A sender that is connected to a database feeds a logical subscriber.
            Dialect::Postgres => (
                "pg_stat_replication r JOIN pg_stat_activity a USING (pid) \
                 WHERE a.datid IS NULL AND r.application_name<>'pg_basebackup'",
                !value("synchronous_standby_names").is_empty(),
                "set synchronous_standby_names",
            ),
        };
        let replicas = self.query(&format!("SELECT 1 FROM {replicas}")).await?;
        // MariaDB gives every user the count.
        let is_counted = !matches!(value("Slaves_connected"), "" | "0");
        if !waits_for_one && (is_counted || !replicas.is_empty()) {
            findings.push(format!(
                "the server has only asynchronous standbys: a fail-over to one can lose a grant, \
                 and so admit a second holder; {fix}"
            ));
        }
        Ok(findings)
    }

    /// Reads settings, and on MySQL status variables too. Those that the server lacks are left out.
    pub(crate) async fn settings(
        &self,
        names: &[&str],
    ) -> Result<HashMap<String, String>, StoreError> {
        let names = names.join("','");
        let mut script = Script::new();
        let statements = match self.dialect() {
            Dialect::MySql => ["VARIABLES", "STATUS"]
                .map(|kind| format!("SHOW GLOBAL {kind} WHERE Variable_name IN ('{names}')"))
                .map(|show| script.add(show))
                .into(),
            Dialect::Postgres => vec![script.add(format!(
                "SELECT name,setting FROM pg_settings WHERE name IN ('{names}')"
            ))],
        };
        let reply = self.run(&script).await?;
        let rows = statements.into_iter().flat_map(|id| &reply[id].rows);
        let settings = rows.map(|row| (row.text(0).to_owned(), row.text(1).to_owned()));
        Ok(settings.collect())
    }
}

/// The reason, if a check has found something for which `connect` would fail.
fn finding(checked: Result<(), StoreError>) -> Result<Option<String>, StoreError> {
    match checked {
        Err(error) if error.failure == Failure::Config => Ok(Some(error.to_string())),
        checked => checked.map(|()| None),
    }
}
