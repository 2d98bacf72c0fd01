//! Counting the nodes' answers to one request.

use crate::contract::{Failure, StoreError};
use crate::stores::redis::script::Outcome;

/// The answers to one request, by node.
#[derive(Clone)]
pub(super) struct Votes(Vec<Option<Result<Outcome, StoreError>>>);

pub(super) fn is_done(outcome: &Outcome) -> bool {
    *outcome == Outcome::Done
}

pub(super) fn is_not_owner(outcome: &Outcome) -> bool {
    *outcome == Outcome::NotOwner
}

pub(super) fn is_taken(outcome: &Outcome) -> bool {
    outcome.taken().is_some()
}

impl Votes {
    pub(super) fn new(nodes: usize) -> Self {
        Self(vec![None; nodes])
    }

    pub(super) fn record(&mut self, node: usize, vote: Result<Outcome, StoreError>) {
        self.0[node] = Some(vote);
    }

    /// Whether a majority has done as asked, or so many have refused that no majority can.
    pub(super) fn are_settled(&self) -> bool {
        self.have_majority(is_done) || self.rule_out_majority(|outcome| !is_done(outcome))
    }

    pub(super) fn outcomes(&self) -> impl Iterator<Item = &Outcome> + Clone {
        self.0.iter().flatten().flatten()
    }

    pub(super) fn of(&self, node: usize) -> Option<&Outcome> {
        self.0.get(node)?.as_ref()?.as_ref().ok()
    }

    fn count(&self, kind: impl Fn(&Outcome) -> bool) -> usize {
        self.outcomes().filter(|outcome| kind(outcome)).count()
    }

    /// Whether a majority gave such an outcome.
    pub(super) fn have_majority(&self, kind: impl Fn(&Outcome) -> bool) -> bool {
        self.count(kind) > self.0.len() / 2
    }

    /// Whether so many gave such an outcome that the rest can't be a majority.
    pub(super) fn rule_out_majority(&self, kind: impl Fn(&Outcome) -> bool) -> bool {
        self.0.len() - self.count(kind) <= self.0.len() / 2
    }

    pub(super) fn majority_answered(&self) -> bool {
        self.have_majority(|_| true)
    }

    fn errors(&self) -> impl Iterator<Item = &StoreError> {
        self.0
            .iter()
            .flatten()
            .filter_map(|vote| vote.as_ref().err())
    }

    /// Whether so many nodes have failed that no majority can answer.
    pub(super) fn majority_failed(&self) -> bool {
        self.0.len() - self.errors().count() <= self.0.len() / 2
    }

    /// Why there was no majority.
    pub(super) fn failure(&self) -> StoreError {
        let count = |failure| {
            self.errors()
                .filter(|error| error.failure == failure)
                .count()
        };
        let nodes = self.0.len();
        let failure = if count(Failure::NotApplied) == nodes {
            Failure::NotApplied
        } else if nodes - count(Failure::Config) <= nodes / 2 {
            Failure::Config
        } else {
            Failure::Unknown
        };
        let cause = self
            .errors()
            .next()
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        StoreError::new(
            failure,
            format!("no majority of the {nodes} Redlock nodes agreed{cause}"),
        )
    }
}
