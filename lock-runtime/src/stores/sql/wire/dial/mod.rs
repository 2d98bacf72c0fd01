//! Opening a connection: the login, TLS, and the choice among a URL's servers.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod refusal;
mod route;
#[cfg(unix)]
mod tunnel;

use std::io;
use std::time::Duration;

#[cfg(feature = "mysql")]
pub(super) use self::mysql::MySqlDialer;
#[cfg(feature = "postgres")]
pub(super) use self::postgres::PostgresDialer;
use super::fault::{Fault, FaultKind};
use crate::connect::login::Login;
use crate::connect::login::LoginSource;
use crate::contract::StoreError;

async fn fetch_login(source: &LoginSource) -> Result<Login, Fault> {
    let refused = |error: StoreError| Fault {
        kind: FaultKind::Login,
        error: error.at_login(),
    };
    let login = source.fetch().await.map_err(refused)?;
    // Both protocols end a field of the login at a NUL, and would read the rest as the next field.
    let mut fields = login.user.iter().chain(&login.password);
    if fields.any(|text| text.contains('\0')) {
        let error = StoreError::config("the user and the password can't contain a NUL byte");
        return Err(refused(error));
    }
    Ok(login)
}

/// Applies the URL's `connect_timeout`.
async fn within<T>(
    limit: Option<Duration>,
    login: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let Some(limit) = limit else {
        return login.await;
    };
    let outcome = tokio::time::timeout(limit, login).await;
    outcome.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}
