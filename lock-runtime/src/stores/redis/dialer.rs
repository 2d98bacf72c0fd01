//! Opening a connection, and logging in on it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::{ErrorKind, RedisConnectionInfo, RedisResult};
use tokio::time::timeout;

use super::error;
use crate::connect::exposure::Exposure;
use crate::connect::login::Login;
use crate::connect::login::LoginSource;
use crate::connect::socket::{Socket, Target};
use crate::connect::tls::TlsSettings;
use crate::contract::{Failure, StoreError};

/// What the connections to a group of servers have in common.
#[derive(Clone)]
pub(super) struct Dialer {
    pub account: Arc<Account>,
    pub db: u16,
    pub tls: Option<TlsSettings>,
    pub exposure: Exposure,
    /// The bound on fetching the login.
    pub login_limit: Duration,
    /// The bound on one request, connecting included.
    pub limit: Duration,
}

/// Who to log in as.
pub(super) enum Account {
    Source(LoginSource),
    /// The URL is `redis://word@host`. To `redis-cli` the word is a password, and to other clients
    /// it is a user who needs none. Both are tried, until the server has accepted one.
    LoneWord {
        word: String,
        accepted: OnceLock<Login>,
    },
}

/// A failed attempt to connect.
pub(super) enum DialError {
    /// Nothing accepted the connection, so trying again soon burdens nobody.
    Down(StoreError),
    /// The attempt was work for the server or for the source of the password.
    Refused(StoreError),
}

impl From<StoreError> for DialError {
    fn from(error: StoreError) -> Self {
        Self::Refused(error.at_login())
    }
}

impl Account {
    pub(super) fn lone_word(word: String) -> Self {
        let accepted = OnceLock::new();
        Self::LoneWord { word, accepted }
    }

    fn is_fixed(&self) -> bool {
        !matches!(self, Self::Source(source) if source.fixed().is_none())
    }
}

impl Dialer {
    /// Fails if the TLS files can't be used, whether or not a server is up.
    pub(super) async fn check_files(&self) -> Result<(), StoreError> {
        #[cfg(feature = "redis-tls")]
        if let Some(tls) = &self.tls {
            tls.load().await?;
        }
        Ok(())
    }

    /// What `diagnose` says about the protection of these connections.
    pub(super) fn finding(&self) -> Option<String> {
        self.exposure.finding(self.tls.as_ref())
    }

    /// Opens a connection. `start` makes one of the socket, and logs in.
    pub(super) async fn open<T, F>(
        &self,
        target: &Target,
        start: impl Fn(RedisConnectionInfo, Socket) -> F,
    ) -> Result<T, DialError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let (word, accepted) = match &*self.account {
            Account::Source(source) => {
                let login = timeout(self.login_limit, source.fetch()).await;
                let login = login.map_err(|_| error::no_login(self.login_limit))??;
                return self.open_as(&login, target, &start).await;
            }
            Account::LoneWord { word, accepted } => (word, accepted),
        };
        if let Some(login) = accepted.get() {
            return self.open_as(login, target, &start).await;
        }
        // The password comes first, because a server logs the user names that it refuses.
        let mut login = Login {
            user: None,
            password: Some(word.clone()),
        };
        let connection = match self.try_as(&login, target, &start).await? {
            Ok(connection) => connection,
            Err(cause) => {
                let is_about_auth = cause.kind() == ErrorKind::AuthenticationFailed;
                let error = error::unwelcome(target, cause);
                if !(is_about_auth && error.needs_mending()) {
                    return Err(error.into());
                }
                login.user = login.password.take();
                self.open_as(&login, target, &start).await?
            }
        };
        accepted.get_or_init(|| login);
        Ok(connection)
    }

    async fn open_as<T, F>(
        &self,
        login: &Login,
        target: &Target,
        start: &impl Fn(RedisConnectionInfo, Socket) -> F,
    ) -> Result<T, DialError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let started = self.try_as(login, target, start).await?;
        Ok(started.map_err(|cause| error::unwelcome(target, cause))?)
    }

    /// The inner result is that of `start`.
    async fn try_as<T, F>(
        &self,
        login: &Login,
        target: &Target,
        start: &impl Fn(RedisConnectionInfo, Socket) -> F,
    ) -> Result<RedisResult<T>, DialError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let open = async {
            let socket = match target.open().await {
                Ok(socket) => self.secure(socket, target).await?,
                Err(cause) if self.account.is_fixed() => {
                    return Err(DialError::Down(error::unreachable(target, cause)));
                }
                Err(cause) => return Err(error::unreachable(target, cause).into()),
            };
            let started = start(self.connection_info(login), socket).await;
            if let (Ok(_), Some(_), Target::Tcp(address)) = (&started, &login.password, target) {
                self.exposure.note(&address.host);
            }
            Ok(started)
        };
        let opened = timeout(self.limit, open).await;
        opened.map_err(|_| error::silent(target, self.limit, Failure::NotApplied))?
    }

    /// Starts TLS, if the URL asks for it. Without the feature `redis-tls`, such a URL is refused.
    #[cfg_attr(not(feature = "redis-tls"), expect(unused_variables))]
    async fn secure(&self, socket: Socket, target: &Target) -> Result<Socket, StoreError> {
        #[cfg(feature = "redis-tls")]
        if let (Some(settings), Target::Tcp(address)) = (&self.tls, target) {
            let stream = settings
                .load()
                .await?
                .handshake(socket, &address.host)
                .await;
            return Ok(Box::new(stream.map_err(
                |cause| match crate::connect::tls::explain_failure(
                    &format!("Redis at {address}"),
                    &cause,
                ) {
                    Some(message) => StoreError::config(message).with_source(cause),
                    None => error::unreachable(address, cause),
                },
            )?));
        }
        Ok(socket)
    }

    fn connection_info(&self, login: &Login) -> RedisConnectionInfo {
        let info = RedisConnectionInfo::default()
            .set_skip_set_lib_name()
            .set_db(self.db.into());
        match (login.user.as_deref(), login.password.as_deref()) {
            (None, None) => info,
            (None, Some(password)) => info.set_password(password),
            // Without a password the client would not log in, and would act as the default user.
            (Some(user), password) => info.set_username(user).set_password(password.unwrap_or("")),
        }
    }
}
