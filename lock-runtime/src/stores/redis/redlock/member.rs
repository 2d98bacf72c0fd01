//! One node of a Redlock group, and bringing it up to date after it has been away.
//!
//! A node with persistence comes back with locks whose releases it missed. A node without comes
//! back with none. Either way a rolling restart would soon leave no majority that agrees.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::contract::{Failure, Owner, StoreError};
use crate::stores::redis::router::Router;
use crate::stores::redis::script::{Action, Op, Outcome};

/// The most releases that are kept for one node.
const BACKLOG: usize = 16_384;
const BATCH: usize = 256;
/// The pause between two attempts to reach a node that is away.
const PAUSE: Duration = Duration::from_millis(100);

/// The owners of this client that hold a lock, or are confirming one.
pub(super) type HoldingOwners = Arc<Mutex<HashSet<Owner>>>;

pub(super) struct Member {
    pub router: Router,
    holders: HoldingOwners,
    /// The releases that the node has not confirmed: a request of each owner's, and until when
    /// `min_hold` keeps its lock. The engine does not repeat them, since it stops once a majority has
    /// a release.
    missed: Mutex<BTreeMap<Owner, (Op, Instant)>>,
    has_missed: Notify,
}

impl Member {
    pub(super) fn new(router: Router, holders: HoldingOwners) -> Self {
        Self {
            router,
            holders,
            missed: Mutex::default(),
            has_missed: Notify::new(),
        }
    }

    /// Runs the requests, and remembers the releases that the node still needs.
    pub(super) async fn run(&self, ops: &[Op]) -> Vec<Result<Outcome, StoreError>> {
        let scripts_missed = self.router.scripts_missed();
        let outcomes = self.router.run_all(ops).await;
        let was_sent_again = self.router.scripts_missed() != scripts_missed;
        let is_released = |op: &Op| !self.holders.lock().contains(&op.owner);
        for (op, outcome) in ops.iter().zip(&outcomes) {
            match op.action {
                Action::Release { keep } if is_worth_repeating(outcome) => {
                    self.note_missed(op, keep);
                }
                // The next two put the lock on the node. If the owner's release has reached the node
                // before them, it must be sent again. A release can overtake a confirmation only if
                // that had to be repeated with its script's source.
                Action::Restore { lease: Some(_), .. } if is_released(op) => {
                    self.note_missed(op, None);
                }
                Action::Confirm(_) if was_sent_again && is_released(op) => {
                    self.note_missed(op, None);
                }
                _ => {}
            }
        }
        outcomes
    }

    /// Whenever the node has been away, waits for it and sends it the releases that it missed. Then it
    /// has every holder renew, which restores the locks that the node has lost.
    pub(super) async fn tend(self: Arc<Self>, mut interruptions: watch::Receiver<()>) {
        loop {
            let was_interrupted = tokio::select! {
                Ok(()) = interruptions.changed() => true,
                () = self.has_missed.notified() => false,
            };
            while !(self.router.takes_writes().await && self.deliver_missed().await) {
                sleep(PAUSE).await;
            }
            let was_interrupted_since = interruptions.borrow_and_update().has_changed();
            if was_interrupted || was_interrupted_since {
                for owner in self.holders.lock().iter() {
                    self.router.context.wake(*owner);
                }
            }
            sleep(PAUSE).await;
        }
    }

    /// When there are too many, those of the newest owners go: their locks were granted while the
    /// node was away, so it never had them.
    fn note_missed(&self, op: &Op, keep: Option<Duration>) {
        let kept_until = Instant::now() + keep.unwrap_or_default();
        let mut releases = self.missed.lock();
        let entry = releases.entry(op.owner);
        let (noted, until) = entry.or_insert_with(|| (op.clone(), kept_until));
        // After a downgrade the node has the owner as a writer or as a reader. A reader's release
        // removes either, and a writer's does not.
        if !op.mode.is_exclusive() {
            noted.mode = op.mode;
        }
        *until = kept_until.max(*until);
        if releases.len() > BACKLOG {
            releases.pop_last();
        }
        self.has_missed.notify_one();
    }

    /// Says whether the node has them all now.
    async fn deliver_missed(&self) -> bool {
        loop {
            let batch = self.oldest_missed();
            if batch.is_empty() {
                return true;
            }
            let outcomes = self.router.run_all(&batch).await;
            for (op, outcome) in batch.iter().zip(&outcomes) {
                if !is_worth_repeating(outcome) {
                    self.missed.lock().remove(&op.owner);
                }
            }
            if outcomes.iter().any(is_worth_repeating) {
                return false;
            }
        }
    }

    fn oldest_missed(&self) -> Vec<Op> {
        let now = Instant::now();
        let release = |(op, kept_until): &(Op, Instant)| {
            let keep = (*kept_until > now).then(|| *kept_until - now);
            op.clone().then(Action::Release { keep })
        };
        let releases = self.missed.lock();
        releases.values().take(BATCH).map(release).collect()
    }
}

fn is_worth_repeating(outcome: &Result<Outcome, StoreError>) -> bool {
    matches!(outcome, Err(error) if error.failure != Failure::Config)
}
