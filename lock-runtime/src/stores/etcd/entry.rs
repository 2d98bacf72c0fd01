//! One owner's entry in a queue: an etcd key, on a lease of its own.
//!
//! Revoking the lease undoes everything. Even a put that is still on its way then fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Compare, CompareOp, GetResponse, KeyValue, PutOptions, Txn, TxnOp};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::batch::Batcher;
use super::connection::{Connection, Read, missing_read, reads_of};
use super::error::Rejection;
use super::failover::Failover;
use super::layout;
use super::queue::{Coverage, EntryId, Queue, Queues};
use super::watches::Watches;
use crate::connect::backoff::Backoff;
use crate::contract::{Acquire, Context, Failure, StoreError};
use crate::mode::Mode;
use crate::stores::queue::{
    Ahead, Entered, Entry, IfTaken, Leaver, Older, Position, Renewal, Seen, Snapshot, Until, format,
};

/// How many of the entries ahead of it a waiter looks up by name.
const NEAREST: usize = 8;

/// How many entries a client remembers from one read of a whole queue.
const FRONT: usize = 1024;

/// What the entries of one client have in common.
pub(super) struct Shared {
    pub context: Arc<Context>,
    pub failover: Arc<Failover>,
    watches: Watches,
    queues: Arc<Queues>,
    /// Set while etcd refuses new leases because it is full or overloaded.
    exhausted: Mutex<Option<StoreError>>,
    /// Paces the requests for new leases meanwhile.
    grants: Backoff,
    batcher: Arc<Batcher>,
}

pub(super) struct EtcdEntry {
    shared: Arc<Shared>,
    queue: Arc<Queue>,
    /// The etcd key.
    name: Arc<[u8]>,
    mode: Mode,
    /// A leader's.
    value: Option<Arc<str>>,
    position: OnceLock<Position>,
    /// We choose the id, so that it is known even if the answer to the lease's grant is lost.
    lease_id: i64,
    may_have_lease: AtomicBool,
    asked_ttl: Duration,
    /// At least as long as `asked_ttl`. It stays unknown if that answer is lost.
    granted_ttl: OnceLock<Duration>,
}

