//! Opening a connection, and logging in on it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use redis::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use super::error;
use super::error_reply::ErrorReply;
use super::wire::Wire;
use crate::connect::exposure::Exposure;
use crate::connect::login::{Login, LoginSource};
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

    /// The logins to try for a new connection, in order.
    async fn logins(&self, limit: Duration) -> Result<Vec<Login>, StoreError> {
        let (word, accepted) = match self {
            Self::Source(source) => return Ok(vec![source.fetch_within(limit).await?]),
            Self::LoneWord { word, accepted } => (Some(word.clone()), accepted.get()),
        };
        let login = |user, password| Login { user, password };
        Ok(match accepted {
            Some(login) => vec![login.clone()],
            // The password comes first, because a server logs the user names that it refuses.
            None => vec![login(None, word.clone()), login(word, None)],
        })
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

    /// Opens a socket, logs in, and selects the database. `closes` is told if the connection fails, or
    /// the server closes it.
    pub(super) async fn open(
        &self,
        target: &Target,
        closes: &watch::Sender<()>,
    ) -> Result<Wire, DialError> {
        for login in self.account.logins(self.login_limit).await? {
            let opened = timeout(self.limit, self.open_as(&login, target, closes)).await;
            let silent = |_| error::silent(target, self.limit, Failure::NotApplied);
            let Some(wire) = opened.map_err(silent)?? else {
                continue;
            };
            if let (Some(_), Target::Tcp(address)) = (&login.password, target) {
                self.exposure.note(&address.host);
            }
            if let Account::LoneWord { accepted, .. } = &*self.account {
                accepted.get_or_init(|| login);
            }
            return Ok(wire);
        }
        // The server's words are left out: they can quote the password.
        let problem = "refused the user name or password, or expects none";
        Err(StoreError::config(format!("Redis at {target} {problem}")).into())
    }

    /// Gives `None` if the server refuses this login.
    async fn open_as(
        &self,
        login: &Login,
        target: &Target,
        closes: &watch::Sender<()>,
    ) -> Result<Option<Wire>, DialError> {
        let socket = match target.open().await {
            Ok(socket) => self.secure(socket, target).await?,
            Err(cause) if self.account.is_fixed() => {
                return Err(DialError::Down(error::unreachable(target, cause.into())));
            }
            Err(cause) => return Err(error::unreachable(target, cause.into()).into()),
        };
        let closes = closes.clone();
        let wire = Wire::start(socket, move || closes.send_replace(()));
        if !log_in(&wire, login, target).await? {
            return Ok(None);
        }
        if self.db != 0 {
            let reply = wire.ask(redis::cmd("SELECT").arg(self.db)).await;
            let reply = reply.map_err(|cause| error::unreachable(target, cause))?;
            if let Some(refusal) = ErrorReply::in_reply(&reply) {
                return Err(error::refused_database(target, refusal).into());
            }
        }
        Ok(Some(wire))
    }

    /// Starts TLS, if the URL asks for it. Without the feature `redis-tls`, such a URL is refused.
    #[cfg_attr(not(feature = "redis-tls"), expect(unused_variables))]
    async fn secure(&self, socket: Socket, target: &Target) -> Result<Socket, StoreError> {
        #[cfg(feature = "redis-tls")]
        if let (Some(settings), Target::Tcp(address)) = (&self.tls, target) {
            let tls = settings.load().await?;
            let stream = tls.handshake(socket, &address.host).await;
            return Ok(Box::new(
                stream.map_err(|cause| error::unreachable(target, cause.into()))?,
            ));
        }
        Ok(socket)
    }
}

/// Says whether the server accepts the login.
async fn log_in(wire: &Wire, login: &Login, target: &Target) -> Result<bool, StoreError> {
    if *login == Login::default() {
        return Ok(true);
    }
    // A user without a password must log in too, or the connection would act as the default user.
    let password = login.password.as_deref().unwrap_or_default();
    let auth = async |user: Option<&str>| {
        let reply = wire.ask(redis::cmd("AUTH").arg(user).arg(password)).await;
        reply.map_err(|cause| error::unreachable(target, cause))
    };
    let mut reply = auth(login.user.as_deref()).await?;
    if login.user.is_some() && ErrorReply::in_reply(&reply).is_some_and(ErrorReply::knows_no_users)
    {
        reply = auth(None).await?;
    }
    match ErrorReply::in_reply(&reply) {
        Some(refusal) if refusal.is_farewell() => Err(error::refused(target, refusal)),
        _ => Ok(reply == Value::Okay),
    }
}
