//! Where a login comes from: the URL, a password file or the application's callback.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::timeout;

use super::Login;
use super::callback::CredentialsCallback;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Failure, StoreError};

/// A read from a mount that hangs would otherwise hold up every later attempt to connect.
const READ_WITHIN: Duration = Duration::from_secs(3);

/// Where a store gets its [`Login`]. It must ask for each new connection, since passwords rotate.
#[derive(Clone)]
pub(crate) enum LoginSource {
    Fixed(Login),
    File { user: Option<String>, path: PathBuf },
    Callback(CredentialsCallback),
}

impl LoginSource {
    /// A callback takes the place of all that the URL says about the login.
    pub(crate) fn new(
        url: &StoreUrl,
        callback: Option<CredentialsCallback>,
    ) -> Result<Self, UrlError> {
        // As in libpq and the `redis` crate. A store whose client lacks these refuses them.
        let parameter = |name| url.parameter(name).filter(|value| !value.is_empty());
        let user = parameter("user").or(url.user.as_deref()).map(str::to_owned);
        let password = parameter("password").or(parameter("pass"));
        let password = password.or(url.password.as_deref()).map(str::to_owned);
        match (callback, url.parameter("password_file")) {
            (Some(callback), _) => Ok(Self::Callback(callback)),
            (None, None) => Ok(Self::Fixed(Login { user, password })),
            (None, Some(_)) if password.is_some() => Err(UrlError::new(
                "give either a password or `password_file`, not both",
            )),
            (None, Some(path)) => Ok(Self::File {
                user,
                path: path.into(),
            }),
        }
    }

    /// The login, if it can never change.
    #[cfg(any(feature = "redis", feature = "zookeeper"))]
    pub(crate) fn fixed(&self) -> Option<&Login> {
        match self {
            Self::Fixed(login) => Some(login),
            Self::File { .. } | Self::Callback(_) => None,
        }
    }

    /// As [`fetch`](Self::fetch), for a store that needs the rest of its time for connecting.
    #[cfg(any(feature = "redis", feature = "etcd"))]
    pub(crate) async fn fetch_within(&self, limit: Duration) -> Result<Login, StoreError> {
        timeout(limit, self.fetch()).await.map_err(|_| {
            let source = "the credentials callback or `password_file`";
            let message = format!("{source} gave no answer within {limit:.1?}");
            StoreError::new(Failure::NotApplied, message)
        })?
    }

    /// The login for a new connection. A callback may take as long as the client's time-out, so a
    /// request that an open connection could carry must not wait for this.
    pub(crate) async fn fetch(&self) -> Result<Login, StoreError> {
        match self {
            Self::Fixed(login) => Ok(login.clone()),
            Self::File { user, path } => {
                let read = timeout(READ_WITHIN, tokio::fs::read_to_string(path)).await;
                let read = read.map_err(|_| {
                    let message = "reading the file that `password_file` names took too long";
                    StoreError::new(Failure::NotApplied, message)
                })?;
                // The path is not quoted: it may be a password that was pasted in its place.
                let text = read.map_err(|error| {
                    StoreError::config(format!(
                        "can't read the file that `password_file` names: {error}"
                    ))
                })?;
                Ok(Login {
                    user: user.clone(),
                    password: Some(password_in(&text)?.to_owned()),
                })
            }
            Self::Callback(callback) => callback.ask().await,
        }
    }
}

/// Editors and `echo` add a line ending, and on Windows a byte order mark. Spaces may be meant.
fn password_in(text: &str) -> Result<&str, StoreError> {
    let text = text.trim_start_matches('\u{feff}');
    let password = text.trim_end_matches(['\r', '\n']);
    let problem = match password {
        "" => "is empty",
        _ if password.contains('\0') => "has a NUL byte: save it as UTF-8",
        _ if password.contains('\n') => "has several lines, but must have only the password",
        _ => return Ok(password),
    };
    Err(StoreError::config(format!(
        "the file that `password_file` names {problem}"
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        for text in [" p w ", " p w \n", " p w \r\n", "\u{feff} p w \r\n\r\n"] {
            assert_eq!(password_in(text).unwrap(), " p w ", "{text:?}");
        }
        for (text, cause) in [("\n", "empty"), ("p\0w\0", "UTF-8"), ("u\np", "lines")] {
            let message = password_in(text).unwrap_err().to_string();
            assert!(message.contains(cause), "{text:?}: {message}");
        }
    }
}
