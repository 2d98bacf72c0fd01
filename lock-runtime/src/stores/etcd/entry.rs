//! One owner's entry in a queue: an etcd key, on a lease of its own.
//!
//! Revoking the lease undoes everything. Even a put that is still on its way then fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetResponse, KeyValue, PutOptions, Txn, TxnOp, TxnResponse};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::batch::Batcher;
use super::connection::{Connection, missing_read, reads_of};
use super::error::Rejection;
use super::failover::Failover;
use super::layout;
use super::watches::Watches;
use crate::connect::backoff::Backoff;
use crate::contract::{Acquire, Context, Failure, StoreError};
use crate::mode::Mode;
use crate::stores::queue::{
    Entered, Entry, Found, IfTaken, Leaver, Older, Position, Present, Renewal, Seen, Snapshot,
    Until, format, gone, tail_length,
};

/// A lease ends up to a few seconds late, as etcd rounds it. With a `min_hold` that has no more than
/// this left, that matters enough to keep a timer.
const LONGEST_TIMED_KEEP: Duration = Duration::from_secs(10);

/// What the entries of one client have in common.
pub(super) struct Etcd {
    pub context: Arc<Context>,
    pub failover: Arc<Failover>,
    watches: Watches,
    /// Set while etcd refuses new leases because it is full or overloaded.
    exhausted: Mutex<Option<StoreError>>,
    /// Paces the requests for new leases meanwhile.
    grants: Backoff,
    batcher: Arc<Batcher>,
}

pub(super) struct EtcdEntry {
    etcd: Arc<Etcd>,
    /// What the etcd keys of all the queue's entries start with.
    queue: String,
    /// The etcd key.
    name: Vec<u8>,
    mode: Mode,
    /// A leader's.
    value: Option<Arc<str>>,
    /// We choose the id, so that it is known even if the answer to the lease's grant is lost.
    lease_id: i64,
    may_have_lease: AtomicBool,
    asked_ttl: Duration,
    /// At least as long as `asked_ttl`. It stays unknown if that answer is lost.
    granted_ttl: OnceLock<Duration>,
}

impl Etcd {
    pub(super) fn new(context: Arc<Context>, failover: Failover) -> Self {
        let failover = Arc::new(failover);
        Self {
            context,
            watches: Watches::new(failover.clone()),
            failover,
            exhausted: Mutex::default(),
            grants: Backoff::default(),
            batcher: Arc::default(),
        }
    }
}

#[async_trait]
impl Entry for EtcdEntry {
    async fn enter(&self, if_taken: IfTaken) -> Result<Entered, StoreError> {
        let enter = |connection: Arc<Connection>| async move {
            let is_fresh = self.grant_lease(&connection).await?;
            Ok((is_fresh, self.put_if_absent(&connection, if_taken).await?))
        };
        let (is_fresh, response) = self.etcd.failover.run(None, enter).await?;
        let reads = reads_of(&response);
        let first = reads.first().ok_or_else(missing_read)?.kvs().first();
        let Some(own) = first.filter(|entry| entry.key() == self.name) else {
            let holder = first.and_then(|entry| layout::holder(&self.queue, entry));
            return Ok(Entered::GaveUp { holder });
        };
        let tail = reads.get(1).map(GetResponse::kvs);
        if tail.is_none_or(|tail| tail.len() != 1) {
            let tail = tail.map(|tail| self.snapshot(tail.to_vec(), tail_length(self.mode)));
            return Ok(Entered::At(layout::position(own), tail));
        }
        // A lease that an earlier call made may be nearly over, so it needs a keep-alive first.
        let confirmed = is_fresh.then(|| self.ttl());
        Ok(Entered::First(layout::position(own), confirmed))
    }

    fn name(&self) -> Option<Vec<u8>> {
        Some(self.name.clone())
    }

    async fn list(&self, up_to: Position, last: Option<usize>) -> Result<Snapshot, StoreError> {
        let queue = &*self.queue;
        let options = layout::newest(last).with_max_create_revision(up_to.0);
        let read = |connection: Arc<Connection>| async move {
            Ok(connection.get(queue, Some(options)).await?)
        };
        let found = self.etcd.failover.run(None, read).await?.take_kvs();
        Ok(self.snapshot(found, last))
    }

