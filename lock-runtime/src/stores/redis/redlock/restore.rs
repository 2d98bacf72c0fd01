//! Putting a lock on the nodes that lack it, once a majority has granted or renewed it.
//!
//! Such a node has lost its data, or has the value of an earlier grant whose release it missed.
//! Tokens rise from grant to grant, so a value that conflicts with a lock that a majority has
//! confirmed, and has a lower token, is over for good. It is therefore safe to replace it, however late the request comes.

use std::sync::atomic::Ordering;

use super::quorum::{Quorum, Round};
use super::votes::{is_done, is_not_owner};
use crate::contract::Grant;
use crate::stores::redis::script::Action;

impl Quorum {
    /// Follows a round of confirmations or renewals to its last answer, in the background.
    pub(super) fn restore_after(&self, mut round: Round) {
        let is_won = |index: &usize| round.ballots[*index].have_majority(is_done);
        let won: Vec<_> = (0..round.ops.len()).filter(is_won).collect();
        if won.is_empty() {
            return;
        }
        for node in 0..self.nodes.len() {
            self.restore_on(node, &round, &won);
        }
        let quorum = self.clone();
        tokio::spawn(async move {
            while let Some(node) = round.count_next().await {
                quorum.restore_on(node, &round, &won);
            }
        });
    }

    fn restore_on(&self, node: usize, round: &Round, won: &[usize]) {
        let lacks = |index: &&usize| round.ballots[**index].of(node).is_some_and(is_not_owner);
        let restore = |index: &usize| {
            let op = &round.ops[*index];
            let (Action::Confirm(Grant { token, lease, .. }) | Action::Renew { token, lease, .. }) =
                op.action
            else {
                return None;
            };
            let action = Action::Restore {
                token,
                lease: self.holders.lock().contains(&op.owner).then_some(lease),
                last_token: self.last_token.load(Ordering::Relaxed),
            };
            Some(op.clone().then(action))
        };
        let ops: Vec<_> = won.iter().filter(lacks).filter_map(restore).collect();
        if !ops.is_empty() {
            let member = self.nodes[node].clone();
            // If this fails, the next renewal tries again.
            tokio::spawn(async move { member.run(&ops).await });
        }
    }
}
