//! Finding out whether a server's grants can be trusted.
//!
//! A server that has just started, or has just become the primary, may lack locks that are still held.
//! Their holders find that out within about a second (see `holders.rs`). So no client uses a grant
//! until the server has been known for the restart delay. A server that evicts keys may lack such
//! locks at any time, and there the scripts keep records of the holders (see `records.lua`).
//!
//! A survey is one call of `survey.lua`, which asks about both. A grant counts only if its connection
//! has had a recent one.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::Value;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::error;
use super::error_reply::ErrorReply;
use super::node::{Node, Purpose, Survey};
use super::outcomes::Outcomes;
use super::role::Role;
use super::router::Router;
use super::script::{Form, Outcome, SURVEY};
use super::topology::Topology;
use crate::connect::url::Risk;
use crate::contract::{Failure, StoreError};

/// For how long a survey vouches for grants. A server can be demoted and promoted again, or be given
/// another eviction policy, while a connection stays open.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// The id of a server that refuses `INFO`.
const UNKNOWN: &str = "?";

/// How often [`watch_servers`] checks whether a survey is due.
const TICK: Duration = Duration::from_millis(250);
/// A server is surveyed once its last survey is this old, which is at every second tick.
const SURVEY_AFTER: Duration = Duration::from_millis(400);
/// A connection that owes a survey's answer is replaced once it has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_millis(900);

