//! The locked calls whose bodies this thread is running right now, outermost first.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tokio::task;

use super::scope::{Scope, ScopeKey};
use super::waker_probe::Probe;
use crate::engine::Engine;

thread_local! {
    static STACK: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
}

struct Frame {
    scope: Arc<Scope>,
    /// The Tokio task that runs the body. A body can drive other tasks on its own thread, as with
    /// `LocalSet::run_until`, and they must not see this frame.
    task: Option<task::Id>,
    probe: Option<Probe>,
}

fn with_frame<T>(scope: &Arc<Scope>, probe: Option<Probe>, run: impl FnOnce() -> T) -> T {
    let (scope, task) = (scope.clone(), task::try_id());
    // The stack is gone only while the thread's locals are being destroyed. Nothing re-enters then.
    let _ = STACK.try_with(|stack| stack.borrow_mut().push(Frame { scope, task, probe }));
    scopeguard::defer! { drop(STACK.try_with(|stack| stack.borrow_mut().pop())) }
    run()
}

/// Polls a future whose calls are nested in `scope`.
pub(super) fn poll_within<T>(
    scope: &Arc<Scope>,
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> T,
) -> T {
    let probe = Probe::if_needed(cx.waker());
    let waker = probe.as_ref().map(Probe::waker);
    with_frame(scope, probe, || match &waker {
        Some(waker) => poll(&mut Context::from_waker(waker)),
        None => poll(cx),
    })
}

/// Runs blocking code whose calls are nested in `scope`. Whoever passes the handle vouches that they
/// belong to it, so there is no probe.
pub(crate) fn run_within<T>(scope: &Arc<Scope>, run: impl FnOnce() -> T) -> T {
    with_frame(scope, None, run)
}

/// Shows `look` the frames of the running task, innermost first.
fn frames<T>(look: impl FnOnce(&mut dyn Iterator<Item = &Frame>) -> Option<T>) -> Option<T> {
    let look = |stack: &RefCell<Vec<Frame>>| {
        let (stack, task) = (stack.borrow(), task::try_id());
        look(&mut stack.iter().rev().filter(|frame| frame.task == task))
    };
    STACK.try_with(look).ok()?
}

/// The first result of `look`, going from the innermost call outwards.
pub(crate) fn innermost<T>(look: impl FnMut(&Arc<Scope>) -> Option<T>) -> Option<T> {
    frames(|frames| frames.map(|frame| &frame.scope).find_map(look))
}

/// Shows `look` the enclosing call that a request for `key` would be nested in. If there is a probe
/// too, the running code may be a stolen job that has nothing to do with that call.
pub(super) fn enclosing<T>(
    engine: &Arc<Engine>,
    key: &str,
    look: impl FnOnce(&ScopeKey, Option<&Probe>) -> T,
) -> Option<T> {
    frames(|frames| {
        // `handle.enter` makes a frame with no probe. But rayon can steal a job in any locked body that
        // runs inside it, so a frame inherits the probe of the nearest such body.
        let mut probe = None;
        let holders = frames.filter_map(|frame| {
            probe = frame.probe.as_ref().or(probe);
            let scope = Some(&frame.scope).filter(|scope| Arc::ptr_eq(&scope.engine, engine))?;
            Some((probe, &scope.keys[scope.position(key)?]))
        });
        // Suppose call B is nested in A, and makes call C within the scope of A's handle. As a child of
        // A, C would wait for its sibling B for ever. So the deepest call on the hold is the parent.
        let (probe, key) = holders.reduce(|inner, outer| {
            let deeper = Arc::ptr_eq(&outer.1.hold, &inner.1.hold) && outer.1.depth > inner.1.depth;
            if deeper { outer } else { inner }
        })?;
        Some(look(key, probe))
    })
}

/// How many keys the enclosing calls hold through `engine`. One that was re-entered counts again.
pub(super) fn keys_held(engine: &Arc<Engine>) -> usize {
    let count = frames(|frames| {
        let ours = frames.filter(|frame| Arc::ptr_eq(&frame.scope.engine, engine));
        Some(ours.map(|frame| frame.scope.keys.len()).sum())
    });
    count.unwrap_or(0)
}

pin_project! {
    /// A future whose calls are nested in a scope.
    pub(crate) struct Scoped<F> {
        scope: Arc<Scope>,
        #[pin]
        future: F,
        // Whether it is in the middle of an await.
        is_pending: bool,
    }

    impl<F> PinnedDrop for Scoped<F> {
        fn drop(this: Pin<&mut Self>) {
            if this.is_pending {
                this.scope.cut_off();
            }
        }
    }
}

impl<F> Scoped<F> {
    pub(crate) fn new(scope: Arc<Scope>, future: F) -> Self {
        Self {
            scope,
            future,
            is_pending: false,
        }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        // If the poll panics, this stays `false`: a panic is not a cancellation, and gets no delay.
        *this.is_pending = false;
        let poll = poll_within(this.scope, cx, |cx| this.future.poll(cx));
        *this.is_pending = poll.is_pending();
        poll
    }
}
