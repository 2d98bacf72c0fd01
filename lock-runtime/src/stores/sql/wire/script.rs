//! The statements of one round trip, and what came back.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::{Index, Range};
use std::str::FromStr;

use super::limits::ROW_WAIT_SECONDS;
use crate::contract::{Failure, StoreError};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::name::Name;
use crate::stores::sql::schema_name::SchemaName;

/// Makes a PostgreSQL transaction's commit wait for the disk and for any synchronous standby, whatever
/// the role, the database, the server or a pooler has set.
const SYNCED: &str = "SET LOCAL synchronous_commit=on";
/// The same, but the one stronger value stays. It takes the server ten times as long.
const AT_LEAST_SYNCED: &str = "SELECT set_config('synchronous_commit',\
    CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,\
    true)";
const UNSYNCED: &str = "SET LOCAL synchronous_commit=off";
/// Stands before a confirmed commit. sqlx would log a warning that nobody listens for, on the thread
/// that renews.
const NO_WARNINGS: &str = "SET LOCAL client_min_messages=error";
const WARNINGS: &str = "SET LOCAL client_min_messages=warning";

/// Statements that run in order, up to the first that fails. Each sees all that was committed before
/// it began, and commits by itself unless it is part of [`atomically`](Self::atomically).
///
/// The text must hold nothing from a user or the database but [`Name`]s, [`SchemaName`]s and
/// numbers.
#[derive(Clone)]
pub(crate) struct Script {
    pub(super) dialect: Dialect,
    pub(super) tag: Tag,
    /// Where PostgreSQL looks for the tables, if not on the user's `search_path`.
    schema: Option<SchemaName>,
    pub(super) text: String,
    pub(super) statements: usize,
    /// Where each statement is in the text, without its tag.
    spans: Vec<Range<usize>>,
    /// Set if the script recurs with nothing changed but these.
    pub(super) parameters: Option<Parameters>,
    /// The statements within each explicit transaction, without its `BEGIN` and `COMMIT`.
    transactions: Vec<Range<usize>>,
    pub(super) confirmation: Option<Confirmation>,
    /// Gives PostgreSQL's `synchronous_commit`, as it was before the script overrode it.
    overridden: Option<Slot>,
    pub(super) reliance: Reliance,
}

/// What a script needs of the server's part in replication. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reliance {
    None,
    /// It should not be a replica.
    Writes,
    /// It must not be one.
    Primary,
    /// Its synchronous replicas must have the commit.
    Confirmation,
}

/// The literals of one key and one owner.
#[derive(Clone)]
pub(super) struct Parameters {
    pub name: String,
    pub owner: String,
}

impl Parameters {
    /// The statement with `$1` and `$2` in their places, if it names the key.
    pub(super) fn generalise(&self, statement: &str) -> Option<String> {
        let general = || {
            statement
                .replace(&self.name, "$1")
                .replace(&self.owner, "$2")
        };
        statement.contains(&self.name).then(general)
    }
}

/// A comment by which a script can be found among the statements that the server is running.
#[derive(Clone, Copy)]
pub(super) struct Tag(u64);

impl Tag {
    pub(super) const START: &str = "/*lock ";
    pub(super) const LENGTH: usize = Self::START.len() + 16 + "*/".len();

    pub(super) fn random() -> Self {
        Self(fastrand::u64(..))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:016x}*/", Self::START, self.0)
    }
}

/// Where a statement's outcome is in the [`Reply`].
#[derive(Clone, Copy)]
pub(crate) struct Slot(usize);

/// The statements that tell whether PostgreSQL's synchronous standbys have a write.
#[derive(Clone, Copy)]
pub(super) struct Confirmation {
    /// Gives `synchronous_standby_names`.
    pub standbys: Slot,
    pub commit: Slot,
}

impl Script {
    pub(crate) fn new(dialect: Dialect) -> Self {
        Self::in_schema(dialect, None)
    }

    pub(crate) fn in_schema(dialect: Dialect, schema: Option<SchemaName>) -> Self {
        Self {
            dialect,
            tag: Tag::random(),
            schema,
            text: String::new(),
            statements: 0,
            spans: Vec::new(),
            parameters: None,
            transactions: Vec::new(),
            confirmation: None,
            overridden: None,
            reliance: Reliance::None,
        }
    }

    /// Says that the same statements will be sent again and again, for other keys and owners, so that
    /// it pays to prepare them.
    pub(crate) fn recurs_for(&mut self, name: &Name, owner: &str) {
        self.parameters = Some(Parameters {
            name: self.dialect.literal(name),
            owner: format!("'{owner}'"),
        });
    }

