//! One owner's way through a queue: it enters, waits, holds and leaves.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::backend::{Entered, Entry, IfTaken, Leaver, Older, Position, Seen, Until, gone};
use super::front::{Front, Waiter};
use super::history::History;
use crate::connect::task::Task;
use crate::contract::{Acquire, Context, Failure, Grant, Owner, Released, StoreError};
use crate::info::Holder;
use crate::mode::Mode;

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
    mode: Mode,
    front: Arc<Front<E>>,
    history: Arc<History>,
    /// How far the store's history had come before the entry was asked for.
    floor: Position,
}

enum Stage {
    /// The entry may or may not exist.
    Entering,
    Waiting {
        own: Position,
        renew_at: Instant,
    },
    /// The heartbeat has found that the waiter's entry is gone. The client's listing may still have it.
    Lost {
        own: Position,
    },
    Holding {
        own: Position,
        /// Wakes the holder if its entry is removed. It ends when the holder leaves.
        watch: Option<Task>,
    },
    /// The owner was never granted the lock, and a request to remove its entry has been sent.
    Leaving,
}

/// How an acquire ends.
pub(super) enum Outcome {
    Granted(Grant),
    /// With the holder, if it is known.
    Refused(Option<Holder>),
    /// It is the owner's turn, but too little of its lease is certain to grant the lock yet.
    LeaseTooShort,
}

impl<E: Entry> Place<E> {
    pub(super) fn new(
        request: &Acquire,
        entry: E,
        front: Arc<Front<E>>,
        history: Arc<History>,
    ) -> Self {
        // A renewal that is due is sent with the next poll, so up to one interval later.
        let renew_every = (request.lease / 3).min(RENEW_WITHIN);
        Self {
            owner: request.owner,
            entry: Arc::new(entry),
            renew_every: renew_every.saturating_sub(POLL_EVERY),
            stage: Mutex::new(Stage::Entering),
            mode: request.mode,
            front,
            floor: history.latest(),
            history,
        }
    }

    /// `has_company` says that the client has other places on the key.
    pub(super) async fn acquire(
        &self,
        will_wait: bool,
        has_company: bool,
    ) -> Result<Outcome, StoreError> {
        let (began, front) = (Instant::now(), &self.front);
        // For an owner that is not exclusive, a queue that is not empty may still have room.
        let if_taken = match (will_wait || !self.mode.is_exclusive(), has_company) {
            (false, _) => IfTaken::GiveUp,
            (true, false) => IfTaken::Wait,
            (true, true) => IfTaken::Follow,
        };
        let (own, is_first, mut confirmed, tail) = match self.find_or_enter(if_taken).await? {
            Entered::First(own, confirmed) => (own, true, confirmed, None),
            Entered::At(own, tail) => (own, false, None, tail),
            Entered::GaveUp { holder } => return Ok(Outcome::Refused(holder)),
        };
        let is_new = matches!(*self.stage.lock(), Stage::Entering);
        if is_new {
            // From now on the heartbeat keeps the entry alive.
            let renew_at = began + self.renew_every;
            *self.stage.lock() = Stage::Waiting { own, renew_at };
            front.note_entry(own);
        }
        let waiter = Waiter {
            owner: self.owner,
            entry: self.entry.clone(),
            own,
            mode: self.mode,
        };
        let is_behind_ours = is_new && will_wait && front.has_waiter_before(own);
        if is_first || !is_behind_ours && front.admits(&waiter, tail, &mut confirmed).await? {
            front.stop_waiting(own);
            return self.grant(own, confirmed).await;
        }
        if will_wait {
            front.wait(waiter);
        }
        Ok(Outcome::Refused(front.holder()))
    }

    /// The owner asks no more.
    pub(super) fn stop_waiting(&self) {
        // A holder is among the waiters if it asked again, after its grant was lost on the way.
        if let Stage::Waiting { own, .. } | Stage::Lost { own } | Stage::Holding { own, .. } =
            *self.stage.lock()
        {
            self.front.stop_waiting(own);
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

    /// The position of a waiter's entry, and when that is due for renewal.
    pub(super) fn waiting(&self) -> Option<(Position, Instant)> {
        match *self.stage.lock() {
            Stage::Waiting { own, renew_at } => Some((own, renew_at)),
            _ => None,
        }
    }

    /// Notes that the heartbeat has renewed the entry, with a request that it sent at `sent`.
    pub(super) fn note_renewal(&self, sent: Instant) {
        if let Stage::Waiting { renew_at, .. } = &mut *self.stage.lock() {
            *renew_at = sent + self.renew_every;
        }
    }

    /// Notes that the heartbeat has found the entry gone, so that the owner's next acquire says so.
    pub(super) fn note_loss(&self) {
        let mut stage = self.stage.lock();
        if let Stage::Waiting { own, .. } = *stage {
            *stage = Stage::Lost { own };
        }
    }

    async fn find_or_enter(&self, if_taken: IfTaken) -> Result<Entered, StoreError> {
        let known = match *self.stage.lock() {
            Stage::Entering => None,
            Stage::Waiting { own, .. } | Stage::Holding { own, .. } => Some(own),
            Stage::Lost { .. } => return Err(gone()),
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
        if let Entered::First(own, _) | Entered::At(own, _) = entered {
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

    /// Has the owner woken if its entry is removed, provided that it holds the lock.
    pub(super) fn watch_own(&self, context: &Arc<Context>) {
        if let Stage::Holding { own, watch } = &mut *self.stage.lock()
            && watch.is_none()
            && let Some(name) = self.entry.name()
        {
            let (context, entry, owner) = (context.clone(), self.entry.clone(), self.owner);
            let seen_at = Some(*own);
            *watch = Some(Task::spawn(async move {
                sleep(WATCH_OWN_AFTER).await;
                let own = Older { name, seen_at };
                loop {
                    match entry.watch(&own, Until::Gone).await {
                        // Its own downgrade has changed the entry.
                        Ok(Seen::Change) => {}
                        Err(error) if error.failure != Failure::Void => return,
                        Ok(Seen::Gone) | Err(_) => return context.wake(owner),
                    }
                }
            }));
        }
    }
}
