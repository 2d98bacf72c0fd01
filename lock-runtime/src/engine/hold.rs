//! One holder's time with a key, as the holder and the engine both see it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::Notify;

use super::clock::{Clock, Moment};
use super::state::CallerId;
use crate::contract::Owner;
use crate::error::{ErrorKind, LockError};
use crate::key::Key;
use crate::mode::Mode;

/// Why a hold is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Released,
    Expired,
    MaxHold,
    Dropped,
    Forced,
    Shutdown,
    Panicked,
    RuntimeGone,
    Forked,
}

impl End {
    pub(super) fn cause(self) -> &'static str {
        match self {
            Self::Released => "it has been released",
            Self::Expired => "its lease ran out with no renewal confirmed",
            Self::MaxHold => "it was held for all of `max_hold`",
            Self::Dropped => "the store no longer has it under this owner",
            Self::Forced => "it was released by force",
            Self::Shutdown => "the client was shut down while it was held",
            Self::Panicked => "the client stopped after a panic inside the library",
            Self::RuntimeGone => "the client stopped with the runtime whose clock it used",
            Self::Forked => "it belongs to the process that this one was forked from",
        }
    }

    pub(crate) fn error(self, key: &Key) -> LockError {
        let message = format!("no longer held: {}", self.cause());
        LockError::new(ErrorKind::Lost, message).with_key(key)
    }
}

/// A holder's token and deadline. Reading it takes no mutex, so a holder can check it before every
/// poll of its body.
pub(crate) struct Hold {
    pub key: Key,
    pub token: u64,
    pub template: &'static str,
    /// As it was granted. A downgrade does not change it.
    pub mode: Mode,
    /// Whether the holder has asked to be told when to finish, and so can be trusted to do that.
    pub heeds_stopping: AtomicBool,
    pub(super) owner: Owner,
    /// Identifies this hold among those of the readers that share a grant.
    pub(super) caller: CallerId,
    /// Until when the holder may rely on the lock. Whoever sees it pass sets it to [`OVER`], so that
    /// a renewal whose answer comes late can't bring the lock back.
    deadline: AtomicU64,
    /// When `max_hold` ends, or [`UNLIMITED`]. The deadline never passes it.
    limit: AtomicU64,
    end: OnceLock<End>,
    ended: Notify,
}

const OVER: u64 = 0;
const UNLIMITED: u64 = u64::MAX;

impl Hold {
    pub(super) fn new(
        key: Key,
        owner: Owner,
        caller: CallerId,
        token: u64,
        template: &'static str,
        mode: Mode,
        deadline: Moment,
    ) -> Self {
        Self {
            key,
            token,
            template,
            mode,
            heeds_stopping: AtomicBool::new(false),
            owner,
            caller,
            deadline: AtomicU64::new(deadline.bits()),
            limit: AtomicU64::new(UNLIMITED),
            end: OnceLock::new(),
            ended: Notify::new(),
        }
    }

    /// Why the hold is over, if it is.
    #[inline]
    pub(super) fn end(&self, now: Moment) -> Option<End> {
        self.update_deadline(|deadline| (deadline <= now.bits()).then_some(OVER))?;
        let is_max_hold = self.limit.load(Ordering::Acquire) <= now.bits();
        let cause = if is_max_hold {
            End::MaxHold
        } else {
            End::Expired
        };
        Some(*self.end.get_or_init(|| cause))
    }

    #[inline]
    pub(crate) fn check(&self, now: Moment) -> Result<(), LockError> {
        self.end(now)
            .map_or(Ok(()), |end| Err(end.error(&self.key)))
    }

    /// Moves the deadline forward. It fails if the deadline has passed.
    pub(super) fn extend(&self, now: Moment, to: Moment) -> Result<(), End> {
        let to = to.bits().min(self.limit.load(Ordering::Acquire));
        self.update_deadline(|deadline| (deadline > now.bits()).then(|| deadline.max(to)))
            .ok_or_else(|| self.end(now).unwrap_or(End::Expired))
    }

    /// Sets when `max_hold` ends.
    pub(super) fn limit_to(&self, limit: Moment) {
        self.limit.store(limit.bits(), Ordering::Release);
        self.deadline.fetch_min(limit.bits(), Ordering::AcqRel);
    }

    /// Gives `None` if `change` does, and then changes nothing.
    #[inline]
    fn update_deadline(&self, change: impl FnMut(u64) -> Option<u64>) -> Option<()> {
        let deadline = &self.deadline;
        let updated = deadline.fetch_update(Ordering::AcqRel, Ordering::Acquire, change);
        updated.ok().map(drop)
    }

    /// Ends the hold, and returns the first reason that was given. [`announce`](Self::announce)
    /// must follow.
    pub(super) fn finish(&self, why: End) -> End {
        let first = *self.end.get_or_init(|| why);
        self.deadline.store(OVER, Ordering::Release);
        first
    }

    /// Wakes whoever waits in [`ended`](Self::ended). Wakers are foreign code, so the engine's mutex
    /// must be free.
    pub(super) fn announce(&self) {
        self.ended.notify_waiters();
    }

    /// Completes when the hold is over.
    pub(crate) async fn ended(&self, clock: &Clock) {
        // This is made before the check, so an announcement that comes right after the check is heard.
        let announced = self.ended.notified();
        if self.end(clock.now()).is_none() {
            announced.await;
        }
    }
}
