//! Pauses between attempts to connect, which grow while those fail.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::retry::{Retry, Streak};

/// A failure that comes this long after the last pause has ended starts again with a short one.
const FORGET_AFTER: Duration = Duration::from_secs(2);

/// When the next attempt may start. All who would meet the same failure can share one.
pub(crate) struct Backoff {
    pauses: Retry,
    longest: Duration,
    /// The failures in a row, and the end of the pause after the last of them.
    state: Mutex<Option<(Streak, Instant)>>,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Retry::AFTER_ERRORS)
    }
}

impl Backoff {
    pub(crate) fn new(pauses: Retry) -> Self {
        Self {
            pauses,
            longest: Duration::MAX,
            state: Mutex::default(),
        }
    }

    /// Limits the pauses, so that a request that waits through one has time left for the attempt.
    #[cfg_attr(not(any(feature = "redis", feature = "zookeeper")), allow(dead_code))]
    pub(crate) fn at_most(self, longest: Duration) -> Self {
        Self { longest, ..self }
    }

    /// Waits for the pause to end, makes the attempt, and notes its outcome.
    pub(crate) async fn run<T, E>(
        &self,
        attempt: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.wait().await;
        let outcome = attempt.await;
        outcome
            .inspect(|_| self.succeeded())
            .inspect_err(|_| self.failed())
    }

    pub(crate) async fn wait(&self) {
        if let Some(end) = self.pause_ends().filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
    }

    /// When the last pause ends or has ended. It is `None` if nothing has failed since a success.
    pub(crate) fn pause_ends(&self) -> Option<Instant> {
        self.state.lock().map(|(_, end)| end)
    }

    pub(crate) fn failed(&self) {
        let mut state = self.state.lock();
        let recent = state.filter(|(_, end)| end.elapsed() <= FORGET_AFTER);
        let mut failures = recent.map_or_else(Streak::default, |(failures, _)| failures);
        let pause = self.pauses.pause(failures.extend()).min(self.longest);
        *state = Some((failures, Instant::now() + pause));
    }

    pub(crate) fn succeeded(&self) {
        *self.state.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_to_the_limit_and_start_again_after_a_success_or_a_quiet_time() {
        let ms = Duration::from_millis;
        let backoff = Backoff::new(Retry::exponential(ms(100), ms(9000))).at_most(ms(400));
        let pause_before = async |outcome: Result<(), ()>| {
            let began = Instant::now();
            backoff.run(async { outcome }).await.ok();
            began.elapsed()
        };
        for range in [0..=0, 50..=100, 100..=200, 200..=400, 400..=400] {
            assert!(range.contains(&pause_before(Err(())).await.as_millis()));
        }
        tokio::time::sleep(2 * FORGET_AFTER).await;
        assert_eq!(pause_before(Err(())).await, Duration::ZERO);
        assert!(pause_before(Ok(())).await <= ms(100));
        assert_eq!(pause_before(Ok(())).await, Duration::ZERO);
    }
}
