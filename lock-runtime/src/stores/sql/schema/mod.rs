//! Making the tables on first use, and checking that they can be used.

mod location;
mod shape;
mod tables;
mod version;

use self::location::Location;
pub(super) use self::tables::{HOLDERS, LEASE_MODE, ROW_MODE, TableSpec};
use super::dialect::Dialect;
use super::schema_name::SchemaName;
use super::wire::{Durability, Fault, FaultKind, Pool, Script, SendOptions};
use crate::connect::url::Risk;
use crate::contract::StoreError;

pub(super) struct Schema<'a> {
    pub pool: &'a Pool,
    pub options: SendOptions,
}

impl Schema<'_> {
    pub(super) async fn check_version(&self) -> Result<(), StoreError> {
        let rows = self.pool.query("SELECT version()", self.options).await?;
        let mut rows = rows.iter();
        rows.try_for_each(|row| version::require_supported(row.text(0)))
    }

    /// Makes the tables that are missing. It sends no DDL where all exist.
    pub(super) async fn prepare(&self, tables: &[TableSpec]) -> Result<(), Fault> {
        let missing = self.missing(tables).await?;
        if !missing.is_empty() {
            let found = self.locate_for_creation().await?.found;
            let created = self.create(&missing, found).await;
            // A failure does not matter if another process made the tables in the meantime.
            if let Some(table) = self.missing(tables).await?.first() {
                self.locate_for_creation().await?;
                return match created {
                    Err(fault) if fault.kind != FaultKind::Denied => Err(fault),
                    _ => Err(self.explain_missing(table).into()),
                };
            }
        }
        self.check_rights(tables).await
    }

    /// A warning, if the URL names no schema and several have lock tables.
    pub(super) async fn other_tables(&self) -> Result<Option<String>, StoreError> {
        if self.pool.endpoint.schema.is_some() {
            return Ok(None);
        }
        Ok(Location::ask(self.pool, self.options).await?.warning())
    }

    fn dialect(&self) -> Dialect {
        self.pool.endpoint.dialect
    }

    /// Fails if the tables must not, or can't, be made where this client would make them.
    async fn locate_for_creation(&self) -> Result<Location, StoreError> {
        let location = Location::ask(self.pool, self.options).await?;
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
    async fn missing<'t>(&self, tables: &'t [TableSpec]) -> Result<Vec<&'t TableSpec>, StoreError> {
        let mut script = Script::new();
        let mut ask = |table| shape::queries(self.dialect(), table).map(|sql| script.add(sql));
        let asked: Vec<_> = tables.iter().map(|table| (table, ask(table))).collect();
        let reply = self.pool.run(&script, self.options).await?;
        let mut missing = Vec::new();
        for (table, queries) in asked {
            let found = queries.map(|query| &*reply[query].rows);
            if !shape::exists(found) {
                missing.push(table);
            } else if let Some(flaw) = shape::flaw(found, self.dialect(), table) {
                let (name, ddl) = (table.name, table.ddl(self.dialect()));
                return Err(StoreError::config(format!(
                    "the table {name} {flaw}; use another database, or make it anew: {ddl}"
                )));
            }
        }
        Ok(missing)
    }

    /// On PostgreSQL all the tables appear at once, in the schema where `lock_leases` was `found`,
    /// if it was.
    async fn create(&self, tables: &[&TableSpec], found: Option<SchemaName>) -> Result<(), Fault> {
        let dialect = self.dialect();
        let schema = self.pool.endpoint.schema.clone().or(found);
        let is_first_set = dialect == Dialect::Postgres && schema.is_none();

        let mut script = Script::new();
        script.requires_primary = true;
        script.transaction(Durability::Synced, |script| {
            if let Some(schema) = &schema {
                script.add(format!("SET LOCAL search_path={schema}"));
            }
            if dialect == Dialect::Postgres {
                location::lock_creation(script);
            }
            for table in tables {
                for statement in table.statements(dialect) {
                    script.add(statement);
                }
            }
            // Another role may have made its tables since this one looked.
            if is_first_set {
                location::require_one_set(script);
            }
        });
        self.pool.run(&script, self.options).await.map(drop)
    }

    fn explain_missing(&self, table: &TableSpec) -> StoreError {
        let (name, ddl) = (table.name, table.ddl(self.dialect()));
        StoreError::config(format!(
            "the table {name} is missing or hidden from this user, who may not create it; GRANT \
             the user SELECT, INSERT, UPDATE and DELETE on it, after making it if need be: {ddl}"
        ))
    }

    /// Tries each kind of statement on each table, without touching a row.
    pub(super) async fn check_rights(&self, tables: &[TableSpec]) -> Result<(), Fault> {
        let mut script = Script::new();
        script.requires_primary = true;
        // This fails where a grant would, such as after semi-synchronous replication has fallen back.
        script.write(Durability::Confirmed, "SELECT 1".to_owned());
        for TableSpec { name, .. } in tables {
            for sql in [
                format!("INSERT INTO {name} SELECT * FROM {name} WHERE 1=0"),
                format!("UPDATE {name} SET format=format WHERE 1=0"),
                format!("DELETE FROM {name} WHERE 1=0"),
            ] {
                script.write(Durability::Synced, sql);
            }
        }
        self.pool.run(&script, self.options).await.map(drop)
    }

    /// Fails if PostgreSQL copies the leases here from another server. Unlike a standby, such a
    /// subscriber takes writes.
    pub(super) async fn refuse_subscriber(&self) -> Result<(), StoreError> {
        if self.dialect() != Dialect::Postgres || self.pool.endpoint.accepts_subscriber {
            return Ok(());
        }
        let sql = "SELECT 1 FROM pg_subscription_rel,pg_subscription,pg_database d WHERE subenabled \
             AND srrelid=to_regclass('lock_leases') AND subdbid=d.oid AND datname=current_database()";
        if self.pool.query(sql, self.options).await?.is_empty() {
            return Ok(());
        }
        Err(StoreError::config(Risk::Replica.or_accept(
            "the server subscribes to another's lock_leases, so both can grant the same lock; point \
             the URL at the publisher, or disable the subscription",
        )))
    }
}

/// At connect, a server that can't grant locks is a mistake in the URL. Later, as during a fail-over,
/// it is an outage.
pub(super) fn at_connect(Fault { kind, error }: Fault) -> StoreError {
    match kind {
        FaultKind::ReadOnly => {
            StoreError::config(format!("{error}; point the URL at the primary server"))
        }
        FaultKind::Replication => StoreError::config(error.to_string()),
        _ => error,
    }
}
