//! What the errors of MySQL and MariaDB mean.

use sqlx::mysql::MySqlDatabaseError;

use crate::stores::sql::wire::fault::{DriverError, FaultKind};

/// What to say to a server that asks for the password itself over plain TCP.
pub(super) const NO_CLEAR_TEXT: &str = "the server asks for the password in clear text, which is \
                                        sent only over TLS or a socket; add `tls=true`";

impl DriverError for sqlx::Error {
    fn kind(&self) -> FaultKind {
        let error = match (self, from_server(self)) {
            (_, Some(error)) => error,
            (Self::Io(_), None) => return FaultKind::Broken,
            (_, None) => return FaultKind::Garbled,
        };
        match error.number() {
            _ if is_failed_primary_check(error) => FaultKind::ReadOnly,
            1053 | 1927 | 4031 => FaultKind::Broken,
            1205 => FaultKind::Locked,
            // With 3101, Group Replication has let another member's transaction win.
            1213 | 3101 => FaultKind::Deadlock,
            // MySQL may answer an unknown user with 1524, "plugin is not loaded".
            1045 | 1130 | 1251 | 1524 | 1698 | 1820 | 1862 | 3118 | 3159 | 4151 => FaultKind::Login,
            1049 | 1102 => FaultKind::NoDatabase,
            1044 | 1095 | 1142 | 1143 => FaultKind::Denied,
            1146 => FaultKind::NoTable,
            1054 => FaultKind::Shape,
            1290 | 1792 | 1836 => FaultKind::ReadOnly,
            1665 => FaultKind::StatementLog,
            _ => FaultKind::Other,
        }
    }

    fn reason(&self) -> String {
        match from_server(self) {
            Some(error) if is_failed_primary_check(error) => {
                "the server is not the primary, because read_only is on".to_owned()
            }
            Some(error) => error.message().to_owned(),
            None => self.to_string(),
        }
    }

    /// sqlx has no code or type for the first two, so their advice goes by the text.
    fn login_advice(&self) -> Option<String> {
        Some(match self {
            Self::Protocol(message) if message.contains("cleartext") => NO_CLEAR_TEXT.to_owned(),
            Self::Protocol(message) if message.contains("authentication plugin") => format!(
                "{message}; give this user a password that the server checks with \
                 caching_sha2_password or mysql_native_password"
            ),
            Self::Tls(_) | Self::Configuration(_) => "TLS can't be set up; check that the server \
                offers it, and check `tls_ca`, `tls_cert` and `tls_key`"
                .to_owned(),
            _ => return None,
        })
    }
}

pub(super) fn from_server(error: &sqlx::Error) -> Option<&MySqlDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

/// Whether this is the overflow by which `Dialect::on_primary` fails. Every overflow has this code,
/// but the message quotes the expression.
fn is_failed_primary_check(error: &MySqlDatabaseError) -> bool {
    error.code() == Some("22003") && error.message().contains('~')
}
