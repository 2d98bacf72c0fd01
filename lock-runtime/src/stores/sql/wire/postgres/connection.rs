//! Running a script on PostgreSQL, and checking that its commit is as durable as it must be.
//!
//! Every setting is made anew with `SET LOCAL` in each transaction, because a pooler may lend us
//! another server process for each one.

use super::error::PostgresError;
use super::prepared::Prepared;
use super::stream::{PostgresStream, Response};
use crate::contract::Failure;
use crate::stores::sql::schema_name::SchemaName;
use crate::stores::sql::wire::ROW_WAIT_SECONDS;
use crate::stores::sql::wire::fault::{Fault, FaultKind};
use crate::stores::sql::wire::script::{Durability, QueryText, Reply, Script};

/// Makes a commit wait for the disk and for any synchronous standby, whatever the role, the database,
/// the server or a pooler has set. `remote_apply`, the one stronger value, stays.
const SYNCED: &str = "SELECT set_config('synchronous_commit',\
    CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END,\
    true)";
const UNSYNCED: &str = "SET LOCAL synchronous_commit=off";

pub(crate) struct PostgresConnection {
    pub stream: PostgresStream,
    prepared: Prepared,
    /// What each transaction begins with, be it an explicit or an implicit one. The first limits
    /// the wait for locks.
    settings: Vec<String>,
}

impl PostgresConnection {
    pub(super) fn new(
        stream: PostgresStream,
        prepared: Prepared,
        schema: Option<&SchemaName>,
    ) -> Self {
        let mut settings = vec![format!("SET LOCAL lock_timeout='{ROW_WAIT_SECONDS}s'")];
        settings.extend(schema.map(|schema| format!("SET LOCAL search_path={schema}")));
        Self {
            stream,
            prepared,
            settings,
        }
    }

    pub(crate) async fn run(&mut self, script: &Script) -> Result<Reply, Fault> {
        let (stream, settings) = (&mut self.stream, &self.settings);
        let provided = self.prepared.provide(stream, settings, script).await;
        match provided.map_err(|error| self.fault(error)) {
            Err(fault) if fault.kind.ends_connection() => return Err(fault),
            // The user may lack the right to `pg_settings`, and a proxy may refuse `PREPARE`.
            Err(_) => self.prepared = Prepared::Off,
            Ok(()) => {}
        }
        let (query, confirmed_commit) = self.render(script);
        let response = self.stream.query(&query.text).await;
        let response = response.map_err(|error| self.fault(error));
        let response = response.inspect_err(|fault| self.prepared.note_fault(script, fault))?;
        if response.results.len() != query.statements() {
            return Err(Fault::running(PostgresError::Garbled));
        }
        if let Some(commit) = confirmed_commit {
            require_standby_has_commit(&response, commit)?;
        }
        Ok(query.into_reply(response.results))
    }

    fn fault(&self, error: PostgresError) -> Fault {
        let mut fault = Fault::running(error);
        if self.stream.has_hung_up {
            fault.kind = FaultKind::Broken;
        }
        fault
    }

    /// Gives the text, and the index of the `COMMIT` of its [`Durability::Confirmed`] transaction.
    fn render(&self, script: &Script) -> (QueryText, Option<usize>) {
        let mut query = QueryText::default();
        // The server's list of activity shows the start of the whole message.
        query.text = script.tag.clone();
        let (mut confirmed_commit, mut follows_reads) = (None, false);
        for section in script.sections() {
            if follows_reads {
                // The reads have opened an implicit transaction, whose isolation level can no longer
                // change. A bare COMMIT would end it too, but with a warning in the server's log.
                query.add_own("BEGIN");
                query.add_own("COMMIT");
            }
            follows_reads = section.durability.is_none();
            if section.durability.is_some() {
                query.add_own("BEGIN ISOLATION LEVEL READ COMMITTED");
            }
            let is_bare = script.is_routine && section.durability.is_none();
            for setting in &self.settings[usize::from(is_bare)..] {
                query.add_own(setting);
            }
            match section.durability {
                None => {}
                Some(Durability::Unsynced) => _ = query.add_own(UNSYNCED),
                Some(_) => _ = query.add_own(SYNCED),
            }
            for sql in &section.statements {
                query.add_from_script(&self.prepared.text_for(script, sql));
            }
            if section.durability == Some(Durability::Confirmed) {
                query.add_own("SET LOCAL client_min_messages=warning");
                query.add_own("SHOW synchronous_standby_names");
                confirmed_commit = Some(query.add_own("COMMIT"));
            } else if section.durability.is_some() {
                query.add_own("COMMIT");
            }
        }
        (query, confirmed_commit)
    }
}

/// If an operator cancels a commit's wait for the standby, the commit succeeds on the primary alone.
/// The only sign that a user without special rights gets is a warning, which has no code of its own.
///
/// So on a server with synchronous standbys, any warning during the commit fails it. A session can
/// learn of a new `synchronous_standby_names` after its commits have begun to wait, so a warning from
/// the server's function for that wait fails it in any case.
fn require_standby_has_commit(response: &Response, commit: usize) -> Result<(), Fault> {
    // The statement before the commit shows `synchronous_standby_names`.
    let has_standbys = !response.results[commit - 1].value().is_empty();
    let is_unconfirmed = response.warnings.iter().any(|warning| {
        has_standbys && warning.statement == commit || warning.routine == "SyncRepWaitForLSN"
    });
    if is_unconfirmed {
        let message = "the database committed without its synchronous standby, as it does when the \
                       wait for the standby is cancelled";
        return Err(Fault::new(FaultKind::Other, Failure::Unknown, message));
    }
    Ok(())
}
