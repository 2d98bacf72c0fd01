//! Keeping leases alive and then reading keys, for many entries in a few requests.
//!
//! A renewal and a waiter's poll both have this form. Those that begin together, as the engine
//! sends them, share their streams of keep-alives and one transaction.

use std::sync::Arc;
use std::{iter, mem};

use etcd_client::KeyValue;
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::connection::{Connection, MOST_READS};
use crate::contract::{Failure, StoreError};
use crate::stores::queue::gone;

/// etcd answers one stream's keep-alives in turn, and a follower asks the leader about each. So a
/// longer stream would be slow where the members are far apart.
const LEASES_PER_STREAM: usize = 16;

/// The reads' answers. It is a failure if the lease is gone.
type Answer = Result<Vec<Option<KeyValue>>, StoreError>;

struct Job {
    connection: Arc<Connection>,
    lease: i64,
    /// The etcd keys to read.
    reads: Vec<Vec<u8>>,
    answer: oneshot::Sender<Answer>,
}

/// The jobs that have not been sent yet.
#[derive(Default)]
pub(super) struct Batcher(Mutex<Vec<Job>>);

impl Batcher {
    /// Starts a lease afresh, and then makes reads that a majority confirms.
    pub(super) async fn keep_alive_and_read(
        self: &Arc<Self>,
        connection: Arc<Connection>,
        lease: i64,
        reads: Vec<Vec<u8>>,
    ) -> Answer {
        let (answer, answered) = oneshot::channel();
        self.add(Job {
            connection,
            lease,
            reads,
            answer,
        });
        let stopped = || StoreError::new(Failure::Unknown, "a request to etcd was stopped");
        answered.await.unwrap_or_else(|_| Err(stopped()))
    }

    fn add(self: &Arc<Self>, job: Job) {
        let mut jobs = self.0.lock();
        jobs.push(job);
        if jobs.len() == 1 {
            // It runs after the present task, which may add more jobs first.
            tokio::spawn(self.clone().send_all());
        }
    }

    async fn send_all(self: Arc<Self>) {
        let mut jobs = mem::take(&mut *self.0.lock()).into_iter().peekable();
        while let Some(first) = jobs.next() {
            let (connection, mut reads) = (first.connection.clone(), first.reads.len());
            let mut fits = |job: &Job| {
                reads += job.reads.len();
                reads <= MOST_READS && Arc::ptr_eq(&job.connection, &connection)
            };
            let rest = iter::from_fn(|| jobs.next_if(&mut fits));
            let batch = iter::once(first).chain(rest).collect();
            tokio::spawn(send(connection, batch));
        }
    }
}

/// Answers the jobs. It stops once all their callers have given up, so nothing outlasts a time-out.
async fn send(connection: Arc<Connection>, mut jobs: Vec<Job>) {
    let leases: Vec<_> = jobs.iter().map(|job| job.lease).collect();
    let reads: Vec<_> = jobs.iter().flat_map(|job| job.reads.clone()).collect();
    let abandoned = async {
        for job in &mut jobs {
            job.answer.closed().await;
        }
    };
    let outcome = tokio::select! {
        outcome = in_one_term(&connection, &leases, &reads) => outcome,
        () = abandoned => return,
    };
    let mut outcome = outcome.map(|(alive, reads)| (alive, reads.into_iter()));
    for job in jobs {
        let answer = match &mut outcome {
            Ok((alive, reads)) => {
                let own = reads.take(job.reads.len()).collect();
                alive.contains(&job.lease).then_some(own).ok_or_else(gone)
            }
            Err(error) => Err(error.clone()),
        };
        let _ = job.answer.send(answer);
    }
}

/// Gives the leases that are alive, and the answers to the reads.
///
/// A leader answers a keep-alive without asking the others, even when it has been replaced. So a
/// keep-alive counts only between two reads that a majority confirms in the same Raft term.
async fn in_one_term(
    connection: &Connection,
    leases: &[i64],
    reads: &[Vec<u8>],
) -> Result<(Vec<i64>, Vec<Option<KeyValue>>), StoreError> {
    loop {
        let term = connection.term();
        let streams = leases.chunks(LEASES_PER_STREAM);
        let alive = try_join_all(streams.map(|leases| connection.keep_alive(leases))).await?;
        let answers = connection.get_all(reads).await?;
        if connection.term() == term {
            return Ok((alive.concat(), answers));
        }
    }
}
