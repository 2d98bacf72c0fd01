//! Starting a request on the thread that has it, so that it need not wait for another to wake.
//!
//! Waking the background thread takes about as long as a round trip on loopback. So a caller runs the
//! store's future up to its first wait, and then the connection's task, which writes to the socket.
//! Neither blocks. All that takes waiting, such as the reply, is left to the background thread.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_immediate};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::task::unconstrained;

thread_local! {
    /// While this thread is in [`run_woken`], the tasks that it has woken.
    static WOKEN: RefCell<Option<SmallVec<[Arc<Lendable>; 1]>>> = const { RefCell::new(None) };
}

/// As `tokio::spawn`, but it polls the future once before it returns. Until the future is woken, the
/// runtime hears nothing of it.
pub(crate) fn start(future: impl Future<Output = ()> + Send + 'static) {
    let started = Arc::new(Started {
        runtime: Handle::current(),
        stage: Mutex::new(Stage::Polling),
    });
    let mut future = future.boxed();
    if poll_once(&mut future, started.clone().into()).is_ready() {
        return;
    }
    let mut stage = started.stage.lock();
    match *stage {
        Stage::Woken => drop(started.runtime.spawn(future)),
        _ => *stage = Stage::Waiting(future),
    }
}

/// Polls a request once, and only then drops `turn`, which keeps later requests behind it. Dropped any
/// sooner, it would let another thread's request pass before this one has its place in the next line.
pub(crate) async fn poll_in_turn<F: Future>(
    turn: impl Sized,
    request: Pin<&mut F>,
) -> Option<F::Output> {
    let first = poll_immediate(unconstrained(request)).await;
    drop(turn);
    first
}

/// Tokio could otherwise hold the future back, because the task that we are in has done much.
fn poll_once(future: &mut BoxFuture<'static, ()>, waker: Waker) -> Poll<()> {
    unconstrained(future).poll_unpin(&mut Context::from_waker(&waker))
}

struct Started {
    runtime: Handle,
    stage: Mutex<Stage>,
}

enum Stage {
    Polling,
    /// Only its own wakers keep it alive.
    Waiting(BoxFuture<'static, ()>),
    Woken,
}

impl Wake for Started {
    fn wake(self: Arc<Self>) {
        let stage = mem::replace(&mut *self.stage.lock(), Stage::Woken);
        if let Stage::Waiting(future) = stage {
            self.runtime.spawn(future);
        }
    }
}

/// Runs `work`, and then each [`lendable`] task that it has woken.
pub(crate) fn run_woken(work: impl FnOnce()) {
    /// It also hands the tasks on if `work` panics.
    struct Collecting(Option<SmallVec<[Arc<Lendable>; 1]>>);

    impl Drop for Collecting {
        fn drop(&mut self) {
            let woken = WOKEN.replace(self.0.take());
            woken.into_iter().flatten().for_each(Lendable::run_here);
        }
    }

    let _collecting = Collecting(WOKEN.replace(Some(SmallVec::new())));
    work();
}

/// Whether this thread may call [`run_woken`]. One that is ending may have lost what that needs.
pub(crate) fn is_available() -> bool {
    WOKEN.try_with(|_| ()).is_ok()
        && !Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed())
}

/// Wraps a task's future, so that a thread which wakes it in [`run_woken`] also polls it. A panic
/// ends the future.
pub(crate) fn lendable(
    future: impl Future<Output = ()> + Send + 'static,
) -> impl Future<Output = ()> {
    /// The future's wakers would keep it alive after its task has been aborted.
    struct Owning(Arc<Lendable>);

    impl Drop for Owning {
        fn drop(&mut self) {
            drop(self.0.future.lock().take());
        }
    }

    let future = AssertUnwindSafe(future).catch_unwind().map(drop).boxed();
    let owning = Owning(Arc::new(Lendable {
        future: Mutex::new(Some(future)),
        task: AtomicWaker::new(),
    }));
    let waker = Waker::from(owning.0.clone());
    poll_fn(move |context| {
        let Owning(lendable) = &owning;
        lendable.task.register(context.waker());
        match &mut *lendable.future.lock() {
            Some(future) => future.poll_unpin(&mut Context::from_waker(&waker)),
            None => Poll::Ready(()),
        }
    })
}

struct Lendable {
    /// `None` once it has ended.
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    task: AtomicWaker,
}

impl Lendable {
    fn run_here(self: Arc<Self>) {
        if let Some(mut slot) = self.future.try_lock()
            && let Some(future) = &mut *slot
        {
            if poll_once(future, self.clone().into()).is_pending() {
                return;
            }
            *slot = None;
        }
        self.task.wake();
    }
}

impl Wake for Lendable {
    fn wake(self: Arc<Self>) {
        let collect = |woken: &RefCell<Option<SmallVec<_>>>| {
            (woken.borrow_mut().as_mut()).map(|woken| woken.push(self.clone()))
        };
        if !matches!(WOKEN.try_with(collect), Ok(Some(()))) {
            self.task.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};
    use tokio::task::yield_now;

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
            match mem::replace(&mut is_woken, true) {
                true => {
                    early.send("woken while polled").unwrap();
                    Poll::Ready(())
                }
                false => {
                    context.waker().wake_by_ref();
                    Poll::Pending
                }
            }
        }));
        assert_eq!(taken.recv().await, Some("woken while polled"));
        go.send(()).unwrap();
        assert_eq!(taken.recv().await, Some("woken later"));
    }

    #[tokio::test]
    async fn a_lendable_task_runs_on_the_thread_that_wakes_it_and_ends_with_its_own() {
        let ((input, mut inputs), (output, mut outputs)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let task = tokio::spawn(lendable(async move {
            while let Some(number) = inputs.recv().await {
                output.send(number).unwrap();
            }
        }));
        yield_now().await;
        run_woken(|| input.send(1).unwrap());
        assert_eq!(outputs.try_recv(), Ok(1));

        input.send(2).unwrap();
        assert!(outputs.is_empty());
        assert_eq!(outputs.recv().await, Some(2));
        task.abort();
        assert_eq!(outputs.recv().await, None);
    }

    #[tokio::test]
    async fn a_task_whose_future_ends_on_another_thread_ends_too() {
        let (end, ended) = oneshot::channel::<()>();
        let task = tokio::spawn(lendable(ended.map(drop)));
        yield_now().await;
        run_woken(|| drop(end));
        task.await.unwrap();
    }
}
