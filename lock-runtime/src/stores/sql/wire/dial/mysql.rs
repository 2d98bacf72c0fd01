//! Logging in to MySQL or MariaDB.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::route::{Identity, Route, TlsOptions, try_in_turn};
use super::{fetch_login, refusal, within};
use crate::connect::login::Login;
use crate::connect::login::LoginSource;
use crate::connect::url::{StoreUrl, UrlError};
use crate::report;
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::url::{Mode, Place};
use crate::stores::sql::wire::Fault;

pub(crate) struct MySqlDialer {
    url: MySqlUrl,
    login: LoginSource,
    tls_options: TlsOptions<MySqlConnectOptions>,
}

impl MySqlDialer {
    pub(crate) fn new(url: &StoreUrl, login: LoginSource) -> Result<Self, UrlError> {
        Ok(Self {
            url: MySqlUrl::new(url)?,
            login,
            tls_options: TlsOptions::new(),
        })
    }

    pub(crate) fn address(&self) -> String {
        self.url.server.to_string()
    }

    pub(crate) fn findings(&self) -> Vec<String> {
        Vec::from_iter(self.url.security.finding())
    }

    pub(crate) async fn dial(&self) -> Result<MySqlConnection, Fault> {
        let MySqlUrl {
            server, security, ..
        } = &self.url;
        let login = fetch_login(&self.login).await?;
        if login.password.is_some() {
            security.note_password(server);
        }
        let opened = async {
            if !server.place.is_socket() || security.mode >= Mode::Require {
                let routes = Route::all(security, self.needs_guard(&login));
                return try_in_turn(routes, |route| self.open(route, &login)).await;
            }
            // A socket needs no TLS. But the server may then ask for the password itself, and sqlx
            // would answer as if over the network.
            match Box::pin(self.open(Route::Plain, &login)).await {
                Err(error) if login.password.is_some() && may_want_password(&error) => {
                    Box::pin(self.open(Route::Tunnel, &login)).await
                }
                opened => opened,
            }
        };
        let opened = within(self.url.connect_timeout, opened).await;
        opened.map_err(|error| refusal::explain(server, security, error))
    }

    /// Whether the tunnel must watch over the login. By itself, sqlx puts the password in its first
    /// packet whenever the greeting names `mysql_clear_password`, and takes any public key.
    fn needs_guard(&self, login: &Login) -> bool {
        let url = &self.url;
        let may_be_plain = !url.server.place.is_socket() && url.security.mode < Mode::Require;
        // Where there is no tunnel, only an option that asks for one makes the login fail.
        let guards_plain = cfg!(unix) || !url.trusts_public_key;
        login.password.is_some() && (!url.allows_clear_text || (may_be_plain && guards_plain))
    }

    async fn open(&self, route: Route, login: &Login) -> sqlx::Result<MySqlConnection> {
        let MySqlUrl {
            server, security, ..
        } = &self.url;
        let mut options = match route {
            Route::Tls => (self.tls_options.get(security, |files| self.with_tls(files))).await?,
            Route::Plain | Route::Tunnel => self.without_tls(),
        };
        if let Some(user) = &login.user {
            options = options.username(user);
        }
        if let Some(password) = &login.password {
            options = options.password(password);
        }
        let is_tunnelled = route == Route::Tunnel || self.needs_guard(login);
        match (route, &server.place) {
            #[cfg(unix)]
            _ if is_tunnelled => {
                let password = login.password.as_deref().unwrap_or_default();
                super::tunnel::mysql::connect(&self.url, route, options, password).await
            }
            #[cfg(not(unix))]
            _ if is_tunnelled => Err(refusal::needs_unix()),
            (_, Place::Socket(path)) => options.socket(path).connect().await,
            (Route::Tls, _) => connect_aside(options).await,
            _ => options.connect().await,
        }
    }

    fn without_tls(&self) -> MySqlConnectOptions {
        let address = &self.url.server.address;
        MySqlConnectOptions::new()
            .host(&address.host)
            .port(address.port)
            .database(&self.url.database)
            .ssl_mode(MySqlSslMode::Disabled)
            .found_rows(true)
            .pipes_as_concat(false)
            .no_engine_substitution(false)
            .disable_statement_logging()
    }

    fn with_tls(&self, identity: Identity) -> MySqlConnectOptions {
        let mode = self.url.security.mode;
        let mut options = self.without_tls().ssl_mode(match mode {
            Mode::Disable | Mode::Allow | Mode::Prefer => MySqlSslMode::Preferred,
            Mode::Require => MySqlSslMode::Required,
            Mode::VerifyCa | Mode::VerifyFull => MySqlSslMode::VerifyIdentity,
        });
        if let Some((certificate, key)) = identity {
            options = options.ssl_client_cert_from_pem(certificate);
            options = options.ssl_client_key_from_pem(key);
        }
        options.enable_cleartext_plugin(mode >= Mode::Require && self.url.allows_clear_text)
    }
}

/// Logs in on another thread. sqlx logs a line if the server offers no TLS, and with a plain `log`
/// logger that can't be turned off for the thread that renews.
async fn connect_aside(options: MySqlConnectOptions) -> sqlx::Result<MySqlConnection> {
    let (mut sender, outcome) = oneshot::channel();
    let runtime = Handle::current();
    tokio::task::spawn_blocking(move || {
        report::mute_this_thread();
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                connection = options.connect() => drop(sender.send(connection)),
            }
        });
    });
    outcome.await.unwrap_or(Err(sqlx::Error::WorkerCrashed))
}

/// Over a socket, MySQL takes sqlx's request for its public key to be a wrong password.
fn may_want_password(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| code == "28000")
        || refusal::Cause::of(error) == refusal::Cause::ClearText
}
