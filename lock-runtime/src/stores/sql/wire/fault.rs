//! How a round trip fails, in terms that are the same for both databases.

use std::error::Error;

use crate::contract::{Failure, StoreError};

/// A failed round trip or login.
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
    /// A table lacks a column.
    Shape,
    ReadOnly,
    /// The server takes writes, but another may become or be the primary without them.
    Replication,
    /// The server has `binlog_format=STATEMENT`.
    #[cfg(feature = "mysql")]
    StatementLog,
    Other,
}

/// An error of either database, or of the connection to it. Its `source` is the I/O error, if it is one.
pub(super) trait DriverError: Error + Send + Sync + 'static {
    fn kind(&self) -> FaultKind;

    /// What went wrong, in the server's words if it gave any.
    fn reason(&self) -> String {
        self.to_string()
    }

    /// The cause and the fix, if a login that fails in this way needs other settings.
    fn login_advice(&self) -> Option<String>;
}

impl Fault {
    pub(super) fn new(kind: FaultKind, failure: Failure, message: &str) -> Self {
        let error = StoreError::new(failure, message);
        Self { kind, error }
    }

    pub(super) fn connecting(address: &str, error: impl DriverError) -> Self {
        let what = format!("can't connect to the database at {address}");
        Self::from_driver(&what, Failure::NotApplied, error)
    }

    pub(super) fn running(error: impl DriverError) -> Self {
        Self::from_driver("a request to the database failed", Failure::Unknown, error)
    }

    fn from_driver(what: &str, if_transient: Failure, error: impl DriverError) -> Self {
        let kind = error.kind();
        let cause = if kind == FaultKind::Locked {
            "another transaction has locked the key's row, or a whole lock table".to_owned()
        } else {
            error.reason().replace(char::is_control, " ")
        };
        let report = match kind.fix() {
            Some(fix) => StoreError::config(format!("{what}: {cause}; {fix}")),
            None => StoreError::new(if_transient, format!("{what}: {cause}")),
        };
        let error = report.with_source(error);
        Self { kind, error }
    }
}

/// As [`StoreError::after_sending`], also for a [`Fault`].
pub(crate) fn after_sending(error: impl Into<StoreError>) -> StoreError {
    error.into().after_sending()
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
            #[cfg(feature = "mysql")]
            Self::StatementLog => "set binlog_format to ROW or MIXED on the server",
            _ => return None,
        })
    }
}
