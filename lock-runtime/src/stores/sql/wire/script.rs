//! The statements of one round trip, and what came back.

use std::borrow::Cow;
use std::ops::Index;
use std::str::FromStr;

use crate::contract::{Failure, StoreError};
use crate::stores::sql::name::Name;

/// Statements that run in order, up to the first that fails. Each sees all that was committed before
/// it began. The connection adds what its database needs around them, such as `BEGIN` and `COMMIT`.
///
/// The text must hold nothing from a user or the database but [`Name`]s, quoted schema names and
/// numbers.
#[derive(Clone)]
pub(crate) struct Script {
    /// A comment by which it can be found among the statements that the server is running.
    pub(super) tag: String,
    /// There is at least one, and new statements go into the last.
    sections: Vec<Section>,
    /// The literals for `$1` and `$2`.
    pub(super) parameters: Option<[String; 2]>,
    /// Makes the script fail before its first statement on a MySQL server that is not the primary.
    pub requires_primary: bool,
    /// An idle client sends it again and again, so the connection adds as few statements as it can.
    /// On PostgreSQL, those outside a transaction then wait for a locked table without a limit.
    pub is_routine: bool,
}

/// One transaction, or with no `durability`, the statements between two transactions.
#[derive(Clone, Default)]
pub(super) struct Section {
    pub durability: Option<Durability>,
    pub statements: Vec<String>,
}

/// What a transaction's commit waits for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Durability {
    /// PostgreSQL waits for no disk or standby, so a crash of the server may lose the change.
    Unsynced,
    Synced,
    /// For the change that a grant or a renewal rests on. The script fails if the server commits it
    /// without its synchronous replicas. A script has at most one, and must be safe to repeat.
    Confirmed,
}

/// A script's tag is this, 16 hexadecimal digits, and the end of the comment.
pub(super) const TAG_START: &str = "/*lock ";
pub(super) const TAG_LENGTH: usize = TAG_START.len() + 16 + "*/".len();

/// Finds a statement's result in the [`Reply`].
#[derive(Clone, Copy)]
pub(crate) struct StatementId(usize);

impl Script {
    pub(crate) fn new() -> Self {
        Self {
            tag: format!("{TAG_START}{:016x}*/", fastrand::u64(..)),
            sections: vec![Section::default()],
            parameters: None,
            requires_primary: false,
            is_routine: false,
        }
    }

    /// Gives values to `$1`, which stands for a key, and `$2`, which stands for an owner. A
    /// statement that uses `$1` has the same text for every key, so PostgreSQL can prepare it.
    pub(crate) fn bind(&mut self, name_literal: String, owner_literal: String) {
        self.parameters = Some([name_literal, owner_literal]);
    }

    /// Adds a statement that only reads, or one that is part of a [`transaction`](Self::transaction).
    pub(crate) fn add(&mut self, sql: impl Into<String>) -> StatementId {
        let earlier = self.sections().map(|section| section.statements.len());
        let id = StatementId(earlier.sum());
        let last = self.sections.len() - 1;
        self.sections[last].statements.push(sql.into());
        id
    }

    /// Adds a statement that changes rows, as a transaction of its own.
    pub(crate) fn write(&mut self, durability: Durability, sql: String) -> StatementId {
        self.transaction(durability, |script| script.add(sql))
    }

    /// Makes one transaction of the statements that `body` adds. The server runs it to its end
    /// without waiting for the client, so long as its results are short.
    pub(crate) fn transaction<T>(
        &mut self,
        durability: Durability,
        body: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.sections.push(Section {
            durability: Some(durability),
            statements: Vec::new(),
        });
        let added = body(self);
        self.sections.push(Section::default());
        added
    }

    /// Adds a statement that sends PostgreSQL's notifications. It waits for locks without a limit,
    /// so a script that fails on a locked row has failed before it came to this statement.
    pub(crate) fn notify(&mut self, sql: String) {
        self.transaction(Durability::Unsynced, |script| {
            script.add("SET LOCAL lock_timeout=0");
            script.add(sql);
        });
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = &Section> {
        let sections = self.sections.iter();
        sections.filter(|section| !section.statements.is_empty())
    }

    /// One of this script's statements, with the literals in place of `$1` and `$2`.
    pub(super) fn fill_in<'a>(&self, sql: &'a str) -> Cow<'a, str> {
        match &self.parameters {
            Some([name, owner]) => sql.replace("$1", name).replace("$2", owner).into(),
            None => sql.into(),
        }
    }
}

/// The text of one round trip: a script's statements, among those that the connection adds.
#[derive(Default)]
pub(super) struct QueryText {
    pub text: String,
    /// For each statement in the text, whether it is one of the script's.
    is_from_script: Vec<bool>,
}

impl QueryText {
    /// Adds one of the connection's own statements, and gives the index of its result.
    pub(super) fn add_own(&mut self, sql: &str) -> usize {
        if !self.is_from_script.is_empty() {
            self.text.push(';');
        }
        self.text.push_str(sql);
        self.is_from_script.push(false);
        self.is_from_script.len() - 1
    }

    pub(super) fn add_from_script(&mut self, sql: &str) {
        let index = self.add_own(sql);
        self.is_from_script[index] = true;
    }

    pub(super) fn statements(&self) -> usize {
        self.is_from_script.len()
    }

    /// Keeps the results of the script's statements. There must be a result for every statement.
    pub(super) fn into_reply(self, mut results: Vec<ResultSet>) -> Reply {
        let mut is_from_script = self.is_from_script.into_iter();
        results.retain(|_| is_from_script.next() == Some(true));
        Reply(results)
    }
}

/// A result for each statement of a [`Script`].
pub(crate) struct Reply(pub(super) Vec<ResultSet>);

impl Index<StatementId> for Reply {
    type Output = ResultSet;

    fn index(&self, statement: StatementId) -> &ResultSet {
        &self.0[statement.0]
    }
}

pub(crate) struct ResultSet {
    /// How many rows a change matched.
    pub matched: u64,
    pub rows: Vec<Row>,
}

impl ResultSet {
    /// The first column of the first row. It is empty for `NULL`, and if there is no row.
    pub(crate) fn value(&self) -> &str {
        self.rows.first().map_or("", |row| row.text(0))
    }
}

/// A row as text, with nothing for `NULL`.
pub(crate) struct Row(pub(super) Vec<String>);

impl Row {
    pub(crate) fn text(&self, column: usize) -> &str {
        self.0.get(column).map_or("", String::as_str)
    }

    pub(crate) fn last_column(&self) -> usize {
        self.0.len().saturating_sub(1)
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
