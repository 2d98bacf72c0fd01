//! A Redis Cluster, formed by commands so that it needs no `redis-cli`.

use std::time::Duration;

use super::Redis;
use super::redis::{BUS_OFFSET, Mode};
use crate::port::hosts;
use crate::wait;

const SLOTS: usize = 16_384;

/// A cluster whose slots are shared evenly among its shards.
pub struct RedisCluster {
    /// The nodes that started as primaries, then their replicas in the same order.
    pub nodes: Vec<Redis>,
}

impl RedisCluster {
    /// Starts `shards` primaries with `replicas` replicas each. A primary that is silent for
    /// `node_timeout` is replaced.
    pub fn start(
        shards: usize,
        replicas: usize,
        node_timeout: Duration,
        settings: &[&str],
    ) -> Self {
        let own = format!(
            "cluster-node-timeout {}\ncluster-announce-ip 127.0.0.1\n\
             cluster-replica-validity-factor 0\ncluster-allow-replica-migration no",
            node_timeout.as_millis()
        );
        let settings = [&[&*own], settings].concat();
        let nodes = Redis::start_many_as(Mode::ClusterNode, shards * (replicas + 1), &settings);

        for (shard, node) in nodes[..shards].iter().enumerate() {
            let slots: Vec<_> = (SLOTS * shard / shards..SLOTS * (shard + 1) / shards).collect();
            let assign = redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).take();
            assign.exec(&mut node.connection()).expect("assign slots");
            node.command::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(shard + 1).to_string()]);
        }
        // Introducing every pair is much quicker than gossip.
        for (index, node) in nodes.iter().enumerate() {
            let [port, bus] = [node.port(), node.port() + BUS_OFFSET].map(|port| port.to_string());
            for other in &nodes[..index] {
                other.command::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
            }
        }
        for (index, replica) in nodes.iter().enumerate().skip(shards) {
            let primary = Self::id_of(&nodes[index % shards]);
            wait::until("a replica to know its primary", || {
                replica
                    .try_command::<()>(&["CLUSTER", "REPLICATE", &primary])
                    .is_ok()
            });
        }
        let cluster = Self { nodes };
        cluster.await_healthy();
        cluster
    }

    /// `redis+cluster://…`, naming every node.
    pub fn url(&self) -> String {
        let ports: Vec<_> = self.nodes.iter().map(|node| node.port()).collect();
        format!("redis+cluster://{}", hosts(&ports))
    }

    /// Waits until every running node serves, knows each other one's role, and is in sync if it
    /// is a replica.
    pub fn await_healthy(&self) {
        wait::until("the cluster to be healthy", || {
            let roles: Vec<_> = self
                .running()
                .map(|node| (node, node.is_primary()))
                .collect();
            roles.iter().all(|&(node, is_primary)| {
                let state: String = node.command(&["CLUSTER", "INFO"]);
                let knows = |&(other, is_primary): &(&Redis, bool)| {
                    let role = if is_primary { "master" } else { "slave" };
                    view(node, other).is_some_and(|line| line[2].ends_with(role))
                };
                state.contains("cluster_state:ok")
                    && (is_primary || node.is_in_sync())
                    && roles.iter().all(knows)
            })
        });
    }

    /// The slot of a whole Redis key, such as `lock:order:7`.
    pub fn slot_of(&self, key: &str) -> u16 {
        let node = self.running().next().expect("a node runs");
        node.command(&["CLUSTER", "KEYSLOT", key])
    }

    /// The running node that serves a whole Redis key. Waits for one.
    pub fn primary_of(&self, key: &str) -> &Redis {
        let slot = self.slot_of(key);
        let covers = |range: &String| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            matches!((first.parse(), last.parse()), (Ok(a), Ok(b)) if (a..=b).contains(&slot))
        };
        let serves = |node: &&Redis| view(node, node).is_some_and(|l| l[8..].iter().any(covers));
        wait::until_some("a primary for the slot", || self.running().find(serves))
    }

    /// The running nodes that are primaries now.
    pub fn primaries(&self) -> Vec<&Redis> {
        self.running().filter(|node| node.is_primary()).collect()
    }

    /// The running replicas of a primary.
    pub fn replicas_of(&self, primary: &Redis) -> Vec<&Redis> {
        let port = Some(primary.port().to_string());
        self.running()
            .filter(|node| node.info("master_port") == port)
            .collect()
    }

    /// A node's id in the cluster.
    pub fn id_of(node: &Redis) -> String {
        node.command(&["CLUSTER", "MYID"])
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_running())
    }
}

/// The fields of `observer`'s line about `subject` in `CLUSTER NODES`.
fn view(observer: &Redis, subject: &Redis) -> Option<Vec<String>> {
    let table: String = observer.try_command(&["CLUSTER", "NODES"]).ok()?;
    // The bus port names the node. Newer servers show a TLS-only node's own port as 0 to a
    // connection without TLS, such as this one.
    let bus = format!("@{}", subject.port() + BUS_OFFSET);
    let line = table.lines().find(|line| line.contains(&bus))?;
    Some(line.split(' ').map(str::to_owned).collect())
}
