//! Locks on ZooKeeper: ephemeral sequential nodes, with the session as their lease.

mod access;
mod acl;
mod admin;
mod entry;
mod error;
mod layout;
mod nodes;
mod recipe;
mod session;
mod tree;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use self::entry::ZooKeeperEntry;
use self::layout::Layout;
use self::recipe::Recipe;
use self::session::{Connection, Dialer, Pool};
use super::queue::{Backend, QueueStore};
use crate::connect::login::LoginSource;
use crate::connect::url::{SERVER_PARAMETERS, StoreUrl};
use crate::contract::{Abilities, Acquire, Admin, Connector, Context, Page, Store, StoreError};
use crate::info::LockInfo;
use crate::key::Key;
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
        // The other clients would not understand such nodes. kazoo has a form for readers, though.
        Abilities {
            shared: self.layout.recipe != Recipe::Curator,
            limit: self.layout.recipe == Recipe::Own,
            ..QueueStore::<ZooKeeper>::ABILITIES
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

    /// A node ends with its session, so it can't outlast a holder that dies.
    const MIN_HOLD: bool = false;

    async fn prepare(&self, request: &Acquire) -> Result<ZooKeeperEntry, StoreError> {
        let queue = self.layout.queue(&request.key)?;
        let session = self.sessions.for_lease(request.lease).await?;
        let layout = self.layout.clone();
        Ok(ZooKeeperEntry::new(layout, session, queue, request))
    }
}

#[async_trait]
impl Admin for ZooKeeper {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.layout.queue(key)?;
        let inspect = |client: Arc<Connection>| async move {
            admin::inspect(&client, &self.layout, key).await
        };
        self.sessions.any().await?.run(inspect).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let list = |client: Arc<Connection>| async move {
            admin::list(&client, &self.layout, prefix, cursor).await
        };
        self.sessions.any().await?.run(list).await
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let queue = &self.layout.queue(key)?;
        let session = self.sessions.any().await?;
        // These are two steps, so that one that is repeated can't free the next holder as well.
        let find = |client: Arc<Connection>| async move { admin::holders(&client, queue).await };
        let holders = &session.run(find).await?;
        let delete = |client: Arc<Connection>| async move {
            admin::delete_all(&client, queue, holders).await
        };
        session.run(delete).await?;
        Ok(!holders.is_empty())
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = access::diagnose(&*self.sessions.any().await?, &self.layout).await?;
        findings.extend(self.dialer.finding());
        Ok(findings)
    }
}
