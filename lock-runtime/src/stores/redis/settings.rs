//! What a URL says: which servers there are, and how to reach them.
//!
//! The forms of `redis-cli -u` and of the `redis` crate mean here what they mean there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::dialer::{Account, Dialer};
use super::layout::Names;
use super::node::NodeMaker;
use crate::connect::login::{Login, LoginSource};
use crate::connect::socket::Target;
use crate::connect::tls::{TlsSettings, Verify};
use crate::connect::url::{Address, Host, Risk, SERVER_PARAMETERS, StoreUrl, UrlError};
use crate::contract::timeouts::{dial_limit, request_limit};
use crate::contract::{Context, StoreError};
use crate::limits;
use crate::stores::Kind;

const PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// A holder takes a second at most to notice that its server has changed, and then has one to renew.
const RESTART_DELAY: Duration = Duration::from_secs(2);

/// The parameters of the `redis` crate's URLs, apart from `db`.
const CRATE_PARAMETERS: &[&str] = &["user", "pass", "protocol"];

pub(super) struct Settings {
    pub servers: Servers,
    /// For the servers that hold the locks.
    pub maker: NodeMaker,
    pub precautions: Precautions,
}

/// What the URL says about trusting a server.
#[derive(Clone, Copy)]
pub(super) struct Precautions {
    pub restart_delay: Duration,
    pub accepts_eviction: bool,
}

pub(super) enum Servers {
    One(Target),
    Sentinel {
        sentinels: Vec<Address>,
        name: String,
        dialer: Box<Dialer>,
    },
    Cluster(Vec<Address>),
    Redlock(Vec<Address>),
}

impl Settings {
    pub(super) fn new(
        kind: Kind,
        url: &StoreUrl,
        login: LoginSource,
        context: &Context,
    ) -> Result<Self, StoreError> {
        let own: &[&str] = match kind {
            Kind::Sentinel => &[
                "replicas",
                "restart_delay",
                "db",
                "sentinel_user",
                "sentinel_password",
            ],
            Kind::Cluster => &["replicas", "restart_delay"],
            Kind::Redlock => &["db"],
            _ => &["replicas", "restart_delay", "db"],
        };
        url.allow_only(&[own, &["accept"], CRATE_PARAMETERS, SERVER_PARAMETERS])?;
        Names::check_prefix(&context.prefix)?;
        check_protocol(url)?;
        let replicas = url.parsed::<u16>("replicas", "a number of replicas")?;
        let dialer = Dialer {
            account: Arc::new(account(url, login)),
            db: database(kind, url)?,
            tls: tls(kind, url)?,
            exposure: Default::default(),
            login_limit: dial_limit(context.timeout),
            limit: server_limit(kind, context.timeout),
        };
        let servers = match kind {
            Kind::Redlock => Servers::Redlock(redlock_nodes(url)?),
            Kind::Cluster => Servers::Cluster(url.addresses(PORT)?),
            Kind::Sentinel => sentinels(url, &dialer)?,
            _ if is_unix(url) => Servers::One(socket(url, &dialer)?),
            _ => Servers::One(Target::Tcp(address(url)?)),
        };
        Ok(Self {
            servers,
            maker: NodeMaker {
                dialer,
                replicas: replicas.unwrap_or(0),
                has_peers: matches!(kind, Kind::Cluster | Kind::Redlock),
            },
            precautions: precautions(kind, url)?,
        })
    }
}

fn precautions(kind: Kind, url: &StoreUrl) -> Result<Precautions, StoreError> {
    let restart_delay = match kind {
        // A node that has lost a lock is outvoted by those that still have it.
        Kind::Redlock => Duration::ZERO,
        _ => url.duration("restart_delay")?.unwrap_or(RESTART_DELAY),
    };
    let checked = limits::WAIT.check("`restart_delay`", restart_delay);
    checked.map_err(|error| StoreError::config(error.to_string()))?;
    let [accepts_eviction] = url.accepts([Risk::Eviction])?;
    Ok(Precautions {
        restart_delay,
        accepts_eviction,
    })
}

/// Locks work alike in both versions of the protocol, so the client always speaks RESP2.
fn check_protocol(url: &StoreUrl) -> Result<(), UrlError> {
    match url.parameter("protocol") {
        None | Some("2" | "3" | "resp2" | "resp3") => Ok(()),
        Some(_) => Err(UrlError::new("`protocol` must be `resp2` or `resp3`")),
    }
}

fn account(url: &StoreUrl, source: LoginSource) -> Account {
    let Some(Login { user, password }) = source.fixed().cloned() else {
        return Account::Source(source);
    };
    // The `redis` crate reads a `+` in these parameters as a space.
    let query = url.text().split_once('?').unwrap_or_default().1;
    let reparsed = redis::parse_redis_url(&format!("redis://host?{query}"));
    let parameter = |wanted: &str| {
        let mut pairs = reparsed.as_ref()?.query_pairs();
        let (_, value) = pairs.find(|(name, value)| name == wanted && !value.is_empty())?;
        Some(value.into_owned())
    };
    match (parameter("user"), user, parameter("pass").or(password)) {
        (None, Some(word), None) if !url.text().contains(":@") => Account::lone_word(word),
        (named, user, password) => fixed(named.or(user), password),
    }
}

