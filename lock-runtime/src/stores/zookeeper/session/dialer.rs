//! Choosing a server, and connecting to it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};
use zookeeper_client::{Client, Error, SessionInfo};

use super::connection::{Connection, OnDrop};
use super::login::{Accounts, Authenticator};
use super::tls::{self, LoadedTls};
use crate::connect::exposure::Exposure;
use crate::connect::login::LoginSource;
use crate::connect::tls::TlsSettings;
use crate::connect::url::{Address, StoreUrl};
use crate::contract::{Context, Failure, StoreError, timeouts};

const DEFAULT_PORT: u16 = 2181;

/// However short the client's time-out, a server may be silent for this long.
const LEAST_PATIENCE: Duration = Duration::from_millis(250);

pub(crate) struct Dialer {
    /// In an order of this client's own, so that clients spread over the servers.
    servers: Vec<Address>,
    /// The server to try first. It stays the same until that one fails.
    first: AtomicUsize,
    /// The servers as the URL lists them.
    names: String,
    pub(super) authenticator: Authenticator,
    tls: Option<TlsSettings>,
    exposure: Exposure,
    /// The longest that a request waits for a connection.
    pub(super) limit: Duration,
}

/// What a connection presents to the server, and what it trusts.
#[derive(Clone)]
pub(super) struct Secrets {
    pub accounts: Accounts,
    pub tls: Option<LoadedTls>,
}

impl Dialer {
    pub(crate) fn new(
        url: &StoreUrl,
        login: LoginSource,
        context: &Context,
    ) -> Result<Self, StoreError> {
        let mut servers = url.addresses(DEFAULT_PORT)?;
        let names: Vec<_> = servers.iter().map(ToString::to_string).collect();
        fastrand::shuffle(&mut servers);
        let tls = url.tls()?;
        let authenticator = Authenticator::new(url, login)?;
        if let Some(settings) = &tls {
            tls::check(settings, &servers)?;
        }
        Ok(Self {
            first: AtomicUsize::new(0),
            names: names.join(","),
            authenticator,
            tls,
            exposure: Exposure::default(),
            limit: timeouts::dial_limit(context.timeout),
            servers,
        })
    }

    pub(super) async fn secrets(&self) -> Result<Secrets, StoreError> {
        let tls = self.load_tls().await?;
        let mut accounts = Accounts::default();
        accounts.add(self.authenticator.fetch().await?);
        if accounts.user().is_some() {
            for server in &self.servers {
                self.exposure.note(&server.host);
            }
        }
        Ok(Secrets { accounts, tls })
    }

    /// What `diagnose` says about the protection of the connections.
    pub(crate) fn finding(&self) -> Option<String> {
        self.exposure.finding(self.tls.as_ref())
    }

    pub(super) async fn load_tls(&self) -> Result<Option<LoadedTls>, StoreError> {
        match &self.tls {
            Some(settings) => LoadedTls::load(settings).await.map(Some),
            None => Ok(None),
        }
    }

    /// How long a server may be silent before a session of this `length` leaves it for the next.
    pub(super) fn patience(&self, length: Duration) -> Duration {
        (self.limit / 2).max(LEAST_PATIENCE).min(length * 2 / 5)
    }

    /// Connects to the `resumed` session, or else to a new one. It tries each server once, and also
    /// says when it asked the one that accepted.
    ///
    /// The attempts don't overlap, since each that reaches a server takes the session over.
    pub(super) async fn dial(
        &self,
        secrets: &Secrets,
        length: Duration,
        resumed: Option<&SessionInfo>,
    ) -> Result<(Connection, Instant), Error> {
        let connector = Client::connector()
            .with_fail_eagerly()
            .with_session_timeout(length)
            .with_connection_timeout(self.patience(length));
        let connector = self.authenticator.log_in(connector, &secrets.accounts);
        let (connector, on_drop) = match resumed {
            None => (connector, OnDrop::CloseSession),
            Some(session) => (connector.with_session(session.clone()), OnDrop::KeepSession),
        };
        let first = self.first.load(Ordering::Relaxed);
        for server in (first..self.servers.len()).chain(0..first) {
            let (connector, address) = (connector.clone(), self.servers[server].to_string());
            let connect = async {
                match secrets.tls.as_ref().map(|tls| tls.options.clone()) {
                    Some(tls) => connector.with_tls(tls).secure_connect(&address).await,
                    None => connector.connect(&address).await,
                }
            };
            let asked = Instant::now();
            // If this attempt is given up midway, the next starts with another server.
            self.pass_over(server);
            match Connection::open(connect, server, on_drop).await {
                Ok(connection) => {
                    self.first.store(server, Ordering::Relaxed);
                    return Ok((connection, asked));
                }
                Err(Error::NoHosts | Error::Timeout) => {}
                Err(error) => return Err(error),
            }
        }
        Err(Error::NoHosts)
    }

    /// Has the next attempt come to this server last, if it would have begun with it.
    pub(super) fn pass_over(&self, server: usize) {
        let (next, order) = ((server + 1) % self.servers.len(), Ordering::Relaxed);
        let _ = self.first.compare_exchange(server, next, order, order);
    }

    /// Why an attempt failed, as the caller is told.
    pub(super) fn failure(&self, error: Error) -> StoreError {
        let problem = match error {
            Error::AuthFailed => return error.into(),
            Error::NoHosts => "no server accepted the connection".to_owned(),
            Error::Timeout => format!("no answer within {:?}", self.limit),
            error => error.to_string(),
        };
        let message = format!("can't connect to ZooKeeper at {}: {problem}", self.names);
        StoreError::new(Failure::NotApplied, message)
    }

    /// Adds what can be learnt about TLS, by the `deadline`, to the failure of a first connection.
    pub(super) async fn explain(
        &self,
        error: StoreError,
        secrets: &Secrets,
        deadline: Instant,
    ) -> StoreError {
        let hint = match &secrets.tls {
            _ if error.failure == Failure::Config => return error,
            None => "if the server expects TLS, add `tls=true`",
            Some(tls) => {
                let mut faults = FuturesUnordered::new();
                for server in &self.servers {
                    faults.push(tls.fault(server));
                }
                while let Ok(Some(fault)) = timeout_at(deadline, faults.next()).await {
                    if let Some(fault) = fault {
                        return fault;
                    }
                }
                "check that the port speaks TLS, and whether it needs `tls_cert` and `tls_key`"
            }
        };
        StoreError::new(error.failure, format!("{error}; {hint}"))
    }
}
