//! Sending the same requests to every node.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::member::{HoldingOwners, Member};
use super::votes::Votes;
use crate::contract::{Calls, Failure, Request, StoreError};
use crate::stores::redis::health::{ServerInfo, warn_of_risks};
use crate::stores::redis::router::Router;
use crate::stores::redis::script::{Op, Outcome};

/// How long the other nodes get once a majority has answered, where a decision can do without them.
const GRACE_PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) struct Quorum {
    pub nodes: Arc<[Arc<Member>]>,
    pub holders: HoldingOwners,
    /// The highest token that this client has asked the nodes to confirm.
    pub last_token: Arc<AtomicU64>,
}

/// How long to wait for the other nodes, if the first majority to answer does not decide a vote.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AwaitRest {
    /// For [`GRACE_PERIOD`], plus as long again as the majority took.
    Briefly,
    /// Until each has answered or failed.
    UntilAnswered,
}

/// One node's answers to all the requests of a round.
type NodeAnswers = (usize, Vec<Result<Outcome, StoreError>>);

/// Requests that are on their way to every node. Each node gets them even if this is dropped.
pub(super) struct Round {
    pub ops: Arc<[Op]>,
    pub ballots: Vec<Votes>,
    answers: mpsc::UnboundedReceiver<NodeAnswers>,
    await_rest: AwaitRest,
    began: Instant,
}

impl Round {
    /// Counts answers until `is_decided` says so, or no more are worth waiting for.
    pub(super) async fn until(mut self, is_decided: impl FnMut(&[Votes]) -> bool) -> Vec<Votes> {
        self.count_until(is_decided).await;
        self.ballots
    }

    /// Counts one more node's answers, and says which node it was. It is safe to cancel.
    pub(super) async fn count_next(&mut self) -> Option<usize> {
        let (node, outcomes) = self.answers.recv().await?;
        for (votes, vote) in self.ballots.iter_mut().zip(outcomes) {
            votes.record(node, vote);
        }
        Some(node)
    }

    async fn count_until(&mut self, mut is_decided: impl FnMut(&[Votes]) -> bool) {
        let mut cutoff = None;
        while !is_decided(&self.ballots) {
            let next = match cutoff {
                Some(cutoff) => timeout_at(cutoff, self.count_next()).await.ok().flatten(),
                None => self.count_next().await,
            };
            if next.is_none() {
                break;
            }
            let can_end = |votes: &Votes| {
                votes.majority_failed()
                    || (self.await_rest == AwaitRest::Briefly && votes.majority_answered())
            };
            if cutoff.is_none() && self.ballots.iter().all(can_end) {
                cutoff = Some(Instant::now() + self.began.elapsed() + GRACE_PERIOD);
            }
        }
    }

    /// Answers each request once its votes are settled, so that an undecided one delays no other.
    /// `judge` gives the index in `calls`, and the answer, for a position in the round.
    pub(super) async fn answer<R: Request>(
        &mut self,
        calls: &Calls<R>,
        judge: impl Fn(usize, &Votes) -> (usize, Result<R::Answer, StoreError>),
    ) {
        let answer = |ballots: &[Votes], settled: bool| {
            let due = ballots
                .iter()
                .enumerate()
                .filter(|(_, votes)| votes.are_settled() == settled);
            calls.answer(due.map(|(position, votes)| judge(position, votes)));
        };
        let all_settled = |ballots: &[Votes]| {
            answer(ballots, true);
            ballots.iter().all(Votes::are_settled)
        };
        self.count_until(all_settled).await;
        answer(&self.ballots, false);
    }
}

impl Quorum {
    pub(super) fn routers(&self) -> impl Iterator<Item = &Router> {
        self.nodes.iter().map(|node| &node.router)
    }

    /// Sends the requests to all nodes at once. They reach a node in the order of these calls.
    pub(super) fn vote(&self, ops: Vec<Op>, await_rest: AwaitRest) -> Round {
        let ballots = vec![Votes::new(self.nodes.len()); ops.len()];
        let (answer, answers) = mpsc::unbounded_channel();
        let ops: Arc<[Op]> = ops.into();
        for (index, node) in self.nodes.iter().enumerate().filter(|_| !ops.is_empty()) {
            let (node, ops, answer) = (node.clone(), ops.clone(), answer.clone());
            tokio::spawn(async move {
                let _ = answer.send((index, node.run(&ops).await));
            });
        }
        let began = Instant::now();
        Round {
            ops,
            ballots,
            answers,
            await_rest,
            began,
        }
    }

    /// Checks that a majority of the nodes works, that none is set up wrongly, and that no two are
    /// one server.
    pub(super) async fn check(&self) -> Result<(), StoreError> {
        let mut checks: FuturesUnordered<_> =
            self.routers().map(|router| router.check(0)).collect();
        let mut results = Vec::new();
        let has_majority = |results: &[Result<ServerInfo, _>]| {
            results.iter().flatten().count() > self.nodes.len() / 2
        };
        while !has_majority(&results)
            && let Some(result) = checks.next().await
        {
            results.push(result);
        }
        let late: Vec<_> = checks.take_until(sleep(4 * GRACE_PERIOD)).collect().await;
        results.extend(late);
        let servers: Vec<_> = results.iter().flatten().collect();

        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        if let Some(error) = errors.clone().find(|error| error.needs_mending()) {
            return Err(error.clone());
        }
        let mut seen = HashSet::new();
        let mut ids = servers.iter().filter_map(|server| server.run_id());
        if !ids.all(|id| seen.insert(id)) {
            return Err(StoreError::config(
                "two of the Redlock hosts are the same server; each must be independent",
            ));
        }
        if let Some(error) = errors.next().filter(|_| !has_majority(&results)) {
            let message = format!("no majority of the Redlock nodes can be reached: {error}");
            return Err(StoreError::new(Failure::NotApplied, message));
        }
        // No replica of a node is ever promoted.
        warn_of_risks(&servers, u16::MAX);
        Ok(())
    }
}