impl Shared {
    pub(super) fn new(context: Arc<Context>, failover: Failover) -> Self {
        let failover = Arc::new(failover);
        Self {
            context,
            watches: Watches::new(failover.clone()),
            failover,
            queues: Arc::default(),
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
        let (is_fresh, (saw_queue, read)) = self.shared.failover.run(None, enter).await?;
        let first = read.kvs().first();
        let Some(own) = first
            .filter(|entry| entry.key() == &*self.name)
            .map(EntryId::of)
        else {
            let holder = first.and_then(|entry| layout::holder(&self.queue.prefix, entry));
            return Ok(Entered::GaveUp { holder });
        };
        let position = own.position;
        self.position.get_or_init(|| position);
        let ahead = match (self.mode, saw_queue) {
            (Mode::Exclusive, true) => Some(self.ahead_in_newest(&read)),
            (Mode::Exclusive, false) => self.behind_known_entry(own),
            (_, true) => Some(self.describe(read.kvs().get(1), None)),
            (_, false) => None,
        };
        // A lease that an earlier call made may be nearly over, so it needs a keep-alive first.
        Ok(Entered::At(position, ahead.filter(|_| is_fresh)))
    }

    fn name(&self) -> Option<Vec<u8>> {
        Some(self.name.to_vec())
    }

    async fn ahead(&self, own: Position, _watched: Option<&[u8]>) -> Result<Ahead, StoreError> {
        let own = self.id(own);
        let (known, coverage) = self.queue.ahead_of(&own, NEAREST);
        if coverage == Coverage::All || !known.is_empty() {
            let reads = known.iter().map(EntryId::read).collect();
            let reads = self.confirm_and_read(&own, reads).await?;
            let mut older = Vec::new();
            for (entry, read) in known.iter().zip(&reads) {
                match entry.find_in(read) {
                    Some(found) => older.push(found),
                    None => self.queue.note_gone(entry),
                }
            }
            if coverage == Coverage::All || !older.is_empty() {
                let holder = older.last().filter(|_| coverage == Coverage::All);
                return Ok(self.describe(older.first().copied(), holder.copied()));
            }
        }
        self.ahead_in_front(&own).await
    }

    async fn list(&self) -> Result<Snapshot, StoreError> {
        let queue = &*self.queue.prefix;
        let read = |connection: Arc<Connection>| async move {
            Ok(connection.get(queue, Some(layout::all())).await?)
        };
        let read = self.shared.failover.run(None, read).await?;
        Ok(Snapshot {
            entries: layout::listing(queue, &read),
            as_of: read.kvs().last().map(layout::position),
        })
    }

    async fn watch(&self, older: &Older, until: Until) -> Result<Seen, StoreError> {
        let entry = EntryId {
            position: older.seen_at.expect("this store always gives it"),
            name: older.name[..].into(),
        };
        let seen = self.shared.watches.watch(entry.clone(), until).await;
        if seen == Seen::Gone {
            self.queue.note_gone(&entry);
        }
        Ok(seen)
    }

    async fn removal(&self, own: Position) -> Result<(), StoreError> {
        self.shared.watches.watch(self.id(own), Until::Gone).await;
        Ok(())
    }

    async fn confirm(&self, own: Position) -> Result<Option<Duration>, StoreError> {
        self.confirm_and_read(&self.id(own), Vec::new()).await?;
        Ok(Some(self.ttl()))
    }

    async fn downgrade(&self, own: Position) -> Result<(), StoreError> {
        let data = format::downgraded_data(&self.shared.context.holder);
        // It stays on whichever lease it has, in case this arrives after a release with `min_hold`.
        let put = TxnOp::put(
            &*self.name,
            data,
            Some(PutOptions::new().with_ignore_lease()),
        );
        let txn = Txn::new().when([self.is_at(own)]).and_then([put]);
        let write = |connection: Arc<Connection>| {
            let txn = txn.clone();
            async move { Ok(connection.txn(txn).await?.succeeded()) }
        };
        let was_there = self.shared.failover.run(None, write).await?;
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
        let read = vec![(self.name.to_vec(), None)];
        let read = self.keep_alive_and_read(read, unanswered_for).await?;
        let on_lease = read[0]
            .kvs()
            .iter()
            .find(|entry| entry.lease() == self.lease_id);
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
                    self.id(own).find_in(&read).is_some()
                }
                Leaver::Holder {
                    own,
                    keep: Some(keep),
                } => self.move_to_new_lease(&connection, own, keep).await?,
            };
            connection.revoke_lease(self.lease_id).await?;
            Ok(was_there)
        };
        let was_there = self.shared.failover.run(None, leave).await?;
        // Only a waiter is certain to be gone. An earlier try may have moved a holder's key.
        if let (Leaver::Waiter, Some(own)) = (leaver, self.position.get()) {
            self.queue.note_gone(&self.id(*own));
        }
        Ok(was_there)
    }
}

