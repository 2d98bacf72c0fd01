//! Every form in which a store is run, behind one type.

mod backend;
mod etcd;
mod memory;
mod redis;
pub(crate) mod sql;
mod zookeeper;

use std::fmt;
use std::process::Command;
use std::str::FromStr;
use std::sync::Arc;

pub(crate) use self::backend::Backend;
use crate::Proxy;
use crate::redis_admin::command;
use crate::server::{Server, start_all};
pub use crate::url::encode;

/// A way to run a store. It displays as, and parses from, its [`name`](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Form {
    /// `memory://`, shared within this process.
    Memory,
    /// One Redis server.
    Redis,
    /// A Redis primary and a replica, with `?replicas=1`.
    RedisReplicas,
    /// Three sentinels, a primary and a replica.
    Sentinel,
    /// Three shards, each with a replica.
    Cluster,
    /// Five independent Redis servers.
    Redlock,
    /// One Redis server that demands TLS and a client certificate.
    RedisTls,
    /// MariaDB or MySQL, with the lease table.
    MySql,
    /// MariaDB or MySQL, with `?mode=row`.
    MySqlRow,
    /// PostgreSQL.
    Postgres,
    /// PostgreSQL behind PgBouncer's transaction pooling.
    PgBouncer,
    /// One ZooKeeper server.
    ZooKeeper,
    /// One etcd server.
    Etcd,
    /// Three ZooKeeper servers.
    ZooKeeperEnsemble,
    /// Three etcd servers.
    EtcdCluster,
}

/// Calls a macro with `name: Form,` for each form that has servers, so that it can make a test of each.
#[macro_export]
macro_rules! with_server_forms {
    ($tests:ident) => {
        $tests! {
            redis: Redis,
            redis_replicas: RedisReplicas,
            sentinel: Sentinel,
            cluster: Cluster,
            redlock: Redlock,
            redis_tls: RedisTls,
            mysql: MySql,
            mysql_row: MySqlRow,
            postgres: Postgres,
            pgbouncer: PgBouncer,
            zookeeper: ZooKeeper,
            etcd: Etcd,
            zookeeper_ensemble: ZooKeeperEnsemble,
            etcd_cluster: EtcdCluster,
        }
    };
}

impl Form {
    /// Every form.
    pub const ALL: [Self; 15] = [
        Self::Memory,
        Self::Redis,
        Self::RedisReplicas,
        Self::Sentinel,
        Self::Cluster,
        Self::Redlock,
        Self::RedisTls,
        Self::MySql,
        Self::MySqlRow,
        Self::Postgres,
        Self::PgBouncer,
        Self::ZooKeeper,
        Self::Etcd,
        Self::ZooKeeperEnsemble,
        Self::EtcdCluster,
    ];

    /// Whether it is one of the forms of Redis.
    pub fn is_redis(self) -> bool {
        use Form::{Cluster, Redis, RedisReplicas, RedisTls, Redlock, Sentinel};
        matches!(
            self,
            Redis | RedisReplicas | RedisTls | Sentinel | Cluster | Redlock
        )
    }

    /// Whether it honours `fair`.
    pub fn has_fair(self) -> bool {
        self != Self::Redlock
    }

    /// Whether it honours `shared`.
    pub fn has_shared(self) -> bool {
        self != Self::MySqlRow
    }

    /// Whether it honours a `limit` above 1.
    pub fn has_limit(self) -> bool {
        !matches!(self, Self::MySqlRow | Self::Redlock)
    }

    /// Whether its servers tell clients where to connect, which a proxy has to know.
    pub fn redirects(self) -> bool {
        matches!(self, Self::Sentinel | Self::Cluster)
    }

    /// Its name in test names, reports and arguments.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Redis => "redis",
            Self::RedisReplicas => "redis_replicas",
            Self::Sentinel => "sentinel",
            Self::Cluster => "cluster",
            Self::Redlock => "redlock",
            Self::RedisTls => "redis_tls",
            Self::MySql => "mysql",
            Self::MySqlRow => "mysql_row",
            Self::Postgres => "postgres",
            Self::PgBouncer => "pgbouncer",
            Self::ZooKeeper => "zookeeper",
            Self::Etcd => "etcd",
            Self::ZooKeeperEnsemble => "zookeeper_ensemble",
            Self::EtcdCluster => "etcd_cluster",
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Form {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|form| form.name() == name)
            .ok_or_else(|| {
                let known = Self::ALL.map(Self::name).join(", ");
                format!("unknown store `{name}`; the known ones are {known}")
            })
    }
}

/// The running servers of one form.
pub struct Deployment {
    form: Form,
    backend: Arc<dyn Backend>,
    /// Whether its URLs turn Redis's restart delay off, which spares each test two seconds.
    skips_restart_delay: bool,
}

impl Deployment {
    /// Starts servers that keep their data when they are killed.
    pub fn start(form: Form) -> Self {
        // One form has the policy of the managed services, so that the suite also runs with records.
        let policy = match form {
            Form::RedisTls => "maxmemory-policy volatile-lru",
            _ => "maxmemory-policy noeviction",
        };
        Self::start_with(form, &[crate::server::Redis::PERSISTENT, policy])
    }

