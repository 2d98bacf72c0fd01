//! One Redis or Valkey server. `LOCK_TEST_REDIS_SERVER` chooses the program.

use std::net::TcpListener;
use std::ops::Deref;
use std::process::Command;

use redis::{Connection, FromRedisValue, RedisResult};

use super::Server;
use super::program::Package;
use crate::port::loopback;
use crate::wait::PATIENCE;
use crate::{Certificates, Folder, Port};

const PACKAGE: Package = Package {
    apt: "redis-server",
    brew: "redis",
};

/// A cluster's bus listens this far above the clients' port. Redis 6 has no setting for it.
pub(super) const BUS_OFFSET: u16 = 10_000;

/// A Redis server, which by default keeps nothing across a restart.
///
/// Its settings are lines of `redis.conf`, such as `"user app on >secret ~lock:* +@all"`. Its own
/// commands go over its Unix socket as the default user, with the `requirepass` of those lines.
pub struct Redis {
    server: Server,
    admin: Admin,
}

/// What a server is started as.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    Standalone,
    ClusterNode,
    Sentinel,
}

#[derive(Clone)]
struct Admin {
    socket: String,
    password: Option<String>,
}

impl Redis {
    /// The setting that keeps every acknowledged write across a kill. Redis writes its log before
    /// it replies, and only a crash of the machine would need it synced too.
    pub const PERSISTENT: &str = "appendonly yes\nappendfsync no";

    /// Starts a server with these extra settings.
    pub fn start(settings: &[&str]) -> Self {
        let redis = Self::launch(Mode::Standalone, settings);
        redis.await_ready();
        redis
    }

    /// Starts a server whose port speaks only TLS. It asks for a client certificate, unless the
    /// settings say `tls-auth-clients no`.
    pub fn start_tls(certificates: &Certificates, settings: &[&str]) -> Self {
        Self::start(&[&[&*Self::tls_settings(certificates)], settings].concat())
    }

    /// The settings that make any kind of server speak only TLS, to clients and to its peers.
    pub fn tls_settings(certificates: &Certificates) -> String {
        let Certificates {
            ca,
            server_cert,
            server_key,
            ..
        } = certificates;
        format!(
            "tls-ca-cert-file {ca:?}\ntls-cert-file {server_cert:?}\ntls-key-file {server_key:?}\n\
             tls-replication yes\ntls-cluster yes"
        )
    }

    /// Starts independent servers, as for Redlock.
    pub fn start_many(count: usize, settings: &[&str]) -> Vec<Self> {
        Self::start_many_as(Mode::Standalone, count, settings)
    }

    pub(super) fn start_many_as(mode: Mode, count: usize, settings: &[&str]) -> Vec<Self> {
        let launch = |_| Self::launch(mode, settings);
        let nodes: Vec<_> = (0..count).map(launch).collect();
        nodes.iter().for_each(|node| node.await_ready());
        nodes
    }

    fn launch(mode: Mode, settings: &[&str]) -> Self {
        let port = match mode {
            Mode::ClusterNode => port_with_bus(),
            Mode::Standalone | Mode::Sentinel => Port::claim(),
        };
        let folder = Folder::create();
        let settings = settings.join("\n");
        let admin = Admin {
            socket: folder.entry("socket"),
            password: password_in(&settings),
        };
        let mut file = format!(
            "bind 127.0.0.1\nport {port}\nunixsocket {:?}\n",
            admin.socket
        );
        if settings.contains("tls-cert-file") {
            file += &format!("port 0\ntls-port {port}\n");
        }
        if !matches!(mode, Mode::Sentinel) {
            file += "save \"\"\nrepl-diskless-sync no\nrepl-ping-replica-period 1\n";
            if let Some(password) = &admin.password {
                file += &format!("masterauth {password}\n");
            }
        }
        if matches!(mode, Mode::ClusterNode) {
            file += "cluster-enabled yes\n";
        }

        let names = ["redis-server", "valkey-server"];
        let mut command = Command::new(PACKAGE.chosen_program("LOCK_TEST_REDIS_SERVER", &names));
        // All settings are in the file, so a role that Sentinel writes there outlasts a restart.
        command.arg(folder.write("redis.conf", file + &settings + "\n"));
        command.args(matches!(mode, Mode::Sentinel).then_some("--sentinel"));
        let probe = admin.clone();
        let server = Server::new(command, folder, [port], move || probe.is_ready());
        server.launch();
        Self { server, admin }
    }

    /// The command-line client. `LOCK_TEST_REDIS_CLI` chooses the program.
    pub fn cli() -> Command {
        Command::new(PACKAGE.chosen_program("LOCK_TEST_REDIS_CLI", &["redis-cli", "valkey-cli"]))
    }

    /// `redis://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> &str {
        &self.admin.socket
    }

    /// A new blocking connection.
    pub fn connection(&self) -> Connection {
        self.admin.connect().expect("connect to Redis")
    }

    /// Runs one command, such as `["GET", "lock:a"]`.
    pub fn try_command<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new()
            .arg(words)
            .query(&mut self.admin.connect()?)
    }

    /// Runs one command, which must succeed.
    #[track_caller]
    pub fn command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_command(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed: {error}"),
        }
    }

    /// One field of `INFO`, or `None` if the server lacks it or is down.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_command(&["INFO", "all"]).ok()?;
        let value = info
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.map(str::to_owned)
    }

    /// Whether it runs, and takes itself for a primary.
    pub fn is_primary(&self) -> bool {
        self.info("role").is_some_and(|role| role == "master")
    }

    /// Whether it is a replica that has its primary's data and follows it.
    pub fn is_in_sync(&self) -> bool {
        self.info("master_link_status")
            .is_some_and(|link| link == "up")
    }

    /// Its keys that start with `prefix`, in order.
    pub fn keys(&self, prefix: &str) -> Vec<Vec<u8>> {
        let literal: String = prefix.chars().flat_map(|c| ['\\', c]).collect();
        let mut keys: Vec<Vec<u8>> = self.command(&["KEYS", &format!("{literal}*")]);
        keys.sort();
        keys
    }
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Admin {
    fn connect(&self) -> RedisResult<Connection> {
        let client = redis::Client::open(format!("redis+unix://{}", self.socket))?;
        let mut connection = client.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec(&mut connection)?;
        }
        Ok(connection)
    }

    /// A refusal counts as an answer, since the settings may lock the default user out.
    fn is_ready(&self) -> bool {
        let ping = self
            .connect()
            .and_then(|mut c| redis::cmd("PING").exec(&mut c));
        ping.map_or_else(
            |error| error.code().is_some_and(|code| code != "LOADING"),
            |()| true,
        )
    }
}

/// A port whose bus port is free, and lies between those that tests claim and the ephemeral ones.
fn port_with_bus() -> Port {
    let fits = |port: &Port| {
        let bus = port.number() + BUS_OFFSET;
        (26_000..32_768).contains(&bus) && TcpListener::bind(loopback(bus)).is_ok()
    };
    let found = std::iter::repeat_with(Port::claim).take(1000).find(fits);
    found.expect("find a free port for a cluster's bus")
}

/// The `requirepass` among these settings.
pub(super) fn password_in(settings: &str) -> Option<String> {
    let password = settings
        .lines()
        .find_map(|line| line.strip_prefix("requirepass "));
    password.map(str::to_owned)
}
