//! The store as the engine sees it: the lease table, and in row mode the row locks on top of it.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join;
use tokio::time::{sleep, timeout};

use super::lease::{LeaseTable, SWEEP_EVERY};
use super::row::RowLocks;
use super::schema::ROW_MODE;
use super::wire::Endpoint;
use crate::connect::task::Task;
use crate::contract::{
    Acquire, Admin, Calls, Context, Observe, Owner, Page, Release, Renew, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;

pub(super) struct SqlStore {
    leases: Arc<LeaseTable>,
    /// Only in row mode.
    rows: Option<Arc<RowLocks>>,
    _upkeep: Task,
    /// On MySQL it ends at once.
    #[cfg(feature = "postgres")]
    _listener: Task,
}

impl SqlStore {
    /// With `most_row_locks`, it works in row mode.
    pub(super) async fn connect(
        endpoint: &Arc<Endpoint>,
        most_row_locks: Option<usize>,
        context: Context,
    ) -> Result<Self, StoreError> {
        let more_tables = most_row_locks.map_or(&[][..], |_| ROW_MODE);
        let leases = Arc::new(LeaseTable::new(endpoint, more_tables, context));
        leases.schema().check_version().await?;
        leases.prepare_tables().await?;
        leases.schema().refuse_subscriber().await?;
        let other_tables = leases.schema().other_tables().await?;
        // A user who may not read the server's settings can lock all the same.
        let risks = leases.server_risks().await.unwrap_or_default();
        for warning in other_tables.into_iter().chain(risks) {
            crate::report::warning(warning);
        }
        let rows = most_row_locks.map(|limit| Arc::new(RowLocks::new(leases.clone(), limit)));
        // A short sweep comes first, because short-lived clients may all exit before the next.
        let first_sweep = sweep(&leases, rows.as_deref(), 1);
        let _ = timeout(leases.context.timeout / 10, first_sweep).await;
        Ok(Self {
            _upkeep: Task::spawn(keep_up(leases.clone(), rows.clone())),
            #[cfg(feature = "postgres")]
            _listener: Task::spawn(super::lease::listen(leases.clone())),
            leases,
            rows,
        })
    }
}

/// Closes idle connections and sweeps, at intervals that vary so that clients do not all try at once.
async fn keep_up(leases: Arc<LeaseTable>, rows: Option<Arc<RowLocks>>) {
    loop {
        sleep(SWEEP_EVERY.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
        leases.pool.trim();
        leases.locked.forget_old();
        if let Some(rows) = &rows {
            rows.pool.trim();
        }
        // A client that only waits leaves nothing behind, so it leaves the sweep to those that do.
        if leases.ensure_tables().await && !leases.only_waits() {
            sweep(&leases, rows.as_deref(), usize::MAX).await;
        }
    }
}

/// A sweep that fails costs no lock, and the next makes up for it.
async fn sweep(leases: &LeaseTable, rows: Option<&RowLocks>, pages: usize) {
    let report =
        |error| crate::report::detail(format!("a sweep of the lock tables failed: {error}"));
    leases.sweep(pages).await.unwrap_or_else(report);
    if let Some(rows) = rows {
        rows.sweep(pages).await.unwrap_or_else(report);
    }
}

#[async_trait]
impl Store for SqlStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        let leases = &self.leases;
        if let Some(rows) = &self.rows {
            // Boxed, so that a call in lease mode does not make room for this larger future.
            Box::pin(join(rows.release(releases), rows.acquire(acquires))).await;
        } else {
            let releasing = leases.release(releases, |answers| releases.answer(answers));
            let acquiring = leases.acquire(acquires, |answers| acquires.answer(answers));
            join(releasing, acquiring).await;
        }
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        let answer = |answers| renewals.answer(answers);
        match &self.rows {
            Some(rows) => rows.renew(renewals).await,
            None => self.leases.renew(renewals, answer).await,
        }
    }

    fn forget(&self, key: &Key, owner: Owner) {
        if let Some(rows) = &self.rows {
            rows.forget(key, owner);
        }
        self.leases.forget(key, owner);
    }
}

#[async_trait]
impl Admin for SqlStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.leases.inspect(key).await
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        self.leases.observe(calls).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.leases.list(prefix, cursor).await
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        // The row is freed before the lease. The other way round, the next holder could lock the
        // row in between, and its connection would be the one that is closed.
        let was_locked = match &self.rows {
            Some(rows) => rows.disconnect_holder(key).await?,
            None => false,
        };
        Ok(self.leases.force_release(key).await? || was_locked)
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = self.leases.diagnose().await?;
        if let Some(rows) = &self.rows {
            findings.extend(rows.diagnose().await?);
        }
        Ok(findings)
    }
}
