//! All of a client's watches, on one stream. They outlast the stream and the connection.
//!
//! A watch starts from the present, and its key is then read to cover the time before. A watch from
//! a past revision would be served up to 100 ms late, and fail once that revision is compacted.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;

use etcd_client::{EventType, KeyValue, WatchResponse};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::connection::{Connection, MOST_READS};
use super::failover::Failover;
use super::layout;
use crate::connect::backoff::Backoff;
use crate::connect::task::Task;
use crate::contract::{Failure, StoreError};
use crate::stores::queue::{Older, Position, Seen, Until, format};

pub(super) struct Watches {
    state: Arc<State>,
    _serving: Task,
}

#[derive(Default)]
struct State {
    table: Mutex<Table>,
    /// There is something to send.
    changed: Notify,
}

/// We number the watches. The server gives each an id of its own, which holds for one stream.
#[derive(Default)]
struct Table {
    last_number: u64,
    watches: HashMap<u64, Watch>,
    unsent: BTreeSet<u64>,
    /// The server confirms them in this order.
    unconfirmed: VecDeque<u64>,
    numbers: HashMap<i64, u64>,
    to_cancel: Vec<i64>,
}

struct Watch {
    entry: Older,
    id: Option<i64>,
    until: Until,
    watcher: oneshot::Sender<Seen>,
}

impl Watch {
    /// Whether the entry, as a read or an event shows it, ends the watch though it is still there.
    fn is_ended_by(&self, entry: &KeyValue) -> bool {
        self.until == Until::GoneOrDowngraded && format::is_downgraded(entry.value())
    }
}

impl Watches {
    pub(super) fn new(failover: Arc<Failover>) -> Self {
        let state = Arc::<State>::default();
        let _serving = Task::spawn(state.clone().serve(failover));
        Self { state, _serving }
    }

    /// Returns once what it waits for has happened to the entry, also if that was before this call.
    pub(super) async fn watch(&self, entry: Older, until: Until) -> Seen {
        let (watcher, seen) = oneshot::channel();
        let watch = Watch {
            entry,
            id: None,
            until,
            watcher,
        };
        let number = self.state.table.lock().add(watch);
        scopeguard::defer! {
            self.state.table.lock().remove(number);
            self.state.changed.notify_one();
        }
        self.state.changed.notify_one();
        seen.await.unwrap_or(Seen::Change)
    }
}

impl State {
    async fn serve(self: Arc<Self>, failover: Arc<Failover>) {
        let backoff = Backoff::default();
        loop {
            while self.table.lock().unsent.is_empty() {
                self.changed.notified().await;
            }
            if let Ok(connection) = failover.get(None).await {
                tokio::select! {
                    _ = self.stream(&connection, &backoff) => {}
                    () = failover.replacement_of(&connection) => {}
                }
            }
            self.table.lock().forget_stream();
            backoff.failed();
            backoff.wait().await;
        }
    }

    /// Runs one stream until it fails.
    async fn stream(&self, connection: &Connection, backoff: &Backoff) -> Result<(), StoreError> {
        if backoff.pause_ends().is_some() {
            // A stream keeps the token that it began with. This gets a new one if need be.
            connection.probe().await?;
        }
        let mut round = self.table.lock().next_round(1);
        let Some((_, first)) = round.first() else {
            return Ok(());
        };
        let open = || async {
            connection
                .client()
                .watch_client()
                .watch(&*first.name, None)
                .await
        };
        let (mut requests, mut responses) = connection.call(open).await?.split();
        let confirmed = Semaphore::new(0);

        let receive = async {
            while let Some(response) = responses.message().await? {
                self.table.lock().receive(&response)?;
                confirmed.add_permits(response.created().into());
                self.changed.notify_one();
            }
            Ok(())
        };
        // One round at a time, so that making thousands of watches again delays no renewal.
        let send = async {
            loop {
                if !round.is_empty() {
                    let all = confirmed.acquire_many(round.len() as u32).await;
                    all.expect("it is never closed").forget();
                    self.end_those_overtaken(connection, &round).await?;
                    backoff.succeeded();
                } else {
                    self.changed.notified().await;
                }
                let to_cancel = mem::take(&mut self.table.lock().to_cancel);
                for id in to_cancel {
                    requests.cancel(id).await?;
                }
                round = self.table.lock().next_round(MOST_READS);
                for (_, entry) in &round {
                    requests.watch(&*entry.name, None).await?;
                }
            }
        };
        tokio::select! {
            outcome = receive => outcome,
            outcome = send => outcome,
        }
    }

