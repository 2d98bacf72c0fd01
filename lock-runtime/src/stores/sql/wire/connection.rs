//! One connection, to either database.

use super::fault::{Fault, FaultKind};
use super::prepared::{Prepared, Step};
use super::script::{Reply, Script, Tag};

/// Dropping it closes the socket at once, and the server rolls back what was open.
pub(crate) struct Connection {
    session: Session,
    prepared: Prepared,
}

pub(super) enum Session {
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection, super::replication::Replication),
    #[cfg(feature = "postgres")]
    Postgres(
        sqlx::PgConnection,
        std::sync::Arc<super::postgres::PostgresServer>,
    ),
}

impl Connection {
    pub(super) fn new(session: Session) -> Self {
        let prepared = Prepared::new();
        Self { session, prepared }
    }

    /// The server shows one of these for as long as it runs the script on this connection.
    pub(super) fn tags(&self, script: &Script) -> [Tag; 2] {
        [script.tag, self.prepared.tag]
    }

    /// Runs a script, with prepared statements where the connection allows that. The connection is of
    /// no more use if the future is dropped, or if the fault [ends it](FaultKind::ends_connection).
    pub(super) async fn run(&mut self, script: &Script) -> Result<Reply, Fault> {
        let Self { session, prepared } = self;
        loop {
            let step = prepared.next_step(script);
            let (Step::Check(next, _) | Step::Prepare(next) | Step::Execute(next)) = &step else {
                return session.send(script).await;
            };
            match (session.send(next).await, step) {
                (Ok(reply), Step::Check(_, row)) => {
                    prepared.note_check(!reply[row].rows.is_empty())
                }
                (Ok(_), Step::Prepare(_)) => {}
                (Ok(reply), _) => return Ok(reply),
                (Err(fault), Step::Execute(_)) => {
                    // A statement may have gone, or no longer fit a table that was altered.
                    if matches!(fault.kind, FaultKind::Other | FaultKind::Shape) {
                        prepared.turn_off();
                    }
                    return Err(fault);
                }
                (Err(fault), _) if fault.kind.ends_connection() => return Err(fault),
                // The user may lack the right to the check, a proxy may refuse `PREPARE`, and the
                // server may have all the prepared statements that it allows.
                (Err(_), _) => prepared.turn_off(),
            }
        }
    }
}

impl Session {
    /// Overrides each server default that the statements depend on.
    #[cfg(feature = "mysql")]
    pub(super) async fn mysql(
        mut connection: sqlx::MySqlConnection,
        accepted: super::endpoint::Accepted,
    ) -> sqlx::Result<Self> {
        use sqlx::{AssertSqlSafe, Executor, Row};

        use super::limits::{IDLE_SECONDS, ROW_WAIT_SECONDS};
        use super::replication::{ASK_FEATURES, Replication};
        // Under REPEATABLE READ, gap locks would make one key wait for another. MariaDB's
        // idle time-outs for transactions would take the place of `wait_timeout`.
        let setup = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\
             SET autocommit=1,completion_type=0,sql_safe_updates=0,\
             sql_mode='STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',\
             sql_select_limit=18446744073709551615,wait_timeout={IDLE_SECONDS},\
             innodb_lock_wait_timeout={ROW_WAIT_SECONDS},lock_wait_timeout={ROW_WAIT_SECONDS} \
             /*M! ,idle_transaction_timeout=0,idle_readonly_transaction_timeout=0,\
             idle_write_transaction_timeout=0 */;{ASK_FEATURES}"
        );
        let rows = connection.fetch_all(AssertSqlSafe(setup)).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let has = |column: usize| matches!(row.try_get_unchecked(column), Ok("1"));
        let replication = Replication::new(accepted, std::array::from_fn(has));
        Ok(Self::MySql(connection, replication))
    }

    /// One round trip.
    async fn send(&mut self, script: &Script) -> Result<Reply, Fault> {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(connection, replication) => replication.send(connection, script).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(connection, server) => server.send(connection, script).await,
        }
    }
}