    /// Starts servers, any Redis among them with these settings and no persistence of its own.
    pub fn start_with(form: Form, redis_settings: &[&str]) -> Self {
        let backend = match form {
            Form::Memory => memory::start(),
            Form::Redis => redis::single(redis_settings),
            Form::RedisReplicas => redis::replicated(redis_settings),
            Form::Sentinel => redis::sentinel(redis_settings),
            Form::Cluster => redis::cluster(redis_settings),
            Form::Redlock => redis::redlock(redis_settings),
            Form::RedisTls => redis::tls(redis_settings),
            Form::MySql => sql::mysql_lease(),
            Form::MySqlRow => sql::mysql_row(),
            Form::Postgres => sql::postgres(),
            Form::PgBouncer => sql::pgbouncer(),
            Form::ZooKeeper => zookeeper::start(1),
            Form::Etcd => etcd::start(1),
            Form::ZooKeeperEnsemble => zookeeper::start(3),
            Form::EtcdCluster => etcd::start(3),
        };
        Self::of(form, backend.into())
    }

    /// A deployment of servers that run already.
    pub(crate) fn of(form: Form, backend: Arc<dyn Backend>) -> Self {
        Self {
            form,
            backend,
            skips_restart_delay: form.is_redis() && form != Form::Redlock,
        }
    }

    /// Leaves Redis's restart delay as it is in a plain URL.
    pub fn with_restart_delay(mut self) -> Self {
        self.skips_restart_delay = false;
        self
    }

    /// Its form.
    pub fn form(&self) -> Form {
        self.form
    }

    /// Its server processes. `memory://` has none.
    pub fn servers(&self) -> Vec<&Server> {
        self.backend.servers()
    }

    /// Whether one of its servers runs and takes itself for a Redis primary, or for the leader of
    /// ZooKeeper or etcd. The server must not be paused.
    pub fn leads(&self, server: &Server) -> bool {
        self.backend.leads(server)
    }

    /// The servers that [lead](Self::leads).
    pub fn leaders(&self) -> Vec<&Server> {
        let servers = self.servers().into_iter();
        servers.filter(|server| self.leads(server)).collect()
    }

    /// Waits until `count` servers lead, apart from `absent`, which is not asked.
    pub(crate) fn await_leaders_without(&self, absent: &Server, count: usize) {
        let mut others = self.servers();
        others.retain(|server| server.port() != absent.port());
        crate::wait::until("another server to take over", || {
            others.iter().filter(|other| self.leads(other)).count() == count
        });
    }

    /// The URL for a client whose keys lie under `prefix`.
    pub fn url(&self, prefix: &str) -> String {
        self.url_at(&self.backend.ports(), prefix)
    }

    /// A new proxy for all of its servers. Use it with [`url_through`](Self::url_through).
    pub fn proxy(&self) -> Proxy {
        assert_ne!(self.form, Form::Memory, "memory:// has no network");
        Proxy::start_many(&self.backend.ports(), self.form.redirects())
    }

    /// Like [`url`](Self::url), for a client all of whose traffic goes through `proxy`.
    pub fn url_through(&self, proxy: &Proxy, prefix: &str) -> String {
        self.url_at(&proxy.ports(), prefix)
    }

    /// The ports that a client may connect to.
    pub fn ports(&self) -> Vec<u16> {
        self.backend.ports()
    }

    /// Like [`url`](Self::url), with `ports` standing for [`ports`](Self::ports).
    pub fn url_at(&self, ports: &[u16], prefix: &str) -> String {
        let url = self.backend.url(ports);
        let joint = if url.contains('?') { '&' } else { '?' };
        let delay = if self.skips_restart_delay {
            "restart_delay=0s&"
        } else {
            ""
        };
        format!("{url}{joint}{delay}prefix={}", encode(prefix))
    }

    /// Kills every server.
    pub fn kill(&self) {
        self.servers().into_iter().rev().for_each(Server::kill);
    }

    /// Starts the servers that were killed, and waits until the store works.
    pub fn revive(&self) {
        start_all(self.servers());
        self.backend.await_healthy();
    }

    /// Kills every server, and starts them again with their data.
    pub fn restart(&self) {
        self.kill();
        self.revive();
    }

    /// Has each Redis server evict every key that its policy allows.
    pub fn evict(&self) {
        for limit in ["1", "0"] {
            for server in self.leaders() {
                // The server evicts before it runs a command, so the second one finds the work done.
                for words in [&["CONFIG", "SET", "maxmemory", limit][..], &["PING"]] {
                    command(server, words).expect("limit a server's memory");
                }
            }
        }
    }

    /// What the servers keep for `prefix`, a line an entry, as the store's own client reads it.
    /// It leaves out the fixed few entries that are meant to stay, such as a token counter, so at
    /// rest it is empty.
    pub fn stored(&self, prefix: &str) -> Vec<String> {
        self.backend.stored(prefix)
    }

    /// Whether any file of its servers contains `text`. Their logs keep what has since been deleted.
    pub fn has_on_disk(&self, text: &str) -> bool {
        let folders = self.servers().into_iter().map(|s| s.folder().path());
        let mut grep = Command::new("grep");
        grep.env("LC_ALL", "C")
            .args(["-rqsF", "-D", "skip", "-e", text]);
        grep.args(folders).status().expect("run grep").success()
    }
}
