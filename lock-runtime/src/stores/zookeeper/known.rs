//! Finding the node ahead of ours, without listing the whole queue at each hand-off.
//!
//! A new node always goes to the back. So one listing names everything that will ever be ahead of
//! the nodes in it, and from then on it is enough to ask whether those still exist. A session's
//! waiters on one key share what they know. Sessions don't, because one may be on a server that
//! lags behind the other's, where a node that has yet to arrive looks like one that has gone.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::try_join;
use parking_lot::Mutex;
use zookeeper_client::Client;

use super::error::{deleted, found};
use super::layout::Queue;
use super::nodes::{self, Node};
use super::recipe::Contender;
use crate::contract::StoreError;
use crate::stores::queue::Position;

/// How many nodes a waiter asks about first when its turn may have come.
const AT_A_HAND_OFF: usize = 8;

/// Asking about one node costs about as much as this many names in a listing.
const NAMES_PER_QUESTION: usize = 8;

/// What one session knows of the queues that it waits in, by their paths.
#[derive(Default)]
pub(super) struct KnownQueues(Mutex<HashMap<String, Arc<KnownQueue>>>);

#[derive(Default)]
pub(super) struct KnownQueue(Mutex<Contenders>);

/// Nodes that the session has seen, and that may have gone since.
#[derive(Default)]
struct Contenders {
    numbered: BTreeSet<(i32, String)>,
    unknown: Vec<String>,
    /// No node that was made up to here, and still exists, is missing. It is no sequence number,
    /// because those start again when the queue is deleted and made anew.
    complete_to: Option<Position>,
}

impl KnownQueues {
    pub(super) fn join(&self, queue: &Queue) -> Arc<KnownQueue> {
        self.0.lock().entry(queue.path.clone()).or_default().clone()
    }

    /// What is known of a queue is dropped when its last waiter leaves.
    pub(super) fn leave(&self, queue: &Queue, known: Arc<KnownQueue>) {
        let mut queues = self.0.lock();
        if Arc::strong_count(&known) == 2 {
            queues.remove(&queue.path);
            if queues.len() < queues.capacity() / 8 {
                queues.shrink_to_fit();
            }
        }
    }
}

/// One search for a node that must go before `own` holds the lock.
pub(super) struct Search<'a> {
    pub client: &'a Client,
    pub queue: &'a Queue,
    pub known: &'a KnownQueue,
    pub own: &'a Node,
}

impl Search<'_> {
    /// The nearest older node that is known to exist, or `None` if there is surely none.
    ///
    /// `is_poll` says that nothing has happened to the node that the waiter watches.
    pub(super) async fn predecessor(&self, is_poll: bool) -> Result<Option<String>, StoreError> {
        let sequence = nodes::own_sequence(self.queue, &self.own.name)?;
        let nearest = {
            let mut known = self.known.0.lock();
            known.numbered.insert((sequence, self.own.name.clone()));
            let is_hand_off = !is_poll && known.covers(self.own);
            known.older(sequence, if is_hand_off { AT_A_HAND_OFF } else { 1 })
        };
        if let Some(name) = self.latest_of(nearest).await? {
            return Ok(Some(name));
        }
        let rest = self.known.0.lock().all_older(sequence, self.own);
        let (numbered, unknown) = match rest {
            Some((numbered, unknown)) => (self.latest_of(numbered).await?, unknown),
            None => self.list(sequence).await?,
        };
        match numbered {
            Some(name) => Ok(Some(name)),
            None => self.latest_of(unknown).await,
        }
    }

    /// The latest of these nodes that exists and is older than ours. It fails if ours is gone.
    async fn latest_of(&self, names: Vec<String>) -> Result<Option<String>, StoreError> {
        if names.is_empty() {
            return Ok(None);
        }
        let own = nodes::position(self.client, self.queue, &self.own.name);
        let others = nodes::positions(self.client, self.queue, &names);
        let (own, positions) = try_join(own, others).await?;
        own.ok_or_else(deleted)?;
        let mut latest = None;
        for (name, position) in names.into_iter().zip(positions) {
            match position {
                None => self.known.forget(self.queue, &name),
                Some(at) if at <= self.own.position => latest = latest.max(Some((at, name))),
                Some(_) => {}
            }
        }
        Ok(latest.map(|(_, name)| name))
    }

    /// Reads the whole queue. Gives the numbered node just before ours, and the unknown ones.
    ///
    /// A stale list is safe. If it has our node, it has every older one that still exists.
    async fn list(&self, own: i32) -> Result<(Option<String>, Vec<String>), StoreError> {
        let listing = found(self.client.get_children(&self.queue.path).await)?;
        let with_ours = listing.filter(|(names, _)| names.contains(&self.own.name));
        let (names, stat) = with_ours.ok_or_else(deleted)?;
        let mut listed = Contenders {
            complete_to: Some(Position(stat.pzxid)),
            ..Contenders::default()
        };
        for name in names {
            match self.queue.recipe.contender(&name) {
                Some(Contender::Numbered(number, ..)) => _ = listed.numbered.insert((number, name)),
                Some(Contender::Unknown) => listed.unknown.push(name),
                None => {}
            }
        }
        let answer = (listed.older(own, 1).pop(), listed.unknown.clone());
        let mut known = self.known.0.lock();
        if listed.complete_to > known.complete_to {
            *known = listed;
        }
        Ok(answer)
    }
}

impl KnownQueue {
    /// Notes that a node has gone.
    pub(super) fn forget(&self, queue: &Queue, name: &str) {
        if let Some(sequence) = queue.recipe.sequence(name) {
            self.0.lock().numbered.remove(&(sequence, name.to_owned()));
        }
    }
}

impl Contenders {
    fn covers(&self, node: &Node) -> bool {
        Some(node.position) <= self.complete_to
    }

    /// Up to `most` of the numbered nodes before this number, the nearest first.
    fn older(&self, sequence: i32, most: usize) -> Vec<String> {
        let older = self.numbered.range(..(sequence, String::new())).rev();
        older.take(most).map(|(_, name)| name.clone()).collect()
    }

    /// Every numbered and every unknown node that may be older. It gives `None` if some may be
    /// missing, or if a listing costs less than asking about each.
    fn all_older(&self, sequence: i32, node: &Node) -> Option<(Vec<String>, Vec<String>)> {
        let most = (self.numbered.len() / NAMES_PER_QUESTION).max(AT_A_HAND_OFF);
        let older = self.covers(node).then(|| self.older(sequence, most + 1))?;
        (older.len() <= most).then(|| (older, self.unknown.clone()))
    }
}
