//! Gets each request to the primary that has its key, in as few script calls as that allows.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::time::Instant;

use super::confirmer::Reply;
use super::dialer::Dialer;
use super::error;
use super::error_reply::ErrorReply;
use super::holders::Holders;
use super::layout::Names;
use super::node::{Node, Purpose};
use super::outcomes::{self, Outcomes};
use super::script::{self, Action, Form, KeyScope, Op, Outcome};
use super::settings::{Precautions, Settings};
use super::subscription::{Status, Subscription};
use super::topology::Topology;
use crate::contract::{Context, Failure, Renew, StoreError};

/// The most times that one call follows a cluster's redirections or sends a script's source.
const MAX_SENDS: usize = 6;

pub(super) struct Router {
    pub topology: Topology,
    pub context: Context,
    pub wakeups: Subscription,
    pub precautions: Precautions,
    /// It stays empty on Redlock, which looks after its holders itself.
    pub holders: Holders,
    pub dialer: Dialer,
    pub names: Names,
    /// Whether each call must keep to one slot, as on a cluster or behind a proxy that has refused
    /// keys of several slots.
    by_slot: AtomicBool,
    /// Whether the scripts keep records of the holders, because some server may evict a lock. That never
    /// ends, or a release would leave its record behind.
    is_recording: AtomicBool,
    /// The last slot for which a cluster said `ASK`, and the node that it is moving to.
    moving: Mutex<Option<(u16, Weak<Node>)>>,
    scripts_missed: AtomicU64,
}

/// The requests of one call, by their indices.
struct Group {
    indices: Vec<usize>,
    scope: KeyScope,
    slot: u16,
}

/// What became of one call's requests.
pub(super) struct CallResult {
    /// Each with the index of its request.
    pub outcomes: Vec<(usize, Result<Outcome, StoreError>)>,
    /// If the call has granted within its server's restart delay, when that ends.
    pub delay_ends: Option<Instant>,
}

impl Group {
    fn result(&self, outcomes: Outcomes, delay_ends: Option<Instant>) -> CallResult {
        CallResult {
            outcomes: self.indices.iter().copied().zip(outcomes).collect(),
            delay_ends,
        }
    }
}

/// A call that must be made again in smaller pieces.
struct Split(Vec<Group>);

impl Router {
    pub(super) fn new(topology: Topology, settings: &Settings, context: &Context) -> Self {
        let dialer = &settings.maker.dialer;
        for (_, node) in topology.primaries() {
            node.surveys.is_original.store(true, Ordering::Relaxed);
        }
        let names = Names(context.prefix.clone());
        let channel = [&names.channels(), context.client.as_bytes()].concat();
        let woken = context.clone();
        let wake = move |id: &[u8]| woken.wake_by_id(id);
        Self {
            wakeups: Subscription::start(topology.subscription_target(), dialer, channel, wake),
            dialer: dialer.clone(),
            by_slot: AtomicBool::new(matches!(topology, Topology::Cluster(_))),
            precautions: settings.precautions,
            holders: Holders::default(),
            is_recording: AtomicBool::new(false),
            moving: Mutex::default(),
            scripts_missed: AtomicU64::new(0),
            names,
            context: context.clone(),
            topology,
        }
    }

    pub(super) fn receives_wakeups(&self) -> bool {
        self.wakeups.status() == Status::Live
    }

    /// How many calls were sent again because a server lacked their script. Later calls can overtake
    /// such a call.
    pub(super) fn scripts_missed(&self) -> u64 {
        self.scripts_missed.load(Ordering::Relaxed)
    }

    pub(super) fn keep_to_one_slot(&self) {
        self.by_slot.store(true, Ordering::Relaxed);
    }

    /// Has the scripts keep records from now on, and says whether that is new.
    pub(super) fn begin_recording(&self) -> bool {
        !self.is_recording.swap(true, Ordering::Relaxed)
    }

