//! A PostgreSQL URL, with the meaning that libpq gives it.

mod keywords;
mod passfile;
mod protection;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use self::keywords::{Keywords, server_setting, variable};
use self::passfile::SOCKET_FOLDER;
use super::{Security, Server, Setting, host_name, refuse, refuse_nul, unix_socket};
use crate::connect::socket::Target;
use crate::connect::url::{Address, StoreUrl, UrlError};

/// It holds a password, so it has no `Debug`.
pub(crate) struct PostgresUrl {
    /// There is at least one.
    pub servers: Vec<Server>,
    /// The user for a login that names none.
    pub user: String,
    pub database: Option<String>,
    pub application_name: String,
    /// Settings for the server, as in `-c geqo=off`.
    pub options: String,
    pub security: Security,
    pub binds_channel: bool,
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
        // libpq ignores `sslmode` on a socket, but channel binding and our own `tls` parameters
        // must never be ignored.
        let needs_tcp = binds_channel || url.tls()?.is_some();
        let servers = servers(&keywords, needs_tcp)?;
        let has_socket = servers.iter().any(Server::is_socket);
        let security = protection::read(url, &keywords, has_socket)?;
        if needs_tcp && has_socket {
            return Err(UrlError::new(
                "a socket has no TLS, which the `tls` parameters and `channel_binding=require` \
                 need; name a host",
            ));
        }
        let limit = keywords.get("connect_timeout").map(Setting::time_limit);
        let passfile = keywords.text("passfile").map(PathBuf::from);
        let user = keywords.text("user").or_else(|| whoami::username().ok());
        let name = keywords.text("application_name");
        let name = name.or_else(|| keywords.text("fallback_application_name"));
        Ok(Self {
            servers,
            user: user.unwrap_or_else(|| "unknown".to_owned()),
            database: keywords.text("dbname"),
            application_name: name.unwrap_or_else(|| "lock-runtime".to_owned()),
            options: options(url, &keywords),
            security,
            binds_channel,
            connect_timeout: limit.transpose()?.flatten(),
            password: keywords.text("password"),
            passfile: passfile.or_else(|| Some(std::env::home_dir()?.join(".pgpass"))),
        })
    }

    /// The password for a login that has none. The password file is read each time.
    pub(crate) async fn password(&self, server: &Server, database: &str, user: &str) -> String {
        match (&self.password, &self.passfile) {
            (Some(password), _) => Some(password.clone()),
            (None, Some(path)) => passfile::password(path, server, database, user).await,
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
    let replication = keywords.get("replication");
    refuse(
        replication.filter(|setting| setting.flag().unwrap_or(true)),
        "remove it",
    )
}

/// Pairs the lists `host`, `hostaddr` and `port`. An empty entry stands for the default.
fn servers(keywords: &Keywords, needs_tcp: bool) -> Result<Vec<Server>, UrlError> {
    let list = |keyword| -> Vec<(&Setting, &str)> {
        let Some(setting) = keywords.get(keyword) else {
            return Vec::new();
        };
        let entries = setting.value.split(',');
        entries.map(|entry| (setting, entry.trim())).collect()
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
        let [host, address, port] = [&hosts, &addresses, &ports].map(|list| {
            list.get(index)
                .copied()
                .filter(|(_, text)| !text.is_empty())
        });
        let port = port.map_or(Ok(5432), |(setting, text)| setting.port(text))?;
        let (name, socket) = match host {
            None if needs_tcp || cfg!(not(unix)) => (None, None),
            None => (None, Some(SOCKET_FOLDER)),
            Some((_, path)) if path.starts_with(['/', '@']) => (None, Some(path)),
            Some((setting, name)) => (Some(host_name(setting, name)?), None),
        };
        let ip = address.map(|(_, text)| text.to_owned());
        if let Some((setting, text)) = address
            && text.parse::<IpAddr>().is_err()
        {
            return Err(setting.error("must be an IP address"));
        }
        let host = name.or(ip.clone()).unwrap_or("localhost".to_owned());
        let address = Address { host, port };
        let target = match (ip, socket) {
            (Some(host), _) => Target::Tcp(Address { host, port }),
            (None, Some(folder)) => unix_socket(folder),
            (None, None) => Target::Tcp(address.clone()),
        };
        Ok(Server { address, target })
    };
    (0..count).map(server).collect()
}

/// Joins `PGOPTIONS`, `options` and each `options[name]`. The server lets a later setting win.
fn options(url: &StoreUrl, keywords: &Keywords) -> String {
    let mut options = Vec::new();
    options.extend(variable("PGOPTIONS").map(|setting| setting.value));
    match keywords.text("options") {
        // In a URL that was written for sqlx, a `+` is a space. To libpq it is not.
        Some(text) if text.starts_with("-c+") => options.push(text.replace('+', " ")),
        text => options.extend(text),
    }
    for (parameter, value) in url.parameters() {
        if let Some(name) = server_setting(parameter) {
            let setting = format!("{name}={value}").replace('\\', r"\\");
            options.push(format!("-c {}", setting.replace(' ', r"\ ")));
        }
    }
    options.join(" ")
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
        let folder = if cfg!(target_os = "linux") {
            "/var/run/postgresql"
        } else {
            "/tmp"
        };
        let places = |rest| -> Vec<_> {
            let servers = without_host(rest).unwrap().servers;
            servers.iter().map(Server::to_string).collect()
        };
        assert_eq!(places(""), [folder]);
        assert_eq!(places("&tls=true"), ["localhost:5432"]);
    }

    #[test]
    fn a_value_in_sqlxs_form_of_options_stays_one_setting() {
        let url = without_host("&options=-cgeqo%3Doff&options[search_path]=a%20b%5C");
        let options = url.unwrap().options;
        assert!(options.ends_with(r"-cgeqo=off -c search_path=a\ b\\"));
    }

    #[test]
    fn requirepeer_is_not_ignored_on_the_default_socket() {
        let refused = without_host("&requirepeer=postgres").err();
        assert!(refused.is_some_and(|error| error.to_string().contains("`requirepeer`")));
    }
}
