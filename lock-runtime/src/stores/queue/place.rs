//! One owner's way through a queue: it enters, waits, holds and leaves.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::backend::{Ahead, Entered, Entry, IfTaken, Leaver, Older, Position, Until};
use super::front::{Front, Waiter};
use super::history::History;
use crate::connect::task::Task;
use crate::contract::{Acquire, Context, Failure, Grant, Owner, Released, StoreError};
use crate::info::Holder;

/// How often the oldest of a client's waiters for a key asks again. That covers a lost watch
/// event, and drives the heartbeat.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(500);

/// A waiter's entry is renewed at least this often, so that it learns if the entry was deleted.
const RENEW_WITHIN: Duration = Duration::from_secs(10);

/// A holder watches its own entry only after this long. Most holds end sooner, and so cost no request.
const WATCH_OWN_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Place<E> {
    pub owner: Owner,
    pub entry: Arc<E>,
    /// How long after one renewal of the waiting entry the next is due.
    renew_every: Duration,
    stage: Mutex<Stage>,
    /// It decides for an owner that is not exclusive, and has its watches.
    front: Option<Arc<Front<E>>>,
    history: Arc<History>,
    /// How far the store's history had come before the entry was asked for.
    floor: Position,
}

enum Stage {
    /// The entry may or may not exist.
    Entering,
    Waiting(Waiting),
    Holding {
        own: Position,
        /// Wakes the holder if its entry is removed. It ends when the holder leaves.
        watch: Option<Task>,
    },
    /// The owner was never granted the lock, and a request to remove its entry has been sent.
    Leaving,
}

struct Waiting {
    own: Position,
    watch: Option<Watch>,
    renew_at: Instant,
}

/// A watch on the entry before ours. The task ends when the watch fires or is lost.
struct Watch {
    name: Vec<u8>,
    task: Task,
}

/// How an acquire ends.
pub(super) enum Outcome {
    Granted(Grant),
    /// With the holder, if it is known.
    Refused(Option<Holder>),
    /// It is the owner's turn, but too little of its lease is certain to grant the lock yet.
    LeaseTooShort,
}

/// What the heartbeat needs to know about a waiter.
pub(super) struct WaiterStatus {
    pub own: Position,
    pub renew_at: Instant,
    pub lost_watch: bool,
}

impl<E: Entry> Place<E> {
    pub(super) fn new(
        request: &Acquire,
        entry: E,
        front: Option<Arc<Front<E>>>,
        history: Arc<History>,
    ) -> Self {
        // A renewal that is due is sent with the next poll, so up to one interval later.
        let renew_every = (request.lease / 3).min(RENEW_WITHIN);
        Self {
            owner: request.owner,
            entry: Arc::new(entry),
            renew_every: renew_every.saturating_sub(POLL_EVERY),
            stage: Mutex::new(Stage::Entering),
            front,
            floor: history.latest(),
            history,
        }
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.front.is_none()
    }

    pub(super) async fn acquire(
        &self,
        context: &Arc<Context>,
        if_taken: IfTaken,
    ) -> Result<Outcome, StoreError> {
        match &self.front {
            None => self.acquire_alone(context, if_taken).await,
            Some(front) => self.acquire_beside_others(front, if_taken).await,
        }
    }

    async fn acquire_alone(
        &self,
        context: &Arc<Context>,
        if_taken: IfTaken,
    ) -> Result<Outcome, StoreError> {
        let began = Instant::now();
        let (own, ahead) = match self.find_or_enter(if_taken).await? {
            Entered::GaveUp { holder } => return Ok(Outcome::Refused(holder)),
            Entered::At(own, Some(ahead)) => (own, ahead),
            Entered::At(own, None) => {
                (own, self.entry.ahead(own, self.watched().as_deref()).await?)
            }
        };
        let Ahead {
            older,
            holder,
            confirmed,
        } = ahead;
        // An exclusive entry fits beside no other.
        let outcome = match older {
            Some(_) => Outcome::Refused(holder),
            None => self.grant(own, confirmed).await?,
        };
        if if_taken == IfTaken::Wait && !matches!(outcome, Outcome::Granted(_)) {
            let mut stage = self.stage.lock();
            let running = match &mut *stage {
                Stage::Waiting(waiting) => waiting.watch.take(),
                _ => None,
            };
            *stage = Stage::Waiting(Waiting {
                own,
                watch: older.map(|older| self.watch(context, older, running)),
                renew_at: began + self.renew_every,
            });
        }
        Ok(outcome)
    }

    async fn acquire_beside_others(
        &self,
        front: &Arc<Front<E>>,
        if_taken: IfTaken,
    ) -> Result<Outcome, StoreError> {
        let (began, is_new) = (
            Instant::now(),
            matches!(*self.stage.lock(), Stage::Entering),
        );
        // A queue that is not empty may still have room.
        let Entered::At(own, ahead) = self.find_or_enter(IfTaken::Wait).await? else {
            unreachable!("an owner that will wait gets an entry");
        };
        if is_new {
            // From now on the heartbeat keeps the entry alive.
            *self.stage.lock() = Stage::Waiting(Waiting {
                own,
                watch: None,
                renew_at: began + self.renew_every,
            });
        }
        if let Some(ahead) = ahead.filter(|ahead| ahead.older.is_none()) {
            return self.grant(own, ahead.confirmed).await;
        }
        let waiter = Waiter {
            owner: self.owner,
            entry: self.entry.clone(),
            own,
        };
        let will_wait = if_taken == IfTaken::Wait;
        let is_behind_ours = is_new && will_wait && front.has_waiter_before(own);
        if !is_behind_ours && front.admits(&waiter).await? {
            front.stop_waiting(own);
            return self.grant(own, None).await;
        }
        if will_wait {
            front.wait(waiter);
        }
        Ok(Outcome::Refused(None))
    }

