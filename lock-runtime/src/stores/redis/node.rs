//! The connections to one primary.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Cmd;
use tokio::time::Instant;

use super::confirmer::{Confirmer, Reply};
use super::connection::Connection;
use super::dialer::Dialer;
use super::error;
use super::gate::{self, Gate};
use super::link::Link;
use super::role::Role;
use crate::connect::socket::Target;
use crate::contract::StoreError;
use crate::contract::inline::poll_in_turn;

/// The most acquires and releases in flight to one server of several: a quarter of the engine's
/// window.
const MOST_CALLS: u32 = 1024;
/// The same for renewals. It is an eighth of a cluster's window, so several shards can be silent.
const MOST_RENEWALS: u32 = 256;

pub(super) struct Node {
    pub link: Link,
    pub surveys: Surveys,
    confirmer: Option<Confirmer>,
    gates: Option<Gates>,
}

/// Renewals have a gate of their own, so that they never wait behind calls.
struct Gates {
    calls: Arc<Gate>,
    /// It is replaced together with a silent connection, whose requests keep their room in the old one.
    renewals: Mutex<Arc<Gate>>,
}

/// What a node remembers of its surveys, which `survey.rs` makes and explains.
#[derive(Default)]
pub(super) struct Surveys {
    pub last: Mutex<Option<Survey>>,
    /// It is held while a survey is under way.
    pub turn: tokio::sync::Mutex<()>,
    /// Whether the node's last acquires were all refused, so that the next ones are likely polls.
    pub is_polled: AtomicBool,
    /// Whether the last survey has had no answer. A call that fails at once abandons the survey that
    /// went with it, so further ones would pile up for a silent node.
    pub is_unanswered: AtomicBool,
    /// Whether the node was a primary when the client connected.
    pub is_original: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Survey {
    pub server_id: Arc<str>,
    pub connection: Weak<Connection>,
    pub sent: Instant,
    pub delay_ends: Instant,
    /// Why the server must not grant at all.
    pub objection: Option<StoreError>,
}

/// Makes the nodes of one store.
#[derive(Clone)]
pub(super) struct NodeMaker {
    pub dialer: Dialer,
    /// How many replicas must confirm.
    pub replicas: u16,
    /// Whether other nodes go on working while one is silent.
    pub has_peers: bool,
}

impl NodeMaker {
    /// It connects on first use.
    pub(super) fn node(&self, target: Target, expects: Role) -> Arc<Node> {
        let link = || Link::new(target.clone(), &self.dialer, expects);
        let (replicas, limit) = (self.replicas, self.dialer.limit);
        let confirmer = (replicas > 0).then(|| Confirmer::start(link(), replicas, limit));
        let gates = self.has_peers.then(|| Gates {
            calls: Gate::new(MOST_CALLS, limit),
            renewals: Mutex::new(Gate::new(MOST_RENEWALS, limit)),
        });
        Arc::new(Node {
            link: link(),
            surveys: Surveys::default(),
            confirmer,
            gates,
        })
    }
}

/// What a script call is for. That decides which proof its reply needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It may grant, so the server must be the primary. Where replicas must confirm, a renewal
    /// follows each grant, and gives that proof.
    Grant,
    /// The server must be the primary, and its replicas must confirm if the URL asks for that.
    Renewal,
    /// No holder relies on it.
    Other,
}

impl Node {
    /// Gives the reply to the last of the `commands`, which calls a script for this many `requests`.
    pub(super) async fn call(
        &self,
        commands: Vec<Cmd>,
        purpose: Purpose,
        requests: usize,
    ) -> Result<Reply, StoreError> {
        let gate = match (&self.gates, purpose) {
            (None, _) => return self.send(commands, purpose).await,
            (Some(gates), Purpose::Renewal) => gates.renewals.lock().clone(),
            (Some(gates), Purpose::Grant | Purpose::Other) => gates.calls.clone(),
        };
        let Some((_room, turn)) = gate.enter(requests).await else {
            // The renewals that fill the gate may have long leases, and be in no hurry to find out
            // that their connection is dead.
            if purpose == Purpose::Renewal {
                self.discard_if_silent(gate::PATIENCE);
            }
            return Err(error::backed_up(self.link.target()));
        };
        // Boxed, or it would double the size of every call, also on a server without gates.
        let mut reply = Box::pin(self.send(commands, purpose));
        let reply = match poll_in_turn(turn, reply.as_mut()).await {
            Some(reply) => reply?,
            None => reply.await?,
        };
        gate.note_answer();
        Ok(reply)
    }

    async fn send(&self, commands: Vec<Cmd>, purpose: Purpose) -> Result<Reply, StoreError> {
        let must_be = match (&self.confirmer, purpose) {
            (Some(confirmer), Purpose::Renewal) => return confirmer.run(commands).await,
            (None, Purpose::Grant | Purpose::Renewal) => Role::Primary,
            _ => Role::Any,
        };
        let mut replies = self.link.send(&commands, must_be).await?;
        Ok(Reply {
            value: replies.remove(commands.len() - 1),
            confirmed: Ok(()),
        })
    }

    /// Whether the open connection has had a survey within this time.
    pub(super) fn is_surveyed_within(&self, period: Duration) -> bool {
        let last = self.surveys.last.lock();
        let is_recent = |last: &Survey| last.sent.elapsed() < period;
        matches!(&*last, Some(last) if is_recent(last) && self.link.is_open(&last.connection))
    }

    /// Gives up on both connections, if the one that carries surveys has been silent for this long.
    /// Says whether it did.
    pub(super) fn discard_all_if_silent(&self, period: Duration) -> bool {
        let is_discarded = self.link.discard_if_silent(period);
        if is_discarded {
            if let Some(confirmer) = &self.confirmer {
                confirmer.discard_if_silent(Duration::ZERO);
            }
            self.replace_renewals_gate();
        }
        is_discarded
    }

    /// Gives up on the connection that carries renewals, if it has been silent for this long.
    pub(super) fn discard_if_silent(&self, period: Duration) {
        let is_discarded = match &self.confirmer {
            Some(confirmer) => confirmer.discard_if_silent(period),
            None => self.link.discard_if_silent(period),
        };
        if is_discarded {
            self.replace_renewals_gate();
        }
    }

    fn replace_renewals_gate(&self) {
        if let Some(gates) = &self.gates {
            *gates.renewals.lock() = Gate::new(MOST_RENEWALS, gates.calls.limit);
        }
    }
}
