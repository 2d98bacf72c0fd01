//! One attempt to connect, shared by all the requests that need the connection.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{Instant, sleep_until};

use super::task::Task;
use crate::contract::{Failure, StoreError};

/// The least time from a failed attempt to the next, however many requests want the connection.
const PAUSE: Duration = Duration::from_millis(50);

/// Runs at most one attempt to connect at a time.
///
/// An attempt is a task of its own, and goes on if the request that began it gives up. Otherwise
/// each of a stream of requests would start afresh with the little time that it has left, and a
/// slow handshake would never finish.
#[derive(Default)]
pub(crate) struct SharedDial(Mutex<Attempt>);

pub(crate) struct Turn<'a> {
    _attempt: MutexGuard<'a, Attempt>,
}

#[derive(Default)]
enum Attempt {
    #[default]
    None,
    Running {
        outcome: oneshot::Receiver<Result<(), Failed>>,
        _task: Task,
    },
    Failed(Failed),
}

struct Failed {
    at: Instant,
    error: StoreError,
}

impl SharedDial {
    /// Gives the connection that `current` finds, and runs `dial` for as long as it finds none.
    ///
    /// `dial` must limit its own time, and put the new connection where `current` looks. Its
    /// failure goes to every caller that was waiting by then. Callers return in the order in which
    /// they came, so their requests keep their order across a reconnection.
    pub(crate) async fn get<T, F>(
        &self,
        current: impl Fn() -> Option<T>,
        dial: impl Fn() -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        Ok(self.get_in_turn(current, dial).await?.0)
    }

    /// As [`get`](Self::get). The next caller returns only once the turn has been dropped.
    pub(crate) async fn get_in_turn<T, F>(
        &self,
        current: impl Fn() -> Option<T>,
        dial: impl Fn() -> F,
    ) -> Result<(T, Turn<'_>), StoreError>
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let came = Instant::now();
        let mut attempt = self.0.lock().await;
        loop {
            if let Some(connection) = current() {
                return Ok((connection, Turn { _attempt: attempt }));
            }
            *attempt = match &mut *attempt {
                Attempt::Failed(failed) if failed.at >= came => return Err(failed.error.clone()),
                Attempt::None => Attempt::start(dial()),
                Attempt::Failed(failed) => {
                    let (pause, dial) = (sleep_until(failed.at + PAUSE), dial());
                    Attempt::start(pause.then(|()| dial))
                }
                Attempt::Running { outcome, .. } => match outcome.await {
                    Ok(Ok(())) => Attempt::None,
                    Ok(Err(failed)) => Attempt::Failed(failed),
                    Err(_) => Attempt::Failed(Failed::now(StoreError::new(
                        Failure::NotApplied,
                        "the attempt to connect was stopped",
                    ))),
                },
            };
        }
    }
}

impl Attempt {
    fn start(dial: impl Future<Output = Result<(), StoreError>> + Send + 'static) -> Self {
        let (report, outcome) = oneshot::channel();
        let _task = Task::spawn(async move {
            let _ = report.send(dial.await.map_err(Failed::now));
        });
        Self::Running { outcome, _task }
    }
}

impl Failed {
    fn now(error: StoreError) -> Self {
        let at = Instant::now();
        Self { at, error }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

    use futures_util::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    const HANDSHAKE: Duration = Duration::from_secs(1);

    #[derive(Default)]
    struct Server {
        dial: SharedDial,
        down: AtomicBool,
        connected: AtomicBool,
        attempts: AtomicUsize,
    }

    async fn get(server: &Arc<Server>) -> Result<(), StoreError> {
        let connect = |server: Arc<Server>| async move {
            server.attempts.fetch_add(1, Relaxed);
            sleep(HANDSHAKE).await;
            if server.down.load(Relaxed) {
                return Err(StoreError::new(Failure::NotApplied, "refused"));
            }
            server.connected.store(true, Relaxed);
            Ok(())
        };
        let current = || server.connected.load(Relaxed).then_some(());
        server.dial.get(current, || connect(server.clone())).await
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_outlasts_the_callers_that_give_up() {
        let server = Arc::default();
        for _ in 0..3 {
            assert!(timeout(HANDSHAKE * 3 / 10, get(&server)).await.is_err());
        }
        get(&server).await.unwrap();
        assert_eq!(server.attempts.load(Relaxed), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_answers_those_who_waited_and_nobody_later() {
        let server = Arc::<Server>::default();
        server.down.store(true, Relaxed);
        let outcomes = join_all((0..5).map(|_| get(&server))).await;
        assert!(outcomes.iter().all(Result::is_err));
        assert_eq!(server.attempts.load(Relaxed), 1);

        // This attempt fails with nobody waiting for it.
        sleep(HANDSHAKE).await;
        assert!(timeout(HANDSHAKE / 2, get(&server)).await.is_err());
        sleep(HANDSHAKE).await;
        server.down.store(false, Relaxed);
        get(&server).await.unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_refuses_at_once_is_not_hammered() {
        let (dial, attempts) = (SharedDial::default(), AtomicUsize::new(0));
        let refuse = || {
            attempts.fetch_add(1, Relaxed);
            async { Err(StoreError::new(Failure::NotApplied, "refused")) }
        };
        let end = Instant::now() + Duration::from_secs(1);
        while Instant::now() < end {
            dial.get(|| None::<()>, refuse).await.unwrap_err();
            sleep(Duration::from_millis(1)).await;
        }
        assert_eq!(attempts.load(Relaxed), 21);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_return_in_the_order_in_which_they_came() {
        let (server, order) = (Arc::default(), Arc::new(Mutex::new(Vec::new())));
        let callers = (0..50).map(|number| {
            let (server, order) = (Arc::clone(&server), order.clone());
            tokio::spawn(async move {
                get(&server).await.unwrap();
                order.lock().await.push(number);
            })
        });
        join_all(callers).await;
        assert_eq!(*order.lock().await, (0..50).collect::<Vec<_>>());
    }
}
