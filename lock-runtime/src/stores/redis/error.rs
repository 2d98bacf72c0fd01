//! What Redis's errors mean for a request.

use std::error::Error;
use std::fmt::Display;
use std::time::Duration;

use redis::{ErrorKind, RedisError};

use super::refusal::Refusal;
use crate::contract::{Failure, StoreError};

/// An error that the server sent in place of a reply.
pub(super) fn refused(server: &impl Display, refusal: Refusal<'_>) -> StoreError {
    let Refusal { code, details } = refusal;
    let printable = details.chars().filter(|c| !c.is_control());
    let said: String = printable.take(200).collect();
    let (failure, advice) = if refusal.needs_login() {
        (Failure::Config, "; put the user and password in the URL")
    } else if code == "DENIED" {
        (Failure::Config, "")
    } else if refusal.is_too_old() {
        let advice = "; locks need Redis 5 or later, with `lua-replicate-commands` left on";
        (Failure::Config, advice)
    } else if refusal.is_forbidden() {
        let advice = "; locks need scripts, and the commands and keys of the ACL in the manual";
        (Failure::Config, advice)
    } else if refusal.is_temporary() {
        (Failure::NotApplied, "")
    } else {
        (Failure::Unknown, "")
    };
    let message = format!("Redis at {server} refused: {code} {said}{advice}");
    let error = StoreError::new(failure, message);
    if refusal.needs_login() || refusal.is_farewell() {
        return error.at_login();
    }
    error
}

/// An error while opening a socket.
pub(super) fn unreachable(
    server: &impl Display,
    error: impl Error + Send + Sync + 'static,
) -> StoreError {
    let message = format!("can't connect to Redis at {server}: {error}");
    StoreError::new(Failure::NotApplied, message).with_source(error)
}

/// An error in the first exchange on a new connection, which includes logging in.
pub(super) fn unwelcome(server: &impl Display, error: RedisError) -> StoreError {
    let text = error.to_string();
    let says = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    let config = |problem: &str| StoreError::config(format!("Redis at {server} {problem}"));
    match error.kind() {
        // A server at its limit says so in place of its first reply.
        _ if says(&["max number of clients"]) => StoreError::new(
            Failure::NotApplied,
            format!("Redis at {server} has too many clients"),
        ),
        // The server's words are left out: they can quote the password.
        ErrorKind::AuthenticationFailed => {
            config("refused the user name or password, or expects none")
        }
        ErrorKind::Parse => config("does not speak the Redis protocol; check the port"),
        _ if says(&["switch database"]) && !says(&["loading", "busy", "LOADING", "BUSY"]) => {
            config(&format!("refused the database number: {text}"))
        }
        // In TLS 1.3 the refusal of a client certificate comes after the handshake.
        _ if says(&["fatal alert"]) => config(&format!(
            "ended TLS: {text}; it may need a client certificate that it trusts, as `tls_cert` and \
             `tls_key`"
        )),
        _ => unreachable(server, error),
    }
}

/// A callback or a file that has not given the password in time.
pub(super) fn no_login(limit: Duration) -> StoreError {
    let message =
        format!("the credentials callback or `password_file` gave no answer within {limit:.1?}");
    StoreError::new(Failure::NotApplied, message)
}

/// A server that has no room for another request.
pub(super) fn backed_up(server: &impl Display) -> StoreError {
    let message = format!("no answer from Redis at {server} to the requests before this one");
    StoreError::new(Failure::NotApplied, message)
}

/// A connection that failed with a request in flight.
pub(super) fn broken(server: &impl Display, error: RedisError) -> StoreError {
    let message = format!("the connection to Redis at {server} failed: {error}");
    StoreError::new(Failure::Unknown, message).with_source(error)
}

/// A server that has turned out to be a replica.
pub(super) fn replica(server: &impl Display, failure: Failure) -> StoreError {
    let message =
        format!("Redis at {server} is a replica, not the primary, and counts as READONLY");
    StoreError::new(failure, message)
}

/// A server that has stopped answering the role check, as after a change of the user's rights.
pub(super) fn role_unknown(server: &impl Display) -> StoreError {
    let message = format!("Redis at {server} did not confirm that it is the primary");
    StoreError::new(Failure::Unknown, message)
}

/// A server that has not answered within `limit`.
pub(super) fn silent(server: &impl Display, limit: Duration, failure: Failure) -> StoreError {
    let message = format!("no answer from Redis at {server} within {limit:.1?}");
    StoreError::new(failure, message)
}
