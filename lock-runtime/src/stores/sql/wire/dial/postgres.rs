//! Logging in to PostgreSQL, and finding the primary among several servers.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgListener, PgPoolOptions, PgRow, PgSslMode};
use sqlx::{ConnectOptions, Executor, Row};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::route::{Identity, Route, TlsOptions, try_in_turn};
use super::{fetch_login, refusal, within};
use crate::connect::login::Login;
use crate::connect::login::LoginSource;
use crate::connect::race::Race;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Failure, StoreError};
use crate::stores::sql::url::postgres::PostgresUrl;
use crate::stores::sql::url::{Mode, Place, Server};
use crate::stores::sql::wire::{Fault, FaultKind};

/// How long a server of a list may take before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(300);

/// How long the first connection waits for the other servers of a list to name their cluster.
const COMPARE_WITHIN: Duration = Duration::from_millis(500);

const CLUSTER: &str = "SELECT system_identifier FROM pg_control_system()";

const IS_PRIMARY: &str =
    "SELECT NOT (pg_is_in_recovery() OR current_setting('transaction_read_only')::bool)";

pub(crate) struct PostgresDialer {
    url: PostgresUrl,
    login: LoginSource,
    tls_options: TlsOptions<PgConnectOptions>,
    /// Without a database in the URL, it is that of the first user who got in. It must not change
    /// with the credentials, since another database has other locks.
    default_database: OnceLock<String>,
    /// The index of the server that was last found to be the primary.
    primary: AtomicUsize,
    /// It is set once the servers of a list have been compared.
    is_one_cluster: OnceCell<()>,
    /// The server takes no settings in the login, as is usual for a pooler.
    refuses_settings: AtomicBool,
}

/// One of sqlx's two kinds of connection.
#[async_trait]
pub(crate) trait Session: Sized + Send {
    async fn open(options: PgConnectOptions) -> sqlx::Result<Self>;
    async fn row(&mut self, sql: &'static str) -> sqlx::Result<PgRow>;
}

impl PostgresDialer {
    pub(crate) fn new(url: &StoreUrl, login: LoginSource) -> Result<Self, UrlError> {
        Ok(Self {
            url: PostgresUrl::new(url)?,
            login,
            tls_options: TlsOptions::new(),
            default_database: OnceLock::new(),
            primary: AtomicUsize::new(0),
            is_one_cluster: OnceCell::new(),
            refuses_settings: AtomicBool::new(false),
        })
    }

    pub(crate) fn address(&self) -> String {
        Vec::from_iter(self.url.servers.iter().map(Server::to_string)).join(",")
    }

    pub(crate) fn findings(&self) -> Vec<String> {
        let no_database = self.url.options.get_database().is_none().then(|| {
            "the URL names no database, so each user locks in the one of its own name, and \
             excludes no other user; name one"
                .to_owned()
        });
        Vec::from_iter(self.url.security.finding().into_iter().chain(no_database))
    }

    pub(crate) async fn dial<S: Session>(&self) -> Result<S, Fault> {
        let (login, servers) = (&fetch_login(&self.login).await?, &self.url.servers);
        if let [server] = &**servers {
            return self.log_in(server, login).await;
        }
        let first = self.primary.load(Ordering::Relaxed);
        let attempt = |turn| {
            let index = (first + turn) % servers.len();
            let session = self.log_in_to_primary(&servers[index], login);
            session.map_ok(move |session| (index, session))
        };
        let mut race = Race::new(servers.len(), HEAD_START, attempt);
        if let Some((index, session)) = race.next_success().await {
            self.primary.store(index, Ordering::Relaxed);
            let compare = || self.require_one_cluster(login);
            self.is_one_cluster.get_or_try_init(compare).await?;
            return Ok(session);
        }
        let error = match race.into_failure() {
            Some(error) if error.needs_mending() => error,
            last => {
                let (all, last) = (self.address(), last.map(|it| it.to_string()));
                let message = format!("found no primary among {all}: {}", last.unwrap_or_default());
                StoreError::new(Failure::NotApplied, message)
            }
        };
        let kind = FaultKind::Other;
        Err(Fault { kind, error })
    }

    /// With primaries of two clusters in a list, a client that can't reach the first would take
    /// locks on the second, beside their holders.
    async fn require_one_cluster(&self, login: &Login) -> Result<(), StoreError> {
        let ask = |server| timeout(COMPARE_WITHIN, self.cluster_of_primary(server, login));
        let answers = join_all(self.url.servers.iter().map(ask)).await;
        let clusters: BTreeSet<i64> = answers.into_iter().flatten().flatten().collect();
        if clusters.len() <= 1 {
            return Ok(());
        }
        let all = self.address();
        Err(StoreError::config(format!(
            "among {all} are primaries of different clusters, whose locks don't exclude each \
             other; list only one primary and its standbys"
        )))
    }

    async fn cluster_of_primary(&self, server: &Server, login: &Login) -> Option<i64> {
        let mut session: PgConnection = self.log_in_to_primary(server, login).await.ok()?;
        session.row(CLUSTER).await.ok()?.try_get(0).ok()
    }

    async fn log_in_to_primary<S: Session>(
        &self,
        server: &Server,
        login: &Login,
    ) -> Result<S, StoreError> {
        let mut session: S = self.log_in(server, login).await?;
        let is_primary = (session.row(IS_PRIMARY).await).and_then(|row| row.try_get::<bool, _>(0));
        if !is_primary.map_err(|error| Fault::connecting(&server.to_string(), error))? {
            let message = format!("{server} is read-only");
            return Err(StoreError::new(Failure::NotApplied, message));
        }
        Ok(session)
    }

