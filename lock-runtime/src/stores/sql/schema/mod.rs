//! Making the tables on first use, and checking that they can be used.

mod location;
mod shape;
mod tables;
mod version;

use self::location::{Location, LocationQuery};
use self::shape::Shape;
pub(super) use self::tables::{HOLDERS, LEASE_MODE, ROW_MODE, Table};
use super::dialect::Dialect;
use super::wire::{Attempt, Fault, FaultKind, Pool, Script};
use crate::connect::url::Risk;
use crate::contract::StoreError;

pub(super) struct Schema<'a> {
    pub pool: &'a Pool,
    pub attempt: Attempt,
    pub if_read_only: IfReadOnly,
}

/// What it means if the server takes no writes, or its replication makes them unsafe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfReadOnly {
    /// At connect.
    WrongUrl,
    /// Later, as during a fail-over.
    Outage,
}

impl Schema<'_> {
    pub(super) async fn check_version(&self) -> Result<(), StoreError> {
        let mut script = Script::new(self.dialect());
        let version = script.plain("SELECT version()");
        let reply = self.pool.run(&script, self.attempt).await?;
        let mut rows = reply[version].rows.iter();
        rows.try_for_each(|row| version::require_supported(row.text(0)))
    }

    /// Makes the tables that are missing. It sends no DDL where all exist.
    pub(super) async fn prepare(&self, tables: &[Table]) -> Result<(), StoreError> {
        if tables.is_empty() {
            return Ok(());
        }
        let missing = self.missing(tables).await?;
        if !missing.is_empty() {
            let created = self.create(&missing).await?;
            // A failure does not matter if another process made the tables in the meantime.
            if let Some(table) = self.missing(tables).await?.first() {
                self.locate_for_creation().await?;
                return Err(self.explain_missing(table, created));
            }
        }
        self.check_rights(tables).await
    }

    /// A warning, if the URL names no schema and several have lock tables.
    pub(super) async fn other_tables(&self) -> Result<Option<String>, StoreError> {
        if self.pool.endpoint.schema.is_some() {
            return Ok(None);
        }
        Ok(self.locate().await?.warning())
    }

    fn dialect(&self) -> Dialect {
        self.pool.endpoint.dialect()
    }

    async fn locate(&self) -> Result<Location, StoreError> {
        if self.dialect() == Dialect::MySql {
            return Ok(Location::default());
        }
        let mut script = self.pool.endpoint.script();
        let query = LocationQuery::add_to(&mut script);
        Ok(query.read(&self.pool.run(&script, self.attempt).await?))
    }

    /// Fails if the tables must not, or can't, be made where this client would make them.
    async fn locate_for_creation(&self) -> Result<Location, StoreError> {
        let location = self.locate().await?;
        match &self.pool.endpoint.schema {
            None => location.refuse_second_set()?,
            Some(schema) if location.current.is_none() => {
                return Err(StoreError::config(format!(
                    "the schema {schema} is missing or closed to this user; make it with CREATE \
                     SCHEMA, or GRANT USAGE on it"
                )));
            }
            Some(_) => {}
        }
        Ok(location)
    }

    /// Fails if a table that exists has the wrong shape.
    async fn missing<'t>(&self, tables: &'t [Table]) -> Result<Vec<&'t Table>, StoreError> {
        let mut script = self.pool.endpoint.script();
        let ask = |table| (table, Shape::ask(&mut script, self.dialect(), table));
        let shapes: Vec<_> = tables.iter().map(ask).collect();
        let reply = self.pool.run(&script, self.attempt).await?;
        let mut missing = Vec::new();
        for (table, shape) in shapes {
            if !shape.exists(&reply) {
                missing.push(table);
            } else if let Some(flaw) = shape.flaw(&reply, self.dialect(), table) {
                let (name, ddl) = (table.name, table.ddl(self.dialect()));
                return Err(StoreError::config(format!(
                    "the table {name} {flaw}; use another database, or make it anew: {ddl}"
                )));
            }
        }
        Ok(missing)
    }

    /// The inner result is that of the DDL. On PostgreSQL all the tables appear at once, in the
    /// schema that has `lock_leases` if one does.
    async fn create(&self, tables: &[&Table]) -> Result<Result<(), Fault>, StoreError> {
        let dialect = self.dialect();
        let found = self.locate_for_creation().await?.found;
        let schema = self.pool.endpoint.schema.clone().or(found);
        let is_first_set = dialect == Dialect::Postgres && schema.is_none();

        let mut script = Script::in_schema(dialect, schema);
        script.require_primary();
        script.transaction(|script| {
            if dialect == Dialect::Postgres {
                location::lock_creation(script);
            }
            for table in tables {
                for statement in table.statements(dialect) {
                    script.plain(&statement);
                }
            }
            // Another role may have made its tables since this one looked.
            if is_first_set {
                location::require_one_set(script);
            }
        });
        Ok(self.pool.run(&script, self.attempt).await.map(drop))
    }

    fn explain_missing(&self, table: &Table, created: Result<(), Fault>) -> StoreError {
        let (name, ddl) = (table.name, table.ddl(self.dialect()));
        match created {
            Err(fault) if fault.kind != FaultKind::Denied => self.refusal(fault),
            _ => StoreError::config(format!(
                "the table {name} is missing or hidden from this user, who may not create it; \
                 GRANT the user SELECT, INSERT, UPDATE and DELETE on it, after making it if need \
                 be: {ddl}"
            )),
        }
    }

    /// Tries each kind of statement on each table, without touching a row.
    pub(super) async fn check_rights(&self, tables: &[Table]) -> Result<(), StoreError> {
        let mut script = self.pool.endpoint.script();
        script.require_primary();
        // This shows whether the server has synchronous standbys, before the first grant needs to know.
        script.write_confirmed("SELECT 1");
        for Table { name, .. } in tables {
            script.write(&format!(
                "INSERT INTO {name} SELECT * FROM {name} WHERE 1=0"
            ));
            script.write(&format!("UPDATE {name} SET format=format WHERE 1=0"));
            script.write(&format!("DELETE FROM {name} WHERE 1=0"));
        }
        let checked = self.pool.run(&script, self.attempt).await;
        checked.map(drop).map_err(|fault| self.refusal(fault))
    }

    /// Fails if PostgreSQL copies the leases here from another server. Unlike a standby, such a
    /// subscriber takes writes.
    pub(super) async fn refuse_subscriber(&self) -> Result<(), StoreError> {
        if self.dialect() != Dialect::Postgres || self.pool.endpoint.accepted.replica {
            return Ok(());
        }
        let mut script = self.pool.endpoint.script();
        let found = script.plain(
            "SELECT 1 FROM pg_subscription_rel,pg_subscription,pg_database d WHERE subenabled \
             AND srrelid=to_regclass('lock_leases') AND subdbid=d.oid AND datname=current_database()",
        );
        let reply = self.pool.run(&script, self.attempt).await?;
        if reply[found].rows.is_empty() {
            return Ok(());
        }
        Err(StoreError::config(Risk::Replica.or_accept(
            "the server subscribes to another's lock_leases, so both can grant the same lock; point \
             the URL at the publisher, or disable the subscription",
        )))
    }

    fn refusal(&self, fault: Fault) -> StoreError {
        let Fault { kind, error } = fault;
        match (self.if_read_only, kind) {
            (IfReadOnly::WrongUrl, FaultKind::ReadOnly) => {
                StoreError::config(format!("{error}; point the URL at the primary server"))
            }
            (IfReadOnly::WrongUrl, FaultKind::Replication) => StoreError::config(error.to_string()),
            _ => error,
        }
    }
}