impl EtcdEntry {
    pub(super) fn new(shared: Arc<Shared>, request: &Acquire) -> Self {
        let queue = layout::queue(&shared.context, &request.key);
        let name = queue.clone() + &format::entry(&shared.context, request.owner, request.mode);
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            queue: shared.queues.get(&queue),
            shared,
            name: name.as_bytes().into(),
            mode: request.mode,
            value: request.value.clone(),
            position: OnceLock::new(),
            // Positive, and not 0 even with its last bit flipped: 0 asks etcd to choose.
            lease_id: ((high ^ low) >> 1) as i64 | 2,
            may_have_lease: AtomicBool::new(false),
            asked_ttl: request.lease,
            granted_ttl: OnceLock::new(),
        }
    }

    /// Says whether this call made the lease, and not an earlier one.
    async fn grant_lease(&self, connection: &Connection) -> Result<bool, StoreError> {
        let Shared {
            grants, exhausted, ..
        } = &*self.shared;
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
    /// Gives `true` with a read of the newest entries, or `false` with a read of one: our own, or
    /// the holder's. A client that has many entries in the queue does not read the newest.
    async fn put_if_absent(
        &self,
        connection: &Connection,
        if_taken: IfTaken,
    ) -> Result<(bool, GetResponse), StoreError> {
        let (queue, own) = (&*self.queue.prefix, || TxnOp::get(&*self.name, None));
        let (absent, otherwise) = match if_taken {
            IfTaken::Wait => (
                Compare::create_revision(&*self.name, CompareOp::Equal, 0),
                own(),
            ),
            IfTaken::GiveUp => (
                Compare::create_revision(queue, CompareOp::Equal, 0).with_prefix(),
                TxnOp::get(queue, Some(layout::oldest(1))),
            ),
        };
        let reads_queue = if_taken == IfTaken::GiveUp || self.queue.own_entries() <= NEAREST;
        let read = if reads_queue {
            TxnOp::get(queue, Some(layout::newest(NEAREST + 1)))
        } else {
            own()
        };
        let data = format::data(&self.shared.context.holder, self.value.as_deref());
        let on_lease = PutOptions::new().with_lease(self.lease_id);
        let txn = Txn::new()
            .when([absent])
            .and_then([TxnOp::put(&*self.name, data, Some(on_lease)), read])
            .or_else([otherwise]);
        let response = Rejection::NoLease.to_none(connection.txn(txn).await)?;
        let response = response.ok_or_else(gone)?;
        let read = reads_of(&response).pop().ok_or_else(missing_read)?;
        Ok((response.succeeded() && reads_queue, read))
    }

    /// Interprets a read of the newest entries, of which ours is the first.
    fn ahead_in_newest(&self, read: &GetResponse) -> Ahead {
        let (newest, older) = (read.kvs(), &read.kvs()[1..]);
        if read.more() {
            for entry in newest.iter().take(2) {
                self.queue.note(EntryId::of(entry));
            }
        } else if !older.is_empty() {
            self.queue.note_front(newest.iter().rev().map(EntryId::of));
        }
        self.describe(older.first(), older.last().filter(|_| !read.more()))
    }

    /// Refuses the owner without a read. If that entry is gone by now, the watch fires at once.
    fn behind_known_entry(&self, own: EntryId) -> Option<Ahead> {
        let nearest = self.queue.ahead_of(&own, 1).0.pop();
        self.queue.note(own);
        let EntryId { position, name } = nearest?;
        let older = Older {
            name: name.to_vec(),
            seen_at: Some(position),
        };
        Some(Ahead {
            older: Some(older),
            ..Ahead::default()
        })
    }

    /// Reads the front of the queue, for this entry and for the client's later waiters.
    async fn ahead_in_front(&self, own: &EntryId) -> Result<Ahead, StoreError> {
        let newest = self
            .queue
            .newest()
            .unwrap_or(own.position)
            .max(own.position);
        let front = layout::oldest(FRONT).with_max_create_revision(newest.0);
        let read = (self.queue.prefix.as_bytes().to_vec(), Some(front));
        let reads = self.confirm_and_read(own, vec![read]).await?;
        let front = reads[0].kvs();
        let older = &front[..front.partition_point(|entry| layout::position(entry) < own.position)];
        if older.is_empty() {
            own.find_in(&reads[0]).ok_or_else(gone)?;
        }
        self.queue.note_front(front.iter().map(EntryId::of));
        Ok(self.describe(older.last(), older.first()))
    }

    /// A majority must have confirmed the entry, just after its lease was granted or kept alive.
    fn describe(&self, nearest: Option<&KeyValue>, holder: Option<&KeyValue>) -> Ahead {
        Ahead {
            older: nearest.map(layout::older),
            holder: holder.and_then(|entry| layout::holder(&self.queue.prefix, entry)),
            confirmed: Some(self.ttl()),
        }
    }

    /// Keeps the lease alive, makes the reads, and checks that the entry is still there.
    async fn confirm_and_read(
        &self,
        own: &EntryId,
        mut reads: Vec<Read>,
    ) -> Result<Vec<GetResponse>, StoreError> {
        reads.push(own.read());
        let mut answers = self.keep_alive_and_read(reads, None).await?;
        let is_there = answers
            .pop()
            .is_some_and(|read| own.find_in(&read).is_some());
        is_there.then_some(answers).ok_or_else(gone)
    }

    async fn keep_alive_and_read(
        &self,
        reads: Vec<Read>,
        unanswered_for: Option<Duration>,
    ) -> Result<Vec<GetResponse>, StoreError> {
        let read = |connection| {
            self.shared
                .batcher
                .keep_alive_and_read(connection, self.lease_id, reads)
        };
        let answers = self.shared.failover.run(unanswered_for, read).await?;
        answers.ok_or_else(gone)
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
        }
        Ok(moved)
    }

    fn is_at(&self, own: Position) -> Compare {
        Compare::create_revision(&*self.name, CompareOp::Equal, own.0)
    }

    fn ttl(&self) -> Duration {
        *self.granted_ttl.get().unwrap_or(&self.asked_ttl)
    }

    fn id(&self, position: Position) -> EntryId {
        let name = self.name.clone();
        EntryId { position, name }
    }
}

fn gone() -> StoreError {
    StoreError::new(
        Failure::Void,
        "our key in the lock's queue expired or was deleted",
    )
}
