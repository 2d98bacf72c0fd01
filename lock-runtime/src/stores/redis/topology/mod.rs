//! Which server has a key.

mod cluster;
mod sentinel;

use std::sync::Arc;

use tokio::sync::watch;

pub(super) use self::cluster::Cluster;
pub(super) use self::sentinel::Sentinel;
use super::node::Node;
use crate::connect::socket::Target;
use crate::contract::StoreError;

pub(super) enum Topology {
    Single(Arc<Node>),
    Sentinel(Sentinel),
    Cluster(Cluster),
}

impl Topology {
    /// The primary that serves a slot, as far as is known.
    pub(super) fn primary(&self, slot: u16) -> Result<Arc<Node>, StoreError> {
        match self {
            Self::Single(node) => Ok(node.clone()),
            Self::Sentinel(sentinel) => Ok(sentinel.primary()),
            Self::Cluster(cluster) => cluster.primary(slot),
        }
    }

    /// Every primary with its last slot, which a resharding moves last, in falling order of those.
    pub(super) fn primaries(&self) -> Vec<(u16, Arc<Node>)> {
        match self {
            Self::Cluster(cluster) => cluster.primaries(),
            _ => self.primary(0).map(|node| (0, node)).into_iter().collect(),
        }
    }

    /// Asks soon who the primary is. It may have changed, because a request has failed or gone
    /// unanswered.
    pub(super) fn recheck(&self) {
        match self {
            Self::Single(_) => {}
            Self::Sentinel(sentinel) => sentinel.recheck(),
            Self::Cluster(cluster) => cluster.recheck(),
        }
    }

    /// The server to subscribe on for wake-ups. It changes with a fail-over.
    pub(super) fn subscription_target(&self) -> watch::Receiver<Target> {
        match self {
            Self::Single(node) => watch::channel(node.link.target().clone()).1,
            Self::Sentinel(sentinel) => sentinel.subscription_target(),
            Self::Cluster(cluster) => cluster.subscription_target(),
        }
    }
}
