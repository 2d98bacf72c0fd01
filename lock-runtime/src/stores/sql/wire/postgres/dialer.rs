//! Finding the primary among a URL's servers, and choosing what to log in to it with.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio::time::timeout;
use tokio_postgres::config::{ChannelBinding, Config};

use super::connection::PostgresConnection;
use super::login::log_in;
use super::prepared::Prepared;
use super::stream::PostgresStream;
use crate::connect::login::Login;
use crate::connect::race::Race;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Failure, StoreError};
use crate::stores::sql::schema_name::SchemaName;
use crate::stores::sql::url::Server;
use crate::stores::sql::url::postgres::PostgresUrl;
use crate::stores::sql::wire::fault::Fault;
use crate::stores::sql::wire::login::await_login;

/// How long a server of a list may take before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);

/// How long the first connection waits for the other servers of a list to name their cluster.
const COMPARE_WITHIN: Duration = Duration::from_millis(500);

const CLUSTER: &str = "SELECT system_identifier FROM pg_control_system()";

const IS_PRIMARY: &str =
    "SELECT NOT (pg_is_in_recovery() OR current_setting('transaction_read_only')::bool)";

pub(crate) struct PostgresDialer {
    url: PostgresUrl,
    /// Without a database in the URL, it is that of the first user who got in. It must not change
    /// with the credentials, since another database has other locks.
    default_database: OnceLock<String>,
    /// The index of the server that was last found to be the primary.
    primary: AtomicUsize,
    /// It is set once the servers of a list have been compared.
    is_one_cluster: OnceCell<()>,
}

impl PostgresDialer {
    pub(crate) fn new(url: &StoreUrl) -> Result<Self, UrlError> {
        Ok(Self {
            url: PostgresUrl::new(url)?,
            default_database: OnceLock::new(),
            primary: AtomicUsize::new(0),
            is_one_cluster: OnceCell::new(),
        })
    }

    pub(crate) fn address(&self) -> String {
        let servers: Vec<_> = self.url.servers.iter().map(Server::to_string).collect();
        servers.join(",")
    }

    pub(crate) fn findings(&self) -> Vec<String> {
        let no_database = self.url.database.is_none().then(|| {
            "the URL names no database, so each user locks in the one of its own name, and \
             excludes no other user; name one"
                .to_owned()
        });
        let exposed = self.url.security.finding();
        exposed.into_iter().chain(no_database).collect()
    }

    /// A connection for scripts, which find their tables in `schema`.
    pub(crate) async fn connect(
        &self,
        login: &Login,
        schema: Option<&SchemaName>,
    ) -> Result<PostgresConnection, Fault> {
        Ok(self.adopt(self.dial(login).await?, schema))
    }

    /// The same, from a stream that has logged in.
    pub(crate) fn adopt(
        &self,
        stream: PostgresStream,
        schema: Option<&SchemaName>,
    ) -> PostgresConnection {
        let application_name = self.url.application_name.clone();
        PostgresConnection::new(stream, Prepared::Undecided { application_name }, schema)
    }

    /// Logs in to the URL's only server, or to the primary among several.
    pub(crate) async fn dial(&self, login: &Login) -> Result<PostgresStream, Fault> {
        let servers = &self.url.servers;
        if let [server] = &**servers {
            return self.log_in(server, login).await;
        }
        let first = self.primary.load(Ordering::Relaxed);
        let attempt = |turn| {
            let index = (first + turn) % servers.len();
            let stream = self.log_in_to_primary(&servers[index], login);
            stream.map_ok(move |stream| (index, stream))
        };
        let mut race = Race::new(servers.len(), HEAD_START, attempt);
        let (index, stream) = race.first_success().await.map_err(|error| {
            if error.needs_mending() {
                return error;
            }
            let message = format!("found no primary among {}: {error}", self.address());
            StoreError::new(Failure::NotApplied, message)
        })?;
        self.primary.store(index, Ordering::Relaxed);
        let compare = || self.require_one_cluster(login);
        self.is_one_cluster.get_or_try_init(compare).await?;
        Ok(stream)
    }

    /// With primaries of two clusters in a list, a client that can't reach the first would take
    /// locks on the second, beside their holders.
    async fn require_one_cluster(&self, login: &Login) -> Result<(), StoreError> {
        let ask = |server| timeout(COMPARE_WITHIN, self.cluster_of_primary(server, login));
        let answers = join_all(self.url.servers.iter().map(ask)).await;
        let clusters: BTreeSet<_> = answers.into_iter().flatten().flatten().collect();
        if clusters.len() <= 1 {
            return Ok(());
        }
        let all = self.address();
        Err(StoreError::config(format!(
            "among {all} are primaries of different clusters, whose locks don't exclude each \
             other; list only one primary and its standbys"
        )))
    }

    async fn cluster_of_primary(&self, server: &Server, login: &Login) -> Option<String> {
        let mut stream = self.log_in_to_primary(server, login).await.ok()?;
        stream.value(CLUSTER).await.ok()
    }

    async fn log_in_to_primary(
        &self,
        server: &Server,
        login: &Login,
    ) -> Result<PostgresStream, StoreError> {
        let mut stream = self.log_in(server, login).await?;
        let is_primary = stream.value(IS_PRIMARY).await;
        if is_primary.map_err(|error| Fault::connecting(&server.to_string(), error))? != "t" {
            let message = format!("{server} is read-only");
            return Err(StoreError::new(Failure::NotApplied, message));
        }
        Ok(stream)
    }

    async fn log_in(&self, server: &Server, login: &Login) -> Result<PostgresStream, Fault> {
        let url = &self.url;
        let user = login.user.as_ref().unwrap_or(&url.user);
        let database = url.database.as_ref().or(self.default_database.get());
        let database = database.unwrap_or(user);
        let opening = async {
            let password = match &login.password {
                Some(password) => password.clone(),
                None => url.password(server, database, user).await,
            };
            if !password.is_empty() {
                url.security.note_password(server);
            }
            let mut config = Config::new();
            config.user(user).password(password).dbname(database);
            config.application_name(&url.application_name);
            // PgBouncer refuses a login that has this parameter, even if it is empty.
            if !url.options.is_empty() {
                config.options(&url.options);
            }
            config.channel_binding(if url.binds_channel {
                ChannelBinding::Require
            } else {
                ChannelBinding::Disable
            });
            log_in(server, &url.security, &config).await
        };
        let stream = await_login(server, &url.security, url.connect_timeout, opening).await?;
        self.default_database.get_or_init(|| user.clone());
        Ok(stream)
    }
}
