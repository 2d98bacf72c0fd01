//! What one client keeps in order to use the lease table. Other files add the operations.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::batch::{AcquireItem, ReleaseItem, Snapshot};
use super::holders::HolderStatements;
use super::locked::LockedKeys;
use super::places::Places;
use super::plan::RoundTrip;
use super::statements::{Class, RowId, Statements};
use super::wake_ups::{ListenerStatus, WakeUps};
use crate::contract::suffix::{Suffix, VALUE};
use crate::contract::{Context, Owner, StoreError};
use crate::key::Key;
use crate::mode::Mode;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::name::Name;
use crate::stores::sql::schema::{IfReadOnly, Schema};
use crate::stores::sql::wire::{Attempt, Batcher, Endpoint, Lane, Pool, Reply, Script, Size};

/// One client's use of the tables.
pub(in crate::stores::sql) struct LeaseTable {
    pub context: Context,
    /// This process, as the column `holder` has it.
    pub(super) holder: String,
    pub(super) sql: Statements,
    pub pool: Pool,
    pub(super) acquires: HashMap<(Class, RoundTrip), Batcher<AcquireItem, Snapshot>>,
    /// Apart from the acquires, so that no new call goes into a batch that waits as a poll.
    pub(super) polls: HashMap<(Class, RoundTrip), Batcher<AcquireItem, Snapshot>>,
    /// A batch's outcome is the owners whose leases it freed.
    pub(super) releases: HashMap<Class, Batcher<ReleaseItem, HashSet<String>>>,
    /// Set once `lock_holders` is known to be usable. Until then this client has no row in it.
    pub(super) has_holders: OnceCell<()>,
    /// Of all this client's grants, in case the tables vanish.
    pub(super) highest_token: AtomicI64,
    pub(super) locked: LockedKeys,
    pub(super) places: Mutex<Places>,
    pub(super) wake_ups: WakeUps,
}

impl LeaseTable {
    pub(super) fn new(endpoint: &Arc<Endpoint>, context: Context) -> Self {
        let status = match endpoint.dialect() {
            Dialect::MySql => ListenerStatus::NotReceiving,
            Dialect::Postgres => ListenerStatus::Unneeded,
        };
        let batchers = || {
            let of_class = |class| RoundTrip::ALL.map(|trip| ((class, trip), Batcher::default()));
            Class::ALL.into_iter().flat_map(of_class).collect()
        };
        Self {
            holder: context.holder.to_string(),
            pool: Pool::new(endpoint.clone(), Size::LEASES, context.timeout),
            context,
            sql: Statements(endpoint.dialect()),
            polls: batchers(),
            acquires: batchers(),
            releases: Class::ALL.map(|class| (class, Batcher::default())).into(),
            has_holders: OnceCell::new(),
            highest_token: AtomicI64::new(0),
            locked: LockedKeys::default(),
            places: Mutex::default(),
            wake_ups: WakeUps::new(status),
        }
    }

    pub(in crate::stores::sql) fn dialect(&self) -> Dialect {
        self.sql.0
    }

    pub(in crate::stores::sql) fn script(&self) -> Script {
        self.pool.endpoint.script()
    }

    pub(in crate::stores::sql) fn attempt(&self) -> Attempt {
        Attempt::within(self.context.timeout)
    }

    pub(in crate::stores::sql) fn schema(&self) -> Schema<'_> {
        Schema {
            pool: &self.pool,
            attempt: self.attempt(),
            if_read_only: IfReadOnly::WrongUrl,
        }
    }

    pub(in crate::stores::sql) fn name(&self, key: &str) -> Name {
        Name::new(&self.context.prefix, key)
    }

    /// Lets the owner's place lapse, if it has one. Its lease expires by itself.
    pub(in crate::stores::sql) fn forget(&self, key: &Key, owner: Owner) {
        self.places.lock().remove(key, owner);
    }

    pub(super) fn holders(&self) -> HolderStatements {
        HolderStatements(self.sql)
    }

    /// An owner as the tables have it. A leader's value itself would not fit the column.
    pub(in crate::stores::sql) fn owner_id(
        &self,
        owner: Owner,
        mode: Mode,
        value: Option<&str>,
    ) -> String {
        let id = self.context.owner_id(owner);
        match (value, mode) {
            (Some(_), _) => id + VALUE,
            (None, Mode::Exclusive) => id,
            (None, _) => format!("{id}{}", Suffix(mode)),
        }
    }

    pub(super) fn row_id(&self, key: &Key, owner: Owner, mode: Mode, value: Option<&str>) -> RowId {
        RowId {
            name: self.name(key),
            owner: self.owner_id(owner, mode, value),
        }
    }

    /// Runs a script within the client's time-out. This is for work that the engine did not ask
    /// for, on which it sets no limit.
    pub(super) async fn run_in_time(&self, script: &Script) -> Result<Reply, StoreError> {
        let limit = self.context.timeout;
        let attempt = self.attempt().in_lane(Lane::Poll);
        let reply = tokio::time::timeout(limit, self.pool.run(script, attempt)).await;
        Ok(reply.map_err(|_| StoreError::timed_out(limit))??)
    }
}
