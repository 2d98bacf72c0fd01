//! What a database's URL means. `docs/sql-urls.md` describes it for users.
//!
//! The drivers' parsers are not used for this. They know few of the parameters of `psql` and `mysql`,
//! and sqlx ignores the rest, among them those that ask for protection. It also logs their values.

#[cfg(feature = "mysql")]
pub(super) mod mysql;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
mod security;

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

pub(super) use self::security::{Security, SslMode};
use crate::connect::socket::Target;
use crate::connect::url::{Address, StoreUrl, UrlError};

/// Parameters for an application's own pool, which sqlx and Prisma read.
const POOL_PARAMETERS: &[&str] = &[
    "connection_limit",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
    "pool_timeout",
    "socket_timeout",
    "statement-cache-capacity",
    "statement_cache_size",
];

/// One of the servers that a URL names.
#[derive(Clone)]
pub(super) struct Server {
    /// The host is the name that its certificate must have.
    pub address: Address,
    /// Where to connect to. For PostgreSQL's Unix socket, the path is that of its folder.
    pub target: Target,
}

impl Server {
    pub(super) fn is_socket(&self) -> bool {
        matches!(self.target, Target::Unix(_))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Unix(path) => f.write_str(&path.to_string_lossy().replace('\0', "@")),
            Target::Tcp(_) => self.address.fmt(f),
        }
    }
}

/// A leading `@` means Linux's abstract namespace.
fn unix_socket(path: &str) -> Target {
    Target::Unix(match path.strip_prefix('@') {
        Some(name) => format!("\0{name}").into(),
        None => path.into(),
    })
}

/// A value, and the name of the parameter or variable that gave it. Errors quote only the name.
#[derive(Clone)]
struct Setting {
    name: String,
    value: String,
    is_in_url: bool,
}

impl Setting {
    fn in_url(name: &str, value: &str) -> Self {
        Self {
            name: name.to_owned(),
            value: value.to_owned(),
            is_in_url: true,
        }
    }

    /// `rest` completes a sentence that starts with the name.
    fn error(&self, rest: &str) -> UrlError {
        UrlError::new(format!("`{}` {rest}", self.name))
    }

    /// The meaning of the value, whatever its case, and whether it has `-` or `_`.
    fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, UrlError> {
        let plain = |text: &str| text.to_ascii_lowercase().replace('_', "-");
        let found = choices
            .iter()
            .find(|(word, _)| plain(word) == plain(&self.value));
        found.map(|(_, meaning)| *meaning).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.error(&format!("must be one of {}", words.join(", ")))
        })
    }

    fn flag(&self) -> Result<bool, UrlError> {
        let (yes, no) = (["true", "1", "on", "yes"], ["false", "0", "off", "no"]);
        self.one_of(&[yes.map(|word| (word, true)), no.map(|word| (word, false))].concat())
    }

    fn port(&self, text: &str) -> Result<u16, UrlError> {
        let port = text.trim().parse().ok().filter(|port| *port != 0);
        port.ok_or_else(|| self.error("must be a number from 1 to 65535"))
    }

    /// A limit in whole seconds, of which 0 or less means none.
    fn time_limit(&self) -> Result<Option<Duration>, UrlError> {
        let seconds = self.value.trim().parse::<i32>();
        let seconds = seconds.map_err(|_| self.error("must be a number of seconds"))?;
        Ok((seconds > 0).then(|| Duration::from_secs(seconds.unsigned_abs().into())))
    }

    /// Prisma's `sslaccept`.
    fn accepted_certificates(&self) -> Result<SslMode, UrlError> {
        self.one_of(&[
            ("strict", SslMode::VerifyFull),
            ("accept_invalid_certs", SslMode::Require),
        ])
    }
}

/// Fails if a setting that can't be honoured is given. `instead` says what to do about it.
fn refuse(setting: Option<&Setting>, instead: &str) -> Result<(), UrlError> {
    let rest = format!("asks for what this client can't give; {instead}");
    setting.map_or(Ok(()), |setting| Err(setting.error(&rest)))
}

/// Both protocols end a field of the login at a NUL, and would read the rest as the next field.
fn refuse_nul(url: &StoreUrl) -> Result<(), UrlError> {
    let hosts = url.hosts.iter().map(|host| ("host", host.name.as_str()));
    let login = [("user", &url.user), ("password", &url.password)];
    let login = login.map(|(name, value)| (name, value.as_deref().unwrap_or_default()));
    let parameters = url.parameters().filter(|(name, _)| *name != "prefix");
    let database = ("database", url.path.as_str());
    let mut parts = parameters.chain(hosts).chain(login).chain([database]);
    match parts.find(|(name, value)| name.contains('\0') || value.contains('\0')) {
        Some((name, _)) => Err(UrlError::new(format!(
            "`{}` can't contain %00",
            name.escape_debug()
        ))),
        None => Ok(()),
    }
}

/// Fails for a host that a parameter or a variable gives, and that is no name or address.
fn host_name(setting: &Setting, text: &str) -> Result<String, UrlError> {
    let name = text.trim_matches(['[', ']']);
    let name_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    let address = name.split('%').next().unwrap_or_default();
    if !name.chars().all(name_char) && address.parse::<IpAddr>().is_err() {
        return Err(setting.error("must be a name, an address or an absolute path"));
    }
    Ok(name.to_owned())
}
