//! Sparing PostgreSQL the parsing and planning of the statements that every lone call sends.
//!
//! Those are the statements with [parameters](Script::bind). `EXECUTE name(key,owner)` takes the
//! place of each, so that the script stays one message. With the protocol's own `Bind` and `Execute`
//! it would be many, and a network that failed between two of them would leave the key's row locked.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use foldhash::HashMap;

use super::error::PostgresError;
use super::stream::PostgresStream;
use crate::stores::sql::wire::fault::{Fault, FaultKind};
use crate::stores::sql::wire::script::Script;

/// A statement has a form for each `ttl`, so a program that computes those must not fill the server.
const MOST_STATEMENTS: usize = 32;

/// Otherwise the server plans a statement anew for its first five uses, which are all that a client
/// in a long queue gets to for a while. PostgreSQL 11 lacks the setting.
const PLAN_ONCE: &str = "SELECT set_config('plan_cache_mode','force_generic_plan',false) \
                         WHERE current_setting('plan_cache_mode',true) IS NOT NULL";

/// The prepared statements of one connection.
pub(super) enum Prepared {
    /// No script has needed one yet.
    Undecided { application_name: String },
    /// The name of each, by its text.
    Named(HashMap<String, String>),
    /// The connection sends only text.
    Off,
}

impl Prepared {
    /// Prepares the script's statements, where the connection allows it and has not done so yet.
    /// `settings` make the server find the tables.
    pub(super) async fn provide(
        &mut self,
        stream: &mut PostgresStream,
        settings: &[String],
        script: &Script,
    ) -> Result<(), PostgresError> {
        if script.parameters.is_none() {
            return Ok(());
        }
        let tag = &script.tag;
        if let Self::Undecided { application_name } = self {
            // A statement lasts only if the connection keeps its server process. That is so if our
            // own login has started the process. A pooler passes our name on with `SET`, if at all.
            let name_at_login = format!(
                "{tag}SELECT setting FROM pg_settings WHERE name='application_name' \
                 AND source='client'"
            );
            *self = if stream.value(&name_at_login).await? == *application_name {
                Self::Named(HashMap::default())
            } else {
                Self::Off
            };
        }
        let Self::Named(names) = self else {
            return Ok(());
        };
        for sql in script.sections().flat_map(|section| &section.statements) {
            if names.len() < MOST_STATEMENTS && !names.contains_key(sql) && sql.contains("$1") {
                // A plan that was made while the table was small would go on scanning it, so scans
                // are ruled out. The cost that this gives to one must not set off the compiler.
                let (name, settings) = (name_of(sql), settings.join(";"));
                let prepare = format!(
                    "{tag}{settings};PREPARE {name}(bytea,text) AS {sql};\
                     SET enable_seqscan=off;SET jit=off;{PLAN_ONCE}"
                );
                stream.query(&prepare).await?;
                names.insert(sql.clone(), name);
            }
        }
        Ok(())
    }

    /// What to send for one of the script's statements.
    pub(super) fn text_for<'a>(&self, script: &Script, sql: &'a str) -> Cow<'a, str> {
        if let (Self::Named(names), Some([key, owner])) = (self, &script.parameters)
            && let Some(name) = names.get(sql)
        {
            return format!("EXECUTE {name}({key},{owner})").into();
        }
        script.fill_in(sql)
    }

    /// Goes back to text if a statement may have gone, or may no longer fit an altered table.
    pub(super) fn note_fault(&mut self, script: &Script, fault: &Fault) {
        if script.parameters.is_some() && matches!(fault.kind, FaultKind::Other | FaultKind::Shape)
        {
            *self = Self::Off;
        }
    }
}

/// The name comes from the text, so even behind a pooler that went unnoticed it never runs another
/// statement. Nor does a proxy that keeps statistics for each name see new ones with each connection.
fn name_of(statement: &str) -> String {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(statement);
    format!("lock_{hash:016x}")
}
