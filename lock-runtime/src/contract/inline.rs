//! Starting a request on the thread that has it, so that it need not wait for another to wake.
//!
//! Waking the background thread takes about as long as a round trip on loopback. So a caller runs the
//! store's future up to its first wait, by when that has written to the socket. All that takes
//! waiting, such as the reply, is left to the background thread.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::unconstrained;

/// As `tokio::spawn`, but it polls the future once before it returns. Until the future is woken, the
/// runtime hears nothing of it.
pub(crate) fn start(future: impl Future<Output = ()> + Send + 'static) {
    let started = Arc::new(Started {
        runtime: Handle::current(),
        first_poll: Mutex::new(FirstPoll::Running),
    });
    let mut future = future.boxed();
    let waker = Waker::from(started.clone());
    // Tokio could otherwise hold the future back, because the task that we are in has done much.
    let first = unconstrained(&mut future).poll_unpin(&mut Context::from_waker(&waker));
    if first.is_ready() {
        return;
    }
    let mut first_poll = started.first_poll.lock();
    match *first_poll {
        FirstPoll::Woken => drop(started.runtime.spawn(future)),
        _ => *first_poll = FirstPoll::Waiting(future),
    }
}

/// Polls a request once, and only then drops `turn`, a guard that keeps later requests waiting.
///
/// For example, a request leaves one queue for the next, and joins that one in its first poll. If `turn`
/// were dropped before that poll, another thread's request could join first.
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(crate) async fn poll_in_turn<F: Future>(
    turn: impl Sized,
    request: Pin<&mut F>,
) -> Option<F::Output> {
    let first = poll_immediate(unconstrained(request)).await;
    drop(turn);
    first
}

struct Started {
    runtime: Handle,
    first_poll: Mutex<FirstPoll>,
}

enum FirstPoll {
    Running,
    /// It has returned `Pending`. Only its own wakers keep the future alive, and the first spawns it.
    Waiting(BoxFuture<'static, ()>),
    Woken,
}

impl Wake for Started {
    fn wake(self: Arc<Self>) {
        let first_poll = mem::replace(&mut *self.first_poll.lock(), FirstPoll::Woken);
        if let FirstPoll::Waiting(future) = first_poll {
            self.runtime.spawn(future);
        }
    }
}

/// Whether this thread may call [`start`]. One that is ending may have lost what that needs.
pub(crate) fn is_available() -> bool {
    !Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::task::Poll;

    use tokio::sync::{mpsc, oneshot};

    use super::*;

    #[tokio::test]
    async fn a_started_future_runs_at_once_and_goes_on_whenever_it_is_woken() {
        let (steps, mut taken) = mpsc::unbounded_channel();
        let (go, may_go) = oneshot::channel::<()>();
        let early = steps.clone();
        start(async move {
            steps.send("first").unwrap();
            may_go.await.unwrap();
            steps.send("woken later").unwrap();
        });
        assert_eq!(taken.try_recv(), Ok("first"));

        let mut is_woken = false;
        start(poll_fn(move |context| {
            if !mem::replace(&mut is_woken, true) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            early.send("woken while polled").unwrap();
            Poll::Ready(())
        }));
        assert_eq!(taken.recv().await, Some("woken while polled"));
        go.send(()).unwrap();
        assert_eq!(taken.recv().await, Some("woken later"));
    }
}
