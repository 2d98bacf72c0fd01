//! Locks on etcd: a key and a lease for each owner, in the order of their revisions.
//!
//! | Modules | Do |
//! |---|---|
//! | `entry`, `layout` | One owner's key, and reading its queue |
//! | `admin`, `observe` | What operators and observers read |
//! | `watches`, `batch`, `keep_alive` | Serve many entries with few requests |
//! | `failover`, `members`, `connection`, `silence` | Choose the member to talk to, and leave one that fails |
//! | `transport`, `auth` | Make a connection, and log in on it |

mod admin;
mod auth;
mod batch;
mod connection;
mod entry;
mod error;
mod failover;
mod keep_alive;
mod layout;
mod members;
mod observe;
mod silence;
mod transport;
mod watches;

use std::sync::Arc;

use async_trait::async_trait;

use self::entry::{Etcd, EtcdEntry};
use self::failover::Failover;
use self::members::Members;
use super::queue::{self, Backend, Head, Keys, QueueStore};
use crate::connect::login::LoginSource;
use crate::connect::url::{SERVER_PARAMETERS, StoreUrl, UrlError};
use crate::contract::{
    Abilities, Acquire, Calls, Connector, Context, Failure, Observe, Store, StoreError,
};
use crate::report;

pub(super) struct EtcdConnector {
    members: Arc<Members>,
    context: Arc<Context>,
}

impl EtcdConnector {
    pub(super) fn new(
        url: &StoreUrl,
        login: LoginSource,
        context: Context,
    ) -> Result<Self, StoreError> {
        url.allow_only(&[SERVER_PARAMETERS])?;
        if !url.path.is_empty() {
            let problem = "etcd:// takes no path; to keep locks apart, use `?prefix=`";
            return Err(UrlError::new(problem).into());
        }
        Ok(Self {
            members: Arc::new(Members::new(url, login, &context)?),
            context: Arc::new(context),
        })
    }
}

#[async_trait]
impl Connector for EtcdConnector {
    fn abilities(&self) -> Abilities {
        queue::ABILITIES
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        let connection = self.members.dial(None).await?;
        admin::check_version(&connection).await?;
        admin::check_rights(&connection, &self.context).await?;
        // These are only advice, so a failure to learn them must not fail the connection.
        let findings = admin::server_findings(&connection, &self.context).await;
        findings.into_iter().flatten().for_each(report::warning);
        let failover = Failover::new(self.members.clone(), connection, self.context.timeout);
        let etcd = Arc::new(Etcd::new(self.context.clone(), failover));
        let (context, history) = (self.context.clone(), self.members.history.clone());
        Ok(Arc::new(QueueStore::new(etcd, context, history)))
    }
}

#[async_trait]
impl Backend for Arc<Etcd> {
    type Entry = EtcdEntry;

    async fn prepare(&self, request: &Acquire) -> Result<EtcdEntry, StoreError> {
        self.failover.get(None).await?;
        Ok(EtcdEntry::new(self.clone(), request))
    }

    async fn head(&self, key: &str) -> Result<Option<Head>, StoreError> {
        let queue = layout::queue(&self.context, key);
        admin::head(&*self.failover.get(None).await?, &queue).await
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        observe::observe(&*self.failover.get(None).await?, &self.context, calls).await
    }

    async fn keys(&self, prefix: &str, cursor: Option<&str>) -> Result<Keys, StoreError> {
        let connection = self.failover.get(None).await?;
        admin::keys(&connection, &self.context, prefix, cursor).await
    }

    async fn delete(&self, _key: &str, name: &[u8]) -> Result<(), StoreError> {
        let connection = self.failover.get(None).await?;
        connection
            .call(|| async { connection.kv().delete(name, None).await })
            .await?;
        Ok(())
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let connection = self.failover.get(None).await?;
        let mut findings = match admin::check_rights(&connection, &self.context).await {
            Ok(()) => admin::server_findings(&connection, &self.context).await?,
            Err(error) if error.failure == Failure::Config => vec![error.to_string()],
            Err(error) => return Err(error),
        };
        findings.extend(self.failover.members.tls_finding());
        Ok(findings)
    }
}
