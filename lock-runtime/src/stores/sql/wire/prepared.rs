//! Sparing PostgreSQL and MariaDB the parsing of the statements that every call sends.
//!
//! A script stays one message of text, in which `EXECUTE` takes the place of such a statement. On
//! PostgreSQL that needs a connection that keeps its server process, which one through a pooler may
//! not. MySQL's `EXECUTE` takes only variables, and setting those would cost another statement.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::script::{Parameters, Script, Slot, Tag};
use crate::stores::sql::dialect::Dialect;

/// The prepared statements of one connection.
pub(super) struct Prepared {
    /// While MariaDB runs a prepared statement, its process list shows that statement's text. That
    /// can't have the tag of the script, so it has this one.
    pub tag: Tag,
    state: State,
}

enum State {
    /// No script has needed one yet.
    Unknown,
    /// The name of each, by its text.
    Named(HashMap<String, String>),
    /// It sends only text.
    Off,
}

/// What must be sent next, in order to run a script.
pub(super) enum Step {
    /// Pass its reply to [`Prepared::note_check`], and ask again.
    Check(Script, Slot),
    /// Ask again after it.
    Prepare(Script),
    /// The script itself, with `EXECUTE` in it.
    Execute(Script),
    AsText,
}

impl Prepared {
    pub(super) fn new() -> Self {
        let (tag, state) = (Tag::random(), State::Unknown);
        Self { tag, state }
    }

    /// It takes for granted that the step will succeed.
    pub(super) fn next_step(&mut self, script: &Script) -> Step {
        let (Some(parameters), false) = (&script.parameters, matches!(self.state, State::Off))
        else {
            return Step::AsText;
        };
        let dialect = script.dialect;
        let State::Named(names) = &mut self.state else {
            let mut check = script.sibling();
            let may_prepare = check.plain(may_prepare(dialect));
            return Step::Check(check, may_prepare);
        };
        let (mut preparation, is_first) = (script.sibling(), names.is_empty());
        let shorter = script.rewritten(|statement| {
            let general = parameters.generalise(statement)?;
            if !names.contains_key(&general) && names.len() < most_statements(dialect) {
                let name = name_of(&general);
                preparation.plain(&prepare(dialect, &name, &general, self.tag));
                names.insert(general.clone(), name);
            }
            Some(execute(dialect, names.get(&general)?, &general, parameters))
        });
        if preparation.statements == 0 {
            return Step::Execute(shorter);
        }
        if is_first && dialect == Dialect::Postgres {
            // A plan that was made while the table was small would go on scanning it. The cost that
            // this gives to a scan must not set off the compiler either.
            preparation.plain("SET enable_seqscan=off");
            preparation.plain("SET jit=off");
        }
        Step::Prepare(preparation)
    }

    pub(super) fn note_check(&mut self, may_prepare: bool) {
        self.state = match may_prepare {
            true => State::Named(HashMap::new()),
            false => State::Off,
        };
    }

    pub(super) fn turn_off(&mut self) {
        self.state = State::Off;
    }
}

/// A statement has a form for each `ttl`, so a program that computes those must not fill the server.
fn most_statements(dialect: Dialect) -> usize {
    match dialect {
        // The server has one limit for all its sessions, the application's included.
        Dialect::MySql => 8,
        Dialect::Postgres => 32,
    }
}

/// Even behind a pooler that went unnoticed, no other statement has this name. All the connections of a
/// process use the same one, since a proxy may keep statistics for each name that it has ever seen.
fn name_of(statement: &str) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(statement);
    format!("lock_{hash:016x}")
}

/// A query that gives a row if statements may be prepared.
fn may_prepare(dialect: Dialect) -> &'static str {
    match dialect {
        // Whether more than half of the server's limit is free. Only MariaDB reads the comment.
        Dialect::MySql => {
            "SELECT 1 FROM DUAL WHERE FALSE /*M! OR @@max_prepared_stmt_count>\
             (SELECT 2*variable_value FROM information_schema.global_status \
             WHERE variable_name='PREPARED_STMT_COUNT') */"
        }
        // Whether the setting in our login has started the server's process. A pooler refuses that
        // setting, drops it, or makes it with `SET`.
        Dialect::Postgres => {
            "SELECT 1 FROM pg_settings WHERE name='client_min_messages' AND source='client'"
        }
    }
}

/// `general` is as [`Parameters::generalise`] gives it.
fn prepare(dialect: Dialect, name: &str, general: &str, tag: Tag) -> String {
    match dialect {
        Dialect::MySql => {
            let text = general.replace("$1", "?").replace("$2", "?");
            format!("PREPARE {name} FROM '{tag}{}'", text.replace('\'', "''"))
        }
        Dialect::Postgres => format!("PREPARE {name}(bytea,text) AS {general}"),
    }
}

fn execute(dialect: Dialect, name: &str, general: &str, parameters: &Parameters) -> String {
    let Parameters { name: key, owner } = parameters;
    match dialect {
        // Its parameters have no numbers, so it takes a value for each place.
        Dialect::MySql => {
            let value = |rest: &str| if rest.starts_with('1') { &**key } else { owner };
            let values = Vec::from_iter(general.split('$').skip(1).map(value));
            format!("EXECUTE {name} USING {}", values.join(","))
        }
        Dialect::Postgres => format!("EXECUTE {name}({key},{owner})"),
    }
}
