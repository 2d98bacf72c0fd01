//! What a caller asks for, and the lease arithmetic that follows from it.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Moment;
use crate::error::LockError;
use crate::limits;
use crate::mode::Mode;
use crate::retry::Retry;

const MOST_VALUE_BYTES: usize = 1024;

/// The options that say how a lock is to be got and kept. A grant can pass from one local caller
/// to the next only if their terms are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub mode: Mode,
    /// For a leader, its value, which may be empty.
    pub leader: Option<Arc<str>>,
    pub ttl: Duration,
    pub watchdog: bool,
    pub renew_every: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub min_hold: Option<Duration>,
    pub fair: bool,
    pub retry: Option<Retry>,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            mode: Mode::Exclusive,
            leader: None,
            ttl: Duration::from_secs(30),
            watchdog: true,
            renew_every: None,
            max_hold: None,
            min_hold: None,
            fair: false,
            retry: None,
        }
    }
}

impl Terms {
    pub(crate) fn check(&self) -> Result<(), LockError> {
        let conflict = |message: &'static str| Err(LockError::config(message));
        limits::TTL.check("`ttl`", self.ttl)?;
        if let Some(bytes) = self.leader.as_deref().map(str::len)
            && bytes > MOST_VALUE_BYTES
        {
            return Err(LockError::config(format!(
                "the leader's value has {bytes} bytes, but may have {MOST_VALUE_BYTES} at most"
            )));
        }
        if let Some(min_hold) = self.min_hold {
            limits::SPAN.check("`min_hold`", min_hold)?;
        }
        if let Some(max_hold) = self.max_hold {
            limits::SPAN.check("`max_hold`", max_hold)?;
            if self.min_hold > self.max_hold {
                return conflict("`min_hold` is longer than `max_hold`");
            }
            if !self.watchdog && max_hold > self.ttl {
                return conflict("without the watchdog, `max_hold` can't be longer than `ttl`");
            }
        }
        if let Some(every) = self.renew_every {
            limits::RENEWAL.check("`renew_every`", every)?;
            if !self.watchdog {
                return conflict("`renew_every` needs the watchdog");
            }
            if every > self.ttl / 2 {
                return conflict("`renew_every` must be at most half of `ttl`");
            }
        }
        self.retry.as_ref().map_or(Ok(()), Retry::check)
    }

    /// The value for the store to keep with the grant.
    pub(super) fn value(&self) -> Option<Arc<str>> {
        self.leader.clone().filter(|value| !value.is_empty())
    }

    /// Whether a grant may go from one local caller to the next. A leader's may not, since observers
    /// read its term from the store.
    pub(super) fn may_pass_on(&self) -> bool {
        self.min_hold.is_none() && self.leader.is_none()
    }

    /// Whether readers may hold one grant together, or permits one after another. They then share its
    /// lease, so none may have a clock of its own. A `fair` one must pass no waiter, however briefly.
    pub(super) fn may_share_grant(&self) -> bool {
        !self.mode.is_exclusive() && !self.is_timed() && !self.fair
    }

    /// Whether some option counts time from the grant.
    pub(crate) fn is_timed(&self) -> bool {
        !self.watchdog || self.max_hold.is_some() || self.min_hold.is_some()
    }

    /// The lease that an acquire asks for. It covers `min_hold`, so that others stay out for that
    /// long even if the holder dies.
    pub(super) fn first_lease(&self) -> Duration {
        self.ttl.max(self.min_hold.unwrap_or_default())
    }

    /// How much of a `granted` lease the holder counts on. With a ttl of 10 s and a `min_hold` of 60 s,
    /// the lease that was `asked` for is 60 s, and the holder counts on 10 s of it.
    pub(super) fn counted(&self, asked: Duration, granted: Duration) -> Duration {
        if asked > self.ttl {
            granted.min(self.ttl)
        } else {
            granted
        }
    }

    /// The time between renewals of a `lease`, which the store may have rounded or clamped.
    pub(super) fn renewal_interval(&self, lease: Duration) -> Duration {
        match self.renew_every {
            Some(every) => every.min(lease / 2),
            None => lease.min(self.ttl) / 3,
        }
    }

    pub(super) fn after_errors(&self) -> Retry {
        self.retry.unwrap_or(Retry::AFTER_ERRORS)
    }

    pub(super) fn between_polls(&self) -> Retry {
        self.retry.unwrap_or(Retry::BETWEEN_POLLS)
    }
}

/// How long a holder may rely on a lease: from when the request was `sent`, less clock drift.
pub(super) fn deadline(sent: Moment, lease: Duration) -> Moment {
    let drift = lease / 100 + Duration::from_millis(2);
    sent + lease.saturating_sub(drift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_leaves_one_percent_and_two_milliseconds() {
        let sent = Moment::START;
        let usable = deadline(sent, Duration::from_secs(30)).since(sent);
        assert_eq!(usable, Duration::from_millis(29_698));
    }
}
