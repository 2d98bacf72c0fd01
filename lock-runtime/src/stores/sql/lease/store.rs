//! The lease table as a store.

use std::sync::Arc;

use async_trait::async_trait;

use super::sweep;
use super::table::LeaseTable;
use crate::connect::task::Task;
use crate::contract::{
    Acquire, Admin, Calls, Context, Owner, Page, Release, Renew, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::stores::sql::schema::{LEASE_MODE, TableSpec};
use crate::stores::sql::wire::Endpoint;

pub(crate) struct LeaseStore {
    pub leases: Arc<LeaseTable>,
    _sweeper: Task,
    #[cfg(feature = "postgres")]
    _listener: Task,
}

impl LeaseStore {
    /// `more` are the tables that the client needs beside the lease table's own.
    pub(crate) async fn connect(
        endpoint: Arc<Endpoint>,
        more: &'static [TableSpec],
        context: Context,
    ) -> Result<Self, StoreError> {
        let leases = Arc::new(LeaseTable::new(&endpoint, context));
        leases.schema().check_version().await?;
        leases.schema().prepare(LEASE_MODE).await?;
        leases.schema().prepare(more).await?;
        leases.schema().refuse_subscriber().await?;
        let other_tables = leases.schema().other_tables().await?;
        // A user who may not read the server's settings can lock all the same.
        let risks = leases.server_risks().await.unwrap_or_default();
        for warning in other_tables.into_iter().chain(risks) {
            crate::report::warning(warning);
        }
        sweep::at_connect(&leases, leases.sweep(1)).await;

        let sweeper = leases.clone();
        let sweeper = Task::spawn(async move {
            let sweep = || async {
                sweeper.pool.trim();
                sweeper.locked.forget_old();
                if sweeper.ensure_tables(more).await {
                    sweeper.sweep(usize::MAX).await?;
                }
                Ok(())
            };
            sweep::periodically(sweep).await;
        });
        Ok(Self {
            // On MySQL it waits for ever, as nothing ever starts it.
            #[cfg(feature = "postgres")]
            _listener: Task::spawn(super::listener::listen(leases.clone())),
            _sweeper: sweeper,
            leases,
        })
    }
}

#[async_trait]
impl Store for LeaseStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        let leases = &self.leases;
        tokio::join!(
            leases.release(releases, |answers| releases.answer(answers)),
            leases.acquire(acquires, |answers| acquires.answer(answers)),
        );
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        let answer = |answers| renewals.answer(answers);
        self.leases.renew(renewals, answer).await;
    }

    fn forget(&self, key: &Key, owner: Owner) {
        self.leases.forget(key, owner);
    }
}

#[async_trait]
impl Admin for LeaseStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.leases.inspect(key).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.leases.list(prefix, cursor).await
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        self.leases.force_release(key).await
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        self.leases.diagnose().await
    }
}
