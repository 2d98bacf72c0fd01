//! The two votes of an acquire.
//!
//! The first reserves the lock, and each node offers a token. The second takes it with the highest
//! offer, and writes that to the counters of a majority. Any later majority shares a node with this
//! one, so its tokens are higher whatever the nodes' clocks say.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::RedlockStore;
use super::quorum::AwaitRest;
use super::votes::{Votes, is_done, is_taken};
use crate::contract::{Acquire, Acquired, Calls, Failure, Grant, Owner, StoreError};
use crate::key::Key;
use crate::stores::redis::script::{Action, Op, Outcome};

/// How often a caller that won't wait tries again after a split vote. Such callers have no places
/// to decide between them, so without this three of them could each reserve one node of three, and
/// all be refused a free lock.
const TRIES_WITHOUT_QUEUE: u32 = 8;

/// The token of a vote that a majority has reserved the lock for.
fn highest_offer(votes: &Votes) -> Option<u64> {
    let won = votes.have_majority(|outcome| offer(outcome).is_some());
    votes.outcomes().filter_map(offer).max().filter(|_| won)
}

/// A grant covers no token beyond 53 bits.
fn grant(request: &Acquire, token: u64) -> Grant {
    let left = u32::try_from((1_u64 << 53).saturating_sub(token));
    Grant {
        token,
        tokens: request.tokens.min(left.unwrap_or(u32::MAX)),
        lease: request.lease,
    }
}

fn offer(outcome: &Outcome) -> Option<u64> {
    match outcome {
        Outcome::Reserved { offer, .. } => Some(*offer),
        _ => None,
    }
}

/// Whether a vote failed only on rivals' reservations, which they may be withdrawing too.
fn is_split(votes: &Votes) -> bool {
    let is_rival = |outcome: &Outcome| {
        outcome
            .taken()
            .is_some_and(|rival| rival.reserved_for.is_some())
    };
    let is_held = |outcome: &Outcome| is_taken(outcome) && !is_rival(outcome);
    votes.outcomes().any(is_rival) && !votes.outcomes().any(is_held)
}

impl RedlockStore {
    pub(super) async fn acquire(&self, acquires: &Calls<Acquire>) {
        let mut open: Vec<_> = (0..acquires.len()).collect();
        for tries in 1..=TRIES_WITHOUT_QUEUE {
            let began = Instant::now();
            let may_retry = tries < TRIES_WITHOUT_QUEUE;
            open = self.try_once(acquires, &open, may_retry).await;
            if open.is_empty() {
                return;
            }
            let longest = (began.elapsed() + Duration::from_millis(2)) * 2 * tries;
            let longest = longest.min(Duration::from_millis(250));
            sleep(longest.mul_f64(fastrand::f64())).await;
        }
    }

    /// Answers the `open` requests, and returns those that are worth another try instead.
    async fn try_once(
        &self,
        acquires: &Calls<Acquire>,
        open: &[usize],
        may_retry: bool,
    ) -> Vec<usize> {
        let reserve = |index: &usize| {
            let request @ Acquire { owner, queue, .. } = &acquires[*index];
            let (queue, ticket) = (*queue, self.tickets.lock().get(owner).copied());
            Op::from(request).then(Action::Reserve { queue, ticket })
        };
        let sent = Instant::now();
        let decided =
            |votes: &Votes| highest_offer(votes).is_some() || votes.rule_out_majority(is_taken);
        let round = self
            .quorum
            .vote(open.iter().map(reserve).collect(), AwaitRest::Briefly);
        let ballots = round.until(|ballots| ballots.iter().all(decided)).await;

        let (mut won, mut split, mut refused, mut undone) = (vec![], vec![], vec![], vec![]);
        for (&index, votes) in open.iter().zip(&ballots) {
            let Acquire { owner, queue, .. } = acquires[index];
            if let Some(token) = highest_offer(votes) {
                self.waiters.granted(&acquires[index], sent);
                won.push((index, grant(&acquires[index], token)));
                continue;
            }
            // If no node has answered, no release may follow to remove the owner again.
            if votes.outcomes().next().is_some() {
                let taken_locks = votes.outcomes().filter_map(Outcome::taken);
                self.waiters.refused(&acquires[index], sent, taken_locks);
            }
            let ticket = queue.then(|| self.ticket(owner, votes)).flatten();
            undone.push(Op::from(&acquires[index]).then(Action::Withdraw { queue, ticket }));
            if may_retry && !queue && is_split(votes) {
                split.push(index);
            } else {
                refused.push((index, self.refusal(&acquires[index].key, votes)));
            }
        }
        // The withdrawals are sent even though nobody waits for their answers.
        drop(self.quorum.vote(undone, AwaitRest::Briefly));
        acquires.answer(refused);
        self.confirm(acquires, &won).await;
        split
    }

    /// `won` has each grant with the index of its request.
    async fn confirm(&self, acquires: &Calls<Acquire>, won: &[(usize, Grant)]) {
        let confirm = |&(index, grant): &(usize, Grant)| {
            let owner = acquires[index].owner;
            self.tickets.lock().remove(&owner);
            self.quorum.holders.lock().insert(owner);
            let last_token = grant.token + u64::from(grant.tokens) - 1;
            let highest = &self.quorum.last_token;
            highest.fetch_max(last_token, Ordering::Relaxed);
            Op::from(&acquires[index]).then(Action::Confirm(grant))
        };
        let answer = |position: usize, votes: &Votes| {
            let (index, grant) = won[position];
            if !votes.have_majority(is_done) {
                let error = StoreError::new(Failure::Void, votes.failure().to_string());
                return (index, Err(error));
            }
            (index, Ok(Acquired::Granted(grant)))
        };
        let mut round = self
            .quorum
            .vote(won.iter().map(confirm).collect(), AwaitRest::UntilAnswered);
        round.answer(acquires, answer).await;
        self.quorum.restore_after(round);
    }

    /// An owner's ticket is the median of the nodes' times at its first attempt.
    fn ticket(&self, owner: Owner, votes: &Votes) -> Option<u64> {
        let time = |outcome: &Outcome| match outcome {
            Outcome::Reserved { server_time, .. } => Some(*server_time),
            other => other.taken().map(|taken| taken.server_time),
        };
        let mut times: Vec<_> = votes.outcomes().filter_map(time).collect();
        times.sort_unstable();
        let median = *times.get(times.len() / 2)?;
        Some(*self.tickets.lock().entry(owner).or_insert(median))
    }

    fn refusal(&self, key: &Key, votes: &Votes) -> Result<Acquired, StoreError> {
        let is_granted = |outcome: &Outcome| matches!(outcome, Outcome::Granted { .. });
        if votes.outcomes().any(is_granted) {
            let message = "an earlier vote was cut short";
            return Err(StoreError::new(Failure::Void, message));
        }
        let taken_locks = votes.outcomes().filter_map(Outcome::taken);
        let soonest = taken_locks.min_by_key(|taken| (taken.holders.is_empty(), taken.lease_left));
        let heard = self
            .quorum
            .routers()
            .filter(|router| router.receives_wakeups());
        let pushed = heard.count() > self.quorum.nodes.len() / 2;
        let poll = self.waiters.poll_within(key, pushed);
        match soonest.filter(|_| votes.majority_answered() || votes.rule_out_majority(is_taken)) {
            Some(taken) => Ok(Acquired::Taken(taken.refusal(pushed, poll))),
            None => Err(votes.failure()),
        }
    }
}
