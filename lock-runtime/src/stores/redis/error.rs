//! What Redis's errors mean for a request.

use std::fmt::Display;
use std::io;
use std::time::Duration;

use super::error_reply::ErrorReply;
use super::wire::Closed;
use crate::contract::{Failure, StoreError};

/// An error that the server sent in place of a reply.
pub(super) fn refused(server: &impl Display, refusal: ErrorReply<'_>) -> StoreError {
    let (code, said) = (refusal.code, printable(refusal.details));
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

/// The same, for `SELECT`.
pub(super) fn refused_database(server: &impl Display, refusal: ErrorReply<'_>) -> StoreError {
    if refusal.is_temporary() || refusal.needs_login() || refusal.is_farewell() {
        return refused(server, refusal);
    }
    let said = printable(refusal.details);
    StoreError::config(format!(
        "Redis at {server} refused the database number: {said}"
    ))
}

fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(200).collect()
}

/// A connection that has failed before its first request, so while it was opened or logged in.
pub(super) fn unreachable(server: &impl Display, error: Closed) -> StoreError {
    let server = format!("Redis at {server}");
    // In TLS 1.3 the refusal of a client certificate comes after the handshake, with the first reply.
    #[cfg(feature = "redis-tls")]
    if let Some(message) = crate::connect::tls::explain_failure(&server, &*error) {
        return StoreError::config(message).with_source(error);
    }
    if error.kind() == io::ErrorKind::InvalidData {
        let problem = "does not speak the Redis protocol; check the port";
        return StoreError::config(format!("{server} {problem}"));
    }
    let message = format!("can't connect to {server}: {error}");
    StoreError::new(Failure::NotApplied, message).with_source(error)
}

/// A server that has no room for another request.
pub(super) fn backed_up(server: &impl Display) -> StoreError {
    let message = format!("no answer from Redis at {server} to the requests before this one");
    StoreError::new(Failure::NotApplied, message)
}

/// A connection that failed with a request in flight.
pub(super) fn broken(server: &impl Display, error: Closed) -> StoreError {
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
