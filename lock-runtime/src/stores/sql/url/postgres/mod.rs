//! A PostgreSQL URL, with the meaning that libpq gives it.

mod keywords;
mod passfile;
mod protection;

use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use self::keywords::{Keywords, server_setting};
use super::{Place, Security, Server, Setting, host_name, refuse_nul};
use crate::connect::url::{Address, StoreUrl, UrlError};

/// Where the socket is if the URL has no host, as libpq is usually built for this system. Folders
/// are not searched, since anybody can put a socket in `/tmp` while the server's own is away.
const SOCKET_FOLDER: &str = if cfg!(target_os = "linux") {
    "/var/run/postgresql"
} else {
    "/tmp"
};

/// It holds a password, so it has no `Debug`.
pub(crate) struct PostgresUrl {
    /// There is at least one.
    pub servers: Vec<Server>,
    /// What the login sends besides the password. Its user serves if the login has none.
    pub options: PgConnectOptions,
    pub security: Security,
    pub binds_channel: bool,
    /// The URL wants no client certificate, and sqlx would send the one in `PGSSLCERT`.
    pub withholds_certificate: bool,
    /// The limit for each server.
    pub connect_timeout: Option<Duration>,
    password: Option<String>,
    passfile: Option<PathBuf>,
}

impl PostgresUrl {
    pub(crate) fn new(url: &StoreUrl) -> Result<Self, UrlError> {
        let keywords = Keywords::new(url)?;
        refuse_nul(url)?;
        require_primary(&keywords)?;
        let binds_channel = protection::binds_channel(&keywords)?;
        // libpq ignores `sslmode` on a socket. These two are never ignored.
        let needs_tcp = binds_channel || url.tls()?.is_some();
        let servers = servers(&keywords, needs_tcp)?;
        let has_socket = servers.iter().any(|server| server.place.is_socket());
        let security = protection::read(url, &keywords, has_socket)?;
        if needs_tcp && has_socket {
            return Err(UrlError::new(
                "a socket has no TLS, which the `tls` parameters and `channel_binding=require` \
                 need; name a host",
            ));
        }
        let limit = keywords.get("connect_timeout").map(Setting::time_limit);
        let passfile = keywords.text("passfile").map(PathBuf::from);
        Ok(Self {
            servers,
            options: options(url, &keywords)?,
            security,
            binds_channel,
            withholds_certificate: keywords
                .text("sslcertmode")
                .is_some_and(|it| it.eq_ignore_ascii_case("disable")),
            connect_timeout: limit.transpose()?.flatten(),
            password: keywords.text("password"),
            passfile: passfile.or_else(|| Some(std::env::home_dir()?.join(".pgpass"))),
        })
    }

    /// The password for a login that has none. The password file is read each time.
    pub(crate) async fn password(&self, server: &Server, login: &PgConnectOptions) -> String {
        match (&self.password, &self.passfile) {
            (Some(password), _) => Some(password.clone()),
            (None, Some(path)) => passfile::password(path, server, login).await,
            (None, None) => None,
        }
        .unwrap_or_default()
    }
}

fn require_primary(keywords: &Keywords) -> Result<(), UrlError> {
    let allows_primary = [
        ("any", true),
        ("read-write", true),
        ("primary", true),
        ("prefer-standby", true),
        ("read-only", false),
        ("standby", false),
    ];
    if let Some((setting, false)) = keywords.choice("target_session_attrs", &allows_primary)? {
        return Err(setting.error("must allow the primary, as only that grants locks"));
    }
    match keywords.get("replication") {
        Some(setting) if setting.flag().unwrap_or(true) => Err(setting.unsupported("remove it")),
        _ => Ok(()),
    }
}

