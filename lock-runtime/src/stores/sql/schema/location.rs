//! Which of a PostgreSQL database's schemas have lock tables.
//!
//! The default `search_path` starts with a schema of the role's own name. Two roles could thus each
//! make and use their own tables, and both hold the same key.

use crate::contract::StoreError;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::schema_name::SchemaName;
use crate::stores::sql::wire::{Pool, Script, SendOptions};

/// The end of a query on the schemas (`n`) that have our `lock_leases`, whatever the user's rights.
const WITH_TABLES: &str = "FROM pg_namespace n JOIN pg_class c ON c.relnamespace=n.oid \
    JOIN pg_attribute a ON a.attrelid=c.oid WHERE c.relname='lock_leases' \
    AND c.relkind IN ('r','p') AND c.relpersistence<>'t' AND a.attname='queued_until'";

/// The advisory lock under which tables are made. Its bytes spell `lock_ddl`.
const CREATION_LOCK: i64 = i64::from_be_bytes(*b"lock_ddl");

/// Where the lock tables are, as one client sees it.
#[derive(Default)]
pub(super) struct Location {
    /// The first schema on the search path that exists, and that the user may use.
    pub current: Option<SchemaName>,
    /// The schema whose tables this client finds.
    pub found: Option<SchemaName>,
    /// The other schemas that have lock tables.
    others: Vec<SchemaName>,
}

impl Location {
    pub(super) async fn ask(pool: &Pool, options: SendOptions) -> Result<Self, StoreError> {
        if pool.endpoint.dialect == Dialect::MySql {
            return Ok(Self::default());
        }
        let mut script = Script::new();
        let current = script.add("SELECT current_schema()");
        let with_tables = script.add(format!(
            "SELECT n.nspname,array_position(current_schemas(false),n.nspname) \
             {WITH_TABLES} ORDER BY 2,1"
        ));
        let reply = pool.run(&script, options).await?;
        let (current, rows) = (reply[current].value(), &reply[with_tables].rows);
        let is_on_path = rows.first().is_some_and(|row| !row.text(1).is_empty());
        let mut schemas = rows.iter().map(|row| SchemaName::from_catalog(row.text(0)));
        Ok(Self {
            current: (!current.is_empty()).then(|| SchemaName::from_catalog(current)),
            found: is_on_path.then(|| schemas.next()).flatten(),
            others: schemas.collect(),
        })
    }

    /// Fails if another schema has lock tables already, so that ours would be a second set.
    pub(super) fn refuse_second_set(&self) -> Result<(), StoreError> {
        let (None, Some(other)) = (&self.found, self.others.first()) else {
            return Ok(());
        };
        let own = match &self.current {
            Some(current) => format!("its own in {current}"),
            None => "its own".to_owned(),
        };
        Err(StoreError::config(format!(
            "the lock tables are in the schema {other}, where this user does not look or has no \
             USAGE, and {own} would exclude none of their clients; to share them, put `?schema=` \
             with that name in the URL and GRANT the user the rights in docs/sql.md, or name \
             another schema to keep separate locks"
        )))
    }

    /// The warning for a database that has several sets of tables already.
    pub(super) fn warning(&self) -> Option<String> {
        let found = self.found.as_ref().filter(|_| !self.others.is_empty())?;
        let others: Vec<_> = self.others.iter().map(SchemaName::to_string).collect();
        Some(format!(
            "this client uses the lock tables in the schema {found}, and does not exclude the \
             clients of those in {}; name one schema with `?schema=` in every client's URL",
            others.join(", ")
        ))
    }
}

/// Makes the transaction wait for any other that is making lock tables in this database.
pub(super) fn lock_creation(script: &mut Script) {
    script.add(format!("SELECT pg_advisory_xact_lock({CREATION_LOCK})"));
}

/// Makes the transaction fail, by a division by zero, unless just one schema has lock tables.
pub(super) fn require_one_set(script: &mut Script) {
    script.add(format!("SELECT 1/(count(*)=1)::int {WITH_TABLES}"));
}