    async fn look_up(&self, names: Vec<Vec<u8>>) -> Result<Found, StoreError> {
        let entries = self.keep_alive_and_read(names, None).await?;
        let present = |entry: KeyValue| Present {
            position: layout::position(&entry),
            may_be_downgraded: format::is_downgraded(entry.value()),
        };
        Ok(Found {
            entries: entries
                .into_iter()
                .map(|entry| entry.map(present))
                .collect(),
            confirmed: Some(self.ttl()),
        })
    }

    async fn watch(&self, older: &Older, until: Until) -> Result<Seen, StoreError> {
        Ok(self.etcd.watches.watch(older.clone(), until).await)
    }

    async fn confirm(&self, own: Position) -> Result<Option<Duration>, StoreError> {
        let found = self.look_up(vec![self.name.clone()]).await?;
        found
            .ends_with(own)
            .then_some(found.confirmed)
            .ok_or_else(gone)
    }

    async fn downgrade(&self, own: Position) -> Result<(), StoreError> {
        let data = format::downgraded_data(&self.etcd.context.holder);
        // It stays on whichever lease it has, in case this arrives after a release with `min_hold`.
        let put = TxnOp::put(
            &*self.name,
            data,
            Some(PutOptions::new().with_ignore_lease()),
        );
        let txn = Txn::new().when([self.is_at(own)]).and_then([put]);
        let write = |connection: Arc<Connection>| async move { Ok(connection.txn(txn).await?) };
        let was_there = self.etcd.failover.run(None, write).await?.succeeded();
        was_there.then_some(()).ok_or_else(gone)
    }

    fn lease_id(&self) -> i64 {
        self.lease_id
    }

    async fn renew(
        &self,
        entries: &[&Self],
        unanswered_for: Option<Duration>,
    ) -> Result<Renewal, StoreError> {
        let names = vec![self.name.clone()];
        let found = self.keep_alive_and_read(names, unanswered_for).await?;
        let on_lease = found[0]
            .as_ref()
            .filter(|entry| entry.lease() == self.lease_id);
        // No other entry shares the lease, so each of `entries` is this one.
        Ok(Renewal {
            lease: self.ttl(),
            found: vec![on_lease.map(layout::position); entries.len()],
        })
    }

    async fn leave(&self, leaver: Leaver) -> Result<bool, StoreError> {
        if !self.may_have_lease.load(Ordering::Relaxed) {
            return Ok(false);
        }
        let leave = |connection: Arc<Connection>| async move {
            let was_there = match leaver {
                Leaver::Waiter => false,
                Leaver::Holder { own, keep: None } => {
                    let read = connection.get(&*self.name, None).await?;
                    read.kvs().first().map(layout::position) == Some(own)
                }
                Leaver::Holder {
                    own,
                    keep: Some(keep),
                } => self.move_to_new_lease(&connection, own, keep).await?,
            };
            connection.revoke_lease(self.lease_id).await?;
            Ok(was_there)
        };
        self.etcd.failover.run(None, leave).await
    }
}

