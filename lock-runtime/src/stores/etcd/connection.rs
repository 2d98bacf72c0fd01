//! The connection to one member, and the requests that go over it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use etcd_client::{
    Client, Error, GetOptions, GetResponse, KeyValue, KvClient, LeaseGrantOptions, ResponseHeader,
    Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::auth::Authenticated;
use super::error::{Fault, Rejection};
use super::keep_alive;
use super::silence::{RequestKind, SilenceTimer};
use crate::contract::{Failure, StoreError};
use crate::stores::queue::{History, Position};

/// The most reads to make in one transaction. etcd allows 128 by default.
pub(super) const MOST_READS: usize = 64;

/// A connection to one member.
pub(super) struct Connection {
    auth: Arc<Authenticated>,
    /// Its index among the URL's addresses.
    pub member: usize,
    /// A key that we may read.
    probe: Arc<str>,
    silence: Mutex<SilenceTimer>,
    /// Fails the requests that are in flight.
    abandoned: Notify,
    /// The Raft term of the last read that a majority confirmed. It changes with the leader.
    term: AtomicU64,
    history: Arc<History>,
}

impl Connection {
    pub(super) fn new(
        auth: Arc<Authenticated>,
        member: usize,
        probe: Arc<str>,
        history: Arc<History>,
    ) -> Self {
        Self {
            auth,
            member,
            probe,
            silence: Mutex::default(),
            abandoned: Notify::new(),
            term: AtomicU64::new(0),
            history,
        }
    }

