//! What to say about text that was written for another client. None of it is accepted.
//!
//! The text may be all secret, so these messages are made of fixed words.

use super::{UrlError, invisible_in};

/// A part of another client's scheme, and our scheme for that store. The first that fits counts.
const SCHEMES: &[(&str, &str)] = &[
    ("sentinel", "redis+sentinel"),
    ("cluster", "redis+cluster"),
    ("redis+socket", "redis+unix"),
    ("redis", "redis"),
    ("valkey", "valkey"),
    ("postgresql", "postgresql"),
    ("postg", "postgres"),
    ("pg", "postgres"),
    ("mariadb", "mariadb"),
    ("mysql", "mysql"),
    ("trilogy", "mysql"),
    ("zk", "zookeeper"),
    ("etcd", "etcd"),
];

/// Other clients' parameters, and what to do about each.
const PARAMETERS: &[(&[&str], &str)] = &[
    (
        &["family"],
        "it is for ioredis, and this client tries both IPv4 and IPv6, so remove it",
    ),
    (
        &["serverVersion"],
        "it is for Doctrine, and this client asks the server, so remove it",
    ),
    (
        &["user", "username", "password"],
        "put the login before the host, as in user:password@host",
    ),
    (
        &["keyPrefix", "key_prefix", "namespace"],
        "the text before each key is `prefix`",
    ),
    (
        &["currentSchema", "search_path"],
        "on PostgreSQL, `schema` says where the tables are",
    ),
    (
        &["socketPath", "unix_socket"],
        "a socket is `socket` on MySQL, and its folder is `host` on PostgreSQL",
    ),
];

/// The error for text that does not start with a scheme.
pub(super) fn without_scheme(text: &str) -> UrlError {
    let start = text.split([':', '=']).next().unwrap_or_default();
    if let Some(problem) = invisible_in("its start", start) {
        return UrlError::new(problem);
    }
    let fix = if text.starts_with(['"', '\'', '`', '“', '‘']) {
        "; remove the quotes around it, which some readers of `.env` files keep"
    } else if text.starts_with('$') {
        "; this is a variable that nothing has expanded"
    } else if matches!(start, "jdbc" | "r2dbc") {
        "; remove `jdbc:` or `r2dbc:`, and the Java driver's parameters"
    } else if text.contains("://") {
        "; give only the URL, with no variable's name or command before it"
    } else if text.contains("@tcp(") || text.contains("@unix(") {
        "; write this name of Go's driver as mysql://user:password@host:3306/database"
    } else if text.contains('=') {
        "; write this list of name=value settings as scheme://user:password@host:port/database"
    } else {
        ""
    };
    UrlError::new(format!(
        "it must start with a scheme, as in redis://127.0.0.1:6379{fix}"
    ))
}

/// What to write in place of an unknown scheme, such as `postgresql+psycopg`.
pub(crate) fn scheme_fix(scheme: &str) -> Option<String> {
    if matches!(scheme, "http" | "https") {
        return Some(format!("for etcd, write etcd://{scheme}://host:2379"));
    }
    let (_, ours) = SCHEMES.iter().find(|(part, _)| scheme.contains(part))?;
    // To just drop the unknown part would turn TLS off.
    let is_tls = |word| matches!(word, "tls" | "ssl" | "https" | "rediss" | "valkeys");
    let has_tls = scheme.split(['+', '-']).any(is_tls);
    let tls = if has_tls { ", and add `tls=true`" } else { "" };
    Some(format!(
        "in place of another client's, write {ours}://{tls}"
    ))
}

/// What to do about a parameter of a well-known client.
pub(super) fn known_parameter_fix(name: &str) -> Option<&'static str> {
    let found = PARAMETERS.iter().find(|(names, _)| names.contains(&name));
    found.map(|(_, fix)| *fix)
}

/// What to do about any other unknown parameter.
pub(super) fn parameter_fix(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase();
    let asks_for_tls = ["ssl", "tls", "cert", "encrypt", "secure"];
    if name.starts_with("amp;") {
        "write `&` in place of HTML's `&amp;`"
    } else if asks_for_tls.iter().any(|word| name.contains(word)) {
        "ask for TLS with `tls=true`, and give a private CA as `tls_ca`"
    } else {
        "mend its spelling, or remove it if it is for another client"
    }
}