    /// An empty script that passes for this one while it runs.
    pub(super) fn sibling(&self) -> Self {
        Self {
            tag: self.tag,
            ..Self::in_schema(self.dialect, self.schema.clone())
        }
    }

    /// The same script, with another statement in the place of each for which `replace` gives one.
    pub(super) fn rewritten(&self, mut replace: impl FnMut(&str) -> Option<String>) -> Self {
        let mut script = Self {
            transactions: self.transactions.clone(),
            confirmation: self.confirmation,
            overridden: self.overridden,
            reliance: self.reliance,
            ..self.sibling()
        };
        for statement in self.each_statement() {
            script.push(replace(statement).as_deref().unwrap_or(statement));
        }
        script
    }

    /// Whether the session had asked for PostgreSQL's `remote_apply`.
    pub(super) fn met_remote_apply(&self, reply: &Reply) -> bool {
        let mut rows = self.overridden.iter().flat_map(|slot| &reply[*slot].rows);
        rows.any(|row| row.text(0) == "remote_apply")
    }

    /// The same script, for a session that may have asked for `remote_apply`.
    pub(super) fn keeping_remote_apply(&self) -> Self {
        self.rewritten(|statement| (statement == SYNCED).then(|| AT_LEAST_SYNCED.to_owned()))
    }

    /// The same script, with the warnings of its confirmed commit turned on.
    pub(super) fn with_warnings(&self) -> Self {
        self.rewritten(|statement| (statement == NO_WARNINGS).then(|| WARNINGS.to_owned()))
    }

