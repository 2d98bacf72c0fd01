//! Redis and Valkey, in every form.
//!
//! A [`Router`] carries script calls to the primary of a [`Topology`]. One of them makes a
//! [`PrimaryStore`], and several make a [`RedlockStore`].

mod confirmer;
mod connection;
mod dialer;
mod entry;
mod error;
mod error_reply;
mod gate;
mod health;
mod holders;
mod layout;
mod link;
mod node;
mod outcomes;
mod primary;
mod redlock;
mod requests;
mod role;
mod router;
mod script;
mod settings;
mod subscription;
mod survey;
mod topology;
mod waiters;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;

use self::primary::PrimaryStore;
use self::redlock::RedlockStore;
use self::role::Role;
use self::router::Router;
use self::settings::{Servers, Settings};
use self::topology::{Cluster, Sentinel, Topology};
use crate::connect::login::LoginSource;
use crate::connect::url::StoreUrl;
use crate::contract::{Abilities, Connector, Context, Store, StoreError};
use crate::stores::Kind;

pub(super) struct RedisConnector {
    settings: Settings,
    context: Context,
}

impl RedisConnector {
    pub(super) fn new(
        kind: Kind,
        url: &StoreUrl,
        login: LoginSource,
        context: Context,
    ) -> Result<Self, StoreError> {
        let settings = Settings::new(kind, url, login, &context)?;
        Ok(Self { settings, context })
    }
}

#[async_trait]
impl Connector for RedisConnector {
    fn abilities(&self) -> Abilities {
        let is_redlock = matches!(self.settings.servers, Servers::Redlock(_));
        Abilities {
            // The queues of Redlock's nodes can disagree on who came first.
            fair: !is_redlock,
            min_hold: true,
            shared: true,
            // Three nodes that each admit two could give three holders a majority.
            limit: !is_redlock,
            // A check would not restore the lock on the nodes that have lost it.
            check: !is_redlock,
            most_held: None,
            batch: 256,
            window: 4096,
            // A new call stands behind all the polls on its connection.
            polls: match self.settings.servers {
                // Each is two calls on every node.
                Servers::Redlock(_) => 128,
                // More than the gate lets a silent shard keep in flight.
                Servers::Cluster(_) => 1536,
                _ => 512,
            },
            renewals: match self.settings.servers {
                // A majority answers each, so a silent node keeps none of this room.
                Servers::Redlock(_) => 1024,
                // Each slot needs a call of its own, which takes kilobytes while it is in flight.
                Servers::Cluster(_) => 2048,
                _ => 1 << 17,
            },
            ordered: true,
            // Redlock's rounds run as tasks of their own.
            inline: !is_redlock,
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        let (settings, context) = (&self.settings, &self.context);
        let maker = settings.maker.clone();
        maker.dialer.check_files().await?;
        let topology = match &settings.servers {
            Servers::Redlock(nodes) => {
                let store = RedlockStore::connect(nodes, settings, context).await?;
                return Ok(Arc::new(store));
            }
            Servers::One(target) => Topology::Single(maker.node(target.clone(), Role::Primary)),
            Servers::Cluster(seeds) => {
                Topology::Cluster(Cluster::discover(seeds.clone(), maker).await?)
            }
            Servers::Sentinel {
                sentinels,
                name,
                dialer,
            } => Topology::Sentinel(
                Sentinel::discover(sentinels.clone(), name, dialer, maker).await?,
            ),
        };
        let router = Router::new(topology, settings, context);
        let replicas = settings.maker.replicas;
        health::warn_of_risks(&[&router.check(replicas).await?], replicas);
        Ok(Arc::new(PrimaryStore::new(router, replicas)))
    }
}
