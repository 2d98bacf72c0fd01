//! A cluster's map of slots, kept up to date.
//!
//! The `redis` crate's cluster client is not used: it re-sends commands by itself, and sends `WAIT`
//! to every shard.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::Value;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::connect::race::Race;
use crate::connect::socket::Target;
use crate::connect::task::Task;
use crate::connect::url::Address;
use crate::contract::{Failure, StoreError};
use crate::stores::redis::error_reply::ErrorReply;
use crate::stores::redis::node::{Node, NodeMaker};
use crate::stores::redis::role::Role;

/// The map is read this often, and also after each failure or redirection.
const READ_EVERY: Duration = Duration::from_secs(30);
/// The shortest pause between two reads.
const READ_AT_MOST_EVERY: Duration = Duration::from_millis(100);
/// How long one node may be silent before the next is asked as well.
const NEXT_NODE_AFTER: Duration = Duration::from_millis(150);

pub(in crate::stores::redis) struct Cluster {
    shared: Arc<Shared>,
    _reader: Task,
}

struct Shared {
    maker: NodeMaker,
    seeds: Vec<Address>,
    map: Mutex<Map>,
    subscription_target: watch::Sender<Target>,
    read_now: Notify,
}

#[derive(Default)]
struct Map {
    /// Sorted.
    ranges: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    /// The primaries, and the nodes that redirections have led to since.
    nodes: BTreeMap<Address, Arc<Node>>,
    /// The other nodes that have lately been asked for the map. While requests fail it is read
    /// often, and must not cost a connection each time.
    informants: BTreeMap<Address, Arc<Node>>,
    /// Every node, replicas included. Any of them can be asked for the map.
    members: BTreeSet<Address>,
}

/// One entry of `CLUSTER SLOTS`.
struct Shard {
    slots: RangeInclusive<u16>,
    primary: Address,
    replicas: Vec<Address>,
}

impl Cluster {
    pub(in crate::stores::redis) async fn discover(
        seeds: Vec<Address>,
        maker: NodeMaker,
    ) -> Result<Self, StoreError> {
        let shared = Arc::new(Shared {
            maker,
            seeds,
            map: Mutex::default(),
            // A placeholder, until the map names a primary.
            subscription_target: watch::Sender::new(Target::Unix(Default::default())),
            read_now: Notify::new(),
        });
        shared.read_map().await?;
        shared.map.lock().informants.clear();
        let _reader = Task::spawn(shared.clone().follow());
        Ok(Self { shared, _reader })
    }

    pub(super) fn primary(&self, slot: u16) -> Result<Arc<Node>, StoreError> {
        let ranges = &self.shared.map.lock().ranges;
        let range = ranges.get(ranges.partition_point(|(slots, _)| *slots.end() < slot));
        let node = range
            .filter(|(slots, _)| slots.contains(&slot))
            .map(|(_, node)| node.clone());
        node.ok_or_else(|| {
            StoreError::new(
                Failure::NotApplied,
                format!("no node of the cluster serves slot {slot}"),
            )
        })
    }

    pub(super) fn primaries(&self) -> Vec<(u16, Arc<Node>)> {
        let mut seen = BTreeSet::new();
        let ranges = &self.shared.map.lock().ranges;
        let distinct = ranges
            .iter()
            .rev()
            .filter(|(_, node)| seen.insert(node.link.target()));
        distinct
            .map(|(slots, node)| (*slots.end(), node.clone()))
            .collect()
    }

    /// The node that a `MOVED` or `ASK` of `from` points to. Its details are `slot host:port`.
    pub(in crate::stores::redis) fn redirect(
        &self,
        from: &Node,
        details: &str,
    ) -> Option<Arc<Node>> {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        let Target::Tcp(from) = from.link.target() else {
            return None;
        };
        let address = announced(host, port.parse().ok()?, from)?;
        let nodes = &mut self.shared.map.lock().nodes;
        Some(self.shared.find_or_add(nodes, address))
    }

    pub(super) fn recheck(&self) {
        self.shared.read_now.notify_one();
    }

    /// `PUBLISH` reaches every node, so one subscription will do.
    pub(super) fn subscription_target(&self) -> watch::Receiver<Target> {
        self.shared.subscription_target.subscribe()
    }
}