fn fixed(user: Option<String>, password: Option<String>) -> Account {
    Account::Source(LoginSource::Fixed(Login { user, password }))
}

fn tls(kind: Kind, url: &StoreUrl) -> Result<Option<TlsSettings>, StoreError> {
    let Some(mut tls) = url.tls()? else {
        return Ok(None);
    };
    if cfg!(not(feature = "redis-tls")) {
        return Err(StoreError::feature_off("TLS", "redis-tls"));
    }
    if url.fragment == Some("insecure") {
        if url.parameter("tls_verify").is_some() && tls.verify != Verify::None {
            return Err(UrlError::new("`#insecure` contradicts `tls_verify`").into());
        }
        tls.verify = Verify::None;
    }
    if matches!(kind, Kind::Cluster | Kind::Sentinel) {
        tls.aliases = url.hosts.iter().map(|host| host.name.clone()).collect();
    }
    Ok(Some(tls))
}

/// The limit on one request to one server.
fn server_limit(kind: Kind, timeout: Duration) -> Duration {
    let limit = request_limit(timeout);
    match kind {
        // No vote waits for a silent node. A shorter limit keeps requests from piling up for it.
        Kind::Redlock => limit.min((timeout / 3).max(Duration::from_secs(1))),
        _ => limit,
    }
}

fn is_unix(url: &StoreUrl) -> bool {
    url.scheme.ends_with("unix")
}

fn database(kind: Kind, url: &StoreUrl) -> Result<u16, UrlError> {
    let in_path = url
        .path
        .strip_prefix('/')
        .filter(|_| kind != Kind::Sentinel && !is_unix(url));
    let in_path = in_path.map(str::parse).transpose().map_err(|_| {
        UrlError::new("the path must be a database number, as in redis://127.0.0.1:6379/2")
    })?;
    match (in_path, url.parsed("db", "a database number")?) {
        (Some(_), Some(_)) => Err(UrlError::new(
            "give the database in the path or as `db`, not both",
        )),
        (Some(1..), _) if kind == Kind::Cluster => {
            Err(UrlError::new("a cluster has only database 0"))
        }
        (in_path, parameter) => Ok(in_path.or(parameter).unwrap_or(0)),
    }
}

/// An empty host is this machine. A scheme with nothing after it is still refused: it most likely
/// comes from an unset variable, and would have each machine lock on a server of its own.
fn address(url: &StoreUrl) -> Result<Address, UrlError> {
    let Address { mut host, port } = if url.hosts.is_empty() && !url.text().ends_with("://") {
        let host = String::new();
        Address { host, port: PORT }
    } else {
        url.address(PORT)?
    };
    if host.is_empty() {
        host = "127.0.0.1".to_owned();
    }
    Ok(Address { host, port })
}

fn socket(url: &StoreUrl, dialer: &Dialer) -> Result<Target, UrlError> {
    let is_here = |host: &Host| host.name == "localhost" && host.port.is_none();
    if !url.hosts.iter().all(is_here) || url.path.is_empty() || dialer.tls.is_some() {
        return Err(UrlError::new(
            "a socket takes a path, and no host or TLS, as in redis+unix:///run/redis.sock",
        ));
    }
    Ok(Target::Unix(url.path.clone().into()))
}

fn sentinels(url: &StoreUrl, dialer: &Dialer) -> Result<Servers, UrlError> {
    let name = url.path.strip_prefix('/').ok_or_else(|| {
        UrlError::new("the primary's name is missing, as in redis+sentinel://host:26379/name")
    })?;
    let parameter = |name| url.parameter(name).map(str::to_owned);
    let account = fixed(parameter("sentinel_user"), parameter("sentinel_password"));
    Ok(Servers::Sentinel {
        sentinels: url.addresses(SENTINEL_PORT)?,
        name: name.to_owned(),
        dialer: Box::new(Dialer {
            account: Arc::new(account),
            db: 0,
            ..dialer.clone()
        }),
    })
}

fn redlock_nodes(url: &StoreUrl) -> Result<Vec<Address>, UrlError> {
    let addresses = url.addresses(PORT)?;
    let mut seen = BTreeSet::new();
    if let Some(repeated) = addresses.iter().find(|address| !seen.insert(*address)) {
        return Err(UrlError::new(format!(
            "the Redlock node {repeated} is named twice"
        )));
    }
    if addresses.len() < 3 {
        return Err(UrlError::new(
            "Redlock needs at least three independent nodes",
        ));
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_host_or_port_is_the_default_one() {
        let address = |url: &str| address(&url.parse().unwrap()).map(|address| address.to_string());
        for (url, expected) in [
            ("redis:///2", "127.0.0.1:6379"),
            ("redis://:secret@", "127.0.0.1:6379"),
            ("valkey://:7000", "127.0.0.1:7000"),
            ("redis://cache:/2", "cache:6379"),
        ] {
            assert_eq!(address(url).unwrap(), expected, "{url}");
        }
        assert!(address("redis://").is_err());
    }
}
