//! The forms of Redis.

use std::time::Duration;

use super::backend::Backend;
use crate::Certificates;
use crate::port::hosts;
use crate::server::{Redis, RedisCluster, RedisReplicated, RedisSentinel, Server};

/// Long enough that a busy machine causes no fail-over.
const DOWN_AFTER: Duration = Duration::from_secs(5);

enum Topology {
    Single(Redis),
    Tls(Redis, Certificates),
    Replicated(RedisReplicated),
    Sentinel(RedisSentinel),
    Cluster(RedisCluster),
    Redlock(Vec<Redis>),
}

pub(super) fn single(settings: &[&str]) -> Box<dyn Backend> {
    Box::new(Topology::Single(Redis::start(settings)))
}

pub(super) fn tls(settings: &[&str]) -> Box<dyn Backend> {
    let certificates = Certificates::generate();
    Box::new(Topology::Tls(
        Redis::start_tls(&certificates, settings),
        certificates,
    ))
}

pub(super) fn replicated(settings: &[&str]) -> Box<dyn Backend> {
    Box::new(Topology::Replicated(RedisReplicated::start(1, settings)))
}

pub(super) fn sentinel(settings: &[&str]) -> Box<dyn Backend> {
    Box::new(Topology::Sentinel(RedisSentinel::start(
        1,
        DOWN_AFTER,
        settings,
        &[],
    )))
}

pub(super) fn cluster(settings: &[&str]) -> Box<dyn Backend> {
    Box::new(Topology::Cluster(RedisCluster::start(
        3, 1, DOWN_AFTER, settings,
    )))
}

pub(super) fn redlock(settings: &[&str]) -> Box<dyn Backend> {
    Box::new(Topology::Redlock(Redis::start_many(5, settings)))
}

impl Topology {
    fn data_nodes(&self) -> &[Redis] {
        match self {
            Self::Single(node) | Self::Tls(node, _) => std::slice::from_ref(node),
            Self::Replicated(RedisReplicated { nodes })
            | Self::Cluster(RedisCluster { nodes })
            | Self::Redlock(nodes) => nodes,
            Self::Sentinel(watched) => &watched.data.nodes,
        }
    }
}

impl Backend for Topology {
    fn servers(&self) -> Vec<&Server> {
        let sentinels = match self {
            Self::Sentinel(watched) => &watched.sentinels[..],
            _ => &[],
        };
        self.data_nodes()
            .iter()
            .chain(sentinels)
            .map(|node| &**node)
            .collect()
    }

    fn url(&self, ports: &[u16]) -> String {
        let first = hosts(&ports[..1]);
        match self {
            Self::Single(_) => format!("redis://{first}"),
            Self::Tls(_, files) => format!("rediss://{first}?{}", files.client_parameters()),
            Self::Replicated(_) => format!("redis://{first}?replicas=1"),
            Self::Sentinel(_) => {
                let sentinels = hosts(&ports[self.data_nodes().len()..]);
                format!("redis+sentinel://{sentinels}/{}", RedisSentinel::NAME)
            }
            Self::Cluster(_) => format!("redis+cluster://{}", hosts(ports)),
            Self::Redlock(_) => format!("redlock://{}", hosts(ports)),
        }
    }

    fn await_healthy(&self) {
        match self {
            Self::Single(_) | Self::Tls(..) | Self::Redlock(_) => {}
            Self::Replicated(replicated) => replicated.await_sync(),
            Self::Sentinel(watched) => {
                watched.data.await_sync();
                watched.await_watching();
            }
            Self::Cluster(cluster) => cluster.await_healthy(),
        }
    }

    fn leads(&self, server: &Server) -> bool {
        let mut nodes = self.data_nodes().iter();
        nodes.any(|node| node.port() == server.port() && node.is_primary())
    }

    fn stored(&self, prefix: &str) -> Vec<String> {
        let primaries = self.data_nodes().iter().filter(|node| node.is_primary());
        let entries = primaries.flat_map(|node| {
            let keys = node.keys(prefix).into_iter().filter(|key| {
                match common_kind(&key[prefix.len()..]) {
                    // The token counter and the server's stamp.
                    Some(b"t1" | b"s1") => false,
                    Some(b"r1") => has_live_record(node, key),
                    _ => true,
                }
            });
            keys.map(|key| format!("{} on port {}", key.escape_ascii(), node.port()))
        });
        entries.collect()
    }
}

/// The kind of a helper key, if what follows the prefix is `\xff<kind>` or `\xff{<tag>}<kind>`.
fn common_kind(name: &[u8]) -> Option<&[u8]> {
    let rest = name.strip_prefix(b"\xff")?;
    rest.splitn(2, |byte| *byte == b'}').last()
}

/// The record of a holder that has died stays until the next request, but counts for nothing.
fn has_live_record(node: &Redis, records: &[u8]) -> bool {
    let (seconds, _): (u64, u64) = node.command(&["TIME"]);
    let count = redis::cmd("ZCOUNT")
        .arg((records, seconds * 1000, "+inf"))
        .take();
    count
        .query::<u64>(&mut node.connection())
        .expect("count the records")
        > 0
}
