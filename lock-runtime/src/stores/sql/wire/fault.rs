//! What the databases' errors mean.

use sqlx::error::DatabaseError;

use crate::connect::url::Risk;
use crate::contract::{Failure, StoreError};

/// A failed round trip.
#[derive(Clone)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub error: StoreError,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// The connection is gone.
    Broken,
    /// The reply made no sense, so the connection can't be trusted.
    Garbled,
    /// The statement gave up waiting for a row or a table that another transaction has locked.
    Locked,
    /// The server undid the statement in favour of another. It can be sent again at once.
    Deadlock,
    Login,
    NoDatabase,
    Denied,
    NoTable,
    Shape,
    ReadOnly,
    /// The server takes writes, but another may become or be the primary without them.
    Replication,
    StatementLog,
    Tls,
    Other,
}

impl Fault {
    pub(super) fn connecting(address: &str, error: sqlx::Error) -> Self {
        let kind = FaultKind::of(&error);
        let what = format!("can't connect to the database at {address}");
        Self::new(kind, Failure::NotApplied, &what, error)
    }

    pub(super) fn running(error: sqlx::Error) -> Self {
        let what = "a request to the database failed";
        Self::new(FaultKind::of(&error), Failure::Unknown, what, error)
    }

    pub(super) fn unconfirmed() -> Self {
        let message = "the database committed without its synchronous standby, as it does when the \
                       wait for the standby is cancelled";
        Self {
            kind: FaultKind::Other,
            error: StoreError::new(Failure::Unknown, message),
        }
    }

    pub(super) fn replica() -> Self {
        Self::replication(Risk::Replica.or_accept(
            "the server is a replica, so its primary can grant the same lock; point the URL at the \
             primary, or stop this server's replication",
        ))
    }

    pub(super) fn fallen_back() -> Self {
        Self::replication(Risk::AsyncFallback.or_accept(
            "the server's semi-synchronous replication has fallen back to asynchronous, so a \
             fail-over can lose a grant; bring a replica back, or turn that replication off",
        ))
    }

    fn replication(message: String) -> Self {
        Self {
            kind: FaultKind::Replication,
            error: StoreError::new(Failure::Unknown, message),
        }
    }

    pub(super) fn garbled_login(address: &str) -> Self {
        let message = format!("the database at {address} sent a malformed reply to the login");
        Self {
            kind: FaultKind::Garbled,
            error: StoreError::new(Failure::NotApplied, message),
        }
    }

    pub(super) fn no_connection(address: &str) -> Self {
        let message = format!("no connection to the database at {address} within the time-out");
        Self {
            kind: FaultKind::Other,
            error: StoreError::new(Failure::NotApplied, message),
        }
    }

    fn new(kind: FaultKind, if_transient: Failure, what: &str, error: sqlx::Error) -> Self {
        let cause = match error.as_database_error() {
            Some(error) if is_failed_primary_check(error) => {
                "the server is not the primary, because read_only is on".to_owned()
            }
            Some(_) if kind == FaultKind::Locked => {
                "another transaction has locked the key's row, or a whole lock table".to_owned()
            }
            Some(error) => error.message().replace(char::is_control, " "),
            None => error.to_string(),
        };
        let report = match kind.fix() {
            Some(fix) => StoreError::config(format!("{what}: {cause}; {fix}")),
            None => StoreError::new(if_transient, format!("{what}: {cause}")),
        };
        Self {
            kind,
            error: report.with_source(error),
        }
    }
}

/// Whether this is the overflow by which `Dialect::on_primary` fails. MySQL quotes the expression.
fn is_failed_primary_check(error: &dyn DatabaseError) -> bool {
    error.code().is_some_and(|code| code == "22003") && error.message().contains('~')
}

/// The same error, for a call that has sent an earlier request, and so may have had an effect.
pub(crate) fn after_sending(error: impl Into<StoreError>) -> StoreError {
    let mut error = error.into();
    if error.failure == Failure::NotApplied {
        error.failure = Failure::Unknown;
    }
    error
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        let kind = FaultKind::Other;
        Self { kind, error }
    }
}

impl FaultKind {
    /// After any other fault, the connection can carry the next request.
    pub(super) fn ends_connection(self) -> bool {
        matches!(self, Self::Broken | Self::Garbled)
    }

    /// What the user must do, where trying again does not help. A read-only server has no entry,
    /// as that is transient in a fail-over. Nor has a missing table, which the client makes again.
    fn fix(self) -> Option<&'static str> {
        Some(match self {
            Self::Login => {
                "check the user and the password, and whether the server requires TLS \
                 (`tls=true`) or a client certificate"
            }
            Self::NoDatabase => "create it with CREATE DATABASE, or name another in the URL",
            Self::Denied => {
                "check the database's name, and GRANT the user SELECT, INSERT, UPDATE and DELETE \
                 on the lock tables"
            }
            Self::Shape => "make the lock tables as in docs/sql.md",
            Self::StatementLog => "set binlog_format to ROW or MIXED on the server",
            Self::Tls => {
                "check that the server offers TLS under this host name, and check `tls_ca`, \
                 `tls_cert` and `tls_key`"
            }
            Self::Broken
            | Self::Garbled
            | Self::Locked
            | Self::Deadlock
            | Self::NoTable
            | Self::ReadOnly
            | Self::Replication
            | Self::Other => return None,
        })
    }

    fn of(error: &sqlx::Error) -> Self {
        match error {
            sqlx::Error::Io(_) => Self::Broken,
            sqlx::Error::Database(error) if is_failed_primary_check(&**error) => Self::ReadOnly,
            sqlx::Error::Database(error) => {
                #[cfg(feature = "mysql")]
                if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
                    return Self::of_mysql(error.number());
                }
                Self::of_postgres(&**error)
            }
            _ => Self::Garbled,
        }
    }

    fn of_mysql(number: u16) -> Self {
        match number {
            1053 | 1927 | 4031 => Self::Broken,
            1205 => Self::Locked,
            // With 3101, Group Replication has let another member's transaction win.
            1213 | 3101 => Self::Deadlock,
            // MySQL may answer an unknown user with 1524, "plugin is not loaded".
            1045 | 1130 | 1251 | 1524 | 1698 | 1820 | 1862 | 3118 | 3159 | 4151 => Self::Login,
            1049 | 1102 => Self::NoDatabase,
            1044 | 1095 | 1142 | 1143 => Self::Denied,
            1146 => Self::NoTable,
            1054 => Self::Shape,
            1290 | 1792 | 1836 => Self::ReadOnly,
            1665 => Self::StatementLog,
            _ => Self::Other,
        }
    }

    fn of_postgres(error: &dyn DatabaseError) -> Self {
        let says = |text| error.message().contains(text);
        match &*error.code().unwrap_or_default() {
            // PgBouncer gives all its errors this one code.
            "08P01" if says("authentication failed") || says("no such user") => Self::Login,
            "08P01" if says("SSL required") => Self::Login,
            "08P01" if says("no such database") || says("does not exist") => Self::NoDatabase,
            "08P01" | "25P03" | "25P04" | "57P01" | "57P02" | "57P05" => Self::Broken,
            "55P03" => Self::Locked,
            "40P01" | "40001" => Self::Deadlock,
            "28000" | "28P01" => Self::Login,
            "3D000" => Self::NoDatabase,
            "42501" | "3F000" => Self::Denied,
            "42P01" => Self::NoTable,
            "42703" => Self::Shape,
            "25006" => Self::ReadOnly,
            _ => Self::Other,
        }
    }
}
