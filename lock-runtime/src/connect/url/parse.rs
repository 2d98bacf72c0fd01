//! From text to a [`StoreUrl`].

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use super::{Host, Spelling, StoreUrl, UrlError, foreign, slips};

/// The parameters of a database's URL in whose values `@` is usual, as in `user=app@example.com`.
const MAY_HOLD_AT: &[&str] = &[
    "application_name",
    "host",
    "options",
    "password",
    "socket",
    "user",
];

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Strict,
    /// What the clients of one Redis server take as well: an empty host or port, and a bare `@` in
    /// `user` and `pass`.
    Redis,
    /// What libpq takes as well: an empty host or port, a socket's path as the host, a bare `?` or
    /// `#` in the password, and a parameter that is given again.
    Database,
}

impl FromStr for StoreUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let scheme_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.' | '_');
        let (scheme, rest) = text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(scheme_char))
            .ok_or_else(|| foreign::without_scheme(text))?;

        let scheme = scheme.to_ascii_lowercase();
        let syntax = match &*scheme {
            "postgres" | "postgresql" | "mysql" | "mariadb" => Syntax::Database,
            "redis" | "rediss" | "valkey" | "valkeys" | "unix" | "redis+unix" | "valkey+unix" => {
                Syntax::Redis
            }
            _ => Syntax::Strict,
        };
        let rest = match &*scheme {
            "etcd" => &super::endpoints::without_schemes(rest)?,
            _ => rest,
        };
        let (rest, fragment) = match rest.strip_suffix("#insecure") {
            Some(rest) => (rest, Some("insecure")),
            None => (rest, None),
        };

        let (authority, rest) = split_authority(rest, syntax);
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let has_stray_at = |pair: &str| {
            let name = pair.split('=').next().unwrap_or_default();
            let may_hold_at = match syntax {
                Syntax::Strict => false,
                Syntax::Redis => matches!(name, "user" | "pass"),
                Syntax::Database => MAY_HOLD_AT.contains(&name),
            };
            pair.contains('@') && !may_hold_at
        };
        if rest.contains('#') && text.contains(" #") {
            return Err(UrlError::new(
                "it ends in a comment, which some readers of `.env` files keep; remove that, or \
                 write `#` as %23",
            ));
        }
        if rest.contains('#') || path.contains('@') || query.split('&').any(has_stray_at) {
            return Err(UrlError::unescaped());
        }
        slips::check_path_end(path)?;
        let given = |text: String| Some(text).filter(|text| !text.is_empty());

        Ok(Self {
            scheme,
            user: given(decode(user, "the user name")?),
            password: given(decode_password(password)?),
            hosts: parse_hosts(hosts, syntax)?,
            path: decode(path, "the path")?.trim_end_matches('/').to_owned(),
            parameters: parse_parameters(query, syntax)?,
            fragment,
            text: Spelling(text.to_owned()),
        })
    }
}

impl UrlError {
    /// For a character that ends a part of a URL, and stands where that part can't end.
    pub(crate) fn unescaped() -> Self {
        Self::new(
            "in a password, path or parameter, write `/` as %2F, `?` as %3F, `#` as %23 and `@` \
             as %40",
        )
    }
}

/// Splits the credentials and the hosts from the path and the parameters.
fn split_authority(text: &str, syntax: Syntax) -> (&str, &str) {
    let before_path = text.split('/').next().unwrap_or_default();
    // In `host?user=a@b` the `@` belongs to a parameter, and in `user:a?b@host` it does not.
    let has_query = |text: &str| {
        text.split_once('?')
            .is_some_and(|(_, query)| query.contains('='))
    };
    let mut ats = before_path.rmatch_indices('@').map(|(at, _)| at);
    let hosts = match syntax {
        Syntax::Database => ats.find(|at| !has_query(&text[..*at])).unwrap_or(0),
        Syntax::Strict | Syntax::Redis => 0,
    };
    let end = text[hosts..].find(['/', '?', '#']);
    text.split_at(end.map_or(text.len(), |end| hosts + end))
}

fn decode(text: &str, part: &str) -> Result<String, UrlError> {
    slips::check_part(part, text)?;
    percent_decode(text, part)
}

fn decode_password(text: &str) -> Result<String, UrlError> {
    slips::check_password(text)?;
    percent_decode(text, "the password")
}

fn percent_decode(text: &str, part: &str) -> Result<String, UrlError> {
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.map_err(|_| {
        UrlError::new(format!(
            "{part} is not UTF-8 once decoded; write `%` as %25"
        ))
    })?;
    Ok(decoded.into_owned())
}

fn parse_hosts(text: &str, syntax: Syntax) -> Result<Vec<Host>, UrlError> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    text.split(',')
        .map(|host| parse_host(host.trim(), syntax))
        .collect()
}

fn parse_host(text: &str, syntax: Syntax) -> Result<Host, UrlError> {
    let (name, port) = if let Some(bracketed) = text.strip_prefix('[') {
        let (address, port) = bracketed
            .split_once(']')
            .and_then(|(address, port)| Some((address.parse::<Ipv6Addr>().ok()?, port)))
            .ok_or_else(|| UrlError::new("a host in brackets must be an IPv6 address"))?;
        (address.to_string(), port)
    } else {
        let (name, port) = text.split_at(text.find(':').unwrap_or(text.len()));
        let name_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
        let name = decode(name, "a host")?;
        let is_port_alone = syntax == Syntax::Redis && port.matches(':').count() == 1;
        if syntax == Syntax::Database && (name.is_empty() || name.starts_with(['/', '@'])) {
            (name, port)
        } else if (!name.is_empty() || is_port_alone) && name.chars().all(name_char) {
            (name.to_ascii_lowercase(), port)
        } else {
            return Err(UrlError::new(
                "a host must be a name, an IPv4 address, or an IPv6 address in brackets",
            ));
        }
    };
    let port = match port {
        "" => None,
        ":" if syntax != Syntax::Strict => None,
        _ => Some(parse_port(port).ok_or_else(|| {
            UrlError::new("a port must be a number from 1 to 65535, after one colon")
        })?),
    };
    Ok(Host { name, port })
}

fn parse_port(text: &str) -> Option<u16> {
    let digits = text
        .strip_prefix(':')
        .filter(|digits| !digits.starts_with('+'))?;
    digits.parse().ok().filter(|port| *port != 0)
}

fn parse_parameters(query: &str, syntax: Syntax) -> Result<BTreeMap<String, String>, UrlError> {
    let mut parameters = BTreeMap::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair
            .split_once('=')
            .ok_or_else(|| UrlError::new("each parameter must be written as name=value"))?;
        slips::check_value_end(name, value)?;
        let name = decode(name, "a parameter")?;
        let value = if slips::is_password(&name) {
            decode_password(value)?
        } else if query.to_ascii_lowercase().contains("pass") {
            // After a password with a bare `&`, this name is the rest of that password.
            decode(value, "a parameter")?
        } else {
            decode(value, &format!("`{}`", name.escape_debug()))?
        };
        if parameters.insert(name, value).is_some() && syntax != Syntax::Database {
            return Err(UrlError::new("a parameter is given twice"));
        }
    }
    Ok(parameters)
}
