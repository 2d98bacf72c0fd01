//! What one client keeps in order to use the lease table. Other files add the operations.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::batch::{AcquireItem, ReleaseItem, RowsRead};
use super::locked_keys::LockedKeys;
use super::places::Places;
use super::plan::RoundTrip;
use super::statements::{Class, RowId, Statements};
use super::wake_ups::{ListenerStatus, WakeUps};
use crate::contract::suffix::{Suffix, VALUE};
use crate::contract::timeouts::within;
use crate::contract::{Context, Owner, StoreError};
use crate::key::Key;
use crate::mode::Mode;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::name::Name;
use crate::stores::sql::schema::{HOLDERS, LEASE_MODE, Schema, TableSpec, at_connect};
use crate::stores::sql::wire::{
    Batcher, Endpoint, Fault, Lane, Pool, Reply, Row, Script, SendOptions, Size,
};

/// One client's use of the tables.
pub(crate) struct LeaseTable {
    pub context: Context,
    /// This process, as the column `holder` has it.
    pub(super) holder: String,
    pub(super) sql: Statements,
    pub pool: Pool,
    /// The flag marks polls, so that no new call goes into a batch that waits in their lane.
    pub(super) acquires: Batcher<(Class, RoundTrip, bool), AcquireItem, RowsRead>,
    /// A batch's outcome is the owners whose leases it freed.
    pub(super) releases: Batcher<Class, ReleaseItem, HashSet<String>>,
    /// The tables that this client needs in any case.
    pub(super) tables: Vec<TableSpec>,
    /// Set once `lock_holders` is known to be usable. Until then this client has no row in it.
    pub(super) has_holders: OnceCell<()>,
    /// The highest token that this client has got. If the tables vanish, new tokens start above it.
    pub(super) highest_token: AtomicI64,
    pub locked: LockedKeys,
    pub(super) places: Mutex<Places>,
    pub(super) wake_ups: WakeUps,
}

impl LeaseTable {
    /// `more` are the tables that the client needs beside those of the leases.
    pub(crate) fn new(endpoint: &Arc<Endpoint>, more: &[TableSpec], context: Context) -> Self {
        let status = match endpoint.dialect {
            Dialect::MySql => ListenerStatus::NotReceiving,
            Dialect::Postgres => ListenerStatus::Unneeded,
        };
        Self {
            holder: context.holder.to_string(),
            pool: Pool::new(endpoint.clone(), Size::LEASES, context.timeout),
            context,
            sql: Statements::new(endpoint.dialect),
            acquires: Batcher::new(),
            releases: Batcher::new(),
            tables: [LEASE_MODE, more].concat(),
            has_holders: OnceCell::new(),
            highest_token: AtomicI64::new(0),
            locked: LockedKeys::default(),
            places: Mutex::default(),
            wake_ups: WakeUps::new(status),
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.sql.dialect
    }

    pub(crate) fn options(&self) -> SendOptions {
        SendOptions::within(self.context.timeout)
    }

    pub(crate) fn schema(&self) -> Schema<'_> {
        Schema {
            pool: &self.pool,
            options: self.options(),
        }
    }

    pub(crate) fn name(&self, key: &str) -> Name {
        Name::new(&self.context.prefix, key)
    }

    /// Whether the client has lately done nothing but wait.
    pub(crate) fn only_waits(&self) -> bool {
        self.pool.is_quiet() && !self.places.lock().is_empty()
    }

    /// Lets the owner's place lapse, if it has one. Its lease expires by itself.
    pub(crate) fn forget(&self, key: &Key, owner: Owner) {
        self.places.lock().remove(key, owner);
    }

    /// An owner as the tables have it. A leader's id only says that it has a value, since the value
    /// itself would not fit the column.
    pub(crate) fn row_id(
        &self,
        key: &Key,
        owner: Owner,
        mode: Mode,
        value: &Option<Arc<str>>,
    ) -> RowId {
        let id = self.context.owner_id(owner);
        let owner = match (value, mode) {
            (Some(_), _) => id + VALUE,
            (None, Mode::Exclusive) => id,
            (None, _) => format!("{id}{}", Suffix(mode)),
        };
        let name = self.name(key);
        RowId { name, owner }
    }

    /// Makes the tables that are missing, and checks them all.
    pub(crate) async fn prepare_tables(&self) -> Result<(), StoreError> {
        self.schema()
            .prepare(&self.tables)
            .await
            .map_err(at_connect)
    }

    /// Makes `lock_holders` if it is missing, and checks it. This must come before the client's
    /// first write to that table.
    pub(super) async fn prepare_holders(&self) -> Result<(), StoreError> {
        let prepare = async || Ok(self.schema().prepare(HOLDERS).await?);
        self.has_holders.get_or_try_init(prepare).await.copied()
    }

    pub(crate) async fn run(&self, script: &Script) -> Result<Reply, Fault> {
        self.pool.run(script, self.options()).await
    }

    /// Runs one statement that only reads, and gives its rows.
    pub(crate) async fn query(&self, sql: &str) -> Result<Vec<Row>, Fault> {
        self.pool.query(sql, self.options()).await
    }

    /// Runs a script within the client's time-out. This is for work that the engine did not ask
    /// for, on which it sets no limit.
    pub(super) async fn run_in_time(&self, script: &Script) -> Result<Reply, StoreError> {
        let options = self.options().in_lane(Lane::Poll);
        self.in_time(self.pool.run(script, options)).await
    }

    /// The same for [`query`](Self::query).
    pub(super) async fn query_in_time(&self, sql: &str) -> Result<Vec<Row>, StoreError> {
        let options = self.options().in_lane(Lane::Poll);
        self.in_time(self.pool.query(sql, options)).await
    }

    pub(super) async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, StoreError> {
        within(self.context.timeout, async { Ok(work.await?) }).await
    }
}