    /// The owner asks no more.
    pub(super) fn stop_waiting(&self) {
        // A holder is among the waiters if it asked again, after its grant was lost on the way.
        if let Some(front) = &self.front
            && let Stage::Waiting(Waiting { own, .. }) | Stage::Holding { own, .. } =
                *self.stage.lock()
        {
            front.stop_waiting(own);
        }
    }

    pub(super) async fn leave(&self, keep: Option<Duration>) -> Result<Released, StoreError> {
        self.stop_waiting();
        let leaver = match &mut *self.stage.lock() {
            Stage::Holding { own, watch } => {
                *watch = None;
                Leaver::Holder { own: *own, keep }
            }
            stage => {
                *stage = Stage::Leaving;
                Leaver::Waiter
            }
        };
        match (self.entry.leave(leaver).await, leaver) {
            (Ok(true), Leaver::Holder { .. }) => Ok(Released::Freed),
            (Err(error), _) if error.failure != Failure::Void => Err(error),
            _ => Ok(Released::NotOwner),
        }
    }

    /// The entry's position, if the owner was granted the lock under this token.
    pub(super) fn held_with(&self, token: u64) -> Option<Position> {
        match *self.stage.lock() {
            Stage::Holding { own, .. } if own.token() == Some(token) => Some(own),
            _ => None,
        }
    }

    /// `None` unless the owner waits. The end of a watch is reported once.
    pub(super) fn take_status(&self) -> Option<WaiterStatus> {
        let Stage::Waiting(waiting) = &mut *self.stage.lock() else {
            return None;
        };
        let ended = waiting.watch.take_if(|watch| watch.task.is_finished());
        Some(WaiterStatus {
            own: waiting.own,
            renew_at: waiting.renew_at,
            lost_watch: ended.is_some(),
        })
    }

    /// Notes that the heartbeat has renewed the entry, with a request that it sent at `sent`.
    pub(super) fn note_renewal(&self, sent: Instant) {
        if let Stage::Waiting(waiting) = &mut *self.stage.lock() {
            waiting.renew_at = sent + self.renew_every;
        }
    }

    async fn find_or_enter(&self, if_taken: IfTaken) -> Result<Entered, StoreError> {
        let known = match *self.stage.lock() {
            Stage::Entering => None,
            Stage::Waiting(Waiting { own, .. }) | Stage::Holding { own, .. } => Some(own),
            // For example, a refused `try_lock` sent its undo and got no answer, and the next
            // caller took over its owner. The undo could still arrive, and end that caller's grant.
            Stage::Leaving => {
                let message = "an earlier request to leave the lock's queue may still take effect";
                return Err(StoreError::new(Failure::Void, message));
            }
        };
        if let Some(own) = known {
            return Ok(Entered::At(own, None));
        }
        self.history.check()?;
        let entered = self.entry.enter(if_taken).await?;
        if let Entered::At(own, _) = entered {
            self.history.note_entry(own, self.floor)?;
        }
        Ok(entered)
    }

    async fn grant(
        &self,
        own: Position,
        confirmed: Option<Duration>,
    ) -> Result<Outcome, StoreError> {
        let lease = match confirmed {
            Some(lease) => Some(lease),
            None => self.entry.confirm(own).await?,
        };
        let Some(lease) = lease else {
            return Ok(Outcome::LeaseTooShort);
        };
        let token = own.token().ok_or_else(|| {
            StoreError::config(format!(
                "the store's history has reached {}, which does not fit a fencing token of \
                 53 bits: move the locks to a new cluster",
                own.0
            ))
        })?;
        *self.stage.lock() = Stage::Holding { own, watch: None };
        Ok(Outcome::Granted(Grant {
            token,
            tokens: 1,
            lease,
        }))
    }

    /// The entry that a running watch is on.
    fn watched(&self) -> Option<Vec<u8>> {
        let Stage::Waiting(waiting) = &*self.stage.lock() else {
            return None;
        };
        let watch = waiting.watch.as_ref()?;
        (!watch.task.is_finished()).then(|| watch.name.clone())
    }

    /// Has the owner woken if its entry is removed, provided that it holds the lock.
    pub(super) fn watch_own(&self, context: &Arc<Context>) {
        if let Stage::Holding { own, watch } = &mut *self.stage.lock()
            && watch.is_none()
        {
            let (context, entry) = (context.clone(), self.entry.clone());
            let (owner, own) = (self.owner, *own);
            *watch = Some(Task::spawn(async move {
                sleep(WATCH_OWN_AFTER).await;
                if entry.removal(own).await.is_ok() {
                    context.wake(owner);
                }
            }));
        }
    }

    /// Watches `older`, with the `running` watch if that is on the same entry.
    fn watch(&self, context: &Arc<Context>, older: Older, running: Option<Watch>) -> Watch {
        let serves = |watch: &Watch| watch.name == older.name && !watch.task.is_finished();
        running.filter(serves).unwrap_or_else(|| {
            let (context, entry, owner) = (context.clone(), self.entry.clone(), self.owner);
            Watch {
                name: older.name.clone(),
                task: Task::spawn(async move {
                    // If watches keep failing, a wake-up now would make a busy loop. The heartbeat
                    // wakes the owner of a lost watch instead.
                    if entry.watch(&older, Until::Gone).await.is_ok() {
                        context.wake(owner);
                    }
                }),
            }
        })
    }
}