    /// The same MySQL script, with these statements before and after it. Its slots fit the reply
    /// once the outcome of `first` has been removed.
    pub(super) fn between(&self, first: Option<&str>, last: Option<&str>) -> Cow<'_, Self> {
        if first.or(last).is_none() {
            return Cow::Borrowed(self);
        }
        let shift = usize::from(first.is_some());
        let shifted = |range: &Range<usize>| range.start + shift..range.end + shift;
        let mut script = self.sibling();
        script.transactions = self.transactions.iter().map(shifted).collect();
        for statement in first.into_iter().chain(self.each_statement()).chain(last) {
            script.push(statement);
        }
        Cow::Owned(script)
    }

    fn each_statement(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().map(|span| &self.text[span.clone()])
    }

    /// Adds a statement with no transaction of its own.
    pub(crate) fn plain(&mut self, sql: &str) -> Slot {
        if self.dialect == Dialect::Postgres && self.statements == self.committed() {
            self.make_settings();
        }
        self.push(sql)
    }

    /// Makes the script fail here on a MySQL server that is not the primary.
    pub(crate) fn require_primary(&mut self) {
        self.rely_on(Reliance::Primary);
        if self.dialect == Dialect::MySql {
            self.push(&format!("SELECT {}", self.dialect.on_primary()));
        }
    }

    /// Adds a statement that changes rows.
    pub(crate) fn write(&mut self, sql: &str) -> Slot {
        self.transaction(|script| script.push(sql))
    }

    /// Adds a change whose commit waits for no disk or standby, so a crash of the server may lose it.
    pub(crate) fn write_unsynced(&mut self, sql: &str) -> Slot {
        self.transaction_with(UNSYNCED, |script| script.push(sql))
    }

    /// Adds a statement that sends PostgreSQL's notifications. It never fails for a lock, so a script
    /// that does has stopped before it.
    pub(crate) fn notify(&mut self, sql: &str) {
        self.transaction_with(UNSYNCED, |script| {
            script.push("SET LOCAL lock_timeout=0");
            script.push(sql);
        });
    }

    /// Adds the change that a grant or a renewal rests on. The script fails if the server commits
    /// it without its synchronous replicas. A script has at most one, and must be safe to repeat.
    pub(crate) fn write_confirmed(&mut self, sql: &str) -> Slot {
        self.transaction(|script| {
            let write = script.push(sql);
            script.confirm_commit();
            write
        })
    }

    /// As the last step of a transaction, makes it the script's [confirmed](Self::write_confirmed)
    /// change.
    pub(crate) fn confirm_commit(&mut self) {
        self.rely_on(Reliance::Confirmation);
        if self.dialect == Dialect::Postgres {
            let standbys = self.push("SHOW synchronous_standby_names");
            self.push(NO_WARNINGS);
            let commit = Slot(self.statements);
            self.confirmation = Some(Confirmation { standbys, commit });
        }
    }

    /// Makes one transaction of the statements that `body` adds, on either database. The server runs
    /// it to its end without waiting for the client, so long as its results are short.
    pub(crate) fn atomically<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        if self.dialect == Dialect::Postgres {
            return self.transaction(body);
        }
        self.rely_on(Reliance::Writes);
        self.push("START TRANSACTION");
        self.until_commit(body)
    }

    /// On PostgreSQL, makes one transaction of the statements that `body` adds. Its settings are
    /// made each time, because a pooler may lend another connection for each transaction. On
    /// MySQL, whose connections are set up once, each statement still commits by itself.
    pub(crate) fn transaction<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.transaction_with(SYNCED, body)
    }

    fn transaction_with<T>(&mut self, durability: &str, body: impl FnOnce(&mut Self) -> T) -> T {
        self.rely_on(Reliance::Writes);
        if self.dialect == Dialect::MySql {
            return body(self);
        }
        if self.statements > self.committed() {
            // Plain statements have opened an implicit transaction, whose isolation level can no
            // longer change. A bare COMMIT would end it too, but with a warning in the server's log.
            self.push("BEGIN");
            self.push("COMMIT");
        }
        self.push("BEGIN ISOLATION LEVEL READ COMMITTED");
        self.until_commit(|script| {
            script.make_settings();
            if durability == SYNCED {
                script.overridden = Some(script.push("SHOW synchronous_commit"));
            }
            script.push(durability);
            body(script)
        })
    }

    fn rely_on(&mut self, reliance: Reliance) {
        self.reliance = self.reliance.max(reliance);
    }

    fn until_commit<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.statements;
        let added = body(self);
        self.transactions.push(first..self.statements);
        self.push("COMMIT");
        added
    }

    /// Whether a failure of this statement can leave a transaction open.
    pub(super) fn is_in_transaction(&self, statement: usize) -> bool {
        // On MySQL a `COMMIT` that fails can do that too.
        let is_commit = |it: &Range<usize>| self.dialect == Dialect::MySql && it.end == statement;
        (self.transactions.iter()).any(|it| it.contains(&statement) || is_commit(it))
    }

    /// How many of the statements come before the end of the last explicit transaction.
    fn committed(&self) -> usize {
        self.transactions.last().map_or(0, |last| last.end + 1)
    }

    /// They last until PostgreSQL's transaction ends, be that an explicit or an implicit one.
    fn make_settings(&mut self) {
        self.push(&format!("SET LOCAL lock_timeout='{ROW_WAIT_SECONDS}s'"));
        if let Some(schema) = &self.schema {
            self.push(&format!("SET LOCAL search_path={schema}"));
        }
    }

    fn push(&mut self, sql: &str) -> Slot {
        if self.statements > 0 {
            self.text.push(';');
        }
        // PostgreSQL shows the start of the script, and MySQL the statement that is running.
        if self.statements == 0 || self.dialect == Dialect::MySql {
            let _ = write!(self.text, "{}", self.tag);
        }
        let start = self.text.len();
        self.text.push_str(sql);
        self.spans.push(start..self.text.len());
        self.statements += 1;
        Slot(self.statements - 1)
    }
}

/// An outcome for each statement of a [`Script`].
pub(crate) struct Reply(pub(super) Vec<Outcome>);

impl Index<Slot> for Reply {
    type Output = Outcome;

    fn index(&self, slot: Slot) -> &Outcome {
        &self.0[slot.0]
    }
}

#[derive(Clone)]
pub(crate) struct Outcome {
    /// How many rows a change matched.
    pub matched: u64,
    pub rows: Vec<Row>,
    /// The server sent a warning. This is known only where the connection listened for one.
    pub(super) warned: bool,
}

/// A row as text, with nothing for `NULL`.
#[derive(Clone)]
pub(crate) struct Row(pub(super) Vec<String>);

impl Row {
    pub(crate) fn text(&self, column: usize) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub(crate) fn number<T: FromStr>(&self, column: usize) -> Result<T, StoreError> {
        self.text(column).parse().map_err(|_| unreadable())
    }

    pub(crate) fn name(&self, column: usize) -> Result<Name, StoreError> {
        Name::from_hex(self.text(column)).ok_or_else(unreadable)
    }
}

fn unreadable() -> StoreError {
    let message = "the database sent a value of the wrong type: was a lock table altered?";
    StoreError::new(Failure::Unknown, message)
}