    /// Turns notices off where the server allows it, because sqlx would log each one on the thread
    /// that renews.
    async fn log_in<S: Session>(&self, server: &Server, login: &Login) -> Result<S, Fault> {
        let security = &self.url.security;
        let needs_tunnel = self.url.binds_channel || self.url.withholds_certificate;
        // As in libpq, a socket has no TLS.
        let routes = || match server.place.is_socket() {
            true => vec![Route::Plain],
            false => Route::all(security, needs_tunnel),
        };
        let open = |quiet| {
            try_in_turn(routes(), move |route| {
                self.open(server, route, login, quiet)
            })
        };
        let opened = async {
            let quiet = !self.refuses_settings.load(Ordering::Relaxed);
            match open(quiet).await {
                Err(error) if quiet && may_be_about_settings(&error) => {}
                opened => return opened,
            }
            let session = open(false).await?;
            self.refuses_settings.store(true, Ordering::Relaxed);
            Ok(session)
        };
        let opened = within(self.url.connect_timeout, opened).await;
        opened.map_err(|error| refusal::explain(server, security, error))
    }

    async fn open<S: Session>(
        &self,
        server: &Server,
        route: Route,
        login: &Login,
        quiet: bool,
    ) -> sqlx::Result<S> {
        let security = &self.url.security;
        let mut options = match route {
            Route::Tls => (self.tls_options.get(security, |files| self.with_tls(files))).await?,
            Route::Plain | Route::Tunnel => self.url.options.clone().ssl_mode(PgSslMode::Disable),
        };
        if quiet {
            options = options.options([("client_min_messages", "error")]);
        }
        if let Some(user) = &login.user {
            options = options.username(user);
        }
        let user = options.get_username().to_owned();
        if options.get_database().is_none() {
            options = options.database(self.default_database.get().unwrap_or(&user));
        }
        let password = match &login.password {
            Some(password) => password.clone(),
            None => self.url.password(server, &options).await,
        };
        if !password.is_empty() {
            security.note_password(server);
        }
        let address = &server.address;
        let options = options
            .password(&password)
            .host(&address.host)
            .port(address.port);
        let session = match (route, &server.place) {
            #[cfg(unix)]
            (Route::Tunnel, _) => {
                let to_bind = self.url.binds_channel.then_some(password.as_str());
                let open = |folder: &str| S::open(options.socket(folder));
                super::tunnel::postgres::connect(server, security, to_bind, open).await
            }
            #[cfg(not(unix))]
            (Route::Tunnel, _) => Err(refusal::needs_unix()),
            (_, Place::Socket(folder)) => S::open(options.socket(folder)).await,
            (_, Place::Ip(address)) => S::open(options.hostaddr(*address)).await,
            (_, Place::Host) => S::open(options).await,
        }?;
        self.default_database.get_or_init(|| user);
        Ok(session)
    }

    fn with_tls(&self, identity: Identity) -> PgConnectOptions {
        let security = &self.url.security;
        let mut options = self.url.options.clone().ssl_mode(match security.mode {
            Mode::Prefer => PgSslMode::Prefer,
            Mode::Disable | Mode::Allow | Mode::Require => PgSslMode::Require,
            Mode::VerifyCa | Mode::VerifyFull => PgSslMode::VerifyFull,
        });
        // An empty file takes the place of PGSSLROOTCERT, which sqlx has read by itself.
        options = options.ssl_root_cert_from_pem(Vec::new());
        if let Some((certificate, key)) = identity {
            options = options.ssl_client_cert_from_pem(certificate);
            options = options.ssl_client_key_from_pem(key);
        }
        options
    }
}

/// Each pooler refuses settings with a code of its own. So this rules out only the classes of
/// error that surely have another cause: the login, the database, and a full or starting server.
fn may_be_about_settings(error: &sqlx::Error) -> bool {
    let code = error
        .as_database_error()
        .map(|error| error.code().unwrap_or_default());
    code.is_some_and(|code| !matches!(code.get(..2), Some("28" | "3D" | "53" | "57")))
}

#[async_trait]
impl Session for PgConnection {
    async fn open(options: PgConnectOptions) -> sqlx::Result<Self> {
        options.connect().await
    }

    async fn row(&mut self, sql: &'static str) -> sqlx::Result<PgRow> {
        self.fetch_one(sql).await
    }
}

#[async_trait]
impl Session for PgListener {
    /// sqlx makes a listener only from a pool. This one never connects a second time.
    async fn open(options: PgConnectOptions) -> sqlx::Result<Self> {
        let pool = PgPoolOptions::new()
            .max_connections(1)
            .max_lifetime(None)
            .idle_timeout(None)
            // Otherwise the pool would log a slow login, and each connection that it finds broken.
            .acquire_slow_threshold(Duration::MAX)
            .after_release(|_, _| Box::pin(async { Ok(false) }));
        let mut listener = Self::connect_with(&pool.connect_lazy_with(options)).await?;
        listener.eager_reconnect(false);
        Ok(listener)
    }

    async fn row(&mut self, sql: &'static str) -> sqlx::Result<PgRow> {
        self.fetch_one(sql).await
    }
}