impl EtcdEntry {
    pub(super) fn new(etcd: Arc<Etcd>, request: &Acquire) -> Self {
        let queue = layout::queue(&etcd.context, &request.key);
        let name = queue.clone() + &format::entry(&etcd.context, request.owner, request.mode);
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            queue,
            etcd,
            name: name.into_bytes(),
            mode: request.mode,
            value: request.value.clone(),
            // Positive, and not 0 even with its last bit flipped: 0 asks etcd to choose.
            lease_id: ((high ^ low) >> 1) as i64 | 2,
            may_have_lease: AtomicBool::new(false),
            asked_ttl: request.lease,
            granted_ttl: OnceLock::new(),
        }
    }

    /// Describes what a read has found, which asked for the `last` few entries or else for all.
    fn snapshot(&self, mut found: Vec<KeyValue>, last: Option<usize>) -> Snapshot {
        found.sort_by_key(layout::position);
        let is_tail = last == Some(found.len());
        let oldest = found.first().filter(|_| !is_tail);
        Snapshot {
            entries: layout::listing(&self.queue, &found),
            is_tail,
            as_of: found.last().map(layout::position),
            holder: oldest.and_then(|entry| layout::holder(&self.queue, entry)),
        }
    }

    /// Says whether this call made the lease, and not an earlier one.
    async fn grant_lease(&self, connection: &Connection) -> Result<bool, StoreError> {
        let Etcd {
            grants, exhausted, ..
        } = &*self.etcd;
        if let Some(error) = exhausted.lock().clone() {
            if grants.pause_ends() > Some(Instant::now()) {
                return Err(error);
            }
            // One caller tries after each pause, and the rest wait for the next.
            grants.failed();
        }
        self.may_have_lease.store(true, Ordering::Relaxed);
        let granted = connection.grant_lease(self.lease_id, self.asked_ttl).await;
        *exhausted.lock() = match &granted {
            Err(fault) if fault.rejection == Some(Rejection::Exhausted) => {
                grants.failed();
                Some(fault.error.clone())
            }
            _ => None,
        };
        Ok(granted?.map(|ttl| self.granted_ttl.set(ttl)).is_some())
    }

    /// Puts the key, unless it is there, or the lock is taken and the owner will not wait.
    ///
    /// The first read in the response is of our own entry, or else the holder's. A second one is of the
    /// queue's tail.
    async fn put_if_absent(
        &self,
        connection: &Connection,
        if_taken: IfTaken,
    ) -> Result<TxnResponse, StoreError> {
        let (queue, own) = (&*self.queue, || TxnOp::get(&*self.name, None));
        let (absent, otherwise) = match if_taken {
            IfTaken::Wait | IfTaken::Follow => (self.is_at(Position(0)), own()),
            IfTaken::GiveUp => (
                Compare::create_revision(queue, CompareOp::Equal, 0).with_prefix(),
                TxnOp::get(queue, Some(layout::oldest(1))),
            ),
        };
        let data = format::data(&self.etcd.context.holder, self.value.as_deref());
        let on_lease = PutOptions::new().with_lease(self.lease_id);
        let mut steps = vec![TxnOp::put(&*self.name, data, Some(on_lease)), own()];
        if if_taken != IfTaken::Follow {
            steps.push(TxnOp::get(
                queue,
                Some(layout::newest(tail_length(self.mode))),
            ));
        }
        let txn = Txn::new()
            .when([absent])
            .and_then(steps)
            .or_else([otherwise]);
        Rejection::NoLease
            .to_none(connection.txn(txn).await)?
            .ok_or_else(gone)
    }

    async fn keep_alive_and_read(
        &self,
        names: Vec<Vec<u8>>,
        unanswered_for: Option<Duration>,
    ) -> Result<Vec<Option<KeyValue>>, StoreError> {
        let (batcher, lease) = (&self.etcd.batcher, self.lease_id);
        let read = |connection| batcher.keep_alive_and_read(connection, lease, names);
        self.etcd.failover.run(unanswered_for, read).await
    }

    /// Moves the key to a lease of `keep`, which a late renewal of the first lease can't extend.
    /// Says whether the key was there.
    async fn move_to_new_lease(
        &self,
        connection: &Connection,
        own: Position,
        keep: Duration,
    ) -> Result<bool, StoreError> {
        // A repeated release must arrive at the same id.
        let new_id = self.lease_id ^ 1;
        connection.grant_lease(new_id, keep).await?;
        let moved = PutOptions::new().with_lease(new_id).with_ignore_value();
        let put = TxnOp::put(&*self.name, "", Some(moved));
        let txn = Txn::new().when([self.is_at(own)]).and_then([put]);
        let expired = || StoreError::new(Failure::Unknown, "the lease for `min_hold` expired");
        let moved = Rejection::NoLease.to_none(connection.txn(txn).await)?;
        let moved = moved.ok_or_else(expired)?.succeeded();
        if !moved {
            connection.revoke_lease(new_id).await?;
        } else if keep <= LONGEST_TIMED_KEEP {
            tokio::spawn(revoke_after(Arc::downgrade(&self.etcd), new_id, keep));
        }
        Ok(moved)
    }

    /// At position 0, this says that the entry does not exist.
    fn is_at(&self, own: Position) -> Compare {
        Compare::create_revision(&*self.name, CompareOp::Equal, own.0)
    }

    fn ttl(&self) -> Duration {
        *self.granted_ttl.get().unwrap_or(&self.asked_ttl)
    }
}

/// Ends the lease of a `min_hold` on time. If the client has gone by then, or this fails, it expires.
async fn revoke_after(etcd: Weak<Etcd>, lease: i64, keep: Duration) {
    sleep(keep).await;
    if let Some(etcd) = etcd.upgrade() {
        let revoke = async {
            etcd.failover
                .get(None)
                .await
                .ok()?
                .revoke_lease(lease)
                .await
                .ok()
        };
        let _ = timeout(etcd.context.timeout, revoke).await;
    }
}