impl Shared {
    fn find_or_add(&self, nodes: &mut BTreeMap<Address, Arc<Node>>, address: Address) -> Arc<Node> {
        let make = |address: &Address| self.maker.node(Target::Tcp(address.clone()), Role::Any);
        nodes.entry(address).or_insert_with_key(make).clone()
    }

    /// The node at this address, for asking it about the map. It may have an open connection.
    fn informant(&self, address: &Address) -> Arc<Node> {
        let mut map = self.map.lock();
        let primary = map.nodes.get(address).cloned();
        primary.unwrap_or_else(|| self.find_or_add(&mut map.informants, address.clone()))
    }

    async fn follow(self: Arc<Self>) {
        loop {
            let is_quiet = timeout(READ_EVERY, self.read_now.notified()).await.is_err();
            // If this fails the old map stays. Requests that fail on it ask for another read.
            let _ = self.read_map().await;
            if is_quiet {
                self.map.lock().informants.clear();
            }
            sleep(READ_AT_MOST_EVERY).await;
        }
    }

    /// Asks the nodes in random order, so that one with a stale view can't always answer first.
    async fn read_map(&self) -> Result<(), StoreError> {
        let mut known = self.map.lock().members.clone();
        known.extend(self.seeds.iter().cloned());
        let mut candidates: Vec<_> = known.into_iter().collect();
        fastrand::shuffle(&mut candidates);

        let ask = |index: usize| self.ask(candidates[index].clone());
        let mut race = Race::new(candidates.len(), NEXT_NODE_AFTER, ask);
        self.adopt(race.first_success().await?);
        Ok(())
    }

    async fn ask(&self, address: Address) -> Result<Vec<Shard>, StoreError> {
        let node = self.informant(&address);
        let link = &node.link;
        let question = redis::cmd("CLUSTER").arg("SLOTS").take();
        let reply = link.send(&[question], Role::Any).await?.remove(0);
        if ErrorReply::in_reply(&reply).is_some_and(ErrorReply::knows_no_cluster) {
            return Err(StoreError::config(format!(
                "Redis at {address} is not part of a cluster: use redis://"
            )));
        }
        let entries: Vec<Value> = link.read(reply)?;
        let shards: Vec<_> = entries
            .iter()
            .filter_map(|entry| shard(entry, &address))
            .collect();
        if shards.is_empty() {
            let message = format!("the cluster at {address} serves no slots");
            return Err(StoreError::new(Failure::NotApplied, message));
        }
        Ok(shards)
    }

    fn adopt(&self, mut shards: Vec<Shard>) {
        shards.sort_by_key(|shard| *shard.slots.start());
        let mut map = self.map.lock();
        let (mut ranges, mut members) = (Vec::new(), BTreeSet::new());
        for shard in shards {
            members.extend(shard.replicas.into_iter().chain([shard.primary.clone()]));
            ranges.push((shard.slots, self.find_or_add(&mut map.nodes, shard.primary)));
        }
        map.nodes
            .retain(|_, node| ranges.iter().any(|(_, primary)| Arc::ptr_eq(node, primary)));
        // A node that has left the cluster is never asked again.
        map.informants
            .retain(|address, _| members.contains(address) || self.seeds.contains(address));
        (map.ranges, map.members) = (ranges, members);

        let primaries: Vec<_> = map.nodes.values().map(|node| node.link.target()).collect();
        if !primaries.contains(&&*self.subscription_target.borrow())
            && let Some(target) = fastrand::choice(primaries)
        {
            self.subscription_target.send_replace(target.clone());
        }
    }
}

fn shard(entry: &Value, asked: &Address) -> Option<Shard> {
    let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = entry.as_sequence()? else {
        return None;
    };
    let member = |member: &Value| {
        let (host, port) = match member.as_sequence()? {
            [Value::BulkString(host), Value::Int(port), ..] => (str::from_utf8(host).ok()?, port),
            [Value::Nil, Value::Int(port), ..] => ("", port),
            _ => return None,
        };
        announced(host, u16::try_from(*port).ok()?, asked)
    };
    Some(Shard {
        slots: u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?,
        primary: member(primary)?,
        replicas: replicas.iter().filter_map(member).collect(),
    })
}

/// An empty host stands for that of the node that was `asked`, and `?` for an unknown one.
fn announced(host: &str, port: u16, asked: &Address) -> Option<Address> {
    let host = match host {
        "?" => return None,
        "" => asked.host.clone(),
        _ => host.trim_matches(['[', ']']).to_owned(),
    };
    Some(Address { host, port })
}