    /// Ends the watches whose event came before the server had them.
    async fn end_those_overtaken(
        &self,
        connection: &Connection,
        round: &[(u64, Older)],
    ) -> Result<(), StoreError> {
        let reads: Vec<_> = round.iter().map(|(_, entry)| entry.name.clone()).collect();
        let answers = connection.get_all(&reads).await?;
        let mut table = self.table.lock();
        for ((number, entry), answer) in round.iter().zip(answers) {
            // The name alone would not do, since another client may use one twice.
            let is_same = |found: &KeyValue| Some(layout::position(found)) == entry.seen_at;
            match (answer.filter(is_same), table.watches.get(number)) {
                (None, _) => table.end(*number, Seen::Gone),
                (Some(found), Some(watch)) if watch.is_ended_by(&found) => {
                    table.end(*number, Seen::Change);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Table {
    fn add(&mut self, watch: Watch) -> u64 {
        self.last_number += 1;
        self.watches.insert(self.last_number, watch);
        self.unsent.insert(self.last_number);
        self.last_number
    }

    fn remove(&mut self, number: u64) -> Option<Watch> {
        self.unsent.remove(&number);
        let watch = self.watches.remove(&number)?;
        if let Some(id) = watch.id {
            self.numbers.remove(&id);
            self.to_cancel.push(id);
        }
        Some(watch)
    }

    fn end(&mut self, number: u64, seen: Seen) {
        if let Some(watch) = self.remove(number) {
            let _ = watch.watcher.send(seen);
        }
    }

    /// The watches to send next. The newest go first, so that after a broken connection a new
    /// waiter does not stand behind the watches of all the locks that are held.
    fn next_round(&mut self, most: usize) -> Vec<(u64, Older)> {
        let mut round = Vec::new();
        while round.len() < most
            && let Some(number) = self.unsent.pop_last()
        {
            self.unconfirmed.push_back(number);
            round.push((number, self.watches[&number].entry.clone()));
        }
        round
    }

    fn receive(&mut self, response: &WatchResponse) -> Result<(), StoreError> {
        let id = response.watch_id();
        if response.canceled() && (response.created() || self.numbers.contains_key(&id)) {
            return Err(StoreError::new(Failure::Unknown, "etcd ended a watch"));
        }
        if response.created() {
            let number = self.unconfirmed.pop_front();
            match number.and_then(|number| Some((number, self.watches.get_mut(&number)?))) {
                Some((number, watch)) => {
                    watch.id = Some(id);
                    self.numbers.insert(id, number);
                }
                None => self.to_cancel.push(id),
            }
        }
        if let Some(&number) = self.numbers.get(&id) {
            let watch = &self.watches[&number];
            let Older { name, seen_at } = &watch.entry;
            let seen = response.events().iter().find_map(|event| {
                // A member that lags may report on an earlier key with the same name.
                let is_ours = |entry: &&KeyValue| {
                    entry.key() == name && Some(Position(entry.mod_revision())) > *seen_at
                };
                let entry = event.kv().filter(is_ours)?;
                match event.event_type() {
                    EventType::Delete => Some(Seen::Gone),
                    EventType::Put => watch.is_ended_by(entry).then_some(Seen::Change),
                }
            });
            if let Some(seen) = seen {
                self.end(number, seen);
            }
        }
        Ok(())
    }

    fn forget_stream(&mut self) {
        self.unconfirmed.clear();
        self.numbers.clear();
        self.to_cancel.clear();
        for (number, watch) in &mut self.watches {
            watch.id = None;
            self.unsent.insert(*number);
        }
    }
}
