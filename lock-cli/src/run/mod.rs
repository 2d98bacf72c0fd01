//! `run`: a command under a lock.

mod job;
mod kill_switch;
mod members;
mod signals;
mod supervisor;
mod terminal;

use std::mem;
use std::pin::pin;
use std::time::{Duration, Instant};

use lock_runtime::{ErrorKind, LockClient, LockError, LockRequest};
use tokio::time::sleep;

pub use self::kill_switch::job_to_kill;
use self::signals::{SignalEvent, Signals, StopTarget};
use self::supervisor::Supervisor;
use crate::arguments::{RunArguments, WaitLimit};
use crate::client::finish_with;
use crate::output;
use crate::status::{Failure, Status};

/// A holder learns at its next renewal that the store has dropped its lock. `dlock` holds only one
/// lock, so frequent renewals cost little.
const LONGEST_BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
const BETWEEN_CONNECTS: Duration = Duration::from_millis(100);

/// Must be called before the process has a second thread.
pub async fn run(url: &str, arguments: &RunArguments) -> Result<Status, Failure> {
    let mut signals = Signals::catch().map_err(|error| Failure::system("catch signals", error))?;
    output::relay_warnings();
    let began = Instant::now();
    let client = unless_signalled(&mut signals, connect(url, arguments.wait, began)).await?;
    finish_with(client, async |client| {
        let request = request(client, arguments, began);
        let guard = unless_signalled(&mut signals, request).await?;
        let supervisor = Supervisor::start(arguments, &guard)?;
        let outcome = supervisor.watch(&mut signals).await;
        // The library logs a failed release. It does not change the status of a finished command.
        let _ = guard.release().await;
        outcome
    })
    .await
}

/// Tries until the wait ends. An attempt that has begun is never cut short, since it may only be
/// waiting for a server that has just started.
async fn connect(url: &str, wait: WaitLimit, began: Instant) -> Result<LockClient, LockError> {
    let mut is_first = true;
    loop {
        let error = match LockClient::connect(url).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => error,
            outcome => return outcome,
        };
        if matches!(wait, WaitLimit::For(wait) if began.elapsed() + BETWEEN_CONNECTS >= wait) {
            return Err(error);
        }
        if mem::take(&mut is_first) {
            output::say(&format!("waiting for the store: {error}"));
        }
        sleep(BETWEEN_CONNECTS).await;
    }
}

fn request(client: &LockClient, arguments: &RunArguments, began: Instant) -> LockRequest {
    let request = client.lock(&arguments.key).ttl(arguments.ttl);
    let mut request = request.shared(arguments.shared);
    if let Some(limit) = arguments.limit {
        request = request.limit(limit).weight(arguments.weight.unwrap_or(1));
    }
    if arguments.ttl / 3 > LONGEST_BETWEEN_RENEWALS {
        request = request.renew_every(LONGEST_BETWEEN_RENEWALS);
    }
    if let Some(min_hold) = arguments.min_hold {
        request = request.min_hold(min_hold);
    }
    match arguments.wait {
        WaitLimit::For(wait) => request.wait(wait.saturating_sub(began.elapsed())),
        WaitLimit::Forever => request.wait_forever(),
    }
}

/// Runs a step that comes before the command starts. Meanwhile a signal suspends or ends `dlock`.
async fn unless_signalled<T>(
    signals: &mut Signals,
    step: impl IntoFuture<Output = Result<T, LockError>>,
) -> Result<T, Failure> {
    let mut step = pin!(step.into_future());
    loop {
        tokio::select! {
            biased;
            event = signals.next() => match event {
                SignalEvent::Suspend(signal) => signals.suspend(signal, StopTarget::ThisProcess),
                SignalEvent::PassOn(signal) => {
                    let message = format!("{signal} ended the wait; the command was not started");
                    return Err(Failure::new(Status::Signal(signal), message));
                }
            },
            outcome = &mut step => return Ok(outcome?),
        }
    }
}
