//! Store URLs: `scheme://[user[:password]@][host[:port][,…]][/path][?name=value&…][#insecure]`.
//!
//! General URL parsers refuse a list of hosts, hence this one. A mistyped password can land in
//! any part of a URL, so an error quotes only what can't be a piece of one.

#[cfg(any(feature = "redis", feature = "_sql"))]
mod accept;
mod endpoints;
mod foreign;
mod parse;
mod slips;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

#[cfg(any(feature = "redis", feature = "_sql"))]
pub(crate) use self::accept::Risk;
pub(crate) use self::foreign::scheme_fix;
pub(crate) use self::slips::invisible_in;
use crate::contract::StoreError;
use crate::error::LockError;

/// The parameters that the client reads, whatever its store.
const CLIENT_PARAMETERS: &[&str] = &["prefix", "timeout", "token_offset", "unavailable_after"];

/// The parameters of every store that has a server.
#[cfg(feature = "_server")]
pub(crate) const SERVER_PARAMETERS: &[&str] = &[
    "password_file",
    "tls",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "tls_verify",
    "tls_name",
];

/// A parsed URL. All its text is percent-decoded.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct StoreUrl {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub hosts: Vec<Host>,
    /// Empty, or starts with a slash. It never ends with one.
    pub path: String,
    parameters: BTreeMap<String, String>,
    /// `insecure`, which is the only fragment that parses.
    pub fragment: Option<&'static str>,
    text: Spelling,
}

/// A URL as it was written. Two spellings of the same URL are equal.
#[derive(Clone, Eq)]
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
struct Spelling(String);

impl PartialEq for Spelling {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// One entry of a URL's host list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// In lower case. An IPv6 address has no brackets here. In a database's URL it may also be
    /// empty, or the path of a socket.
    pub name: String,
    pub port: Option<u16>,
}

/// A server's host and port. It displays as in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(not(feature = "_server"), allow(dead_code))]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

/// What is wrong with a URL.
#[derive(Debug)]
pub(crate) struct UrlError(String);

impl StoreUrl {
    /// The URL as it was written, for a client's own parser. It holds the password, so neither it
    /// nor that parser's errors may be quoted.
    #[cfg(feature = "redis")]
    pub(crate) fn text(&self) -> &str {
        &self.text.0
    }

    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.parameters.iter();
        all.map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(crate) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// A parameter's value as a `T`. `expected` completes "`name` must be …".
    pub(crate) fn parsed<T: FromStr>(
        &self,
        name: &str,
        expected: &str,
    ) -> Result<Option<T>, UrlError> {
        let parsed = self.parameter(name).map(str::parse).transpose();
        parsed.map_err(|_| UrlError::new(format!("`{name}` must be {expected}")))
    }

    /// A parameter's value as a duration with its unit, such as `500ms`.
    pub(crate) fn duration(&self, name: &str) -> Result<Option<Duration>, UrlError> {
        // `humantime` panics on a sum just past `Duration::MAX`, which takes more digits than this.
        let is_short = |text: &&str| text.bytes().filter(u8::is_ascii_digit).count() <= 15;
        let parse = |text| humantime::parse_duration(Some(text).filter(is_short)?).ok();
        let problem = || UrlError::new(format!("`{name}` must have a unit, as in {name}=500ms"));
        let text = self.parameter(name);
        text.map(|text| parse(text).ok_or_else(problem)).transpose()
    }

    /// Fails if the URL has a parameter that is in none of these lists, nor one of the client's.
    pub(crate) fn allow_only(&self, lists: &[&[&str]]) -> Result<(), UrlError> {
        let known = [&lists.concat(), CLIENT_PARAMETERS].concat();
        self.allow_if(|name| known.contains(&name), &known.join(", "))
    }

    /// Fails if the URL has a parameter that is neither known nor one of the client's. `known`
    /// completes "this scheme knows …".
    pub(crate) fn allow_if(
        &self,
        is_known: impl Fn(&str) -> bool,
        known: &str,
    ) -> Result<(), UrlError> {
        let mut names = self.parameters().map(|(name, _)| name);
        let Some(unknown) = names.find(|name| !is_known(name) && !CLIENT_PARAMETERS.contains(name))
        else {
            return Ok(());
        };
        // After a password with a bare `&`, the unknown name is the rest of that password.
        let is_secret = |name: &str| name.to_ascii_lowercase().contains("pass") && name != unknown;
        let quoted = format!("`{}`", unknown.escape_debug());
        let (unknown, fix) = match foreign::known_parameter_fix(unknown) {
            Some(fix) => (&*quoted, fix),
            None if self.parameters().any(|(name, _)| is_secret(name)) => (
                "(write `&` in a password as %26)",
                foreign::parameter_fix(""),
            ),
            None => (&*quoted, foreign::parameter_fix(unknown)),
        };
        let scheme = &self.scheme;
        Err(UrlError::new(format!(
            "unknown parameter {unknown}; {scheme}:// knows {known}; {fix}"
        )))
    }

    /// The hosts, of which there must be at least one.
    #[cfg(any(feature = "redis", feature = "mysql", feature = "_queue"))]
    pub(crate) fn addresses(&self, default_port: u16) -> Result<Vec<Address>, UrlError> {
        if self.hosts.is_empty() {
            let scheme = &self.scheme;
            return Err(UrlError::new(format!(
                "the host is missing, as in {scheme}://127.0.0.1:{default_port}"
            )));
        }
        let address = |host: &Host| Address {
            host: host.name.clone(),
            port: host.port.unwrap_or(default_port),
        };
        Ok(self.hosts.iter().map(address).collect())
    }

    /// The host, of which there must be just one.
    #[cfg(any(feature = "redis", feature = "mysql"))]
    pub(crate) fn address(&self, default_port: u16) -> Result<Address, UrlError> {
        let only = <[Address; 1]>::try_from(self.addresses(default_port)?);
        let [address] = only
            .map_err(|_| UrlError::new(format!("{}:// takes one host, not a list", self.scheme)))?;
        Ok(address)
    }
}

/// Shows neither the credentials nor the parameters.
impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreUrl")
            .field("scheme", &self.scheme)
            .field("hosts", &self.hosts)
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

impl UrlError {
    pub(crate) fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

impl fmt::Display for UrlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad store URL: {}", self.0)
    }
}

impl std::error::Error for UrlError {}

impl From<UrlError> for StoreError {
    fn from(error: UrlError) -> Self {
        Self::config(error.to_string())
    }
}

impl From<UrlError> for LockError {
    fn from(error: UrlError) -> Self {
        Self::config(error.to_string())
    }
}
