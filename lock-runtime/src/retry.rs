//! Back-off between attempts.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::error::LockError;
use crate::limits;

/// How to pace attempts: after an error of the store, and while waiting on a store that can't push
/// a wake-up.
///
/// Each pause is jittered down by up to half, so that callers spread out. A waiter polls sooner
/// than this says where it must, to keep its place in the store's queue.
///
/// Without a strategy, errors back off from 10 ms to 500 ms and polls from 2 ms to 25 ms, with no
/// limit but the `wait`. Polls then slow down further, to between one and three a second, while the
/// waiter is far back in the queue or the lock has not changed hands for seconds. With a strategy they
/// keep its pace.
///
/// ```
/// use std::time::Duration;
/// use lock_runtime::Retry;
///
/// let retry = Retry::exponential(Duration::from_millis(20), Duration::from_secs(1)).max_attempts(8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    first: Duration,
    longest: Duration,
    max_attempts: Option<u32>,
}

impl Retry {
    pub(crate) const AFTER_ERRORS: Self =
        Self::exponential(Duration::from_millis(10), Duration::from_millis(500));
    pub(crate) const BETWEEN_POLLS: Self =
        Self::exponential(Duration::from_millis(2), Duration::from_millis(25));

    /// The same pause each time, from 1 ms to 24 h.
    pub const fn fixed(pause: Duration) -> Self {
        Self::exponential(pause, pause)
    }

    /// A pause that doubles from `first` up to `longest`, both from 1 ms to 24 h.
    pub const fn exponential(first: Duration, longest: Duration) -> Self {
        Self {
            first,
            longest,
            max_attempts: None,
        }
    }

    /// Gives up after this many requests for the lock, at least one, even if the `wait` has time
    /// left. The error is that of the last attempt. Renewals and releases are not limited.
    pub const fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = Some(attempts);
        self
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        limits::SPAN.check("a retry pause", self.first)?;
        limits::SPAN.check("a retry pause", self.longest)?;
        if self.first > self.longest {
            return Err(LockError::config(
                "the first retry pause is longer than the longest",
            ));
        }
        if self.max_attempts == Some(0) {
            return Err(LockError::config("`max_attempts` must be at least 1"));
        }
        Ok(())
    }

    pub(crate) fn is_spent_by(&self, attempts: u32) -> bool {
        self.max_attempts.is_some_and(|limit| attempts >= limit)
    }

    /// The pause after the `nth` miss in a row.
    pub(crate) fn pause(&self, nth: NonZeroU32) -> Duration {
        let doubled = self
            .first
            .saturating_mul(2u32.saturating_pow(nth.get() - 1));
        doubled
            .min(self.longest)
            .mul_f64(1.0 - fastrand::f64() / 2.0)
    }
}

/// Counts misses in a row.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Streak(u32);

impl Streak {
    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Counts one more, and returns how many that makes.
    pub(crate) fn extend(&mut self) -> NonZeroU32 {
        let length = NonZeroU32::MIN.saturating_add(self.0);
        self.0 = length.get();
        length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_with_jitter() {
        let ms = Duration::from_millis;
        let retry = Retry::exponential(ms(10), ms(70));
        let mut streak = Streak::default();
        for full in [10, 20, 40].into_iter().chain([70; 100]) {
            let pause = retry.pause(streak.extend());
            assert!(
                (ms(full) / 2..=ms(full)).contains(&pause),
                "{pause:?} for {full} ms"
            );
        }
    }
}
