//! Leader election: holding the plain lock on a key, and taking it again after a loss.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::poll_immediate;

use super::request::DEFAULT_CANCEL_DELAY;
use super::{LockClient, LockHandle, LockRequest};
use crate::call;
use crate::engine::Candidacy;
use crate::error::{ErrorKind, LockError};
use crate::key::Key;
use crate::retry::{Retry, Streak};

/// A candidacy for the leadership of a key, made by [`LockClient::leader`].
///
/// A leader holds the plain lock on that key, and its *term* is the lock's fencing token.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let client = lock_runtime::LockClient::connect("memory://").await?;
/// let campaign = client.leader("scheduler").value("10.0.0.7:8080");
/// campaign
///     .run(|term| async move {
///         // One process runs this at a time. A real body would loop for ever.
///         println!("leading in term {}", term.fencing_token());
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a campaign does nothing until it is run"]
pub struct Campaign {
    client: LockClient,
    key: Result<Key, LockError>,
    value: String,
    ttl: Option<Duration>,
    cancel_delay: Duration,
}

impl LockClient {
    /// A campaign to lead `key`. Of all the processes that [`run`](Campaign::run) one, one leads at a
    /// time, and another takes over when it stops or fails.
    pub fn leader(&self, key: impl AsRef<str>) -> Campaign {
        Campaign {
            client: self.clone(),
            key: Key::new(key.as_ref()),
            value: String::new(),
            ttl: None,
            cancel_delay: DEFAULT_CANCEL_DELAY,
        }
    }
}

impl Campaign {
    /// What [observers](LockClient::observe) and operators see while this candidate leads, such as
    /// its address: up to 1,024 bytes, and empty by default. Anyone who can read the store sees it.
    pub fn value(mut self, value: impl Into<String>) -> Self {
        self.value = value.into();
        self
    }

    /// The lease: how long a leader that has died keeps the others waiting. From 100 ms to 24 h,
    /// 30 s by default.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// How long the next leader waits after this one's body is dropped in the middle of an await, as
    /// with [`LockRequest::cancel_delay`](crate::LockRequest::cancel_delay). 100 ms by default.
    pub fn cancel_delay(mut self, delay: Duration) -> Self {
        self.cancel_delay = delay;
        self
    }

    /// Waits to become the leader, runs `body` for that term, and resigns when the body returns.
    ///
    /// It waits with no time limit, also while the store is down. If the leadership is lost, the
    /// body is dropped at its next await, and `body` is called anew when it is won again.
    ///
    /// Leadership is given up only after the body has been dropped. [`LockClient::shutdown`] drops it
    /// at once, unless it has called [`LockHandle::stopping`]: it then has the `grace` to return.
    /// Dropping a body does not stop what it has spawned, so one that awaits a task or
    /// `spawn_blocking` should call that.
    ///
    /// # Errors
    ///
    /// `Closed` after a shutdown, unless the body has returned; `InvalidKey`; or `Config`. It is
    /// `Deadlock` if it is called inside a holder of its own key.
    ///
    /// # Panics
    ///
    /// A panic of the body resumes here, with its payload, after it has resigned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future ends the candidacy. If it leads, that drops the body, and resigns in the
    /// background after the [`cancel_delay`](Self::cancel_delay).
    pub async fn run<F: Future>(
        self,
        mut body: impl FnMut(LockHandle) -> F,
    ) -> Result<F::Output, LockError> {
        let key = self.key?;
        let (engine, mut failures) = (&self.client.0.engine, Streak::default());
        loop {
            let with_key = |error: LockError| error.with_key(&key);
            engine.check_process().map_err(with_key)?;
            // A shutdown waits for the candidacy to drop. That happens after the call below has ended,
            // so the shutdown also sees the release of a grant that came at the last moment.
            let mut candidacy = Some(engine.candidacy());
            let term = serve_term(&mut body, &mut candidacy);
            let request = LockRequest::for_leader(&self.client, &key, &self.value);
            let request = self.ttl.into_iter().fold(request, LockRequest::ttl);
            let error = match request.cancel_delay(self.cancel_delay).run(term).await {
                Ok(Some(value)) => return Ok(value),
                Ok(None) => return Err(with_key(ErrorKind::Closed.into())),
                Err(error) => error,
            };
            drop(candidacy);
            match error.kind() {
                ErrorKind::Lost => failures = Streak::default(),
                // The client's `unavailable_after` or `max_attempts` has ended this attempt.
                ErrorKind::Busy | ErrorKind::Unavailable => {
                    let pause = Retry::AFTER_ERRORS.pause(failures.extend());
                    engine.sleep_until(engine.clock.now() + pause).await;
                }
                _ => return Err(error),
            }
        }
    }
}

/// Runs the body under the lock. Gives `None` if it was dropped because the leader must stop.
async fn serve_term<F: Future>(
    body: impl FnOnce(LockHandle) -> F,
    candidacy: &mut Option<Candidacy>,
) -> Option<F::Output> {
    let scope = call::innermost(|scope| Some(scope.clone())).expect("a term is locked");
    let mut body = pin!(async { body(LockHandle::first(&scope)).await });
    tokio::select! {
        biased;
        () = scope.stopping() => {}
        value = &mut body => return Some(value),
    }
    if !scope.heeds_stopping() {
        scope.cut_off();
        return None;
    }
    // A body that returns as soon as it is asked resigns even with no grace.
    if let Some(value) = poll_immediate(&mut body).await {
        return Some(value);
    }
    // From here on it is a holder like any other, which has only the grace.
    *candidacy = None;
    Some(body.await)
}
