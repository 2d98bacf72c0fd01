//! `?replicas=N`: script calls that count only once replicas have them.
//!
//! `WAIT` blocks its connection, and covers only that connection's writes. So these calls have a
//! connection of their own, on which all that have queued up share one `WAIT`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::{Cmd, Value};
use tokio::sync::{mpsc, oneshot};

use super::link::Link;
use super::role::Role;
use crate::connect::task::Task;
use crate::contract::{Failure, StoreError};

/// A script's reply, and whether the replicas have its writes.
pub(super) struct Reply {
    pub value: Value,
    pub confirmed: Result<(), StoreError>,
}

struct Job {
    /// The last of them calls the script.
    commands: Vec<Cmd>,
    reply: oneshot::Sender<Result<Reply, StoreError>>,
}

enum Command {
    Run(Job),
    /// The round in flight is on a dead connection, so the next one must not wait for it.
    StopWaiting,
}

pub(super) struct Confirmer {
    link: Arc<Link>,
    inbox: mpsc::UnboundedSender<Command>,
    _task: Task,
}

impl Confirmer {
    pub(super) fn start(link: Link, replicas: u16, limit: Duration) -> Self {
        let link = Arc::new(link);
        let (inbox, received) = mpsc::unbounded_channel();
        // A grant may have to wait for the round in flight and then for its own. Both must fit
        // into the limit, with room to spare.
        let wait_limit = (limit / 4).clamp(Duration::from_millis(1), Duration::from_secs(1));
        let rounds = Rounds {
            link: link.clone(),
            replicas,
            wait_limit,
        };
        let _task = Task::spawn(rounds.serve(received));
        Self { link, inbox, _task }
    }

    pub(super) async fn run(&self, commands: Vec<Cmd>) -> Result<Reply, StoreError> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.inbox.send(Command::Run(Job { commands, reply }));
        let stopped = |_| {
            Err(StoreError::new(
                Failure::Unknown,
                "the replicas' reply was incomplete",
            ))
        };
        outcome.await.unwrap_or_else(stopped)
    }

    /// As [`Link::discard_if_silent`].
    pub(super) fn discard_if_silent(&self, period: Duration) -> bool {
        let is_discarded = self.link.discard_if_silent(period);
        if is_discarded {
            let _ = self.inbox.send(Command::StopWaiting);
        }
        is_discarded
    }
}

struct Rounds {
    link: Arc<Link>,
    replicas: u16,
    wait_limit: Duration,
}

impl Rounds {
    async fn serve(self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut rounds = FuturesUnordered::new();
        let (mut queued, mut last_round, mut awaited) = (Vec::new(), 0u64, None);
        loop {
            tokio::select! {
                biased;
                Some(command) = inbox.recv() => match command {
                    Command::Run(job) => queued.push(job),
                    Command::StopWaiting => awaited = None,
                },
                Some(ended) = rounds.next() => drop(awaited.take_if(|round| *round == ended)),
                else => return,
            }
            if awaited.is_none() && inbox.is_empty() && !queued.is_empty() {
                last_round += 1;
                awaited = Some(last_round);
                rounds.push(self.round(last_round, std::mem::take(&mut queued)));
            }
        }
    }

    async fn round(&self, number: u64, mut jobs: Vec<Job>) -> u64 {
        jobs.retain(|job| !job.reply.is_closed());
        let (mut all, mut callers) = (Vec::new(), Vec::with_capacity(jobs.len()));
        for Job { commands, reply } in jobs {
            all.extend(commands);
            callers.push((all.len() - 1, reply));
        }
        let wait = (self.replicas, self.wait_limit.as_millis());
        all.push(redis::cmd("WAIT").arg(wait).take());

        let replies = self.link.send(&all, Role::Any).await;
        let reply_at = |index: usize| {
            let replies = replies.as_ref().map_err(StoreError::clone)?;
            Ok(Reply {
                value: replies[index].clone(),
                confirmed: self.check_count(&replies[all.len() - 1]),
            })
        };
        for (index, caller) in callers {
            let _ = caller.send(reply_at(index));
        }
        number
    }

    fn check_count(&self, reply: &Value) -> Result<(), StoreError> {
        let have: u64 = self.link.read(reply.clone())?;
        if have >= self.replicas.into() {
            return Ok(());
        }
        let (server, need, wait_limit) = (self.link.target(), self.replicas, self.wait_limit);
        let message = format!(
            "only {have} of {need} replicas of Redis at {server} confirmed within {wait_limit:.1?}"
        );
        Err(StoreError::new(Failure::Unknown, message))
    }
}
