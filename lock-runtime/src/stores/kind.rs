//! The kinds of store: the URL that names each, and its Cargo feature.

use crate::connect::url::{StoreUrl, UrlError, scheme_fix};

/// A kind of store, whether or not its feature is compiled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Memory,
    Redis,
    Sentinel,
    Cluster,
    Redlock,
    MySql,
    MySqlRow,
    Postgres,
    ZooKeeper,
    Etcd,
}

const SCHEMES: &[(&str, Kind)] = &[
    ("memory", Kind::Memory),
    ("redis", Kind::Redis),
    ("rediss", Kind::Redis),
    ("valkey", Kind::Redis),
    ("valkeys", Kind::Redis),
    ("redis+unix", Kind::Redis),
    ("valkey+unix", Kind::Redis),
    ("unix", Kind::Redis),
    ("redis+sentinel", Kind::Sentinel),
    ("redis+cluster", Kind::Cluster),
    ("redlock", Kind::Redlock),
    ("mysql", Kind::MySql),
    ("mariadb", Kind::MySql),
    ("postgres", Kind::Postgres),
    ("postgresql", Kind::Postgres),
    ("zookeeper", Kind::ZooKeeper),
    ("etcd", Kind::Etcd),
];

impl Kind {
    /// The kind that a URL names.
    pub(crate) fn of(url: &StoreUrl) -> Result<Self, UrlError> {
        let Some(&(_, kind)) = SCHEMES.iter().find(|(scheme, _)| *scheme == url.scheme) else {
            let known: Vec<_> = SCHEMES.iter().map(|(scheme, _)| *scheme).collect();
            let (scheme, known) = (&url.scheme, known.join(", "));
            let fix = scheme_fix(scheme).map_or_else(String::new, |fix| format!("; {fix}"));
            return Err(UrlError::new(format!(
                "unknown scheme `{scheme}`; the known ones are {known}{fix}"
            )));
        };
        if url.fragment.is_some() && kind.feature() != "redis" {
            return Err(UrlError::unescaped());
        }
        match (kind, url.parameter("mode")) {
            (Self::MySql, Some("row")) => Ok(Self::MySqlRow),
            (Self::MySql, Some(mode)) if mode != "lease" => {
                Err(UrlError::new("`mode` must be `lease` or `row`"))
            }
            _ => Ok(kind),
        }
    }

    /// The prefix if none is given. With another client's layout a key names that client's lock,
    /// and a prefix that the user never wrote would silently make it a different one.
    pub(crate) fn default_prefix(self, url: &StoreUrl) -> &'static str {
        match (self, url.parameter("layout")) {
            (Self::ZooKeeper, Some(_)) => "",
            _ => "lock:",
        }
    }

    /// Its name in spans, metrics and messages.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::Sentinel => "redis+sentinel",
            Self::Cluster => "redis+cluster",
            Self::Redlock => "redlock",
            Self::MySql => "mysql",
            Self::MySqlRow => "mysql-row",
            Self::Postgres => "postgres",
            Self::ZooKeeper => "zookeeper",
            Self::Etcd => "etcd",
        }
    }

    /// The Cargo feature that compiles it in.
    pub(super) fn feature(self) -> &'static str {
        match self {
            Self::Sentinel | Self::Cluster | Self::Redlock => "redis",
            Self::MySqlRow => "mysql",
            _ => self.name(),
        }
    }
}
