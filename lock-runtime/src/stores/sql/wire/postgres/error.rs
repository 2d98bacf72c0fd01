//! What PostgreSQL's errors mean.

use std::error::Error;
use std::{fmt, io};

use crate::stores::sql::wire::fault::{DriverError, FaultKind};

#[derive(Debug)]
pub(crate) enum PostgresError {
    Io(io::Error),
    /// The server or a pooler has refused. `code` is the SQLSTATE.
    Refused {
        code: String,
        message: String,
    },
    /// The driver could not log in as the server asks, or the server has not proved itself.
    Authentication(String),
    /// The server sent something that the protocol does not allow.
    Garbled,
}

impl PostgresError {
    /// Whether the server's rules refuse a connection with TLS, or one without, so that the other
    /// kind may get in. A wrong password has another code.
    pub(super) fn is_refused_by_rule(&self) -> bool {
        // PgBouncer gives all its errors one code, so only the text tells them apart.
        matches!(self, Self::Refused { code, message }
            if code == "28000" || code == "08P01" && message.contains("SSL required"))
    }
}

impl DriverError for PostgresError {
    fn kind(&self) -> FaultKind {
        let (code, says) = match self {
            Self::Refused { code, message } => (code, |text| message.contains(text)),
            Self::Io(_) => return FaultKind::Broken,
            Self::Authentication(_) => return FaultKind::Login,
            Self::Garbled => return FaultKind::Garbled,
        };
        match code.as_str() {
            // PgBouncer gives all its errors this one code.
            "08P01" if says("authentication failed") || says("no such user") => FaultKind::Login,
            "08P01" if says("SSL required") => FaultKind::Login,
            "08P01" if says("no such database") || says("does not exist") => FaultKind::NoDatabase,
            "08P01" | "25P03" | "25P04" | "57P01" | "57P02" | "57P05" => FaultKind::Broken,
            "55P03" => FaultKind::Locked,
            "40P01" | "40001" => FaultKind::Deadlock,
            "28000" | "28P01" => FaultKind::Login,
            "3D000" => FaultKind::NoDatabase,
            "42501" | "3F000" => FaultKind::Denied,
            "42P01" => FaultKind::NoTable,
            "42703" => FaultKind::Shape,
            "25006" => FaultKind::ReadOnly,
            _ => FaultKind::Other,
        }
    }

    fn login_advice(&self) -> Option<String> {
        match self {
            Self::Authentication(cause) => Some(format!(
                "{cause}; check the host, and have it check this user's password with \
                 scram-sha-256; `channel_binding=require` also needs a certificate that is signed \
                 with RSA or ECDSA"
            )),
            Self::Refused { code, message }
                if matches!(code.as_str(), "22023" | "42601" | "42704" | "55P02")
                    || message.contains("unsupported startup parameter") =>
            {
                Some(format!("{message}; check `options` and PGOPTIONS"))
            }
            _ => None,
        }
    }
}

impl From<io::Error> for PostgresError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<tokio_postgres::Error> for PostgresError {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(refusal) = error.as_db_error() {
            let (code, message) = (refusal.code().code().into(), refusal.message().into());
            return Self::Refused { code, message };
        }
        if error.is_closed() {
            return Self::Io(io::ErrorKind::UnexpectedEof.into());
        }
        // The driver keeps an error's kind private, and shows it only as this text.
        let is_authentication = error.to_string() == "authentication error";
        match error.into_source() {
            Some(cause) if is_authentication => Self::Authentication(cause.to_string()),
            Some(cause) => cause.downcast().map_or(Self::Garbled, |io| Self::Io(*io)),
            None => Self::Garbled,
        }
    }
}

impl fmt::Display for PostgresError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => write!(f, "error communicating with the database: {error}"),
            Self::Refused { message, .. } | Self::Authentication(message) => f.write_str(message),
            Self::Garbled => f.write_str("the database sent a malformed reply"),
        }
    }
}

impl Error for PostgresError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Io(error) => Some(error),
            _ => None,
        }
    }
}
