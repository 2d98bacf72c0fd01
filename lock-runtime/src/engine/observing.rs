//! Asking who leads, for all of a client's observers in few requests.
//!
//! An observer that waits has one *look* at a time, which is due at once or in the next round. All
//! rounds of a client begin at the same moments, so its observers' looks fill batches. One task sends
//! these one after another, so while the store is quick, a call finds at most one ahead of it. The
//! task ends when no look is left.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use super::background::contain;
use super::clock::Moment;
use super::shell::Engine;
use crate::contract::{Calls, Observe, Observed};
use crate::error::{ErrorKind, LockError};
use crate::key::Key;

/// How often a round begins. A change must be told within a second, and a round takes time too.
const ROUND_EVERY: Duration = Duration::from_millis(400);

/// The most looks in one call on the store.
const BATCH: usize = 256;

/// The longest that a batch holds up the next. A far store or a silent shard must not make a round late.
const BATCH_PATIENCE: Duration = Duration::from_millis(40);

type Reply = oneshot::Sender<Result<Observed, LockError>>;

/// The looks that have not been sent yet.
#[derive(Default)]
pub(super) struct Looks {
    queue: Mutex<Queue>,
    /// Tells the task that the first look is another.
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    /// By when they are due, and then by a number of their own.
    looks: BTreeMap<(Moment, u64), (Observe, Reply)>,
    last_number: u64,
    has_task: bool,
}

impl Looks {
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let before = queue.first_due();
        let value = change(&mut queue);
        if queue.first_due() != before {
            self.changed.notify_one();
        }
        value
    }

    /// Fails them all, for an engine whose runtime may never send them.
    pub(super) fn close(&self) {
        let looks = self.change(|queue| std::mem::take(&mut queue.looks));
        looks.into_values().for_each(|look| contain(|| drop(look)));
    }
}

impl Queue {
    fn first_due(&self) -> Option<Moment> {
        self.looks.keys().next().map(|(due, _)| *due)
    }

    fn pop_due(&mut self, now: Moment) -> Option<(Observe, Reply)> {
        let first = self.looks.first_entry()?;
        (first.key().0 <= now).then(|| first.remove())
    }
}

impl Engine {
    /// When an observer that looked at this moment should look again.
    pub(crate) fn round_after(&self, looked: Moment) -> Moment {
        looked.rounded_down(ROUND_EVERY) + ROUND_EVERY
    }

    /// Asks who leads, with a request that is sent after this call and no sooner than `due`.
    pub(crate) async fn observe(
        self: &Arc<Self>,
        request: Observe,
        due: Moment,
    ) -> Result<Observed, LockError> {
        self.check_process()?;
        let (reply, answer) = oneshot::channel();
        let (id, had_task) = self.looks.change(|queue| {
            queue.last_number += 1;
            let id = (due, queue.last_number);
            queue.looks.insert(id, (request, reply));
            (id, std::mem::replace(&mut queue.has_task, true))
        });
        scopeguard::defer! {
            if !self.is_inherited() {
                self.looks.change(|queue| queue.looks.remove(&id));
            }
        }
        if !had_task {
            self.runtime.spawn(self.clone().send_looks());
        }
        // The look is in the queue by now, so an engine that stops after this check will fail it.
        self.open_store()?;
        let mut observed = answer.await.map_err(|_| ErrorKind::Closed)??;
        if let Some(token) = observed
            .leader
            .as_mut()
            .and_then(|leader| leader.token.as_mut())
        {
            *token = self.settings.token_offset.reported(*token)?;
        }
        Ok(observed)
    }

    async fn send_looks(self: Arc<Self>) {
        loop {
            let now = self.clock.now();
            let (batch, next) = {
                let mut queue = self.looks.queue.lock();
                let next = queue.first_due();
                queue.has_task = next.is_some();
                let due = std::iter::from_fn(|| queue.pop_due(now));
                (due.take(BATCH).collect::<Vec<_>>(), next)
            };
            match next {
                None => return,
                Some(due) if batch.is_empty() => {
                    let _ = timeout(due.since(now), self.looks.changed.notified()).await;
                }
                Some(_) => {
                    let sending = tokio::spawn(self.clone().send_batch(batch));
                    let _ = timeout(BATCH_PATIENCE, sending).await;
                }
            }
        }
    }

    /// Makes one request for each key, however many observe it.
    async fn send_batch(self: Arc<Self>, batch: Vec<(Observe, Reply)>) {
        let (mut requests, mut replies) = (Vec::new(), HashMap::<Key, Vec<Reply>>::new());
        for (request, reply) in batch {
            let of_key = replies.entry(request.key.clone()).or_default();
            requests.extend(of_key.is_empty().then_some(request));
            of_key.push(reply);
        }
        let unanswered = Arc::new(Mutex::new(replies));
        let replies = unanswered.clone();
        let calls = Calls::new(requests, move |answers| {
            for (request, answer) in answers {
                let of_key = replies.lock().remove(&request.key);
                tell(of_key.into_iter().flatten(), &answer.map_err(Into::into));
            }
        });
        let outcome = self.ask(|store| async move { store.observe(&calls).await });
        let error = outcome.await.err();
        let rest = std::mem::take(&mut *unanswered.lock());
        let error = error.unwrap_or_else(|| ErrorKind::Unavailable.into());
        tell(rest.into_values().flatten(), &Err(error));
    }
}

fn tell(observers: impl Iterator<Item = Reply>, answer: &Result<Observed, LockError>) {
    for observer in observers {
        contain(|| drop(observer.send(answer.clone())));
    }
}
