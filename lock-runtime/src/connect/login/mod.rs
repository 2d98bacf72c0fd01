//! Who a client logs in as. Each store then presents that login in its own protocol.

mod callback;
mod source;

pub(crate) use self::callback::{CredentialsCallback, CredentialsFn};
pub(crate) use self::source::LoginSource;

/// The user name and password for one new connection. It has no `Debug`, so that no log shows it.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
}
