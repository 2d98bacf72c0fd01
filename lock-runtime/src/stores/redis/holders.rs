//! Telling a client's holders when their server has changed.
//!
//! A lock with a ttl of 30 s is renewed every 10 s, and its holder would learn no sooner that a restart
//! or a fail-over has dropped it. So a client surveys each server on which it holds a lock twice a
//! second. When a survey finds another server than before, every holder renews at once.

use std::collections::BTreeSet;
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{MissedTickBehavior, interval};

use super::node::Node;
use super::router::Router;
use crate::contract::{Context, Owner};

const TICK: Duration = Duration::from_millis(250);
/// A server is surveyed once its last survey is this old, which is at every second tick.
const SURVEY_AFTER: Duration = Duration::from_millis(400);
/// A connection that owes a survey's answer is replaced once it has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_millis(900);

/// This client's owners that have been granted a lock, and have not released it.
#[derive(Default)]
pub(super) struct Holders {
    /// Each with the slot of its key, which is 0 unless the store is a cluster.
    owners: Mutex<BTreeSet<(u16, Owner)>>,
    alarms: AtomicU64,
}

impl Holders {
    pub(super) fn add(&self, slot: u16, owner: Owner) {
        self.owners.lock().insert((slot, owner));
    }

    pub(super) fn remove(&self, slot: u16, owner: Owner) {
        self.owners.lock().remove(&(slot, owner));
    }

    pub(super) fn renew_all(&self, context: &Context) {
        self.alarms.fetch_add(1, Ordering::Relaxed);
        for (_, owner) in self.owners.lock().iter() {
            context.wake(*owner);
        }
    }

    /// How many times [`renew_all`](Self::renew_all) has run. If that changes while an acquire is in
    /// flight, its owner was not yet a holder to be woken, and needs a renewal of its own.
    pub(super) fn alarms(&self) -> u64 {
        self.alarms.load(Ordering::Relaxed)
    }

    /// The slots that have a holder.
    fn slots(&self) -> impl Iterator<Item = u16> {
        let first_from = |slot: u16| Some(self.owners.lock().range((slot, Owner(0))..).next()?.0);
        iter::successors(first_from(0), move |slot| first_from(slot + 1))
    }
}

/// Surveys the primaries on which the client holds locks, for as long as the store lives.
pub(super) async fn watch_servers(router: Arc<Router>) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut surveys = FuturesUnordered::new();
    let survey = async |node| router.survey(&node, SURVEY_AFTER).await;
    loop {
        tokio::select! {
            // An answer that has come counts before a silence is judged.
            biased;
            Some(outcome) = surveys.next() => if Result::is_err(&outcome) {
                router.topology.recheck();
            },
            _ = ticks.tick() => for node in nodes_in_use(&router) {
                let is_due = if node.surveys.is_under_way() {
                    router.topology.recheck();
                    node.discard_all_if_silent(LONGEST_SILENCE)
                } else {
                    !node.is_surveyed_within(SURVEY_AFTER)
                };
                if is_due {
                    surveys.push(survey(node));
                }
            },
        }
    }
}

fn nodes_in_use(router: &Router) -> Vec<Arc<Node>> {
    let mut nodes: Vec<Arc<Node>> = Vec::new();
    for slot in router.holders.slots() {
        match router.topology.primary(slot) {
            Ok(node) if nodes.iter().rev().any(|seen| Arc::ptr_eq(seen, &node)) => {}
            Ok(node) => nodes.push(node),
            Err(_) => router.topology.recheck(),
        }
    }
    nodes
}
