//! Keeping leases alive and then reading keys, for many entries in a few requests.
//!
//! A renewal and a waiter's poll both have this form. Those that begin together, as the engine
//! sends them, share their streams of keep-alives and one transaction.

use std::mem;
use std::sync::Arc;

use etcd_client::GetResponse;
use futures_util::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::link::{Link, MOST_READS, Read};
use crate::contract::{Failure, StoreError};

/// etcd answers one stream's keep-alives in turn, and a follower asks the leader about each. So a
/// longer stream would be slow where the members are far apart.
const LEASES_PER_STREAM: usize = 16;

/// The reads' answers, or `None` if the lease is gone.
type Answer = Result<Option<Vec<GetResponse>>, StoreError>;

struct Job {
    lease: i64,
    reads: Vec<Read>,
    answer: oneshot::Sender<Answer>,
}

/// The jobs on one link that have not been sent yet.
#[derive(Default)]
pub(super) struct Gathered(Mutex<Vec<Job>>);

/// Starts a lease afresh, and then makes reads that a majority confirms.
pub(super) async fn keep_alive_and_read(link: Arc<Link>, lease: i64, reads: Vec<Read>) -> Answer {
    let (answer, answered) = oneshot::channel();
    let job = Job {
        lease,
        reads,
        answer,
    };
    {
        let mut gathered = link.gathered.0.lock();
        gathered.push(job);
        if gathered.len() == 1 {
            // It runs after the present task, which may add more jobs first.
            tokio::spawn(send_gathered(link.clone()));
        }
    }
    let stopped = || StoreError::new(Failure::Unknown, "a request to etcd was stopped");
    answered.await.unwrap_or_else(|_| Err(stopped()))
}

async fn send_gathered(link: Arc<Link>) {
    let jobs = mem::take(&mut *link.gathered.0.lock());
    let (mut batches, mut room) = (Vec::<Vec<Job>>::new(), 0);
    for job in jobs {
        if job.reads.len() > room {
            batches.push(Vec::new());
            room = MOST_READS;
        }
        room = room.saturating_sub(job.reads.len());
        batches.last_mut().expect("each job has a read").push(job);
    }
    join_all(batches.into_iter().map(|jobs| send(&link, jobs))).await;
}

/// Answers the jobs. It stops once all their callers have given up, so nothing outlasts a time-out.
async fn send(link: &Link, mut jobs: Vec<Job>) {
    let leases: Vec<_> = jobs.iter().map(|job| job.lease).collect();
    let reads: Vec<_> = jobs.iter().flat_map(|job| job.reads.clone()).collect();
    let abandoned = async {
        for job in &mut jobs {
            job.answer.closed().await;
        }
    };
    let outcome = tokio::select! {
        outcome = in_one_term(link, &leases, &reads) => outcome,
        () = abandoned => return,
    };
    let mut outcome = outcome.map(|(alive, reads)| (alive, reads.into_iter()));
    for job in jobs {
        let answer = outcome.as_mut().map(|(alive, reads)| {
            let own = reads.take(job.reads.len()).collect();
            alive.contains(&job.lease).then_some(own)
        });
        let _ = job.answer.send(answer.map_err(|error| error.clone()));
    }
}

/// Gives the leases that are alive, and the answers to the reads.
///
/// A leader answers a keep-alive without asking the others, even when it has been replaced. So a
/// keep-alive counts only between two reads that a majority confirms in the same Raft term.
async fn in_one_term(
    link: &Link,
    leases: &[i64],
    reads: &[Read],
) -> Result<(Vec<i64>, Vec<GetResponse>), StoreError> {
    loop {
        let term = link.term();
        let streams = leases.chunks(LEASES_PER_STREAM);
        let alive = try_join_all(streams.map(|leases| link.keep_alive(leases))).await?;
        let answers = link.get_all(reads).await?;
        if link.term() == term {
            return Ok((alive.concat(), answers));
        }
    }
}
