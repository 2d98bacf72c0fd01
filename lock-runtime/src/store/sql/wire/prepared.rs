//! Sparing PostgreSQL the parsing and planning of the statements that every call sends.
//!
//! A script stays one message of text, in which `EXECUTE` takes the place of such a statement. That
//! needs a connection that keeps its server process, which one through a pooler may not.

use std::collections::HashMap;

use super::script::{Parameters, Script, Slot};

/// A statement has a form for each `ttl`, so a program that computes those must not fill the server.
const MOST_STATEMENTS: usize = 32;

/// It gives a row if the setting in our login has started the server's process. A pooler refuses
/// that setting, drops it, or makes it with `SET`.
const IS_DIRECT: &str =
    "SELECT 1 FROM pg_settings WHERE name='client_min_messages' AND source='client'";

/// The prepared statements of one connection.
#[derive(Default)]
pub(crate) enum Prepared {
    /// No script has needed one yet.
    #[default]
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
    /// It takes for granted that the step will succeed.
    pub(super) fn next_step(&mut self, script: &Script) -> Step {
        let (Some(parameters), false) = (&script.parameters, matches!(self, Self::Off)) else {
            return Step::AsText;
        };
        let Self::Named(names) = self else {
            let mut check = script.sibling();
            let is_direct = check.plain(IS_DIRECT);
            return Step::Check(check, is_direct);
        };
        let (mut prepare, is_first) = (script.sibling(), names.is_empty());
        let shorter = script.rewritten(|statement| {
            let general = parameters.generalise(statement)?;
            if !names.contains_key(&general) && names.len() < MOST_STATEMENTS {
                // Even behind a pooler that went unnoticed, no other client's statement has this name.
                let name = format!("lock_{:016x}", fastrand::u64(..));
                prepare.plain(&format!("PREPARE {name}(bytea,text) AS {general}"));
                names.insert(general.clone(), name);
            }
            let Parameters { name, owner } = parameters;
            Some(format!("EXECUTE {}({name},{owner})", names.get(&general)?))
        });
        if prepare.statements == 0 {
            return Step::Execute(shorter);
        }
        if is_first {
            // A plan that was made while the table was small would go on scanning it. The cost that
            // this gives to a scan must not set off the compiler either.
            prepare.plain("SET enable_seqscan=off");
            prepare.plain("SET jit=off");
        }
        Step::Prepare(prepare)
    }

    pub(super) fn note_check(&mut self, is_direct: bool) {
        *self = match is_direct {
            true => Self::Named(HashMap::new()),
            false => Self::Off,
        };
    }
}
