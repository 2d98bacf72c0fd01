//! Locks on ZooKeeper: ephemeral sequential nodes, with the session as their lease.

mod access;
mod acl;
mod admin;
mod entry;
mod error;
mod layout;
mod nodes;
mod observe;
mod recipe;
mod session;
mod tree;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use self::entry::ZooKeeperEntry;
use self::layout::Layout;
use self::recipe::Recipe;
use self::session::{Connection, Dialer, Pool};
use super::queue::{self, Backend, Head, Keys, QueueStore};
use crate::connect::login::LoginSource;
use crate::connect::url::{SERVER_PARAMETERS, StoreUrl};
use crate::contract::{Abilities, Acquire, Calls, Connector, Context, Observe, Store, StoreError};
use crate::process::Origin;

struct ZooKeeper {
    layout: Arc<Layout>,
    sessions: Pool,
    dialer: Arc<Dialer>,
}

pub(super) struct ZooKeeperConnector {
    layout: Arc<Layout>,
    dialer: Arc<Dialer>,
}

impl ZooKeeperConnector {
    pub(super) fn new(
        url: &StoreUrl,
        login: LoginSource,
        context: Context,
    ) -> Result<Self, StoreError> {
        url.allow_only(&[&["auth", "layout"], SERVER_PARAMETERS])?;
        Ok(Self {
            dialer: Arc::new(Dialer::new(url, login, &context)?),
            layout: Arc::new(Layout::new(url, context)?),
        })
    }
}

#[async_trait]
impl Connector for ZooKeeperConnector {
    fn abilities(&self) -> Abilities {
        Abilities {
            // The other clients would not understand such nodes. kazoo has a form for readers, though.
            shared: self.layout.recipe != Recipe::Curator,
            limit: self.layout.recipe == Recipe::Own,
            // A node ends with its session, so it can't outlast a holder that dies.
            min_hold: false,
            ..queue::ABILITIES
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        check_process()?;
        let layout = self.layout.clone();
        let sessions = Pool::connect(self.dialer.clone(), &layout).await?;
        let session = sessions.any().await?;
        let connection = session.connection().await?;
        access::check_version(&connection).await?;
        access::check_rights(&connection, &layout, &session.acl()).await?;
        access::risks(&session, &layout).for_each(crate::report::warning);
        let context = layout.context.clone();
        let zookeeper = ZooKeeper {
            layout,
            sessions,
            dialer: self.dialer.clone(),
        };
        let store = QueueStore::new(zookeeper, context, Arc::default());
        Ok(Arc::new(store))
    }
}

/// `zookeeper-client` does its I/O on a thread that it starts once for a process and all its forks.
/// A child would wait for that thread in vain.
fn check_process() -> Result<(), StoreError> {
    static FIRST_USE: OnceLock<Origin> = OnceLock::new();
    if FIRST_USE.get_or_init(Origin::here).is_inherited() {
        return Err(StoreError::config(
            "ZooKeeper's client can't work in a child of `fork` whose parent has used it: fork \
             before the first connection, or start the child with `exec`",
        ));
    }
    Ok(())
}

#[async_trait]
impl Backend for ZooKeeper {
    type Entry = ZooKeeperEntry;

    async fn prepare(&self, request: &Acquire) -> Result<ZooKeeperEntry, StoreError> {
        let queue = self.layout.queue(&request.key)?;
        let session = self.sessions.for_lease(request.lease).await?;
        let layout = self.layout.clone();
        Ok(ZooKeeperEntry::new(layout, session, queue, request))
    }

    async fn head(&self, key: &str) -> Result<Option<Head>, StoreError> {
        let queue = &self.layout.queue(key)?;
        let read = |client: Arc<Connection>| async move { admin::head(&client, queue).await };
        self.sessions.any().await?.run(read).await
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        observe::observe(&*self.sessions.any().await?, &self.layout, calls).await
    }

    async fn keys(&self, prefix: &str, cursor: Option<&str>) -> Result<Keys, StoreError> {
        let read = |client: Arc<Connection>| async move {
            admin::keys(&client, &self.layout, prefix, cursor).await
        };
        self.sessions.any().await?.run(read).await
    }

    async fn delete(&self, key: &str, name: &[u8]) -> Result<(), StoreError> {
        let (queue, name) = (&self.layout.queue(key)?, &String::from_utf8_lossy(name));
        let delete =
            |client: Arc<Connection>| async move { nodes::delete(&client, queue, name).await };
        self.sessions.any().await?.run(delete).await.map(drop)
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let (session, mut findings) = (&self.sessions.any().await?, Vec::new());
        let check = |client: Arc<Connection>| async move {
            access::check_rights(&client, &self.layout, &session.acl()).await
        };
        match session.run(check).await {
            Err(error) if error.needs_mending() => findings.push(error.to_string()),
            other => other?,
        }
        findings.extend(access::risks(session, &self.layout));
        findings.extend(self.dialer.finding());
        Ok(findings)
    }
}
