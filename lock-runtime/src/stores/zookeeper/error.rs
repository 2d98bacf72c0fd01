//! What ZooKeeper's errors mean.

use zookeeper_client::Error;

use crate::contract::{Failure, StoreError};

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let (failure, message) = match error {
            Error::NoAuth | Error::InvalidAcl => (
                Failure::Config,
                "ZooKeeper refused access: check the user, the password and `auth`, and grant \
                 the rights create, delete and read (cdr) on the chroot, and on the key's own nodes"
                    .to_owned(),
            ),
            Error::AuthFailed => (
                Failure::Config,
                "ZooKeeper refused the login: check the user and the password, and set \
                 `auth=sasl` if, and only if, the server uses SASL"
                    .to_owned(),
            ),
            Error::Unimplemented => (
                Failure::Config,
                "this ZooKeeper is too old: locks need version 3.6 or later".to_owned(),
            ),
            Error::NoChildrenForEphemerals => {
                let message = "the key's path leads through another program's ephemeral node";
                return Self::invalid_key(message);
            }
            Error::SessionExpired => (Failure::Void, "the ZooKeeper session expired".to_owned()),
            _ => (Failure::Unknown, format!("ZooKeeper failed: {error}")),
        };
        Self::new(failure, message).with_source(error)
    }
}

/// Turns a missing node into `None`.
pub(super) fn found<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>, StoreError> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(Error::NoNode) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn missing_root(root: &str) -> StoreError {
    let root = root.escape_debug();
    StoreError::config(format!(
        "the chroot `{root}` does not exist: make it with `create {root}` in zkCli.sh"
    ))
}
