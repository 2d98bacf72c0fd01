//! Logging in, with `digest` or with SASL.

use zookeeper_client::{Client, Connector, Error, SaslOptions};

use crate::connect::login::{Login, LoginSource};
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::StoreError;

/// How many `digest` logins a session presents at most.
const REMEMBERED: usize = 8;

pub(super) struct Authenticator {
    /// The URL's `auth`.
    scheme: Option<Scheme>,
    source: LoginSource,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scheme {
    Digest,
    Sasl,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Account {
    user: String,
    password: String,
}

/// The accounts that one session has logged in with, the latest last.
///
/// With `digest`, a node's ACL names the password that was valid when the node was made. A session
/// needs that password for as long as it has the node, also once the chroot no longer accepts it.
#[derive(Clone, Default)]
pub(super) struct Accounts(Vec<Account>);

impl Authenticator {
    pub(super) fn new(url: &StoreUrl, source: LoginSource) -> Result<Self, UrlError> {
        let scheme = match url.parameter("auth") {
            None => None,
            Some("digest") => Some(Scheme::Digest),
            Some("sasl") => Some(Scheme::Sasl),
            Some(_) => return Err(UrlError::new("`auth` must be `digest` or `sasl`")),
        };
        let this = Self { scheme, source };
        if let Some(login) = this.source.fixed() {
            this.account(login.clone()).map_err(UrlError::new)?;
        } else if let LoginSource::File { user: None, .. } = this.source {
            return Err(UrlError::new(
                "`password_file` needs a user, as in zookeeper://user@host",
            ));
        }
        Ok(this)
    }

    /// The account for a new connection, or `None` for no login.
    pub(super) async fn fetch(&self) -> Result<Option<Account>, StoreError> {
        self.account(self.source.fetch().await?).map_err(|_| {
            StoreError::config("the credentials callback must give ZooKeeper a user and a password")
        })
    }

    pub(super) fn uses_digest(&self) -> bool {
        self.scheme != Some(Scheme::Sasl)
    }

    /// Whether an open connection can take a new password. Only `digest` allows that safely, since
    /// a SASL login that fails closes the connection.
    pub(super) fn can_update(&self) -> bool {
        self.uses_digest() && self.source.fixed().is_none()
    }

    pub(super) fn log_in(&self, connector: Connector, accounts: &Accounts) -> Connector {
        match (self.scheme, accounts.0.last().cloned()) {
            (Some(Scheme::Sasl), Some(Account { user, password })) => {
                connector.with_sasl(SaslOptions::digest_md5(user, password))
            }
            _ => accounts.0.iter().fold(connector, |connector, account| {
                connector.with_auth("digest", &account.digest())
            }),
        }
    }

    fn account(&self, login: Login) -> Result<Option<Account>, &'static str> {
        match (login.user, login.password, self.scheme) {
            (Some(user), Some(password), _) => Ok(Some(Account { user, password })),
            (None, None, None) => Ok(None),
            (None, None, Some(_)) => Err("`auth` needs a user and a password"),
            _ => Err("give both a user and a password, as in zookeeper://user:password@host"),
        }
    }
}

impl Account {
    /// Adds this `digest` login to those of an open connection.
    pub(super) async fn add_to(&self, client: &Client) -> Result<(), Error> {
        client.auth("digest", &self.digest()).await
    }

    fn digest(&self) -> Vec<u8> {
        format!("{}:{}", self.user, self.password).into_bytes()
    }
}

impl Accounts {
    pub(super) fn add(&mut self, account: Option<Account>) {
        self.0.retain(|earlier| Some(earlier) != account.as_ref());
        self.0.extend(account);
        if self.0.len() > REMEMBERED {
            self.0.remove(0);
        }
    }

    pub(super) fn is_latest(&self, account: &Account) -> bool {
        self.0.last() == Some(account)
    }

    pub(super) fn user(&self) -> Option<String> {
        Some(self.0.last()?.user.clone())
    }
}
