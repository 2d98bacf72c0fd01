//! Logging in to MySQL or MariaDB.

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::connection::MySqlConnection;
use super::route::Route;
use crate::connect::login::Login;
use crate::connect::socket::Target;
use crate::stores::sql::url::SslMode;
use crate::stores::sql::url::mysql::MySqlUrl;
use crate::stores::sql::wire::fault::Fault;
use crate::stores::sql::wire::login::{await_login, load_tls, on_another_thread};

pub(crate) async fn connect(url: &MySqlUrl, login: &Login) -> Result<MySqlConnection, Fault> {
    if login.password.is_some() {
        url.security.note_password(&url.server);
    }
    let opening = try_each_route(url, login);
    let opened = await_login(&url.server, &url.security, url.connect_timeout, opening).await?;
    let connection = MySqlConnection::set_up(opened, url).await;
    connection.map_err(|error| Fault::connecting(&url.server.to_string(), error))
}

async fn try_each_route(url: &MySqlUrl, login: &Login) -> sqlx::Result<sqlx::MySqlConnection> {
    let routes = Route::all(url, login.password.is_some());
    let mut tried = routes[0];
    let mut outcome = open(url, tried, login).await;
    for &route in &routes[1..] {
        if matches!(&outcome, Err(error) if route.may_help(tried, error)) {
            (tried, outcome) = (route, open(url, route, login).await);
        }
    }
    outcome
}

async fn open(url: &MySqlUrl, route: Route, login: &Login) -> sqlx::Result<sqlx::MySqlConnection> {
    let mut options = match route {
        Route::DirectTls => options_with_tls(url).await?,
        _ => options_without_tls(url),
    };
    if let Some(user) = &login.user {
        options = options.username(user);
    }
    if let Some(password) = &login.password {
        options = options.password(password);
    }
    match route {
        Route::DirectPlain => options.connect().await,
        // sqlx logs a line if the server offers no TLS, and a plain `log` logger may block.
        Route::DirectTls => on_another_thread(async move { options.connect().await }).await?,
        #[cfg(unix)]
        Route::TunnelPlain | Route::TunnelTls => {
            let password = login.password.as_deref().unwrap_or_default();
            super::tunnel::connect(url, route, options, password).await
        }
        #[cfg(not(unix))]
        Route::TunnelPlain | Route::TunnelTls => Err(crate::stores::sql::wire::login::unmet(
            "these settings need a Unix system; use `tls=true`, and have the system trust the CA",
        ))?,
    }
}

fn options_without_tls(url: &MySqlUrl) -> MySqlConnectOptions {
    let server = &url.server;
    let options = MySqlConnectOptions::new()
        .host(&server.address.host)
        .port(server.address.port)
        .database(&url.database)
        .ssl_mode(MySqlSslMode::Disabled)
        .found_rows(true)
        .pipes_as_concat(false)
        .no_engine_substitution(false)
        .disable_statement_logging();
    match &server.target {
        Target::Unix(path) => options.socket(path),
        Target::Tcp(_) => options,
    }
}

async fn options_with_tls(url: &MySqlUrl) -> sqlx::Result<MySqlConnectOptions> {
    let security = &url.security;
    let mut options = options_without_tls(url).ssl_mode(match security.mode {
        SslMode::VerifyCa | SslMode::VerifyFull => MySqlSslMode::VerifyIdentity,
        SslMode::Require => MySqlSslMode::Required,
        _ => MySqlSslMode::Preferred,
    });
    if security.tls.identity.is_some()
        && let Some(identity) = load_tls(security).await?.identity
    {
        options = options.ssl_client_cert_from_pem(identity.certificate);
        options = options.ssl_client_key_from_pem(identity.key);
    }
    let is_private = security.mode >= SslMode::Require;
    Ok(options.enable_cleartext_plugin(is_private && url.allows_clear_text))
}