impl Router {
    /// Makes a call. If it may grant and that would need a survey, the survey goes out in the same
    /// round trip, so a client that seldom locks pays no second one.
    pub(super) async fn with_survey<T>(
        &self,
        slot: u16,
        purpose: Purpose,
        call: impl Future<Output = T>,
    ) -> T {
        let survey = async {
            if purpose == Purpose::Grant
                && let Ok(node) = self.topology.primary(slot)
                && !node.surveys.is_polled.load(Ordering::Relaxed)
                && !node.surveys.is_unanswered.load(Ordering::Relaxed)
                && !node.is_surveyed_within(FRESH_FOR)
            {
                // If it fails, `delay_ends` tries again.
                let _ = Box::pin(self.survey(&node, FRESH_FOR)).await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            never = survey => never,
            outcome = call => outcome,
        }
    }

    /// Fails the grants among these outcomes if the node must not make any. If they have come within its
    /// restart delay, it says when that ends.
    pub(super) async fn vet_grants(
        &self,
        node: &Arc<Node>,
        was_recording: bool,
        outcomes: &mut Outcomes,
    ) -> Option<Instant> {
        let is_grant = |outcome: &Result<Outcome, _>| outcome.as_ref().is_ok_and(Outcome::is_grant);
        let is_refusal = |outcome: &Result<_, _>| matches!(outcome, Ok(Outcome::Taken(_)));
        let is_polled = outcomes.iter().all(is_refusal);
        node.surveys.is_polled.store(is_polled, Ordering::Relaxed);
        if !outcomes.iter().any(is_grant) {
            return None;
        }
        let error = match self.delay_ends(node).await {
            Ok(_) if self.is_recording() && !was_recording => {
                let why = "the grant was undone: Redis has just been found to evict keys";
                StoreError::new(Failure::Void, why)
            }
            Ok(end) => return (end > Instant::now()).then_some(end),
            // The grants are in the store, and have to be undone.
            Err(error) => error.after_sending(),
        };
        for outcome in outcomes.iter_mut().filter(|outcome| is_grant(outcome)) {
            *outcome = Err(error.clone());
        }
        None
    }

    /// From when the node's grants may be used. It fails if they must not be.
    pub(super) async fn delay_ends(&self, node: &Arc<Node>) -> Result<Instant, StoreError> {
        if !node.is_surveyed_within(FRESH_FOR) {
            Box::pin(self.survey(node, FRESH_FOR)).await?;
        }
        let last = node.surveys.last.lock();
        let last = last.as_ref().expect("the node has been surveyed");
        last.objection.clone().map_or(Ok(last.delay_ends), Err)
    }

    /// Surveys the node, unless that has been done within `period` by the time that its turn comes.
    pub(super) async fn survey(
        &self,
        node: &Arc<Node>,
        period: Duration,
    ) -> Result<(), StoreError> {
        let _turn = node.surveys.turn.lock().await;
        if node.is_surveyed_within(period) {
            return Ok(());
        }
        let connection = Arc::downgrade(&node.link.connection().await?);
        let last = node.surveys.last.lock().clone();
        let is_replacement = last.is_some() || !node.surveys.is_original.load(Ordering::Relaxed);
        // Without an id, only an unbroken connection shows that the server is still the same.
        let last =
            last.filter(|last| &*last.server_id != UNKNOWN || last.connection.ptr_eq(&connection));
        let known_id = last.as_ref().map_or("", |last| &last.server_id);

        let sent = Instant::now();
        node.surveys.is_unanswered.store(true, Ordering::Relaxed);
        let reply = tokio::select! {
            biased;
            reply = self.ask(node, known_id, is_replacement) => reply?,
            // The next survey must not wait for one that hangs.
            () = node.link.given_up(&connection) => {
                return Err(error::silent(node.link.target(), sent.elapsed(), Failure::NotApplied));
            }
        };
        node.surveys.is_unanswered.store(false, Ordering::Relaxed);
        let (id, age, role, policy, maxmemory): (String, i64, String, String, String) =
            node.link.read(reply)?;
        if role == "slave" {
            return Err(error::replica(node.link.target(), Failure::NotApplied));
        }
        let age = u64::try_from(age).ok().map(Duration::from_millis);
        let unchanged = last.filter(|_| age.is_none());
        let begins_recording = policy != "noeviction" && self.begin_recording();
        if unchanged.is_none() || begins_recording {
            self.holders.renew_all(&self.context);
        }
        let delay = self.precautions.restart_delay;
        let left = delay.saturating_sub(age.unwrap_or_default());
        *node.surveys.last.lock() = Some(Survey {
            server_id: id.into(),
            connection,
            sent,
            delay_ends: unchanged.map_or(Instant::now() + left, |last| last.delay_ends),
            objection: self.objection(node, &policy, &maxmemory),
        });
        Ok(())
    }

    /// Calls the script on this very node, whatever a cluster's redirections say.
    async fn ask(
        &self,
        node: &Arc<Node>,
        known_id: &str,
        is_replacement: bool,
    ) -> Result<Value, StoreError> {
        let mut primaries = self.topology.primaries().into_iter();
        let own_slot =
            primaries.find_map(|(slot, other)| Arc::ptr_eq(node, &other).then_some(slot));
        let mut stamp = match self.topology {
            Topology::Cluster(_) => own_slot.map(|slot| self.names.stamp(Some(slot))),
            _ => Some(self.names.stamp(None)),
        };
        let mut form = Form::Hash;
        loop {
            let mut command = SURVEY.command(form);
            command.arg((stamp.iter().len(), &stamp, known_id, is_replacement));
            command.arg((
                form == Form::Source,
                !self.precautions.restart_delay.is_zero(),
            ));
            let reply = node.link.send(&[command], Role::Primary).await?.remove(0);
            match ErrorReply::in_reply(&reply).map(|refusal| refusal.code) {
                Some("NOSCRIPT") if form == Form::Hash => form = Form::Source,
                Some("MOVED" | "ASK") if stamp.take().is_some() => self.topology.recheck(),
                _ => return Ok(reply),
            }
        }
    }

    /// An `allkeys-*` policy can evict the records too, but only once memory is limited.
    fn objection(&self, node: &Node, policy: &str, maxmemory: &str) -> Option<StoreError> {
        let evicts_any_key = policy.starts_with("allkeys") && maxmemory != "0";
        (evicts_any_key && !self.precautions.accepts_eviction).then(|| {
            StoreError::config(Risk::Eviction.or_accept(&format!(
                "Redis at {} has the eviction policy {}, which can give a held lock to a second \
                 holder: set `maxmemory-policy noeviction` or a `volatile-*` policy",
                node.link.target(),
                policy.escape_debug()
            )))
        })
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
                let is_under_way = node.surveys.turn.try_lock().is_err();
                let is_due = if is_under_way {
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
