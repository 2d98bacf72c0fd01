//! Pauses after a refusal, shared by all the callers that would meet the same one.

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::contract::StoreError;
use crate::retry::{Retry, Streak};

/// The pauses grow with each failure in a row, and end with the first success.
#[derive(Default)]
pub(super) struct Backoff(Mutex<Option<Pause>>);

struct Pause {
    until: Instant,
    failures: Streak,
    cause: StoreError,
}

impl Backoff {
    /// Waits for the pause to end, and makes an attempt. It is for one caller at a time.
    pub(super) async fn run<T>(
        &self,
        attempt: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let until = self.0.lock().as_ref().map(|pause| pause.until);
        if let Some(until) = until {
            sleep_until(until).await;
        }
        let outcome = attempt.await;
        match &outcome {
            Ok(_) => self.succeeded(),
            Err(cause) => self.failed(cause),
        }
        outcome
    }

    /// Lets one caller through after each pause, and gives the last failure to the rest.
    pub(super) fn admit(&self) -> Result<(), StoreError> {
        match &mut *self.0.lock() {
            Some(pause) if Instant::now() < pause.until => return Err(pause.cause.clone()),
            Some(pause) => pause.until = end_of_pause(&mut pause.failures.clone()),
            None => {}
        }
        Ok(())
    }

    pub(super) fn failed(&self, cause: &StoreError) {
        let mut pause = self.0.lock();
        let mut failures = pause.as_ref().map(|it| it.failures).unwrap_or_default();
        *pause = Some(Pause {
            until: end_of_pause(&mut failures),
            failures,
            cause: cause.clone(),
        });
    }

    pub(super) fn succeeded(&self) {
        *self.0.lock() = None;
    }
}

fn end_of_pause(failures: &mut Streak) -> Instant {
    Instant::now() + Retry::AFTER_ERRORS.pause(failures.extend())
}