    /// Sends a request, and notes whether the member answered.
    pub(super) async fn call<T, F>(&self, request: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Error>>,
    {
        self.call_as(RequestKind::Other, request).await
    }

    async fn call_as<T, F>(&self, kind: RequestKind, request: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let abandoned = self.abandoned.notified();
        self.silence.lock().asked(kind, Instant::now());
        let outcome = tokio::select! {
            biased;
            // The client crate's futures take kilobytes, and every caller's would hold a copy.
            outcome = Box::pin(self.auth.call(request)) => outcome,
            () = abandoned => {
                let message = "etcd's member stopped answering, or its leader changed";
                return Err(Fault { rejection: None, error: StoreError::new(Failure::Unknown, message) });
            }
        };
        match &outcome {
            Err(Fault {
                rejection: None, ..
            }) => self.silence.lock().fail(),
            _ => self.silence.lock().answered(kind),
        }
        outcome
    }

    /// Makes a lease and gives its length, or `None` if an earlier try made it.
    pub(super) async fn grant_lease(
        &self,
        id: i64,
        ttl: Duration,
    ) -> Result<Option<Duration>, Fault> {
        let seconds = i64::try_from(ttl.as_nanos().div_ceil(1_000_000_000)).unwrap_or(i64::MAX);
        let options = || Some(LeaseGrantOptions::new().with_id(id));
        let granted =
            self.call(|| async { self.client().lease_client().grant(seconds, options()).await });
        let granted = Rejection::LeaseExists.to_none(granted.await)?;
        Ok(granted.map(|lease| Duration::from_secs(lease.ttl().try_into().unwrap_or(0))))
    }

    /// Ends a lease, if it exists, and so deletes its keys.
    pub(super) async fn revoke_lease(&self, id: i64) -> Result<(), Fault> {
        let revoked = self.call(|| async { self.client().lease_client().revoke(id).await });
        Rejection::NoLease.to_none(revoked.await).map(drop)
    }

    /// Starts leases afresh, and gives those that were there.
    pub(super) async fn keep_alive(&self, leases: &[i64]) -> Result<Vec<i64>, Fault> {
        let send = || keep_alive::send(self.auth.channel.clone(), leases).err_into();
        self.call_as(RequestKind::KeepAlive, send).await
    }

    /// A read that a majority confirms.
    pub(super) async fn get(
        &self,
        key: impl Into<Vec<u8>>,
        options: Option<GetOptions>,
    ) -> Result<GetResponse, Fault> {
        let key = key.into();
        let get = || async { self.kv().get(key.clone(), options.clone()).await };
        let response = self.call(get).await?;
        self.note_read(response.header());
        Ok(response)
    }

    /// Reads several keys as a majority confirms, though not always at one revision.
    pub(super) async fn get_all(
        &self,
        names: &[Vec<u8>],
    ) -> Result<Vec<Option<KeyValue>>, StoreError> {
        self.get_each(names, None).await
    }

    /// The same with `options`, which must leave each read one entry at most.
    pub(super) async fn get_each(
        &self,
        names: &[Vec<u8>],
        options: Option<GetOptions>,
    ) -> Result<Vec<Option<KeyValue>>, StoreError> {
        let reads = names
            .chunks(MOST_READS)
            .map(|some| self.get_some(some, &options));
        let answers = try_join_all(reads.collect::<Vec<_>>()).await?;
        Ok(answers.into_iter().flatten().collect())
    }

    async fn get_some(
        &self,
        names: &[Vec<u8>],
        options: &Option<GetOptions>,
    ) -> Result<Vec<Option<KeyValue>>, StoreError> {
        let entry = |mut read: GetResponse| read.take_kvs().pop();
        if names.len() > 1 {
            let reads = names
                .iter()
                .map(|name| TxnOp::get(name.clone(), options.clone()));
            let txn = Txn::new().and_then(reads.collect::<Vec<_>>());
            match self.txn(txn).await {
                Ok(response) => {
                    self.note_read(response.header());
                    let answers: Vec<_> = reads_of(&response).into_iter().map(entry).collect();
                    let is_complete = answers.len() == names.len();
                    return is_complete.then_some(answers).ok_or_else(missing_read);
                }
                // A full etcd 3.4 refuses even a transaction that only reads, but not a single read.
                Err(Fault {
                    rejection: Some(Rejection::Exhausted | Rejection::TooManyOps),
                    ..
                }) => {}
                Err(fault) => return Err(fault.error),
            }
        }
        let reads = names
            .iter()
            .map(|name| self.get(name.clone(), options.clone()).map_ok(entry));
        Ok(try_join_all(reads.collect::<Vec<_>>()).await?)
    }

    pub(super) async fn txn(&self, txn: Txn) -> Result<TxnResponse, Fault> {
        self.call(|| async { self.kv().txn(txn.clone()).await })
            .await
    }

    /// Checks that the member serves. A learner does not, nor does a member without a majority.
    pub(super) async fn probe(&self) -> Result<(), Fault> {
        self.get(&*self.probe, None).await.map(drop)
    }

    pub(super) fn term(&self) -> u64 {
        self.term.load(Ordering::Relaxed)
    }

    fn note_read(&self, header: Option<&ResponseHeader>) {
        let term = header.map_or(0, ResponseHeader::raft_term);
        self.term.store(term, Ordering::Relaxed);
        let revision = header.map_or(0, ResponseHeader::revision);
        self.history.note(Position(revision));
    }

    /// A long queue with a long key can pass tonic's default limit of 4 MB.
    pub(super) fn kv(&self) -> KvClient {
        let client = self.auth.client.kv_client();
        client.max_decoding_message_size(usize::MAX)
    }

    pub(super) fn client(&self) -> &Client {
        &self.auth.client
    }

    /// Whether the connection is worth another request. It is not once a request has failed, or an answer
    /// is overdue by `patience`, until it passes a [`recheck`](Self::recheck).
    pub(super) fn check_health(&self, patience: Duration) -> bool {
        let mut silence = self.silence.lock();
        silence.fail_if_silent(patience, Instant::now());
        !silence.has_failed()
    }

    /// Says whether a connection that had failed works again. Unless it does, and under the same leader,
    /// its requests are abandoned: etcd leaves those that went to a former leader unanswered.
    pub(super) async fn recheck(&self) -> bool {
        let term = self.term();
        let works = self.probe().await.is_ok();
        if !works || self.term() != term {
            self.abandon_requests();
        }
        if works {
            *self.silence.lock() = SilenceTimer::default();
        }
        works
    }

    pub(super) fn abandon_requests(&self) {
        self.abandoned.notify_waiters();
    }
}

/// The answers to the reads in a transaction.
pub(super) fn reads_of(response: &TxnResponse) -> Vec<GetResponse> {
    let read = |answer| match answer {
        TxnOpResponse::Get(read) => Some(read),
        _ => None,
    };
    response
        .op_responses()
        .into_iter()
        .filter_map(read)
        .collect()
}

pub(super) fn missing_read() -> StoreError {
    StoreError::new(
        Failure::Unknown,
        "etcd's answer to a transaction lacks a read",
    )
}