    pub(super) fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::Relaxed)
    }

    /// Drops the connections on which the earlier tries of these renewals have gone unanswered.
    pub(super) fn note_unanswered(&self, renewals: &[Renew]) {
        for renewal in renewals {
            let Some(period) = renewal.unanswered_for else {
                continue;
            };
            let slot = self.names.slot(&renewal.key);
            let moving = self.moving.lock().clone();
            let target = moving.filter(|(moving, _)| *moving == slot);
            let target = target.and_then(|(_, node)| node.upgrade());
            for node in self.topology.primary(slot).into_iter().chain(target) {
                node.discard_if_silent(period);
            }
            self.topology.recheck();
        }
    }

    /// Runs the requests, and yields each call's outcomes as they come.
    pub(super) fn run(&self, ops: &[Op]) -> impl Stream<Item = CallResult> {
        let run = move |group| self.run_group(ops, group);
        let start = (self.groups(ops), FuturesUnordered::new());
        stream::unfold(start, move |(mut unsent, mut calls)| async move {
            loop {
                // `FuturesUnordered` wakes its task after a first poll. If a caller has sent, that
                // would wake the background thread for nothing, so a lone call is awaited directly.
                let call = if unsent.len() == 1 && calls.is_empty() {
                    run(unsent.remove(0)).await
                } else {
                    calls.extend(unsent.drain(..).map(run));
                    calls.next().await?
                };
                match call {
                    Ok(result) => return Some((result, (unsent, calls))),
                    Err(Split(pieces)) => unsent = pieces,
                }
            }
        })
    }

    /// Runs the requests, and returns all their outcomes in order.
    pub(super) async fn run_all(&self, ops: &[Op]) -> Vec<Result<Outcome, StoreError>> {
        let mut outcomes = self.run(ops).map(|result| result.outcomes).concat().await;
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn groups(&self, ops: &[Op]) -> Vec<Group> {
        if !ops.is_empty() && !self.by_slot.load(Ordering::Relaxed) {
            let indices = (0..ops.len()).collect();
            return vec![Group {
                indices,
                scope: KeyScope::Server,
                slot: 0,
            }];
        }
        let mut slots = BTreeMap::<_, Vec<_>>::new();
        for (index, op) in ops.iter().enumerate() {
            slots
                .entry(self.names.slot(&op.key))
                .or_default()
                .push(index);
        }
        let group = |(slot, indices)| Group {
            indices,
            scope: KeyScope::Slot(slot),
            slot,
        };
        slots.into_iter().map(group).collect()
    }

    async fn run_group(&self, ops: &[Op], group: Group) -> Result<CallResult, Split> {
        let members: Vec<_> = group.indices.iter().map(|index| &ops[*index]).collect();
        let is_recording = self.is_recording();
        let encode =
            |form| script::encode(&self.context, &members, group.scope, is_recording, form);
        // Acquires come last in a call.
        let purpose = match members.last().map(|op| op.action) {
            Some(Action::Acquire { .. } | Action::Reserve { .. } | Action::Confirm(_)) => {
                Purpose::Grant
            }
            Some(Action::Renew { .. }) => Purpose::Renewal,
            _ => Purpose::Other,
        };
        let fail_all = |error| {
            self.topology.recheck();
            Ok(group.result(vec![Err(error); members.len()], None))
        };

        let call = self.call(group.slot, purpose, members.len(), Form::Hash, encode);
        let (node, reply) = match self.with_survey(group.slot, purpose, call).await {
            Ok(answered) => answered,
            Err(error) => return fail_all(error),
        };
        if let Some(refusal) = ErrorReply::in_reply(&reply.value) {
            return match self.split(ops, &group, refusal) {
                Some(pieces) => Err(Split(pieces)),
                None => fail_all(self.refused(&node, refusal)),
            };
        }
        let wake = |id: &[u8]| self.context.wake_by_id(id);
        let explain =
            |op: &Op, refusal: ErrorReply<'_>| self.explain(&node, op, group.scope, refusal);
        let Some(mut outcomes) = outcomes::decode(&members, &reply.value, wake, explain) else {
            let message = "a script's reply makes no sense";
            return fail_all(StoreError::new(Failure::Unknown, message));
        };
        let delay_ends = match purpose {
            Purpose::Grant => self.vet_grants(&node, is_recording, &mut outcomes).await,
            Purpose::Renewal | Purpose::Other => None,
        };
        // A write that the replicas have not confirmed counts as a failure.
        if let Err(error) = reply.confirmed {
            self.topology.recheck();
            for outcome in &mut outcomes {
                if matches!(outcome, Ok(Outcome::Done)) {
                    *outcome = Err(error.clone());
                }
            }
        }
        Ok(group.result(outcomes, delay_ends))
    }

    /// Calls a script, and follows redirections. It sends a call again only after a reply that shows
    /// that the call did not run.
    pub(super) async fn call(
        &self,
        slot: u16,
        purpose: Purpose,
        requests: usize,
        mut form: Form,
        encode: impl Fn(Form) -> Cmd,
    ) -> Result<(Arc<Node>, Reply), StoreError> {
        let mut node = self.topology.primary(slot)?;
        // A node that is importing the slot serves a call only after `ASKING`.
        let mut is_asking = false;
        for _ in 0..MAX_SENDS {
            let asking = is_asking.then(|| redis::cmd("ASKING"));
            let commands = asking.into_iter().chain([encode(form)]).collect();
            let reply = node.call(commands, purpose, requests).await?;
            let Value::ServerError(refusal) = &reply.value else {
                return Ok((node, reply));
            };
            match (refusal.code(), &self.topology) {
                ("NOSCRIPT", _) => {
                    self.scripts_missed.fetch_add(1, Ordering::Relaxed);
                    form = Form::Source;
                }
                (code @ ("MOVED" | "ASK"), Topology::Cluster(cluster)) => {
                    is_asking = code == "ASK";
                    if !is_asking {
                        self.topology.recheck();
                    }
                    match cluster.redirect(&node, refusal.details().unwrap_or_default()) {
                        Some(next) => node = next,
                        None => return Ok((node, reply)),
                    }
                    if is_asking {
                        *self.moving.lock() = Some((slot, Arc::downgrade(&node)));
                    }
                }
                _ => return Ok((node, reply)),
            }
        }
        let message = format!("the nodes of the cluster disagree on who serves slot {slot}");
        Err(StoreError::new(Failure::NotApplied, message))
    }

    /// Smaller calls that the server may accept, if it has refused this one for its keys.
    fn split(&self, ops: &[Op], group: &Group, refusal: ErrorReply<'_>) -> Option<Vec<Group>> {
        let (slot, is_moving) = (group.slot, refusal.code == "TRYAGAIN");
        // A lock must not change without its holders' records, which are in another key.
        let works_alone = |action: Action| {
            matches!(action, Action::Inspect) || !(self.is_recording() || action.needs_counter())
        };
        let alone = |index, scope| Group {
            indices: vec![index],
            scope,
            slot,
        };
        match (group.scope, &*group.indices) {
            (KeyScope::Server, _) if refusal.is_about_slots() => {
                self.keep_to_one_slot();
                Some(self.groups(ops))
            }
            // A slot that is moving accepts several keys only if one node has them all. And a key
            // that the user has no right to must not fail the others in its call.
            (scope, indices @ [_, _, ..]) if is_moving || refusal.is_about_key_rights() => {
                Some(indices.iter().map(|index| alone(*index, scope)).collect())
            }
            (KeyScope::Slot(_), &[only]) if is_moving && works_alone(ops[only].action) => {
                Some(vec![alone(only, KeyScope::LockAlone)])
            }
            _ => None,
        }
    }

    /// An error that one request of a call has met.
    fn explain(
        &self,
        node: &Node,
        op: &Op,
        scope: KeyScope,
        refusal: ErrorReply<'_>,
    ) -> StoreError {
        let (server, names) = (node.link.target(), &self.names);
        let counter = names.counter(scope.slot()).escape_ascii().to_string();
        if refusal.code == "NOTOKEN" {
            return StoreError::config(format!(
                "on Redis at {server}, the token counter `{counter}` has used up the 53 bits of a token"
            ));
        }
        if !refusal.is_about_damage() {
            return self.refused(node, refusal);
        }
        let lock = names.lock(&op.key).escape_ascii().to_string();
        let queue = names.queue(&op.key).escape_ascii().to_string();
        StoreError::config(format!(
            "on Redis at {server}, the lock `{lock}`, its queue `{queue}` or the token counter \
             `{counter}` has been overwritten with something else: delete that key"
        ))
    }

    pub(super) fn refused(&self, node: &Node, refusal: ErrorReply<'_>) -> StoreError {
        let server = node.link.target();
        if refusal.code == "MOVED" && !matches!(self.topology, Topology::Cluster(_)) {
            return StoreError::config(format!(
                "Redis at {server} is a node of a cluster: use redis+cluster://"
            ));
        }
        error::refused(server, refusal)
    }
}
