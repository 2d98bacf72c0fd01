//! Row mode as a store.

use std::num::NonZeroU16;
use std::sync::Arc;

use async_trait::async_trait;

use super::locks::RowLocks;
use super::{row_lock, sweep};
use crate::connect::task::Task;
use crate::connect::url::StoreUrl;
use crate::contract::{
    Acquire, Admin, Calls, Context, Owner, Page, Release, Renew, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::stores::sql::lease::{LeaseStore, LeaseTable};
use crate::stores::sql::schema::ROW_MODE;
use crate::stores::sql::wire::{Endpoint, FaultKind, Pool, Script, Size};

const DEFAULT_CONNECTIONS: u16 = 64;

pub(crate) struct RowStore {
    table: LeaseStore,
    rows: RowLocks,
    _sweeper: Task,
}

impl RowStore {
    /// The value of `?connections=`.
    pub(crate) fn most_locks(url: &StoreUrl) -> Result<usize, StoreError> {
        let limit = url.parsed("connections", "a number from 1 to 65535")?;
        Ok(limit.map_or(DEFAULT_CONNECTIONS, NonZeroU16::get).into())
    }

    pub(crate) async fn connect(
        endpoint: Arc<Endpoint>,
        limit: usize,
        context: Context,
    ) -> Result<Self, StoreError> {
        let table = LeaseStore::connect(endpoint.clone(), ROW_MODE, context).await?;
        let timeout = table.leases.context.timeout;
        let pool = Arc::new(Pool::new(endpoint, Size::rows(limit), timeout));
        Ok(Self {
            _sweeper: sweep::start(table.leases.clone(), pool.clone()).await,
            rows: RowLocks::new(table.leases.clone(), pool, limit),
            table,
        })
    }

    fn leases(&self) -> &LeaseTable {
        &self.table.leases
    }

    /// Closes the connection that has the key's row locked, if it is one of this library's.
    ///
    /// One statement finds and closes it, as a round trip later it might hold another key's row.
    async fn disconnect(&self, label: &str) {
        let kill = format!("KILL CONNECTION IS_USED_LOCK({label})");
        let mut options = self.leases().options();
        options.resend = false;
        let killed = self.leases().pool.query(&kill, options).await;
        if killed.is_err_and(|fault| fault.kind == FaultKind::Denied) {
            crate::report::warning(
                "the holder is connected as another user, so its row stays locked until its next \
                 renewal"
                    .to_owned(),
            );
        }
    }
}

#[async_trait]
impl Store for RowStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        tokio::join!(self.rows.release(releases), self.rows.acquire(acquires));
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        self.rows.renew(renewals).await;
    }

    fn forget(&self, key: &Key, owner: Owner) {
        self.rows.forget(key, owner);
        self.table.forget(key, owner);
    }
}

#[async_trait]
impl Admin for RowStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.table.inspect(key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.table.list(prefix, cursor).await
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let leases = self.leases();
        let mut script = Script::new();
        let label = row_lock::label(&leases.name(key));
        script.requires_primary = true;
        let holder = script.add(format!("SELECT IS_USED_LOCK({label})"));
        let locked = !leases.run(&script).await?[holder].value().is_empty();

        // The row is freed before the lease. The other way round, the next holder could lock the
        // row in between, and its connection would be the one that is closed.
        if locked {
            self.disconnect(&label).await;
        }
        Ok(leases.force_release(key).await? || locked)
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = self.table.diagnose().await?;
        // What is wrong with the server itself has been found already.
        let missing_right = self.leases().missing_right(ROW_MODE).await?;
        findings.extend(missing_right.filter(|finding| !findings.contains(finding)));
        let limit = self.rows.quota.lock().limit;
        let settings = self.leases().settings(&["max_connections"]).await?;
        let allowed = settings
            .values()
            .find_map(|value| value.parse::<usize>().ok());
        if let Some(allowed) = allowed.filter(|allowed| *allowed <= limit) {
            findings.push(format!(
                "max_connections is {allowed}, and this client alone may hold {limit} locks, with \
                 a connection each; raise it, or lower `connections` in the URL"
            ));
        }
        Ok(findings)
    }
}