/// Pairs the lists `host`, `hostaddr` and `port`. An empty entry stands for the default.
fn servers(keywords: &Keywords, needs_tcp: bool) -> Result<Vec<Server>, UrlError> {
    let list = |keyword| -> Vec<(&Setting, &str)> {
        let settings = keywords.get(keyword).into_iter();
        (settings.flat_map(|it| it.value.split(',').map(move |entry| (it, entry.trim())))).collect()
    };
    let (hosts, addresses, mut ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(addresses.len()).max(1);
    if let [port] = *ports {
        ports = vec![port; count];
    }
    for list in [&hosts, &addresses, &ports] {
        if let Some((setting, _)) = list.first().filter(|_| list.len() != count) {
            return Err(setting.error(&format!("must have an entry for each of {count} hosts")));
        }
    }

    let server = |index: usize| {
        let [host, address, port] = [&hosts, &addresses, &ports]
            .map(|list| list.get(index).copied().filter(|(_, it)| !it.is_empty()));
        let port = port.map_or(Ok(5432), |(setting, text)| setting.port(text))?;
        let (name, mut place) = match host {
            None if needs_tcp || cfg!(not(unix)) => (None, Place::Host),
            None => (None, Place::socket(SOCKET_FOLDER)),
            Some((_, path)) if path.starts_with(['/', '@']) => (None, Place::socket(path)),
            Some((setting, name)) => (Some(host_name(setting, name)?), Place::Host),
        };
        if let Some((setting, text)) = address {
            let problem = |_| setting.error("must be an IP address");
            place = Place::Ip(text.parse().map_err(problem)?);
        }
        let host = name.unwrap_or_else(|| address.map_or("localhost", |(_, it)| it).to_owned());
        let address = Address { host, port };
        Ok(Server { address, place })
    };
    (0..count).map(server).collect()
}

fn options(url: &StoreUrl, keywords: &Keywords) -> Result<PgConnectOptions, UrlError> {
    // sqlx takes the text of `options` only from a URL. A password keeps it from reading `.pgpass`.
    let mut for_sqlx = "postgres://localhost?password=".to_owned();
    if let Some(mut text) = keywords.text("options") {
        // To sqlx a `+` is a space, and to libpq it is not.
        if text.starts_with("-c+") {
            text = text.replace('+', " ");
        }
        for_sqlx += &format!("&options={}", utf8_percent_encode(&text, NON_ALPHANUMERIC));
    }
    let options = for_sqlx.parse::<PgConnectOptions>();
    let mut options = options.map_err(|_| UrlError::new("`options` can't be read"))?;
    for (parameter, value) in url.parameters() {
        if let Some(name) = server_setting(parameter) {
            options = options.options([(name, value)]);
        }
    }

    if let Some(user) = keywords.text("user") {
        options = options.username(&user);
    }
    if let Some(database) = keywords.text("dbname") {
        options = options.database(&database);
    }
    let name = keywords.text("application_name");
    let name = name.or_else(|| keywords.text("fallback_application_name"));
    Ok(options
        .application_name(name.as_deref().unwrap_or("lock-runtime"))
        // PgBouncer refuses this setting.
        .extra_float_digits(None)
        .disable_statement_logging())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// The empty values hide this process's variables. Nothing here connects.
    fn without_host(rest: &str) -> Result<PostgresUrl, UrlError> {
        let url = format!("postgres:///shop?host=&hostaddr=&port={rest}");
        PostgresUrl::new(&url.parse().unwrap())
    }

    #[test]
    fn a_url_without_a_host_has_one_socket_folder_from_the_start() {
        let folder = match cfg!(target_os = "linux") {
            true => "/var/run/postgresql",
            false => "/tmp",
        };
        let places = |rest| -> Vec<_> {
            let servers = without_host(rest).unwrap().servers;
            servers.iter().map(Server::to_string).collect()
        };
        assert_eq!(places(""), [folder]);
        assert_eq!(places("&tls=true"), ["localhost:5432"]);
    }

    #[test]
    fn requirepeer_is_not_ignored_on_the_default_socket() {
        let refused = without_host("&requirepeer=postgres").err();
        assert!(refused.is_some_and(|error| error.to_string().contains("`requirepeer`")));
    }
}
