//! What etcd's errors mean.

use etcd_client::Error;
use tonic::Code;

use crate::contract::{Failure, StoreError};

/// Errors that no retry mends, each with its fix. They are recognised by their text, because etcd
/// uses their codes for other errors too.
const FIXES: &[(&str, &str)] = &[
    (
        "authentication failed",
        "etcd refused the login: check the user and the password",
    ),
    (
        "authentication is not enabled",
        "etcd has authentication turned off: take the user and the password out of the URL",
    ),
    (
        "user name is empty",
        "etcd needs a login, as in etcd://user:password@host",
    ),
    (
        "permission denied",
        "etcd refused access: grant the user's role read and write on the prefix, with \
         `etcdctl role grant-permission ROLE --prefix=true readwrite PREFIX`",
    ),
];

/// The ends of the messages that name a rejection, as etcd 3.4, 3.5 and 3.6 word them.
const REJECTIONS: &[(&str, Rejection)] = &[
    ("lease not found", Rejection::NoLease),
    ("lease already exists", Rejection::LeaseExists),
    ("has been compacted", Rejection::Compacted),
    ("permission denied", Rejection::Denied),
    ("too many operations in txn request", Rejection::TooManyOps),
    ("invalid auth token", Rejection::NeedsLogin),
    ("user name is empty", Rejection::NeedsLogin),
    // A JSON web token dates from before a change to any user or role.
    ("revision of auth store is old", Rejection::NeedsLogin),
    ("revision in header is old", Rejection::NeedsLogin),
];

/// A failed request.
pub(super) struct Fault {
    /// `None` if the member or the connection is to blame.
    pub rejection: Option<Rejection>,
    pub error: StoreError,
}

/// An error that a healthy member gives. It is no reason to move to another member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    NoLease,
    LeaseExists,
    Compacted,
    Denied,
    /// It is out of space, or has too many requests.
    Exhausted,
    TooManyOps,
    /// The request had no token, or one that is no longer valid.
    NeedsLogin,
    /// Every member would refuse this request.
    Other,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let (code, text) = match &error {
            Error::GRpcStatus(status) => (status.code(), status.message().to_owned()),
            other => (Code::Unknown, other.to_string()),
        };
        let error = match FIXES.iter().find(|(sign, _)| text.contains(sign)) {
            Some((_, fix)) => StoreError::config(*fix),
            None => StoreError::new(Failure::Unknown, format!("etcd failed: {text}")),
        }
        .with_source(error);
        let rejection = Rejection::of(code, &text);
        let error = match rejection {
            Some(Rejection::NeedsLogin) => error.at_login(),
            _ => error,
        };
        Self { rejection, error }
    }
}

impl From<Fault> for StoreError {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Fault::from(error).error
    }
}

impl Rejection {
    /// Turns this rejection into `None`.
    pub(super) fn to_none<T>(self, outcome: Result<T, Fault>) -> Result<Option<T>, Fault> {
        match outcome {
            Err(fault) if fault.rejection == Some(self) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn of(code: Code, text: &str) -> Option<Self> {
        let named = REJECTIONS.iter().find(|(end, _)| text.ends_with(end));
        named.map(|(_, rejection)| *rejection).or(match code {
            Code::PermissionDenied => Some(Self::Denied),
            Code::ResourceExhausted => Some(Self::Exhausted),
            Code::Unauthenticated => Some(Self::NeedsLogin),
            Code::InvalidArgument | Code::OutOfRange | Code::Unimplemented => Some(Self::Other),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::Rejection::{Exhausted, NeedsLogin, NoLease};
    use super::*;

    #[test]
    fn no_passing_trouble_is_config_and_only_a_members_own_is_a_reason_to_leave_it() {
        let (busy, down) = (Code::ResourceExhausted, Code::Unavailable);
        for (code, text, rejection) in [
            (down, "etcdserver: no leader", None),
            (down, "etcdserver: leader changed", None),
            (down, "etcdserver: request timed out", None),
            (down, "etcdserver: rpc not supported for learner", None),
            (Code::FailedPrecondition, "etcdserver: not leader", None),
            (Code::Unknown, "not a primary lessor", None),
            (busy, "etcdserver: too many requests", Some(Exhausted)),
            (
                busy,
                "etcdserver: mvcc: database space exceeded",
                Some(Exhausted),
            ),
            (
                Code::NotFound,
                "etcdserver: requested lease not found",
                Some(NoLease),
            ),
            (
                Code::Unauthenticated,
                "etcdserver: invalid auth token",
                Some(NeedsLogin),
            ),
            (
                Code::Unknown,
                "auth: revision in header is old",
                Some(NeedsLogin),
            ),
            (
                Code::InvalidArgument,
                "etcdserver: revision of auth store is old",
                Some(NeedsLogin),
            ),
        ] {
            let fault = Fault::from(Error::from(Status::new(code, text)));
            assert_eq!(fault.rejection, rejection, "{text}");
            assert_eq!(fault.error.failure, Failure::Unknown, "{text}");
        }
    }
}
