//! Why a login failed, and what to say about it.

use std::{fmt, io};

use crate::connect::tls::explain_failure;
use crate::contract::StoreError;
use crate::stores::sql::url::{Security, Server};
use crate::stores::sql::wire::fault::{Fault, FaultKind};

/// sqlx's message, which the tunnel uses too.
pub(super) const NO_TLS: &str = "server does not support TLS";

/// What to say to a server that asks for the password itself over plain TCP.
pub(super) const NO_CLEAR_TEXT: &str = "the server asks for the password in clear text, which is \
                                        sent only over TLS or a socket; add `tls=true`";

/// What matters about a failure for the choice of the next route.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    NoTls,
    /// The handshake failed, or sqlx could not prepare for it.
    Tls,
    /// The server hung up without a word, as some do when they can't finish a handshake.
    HungUp,
    /// PostgreSQL's rules refuse this kind of connection. A wrong password is not among them.
    Rule,
    /// MySQL asks for the password in clear text, and sqlx was not allowed to send it.
    ClearText,
    Other,
}

/// Something that the URL asks for and can't have. The message includes the fix.
#[derive(Debug)]
pub(super) struct Unmet(String);

impl Cause {
    pub(super) fn of(error: &sqlx::Error) -> Self {
        use io::ErrorKind::{
            ConnectionReset, InvalidData, NotFound, PermissionDenied, UnexpectedEof,
        };
        match error {
            sqlx::Error::Tls(cause) if cause.to_string() == NO_TLS => Self::NoTls,
            sqlx::Error::Configuration(cause) if cause.is::<Unmet>() => Self::Other,
            sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => Self::Tls,
            // The first is from rustls. The others are about a file that sqlx found in a variable.
            sqlx::Error::Io(cause) => match cause.kind() {
                InvalidData | NotFound | PermissionDenied => Self::Tls,
                ConnectionReset | UnexpectedEof => Self::HungUp,
                _ => Self::Other,
            },
            sqlx::Error::Protocol(message) if message.contains("cleartext") => Self::ClearText,
            sqlx::Error::Database(cause) => {
                let says = |text| cause.message().contains(text);
                // MySQL uses the same code for a wrong password.
                let is_rule = cause.code().is_some_and(|code| code == "28000");
                match (is_rule && !says("Access denied")) || says("SSL required") {
                    true => Self::Rule,
                    false => Self::Other,
                }
            }
            _ => Self::Other,
        }
    }
}

impl Unmet {
    pub(super) fn error(message: impl Into<String>) -> sqlx::Error {
        sqlx::Error::Configuration(Box::new(Self(message.into())))
    }
}

impl fmt::Display for Unmet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unmet {}

pub(super) fn explain(server: &Server, security: &Security, error: sqlx::Error) -> Fault {
    let what = format!("can't connect to the database at {server}");
    let (kind, message) = if let Some(message) = explain_failure(server, &error) {
        (FaultKind::Tls, message)
    } else if let Some((kind, advice)) = advice(&error) {
        (kind, format!("{what}: {advice}"))
    } else {
        let Fault { kind, error } = Fault::connecting(&server.to_string(), error);
        let error = error.at_login();
        return Fault { kind, error };
    };
    // The cause is left out, as sqlx quotes a file or a password that it can't parse.
    let error = StoreError::config(security.reword(&message)).at_login();
    Fault { kind, error }
}

/// The cause and the fix of a failure that trying again will not mend.
fn advice(error: &sqlx::Error) -> Option<(FaultKind, String)> {
    let login = |advice: &str| Some((FaultKind::Login, advice.to_owned()));
    let tls = |advice: &str| Some((FaultKind::Tls, advice.to_owned()));
    match (error, Cause::of(error)) {
        (_, Cause::NoTls) => {
            tls("the server offers no TLS; turn it on there, or stop requiring it")
        }
        (_, Cause::ClearText) => login(NO_CLEAR_TEXT),
        (sqlx::Error::Configuration(cause), _) if cause.is::<Unmet>() => tls(&cause.to_string()),
        (sqlx::Error::Configuration(cause), _) if cause.to_string().contains("saslprep") => {
            login("the user or the password has a character that SCRAM forbids")
        }
        (sqlx::Error::Tls(_) | sqlx::Error::Configuration(_), _) => {
            tls("TLS can't be set up; check `tls_ca`, `tls_cert` and `tls_key`")
        }
        (sqlx::Error::Protocol(message), _) if is_unknown_method(message) => login(&format!(
            "{}; give this user a password that the server checks with caching_sha2_password or \
             mysql_native_password, or on PostgreSQL with scram-sha-256",
            message.replace(char::is_control, " ")
        )),
        (sqlx::Error::Database(cause), _) if is_about_options(&**cause) => {
            let cause = cause.message().replace(char::is_control, " ");
            Some((
                FaultKind::Other,
                format!("{cause}; check `options` and PGOPTIONS"),
            ))
        }
        _ => None,
    }
}

fn is_unknown_method(message: &str) -> bool {
    message.contains("authentication")
        && (message.starts_with("unknown ") || message.starts_with("unsupported "))
}

/// Whether PostgreSQL or a pooler refuses a setting of the login.
fn is_about_options(error: &dyn sqlx::error::DatabaseError) -> bool {
    let code = error.code().unwrap_or_default();
    matches!(&*code, "22023" | "42601" | "42704" | "55P02")
        || error.message().contains("unsupported startup parameter")
}

#[cfg(not(unix))]
pub(super) fn needs_unix() -> sqlx::Error {
    Unmet::error(
        "these settings need a Unix system; use `tls=true`, and have the system trust the CA",
    )
}
