//! One connection, to either database.

use super::fault::Fault;
use super::script::{Reply, Script};

/// Dropping it closes the socket at once, and the server rolls back what was open.
pub(crate) enum Connection {
    #[cfg(feature = "mysql")]
    MySql(sqlx::MySqlConnection),
    #[cfg(feature = "postgres")]
    Postgres(
        sqlx::PgConnection,
        std::sync::Arc<super::postgres::PostgresServer>,
        super::prepared::Prepared,
    ),
}

impl Connection {
    /// Overrides each server default that the statements depend on.
    #[cfg(feature = "mysql")]
    pub(super) async fn mysql(mut connection: sqlx::MySqlConnection) -> sqlx::Result<Self> {
        use sqlx::{AssertSqlSafe, Executor};

        use super::limits::{IDLE_SECONDS, ROW_WAIT_SECONDS};
        // Under REPEATABLE READ, gap locks would make one key wait for another. MariaDB's
        // idle time-outs for transactions would take the place of `wait_timeout`.
        let setup = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\
             SET autocommit=1,completion_type=0,sql_safe_updates=0,\
             sql_mode='STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',\
             sql_select_limit=18446744073709551615,wait_timeout={IDLE_SECONDS},\
             innodb_lock_wait_timeout={ROW_WAIT_SECONDS},lock_wait_timeout={ROW_WAIT_SECONDS} \
             /*M! ,idle_transaction_timeout=0,idle_readonly_transaction_timeout=0,\
             idle_write_transaction_timeout=0 */"
        );
        connection.execute(AssertSqlSafe(setup)).await?;
        Ok(Self::MySql(connection))
    }

    /// One round trip. The connection is of no more use if the future is dropped, or if the fault
    /// [ends it](super::FaultKind::ends_connection).
    pub(super) async fn run(&mut self, script: &Script) -> Result<Reply, Fault> {
        match self {
            #[cfg(feature = "mysql")]
            Self::MySql(connection) => {
                use sqlx::Executor;

                use super::fetch::{fetch, ignore_warnings, roll_back};
                match fetch(
                    &mut *connection,
                    script,
                    |r| r.rows_affected(),
                    ignore_warnings,
                )
                .await
                {
                    Ok(reply) => Ok(reply),
                    Err(failed) => {
                        Err(roll_back(script, failed, connection.execute("ROLLBACK")).await)
                    }
                }
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(connection, server, prepared) => {
                server.run(connection, prepared, script).await
            }
        }
    }
}
