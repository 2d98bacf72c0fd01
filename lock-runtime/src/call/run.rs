//! The future that runs a body under a lock.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{mem, thread};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::guard::CallGuard;
use super::stack;
use crate::error::LockError;

/// What happens to a body whose lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLost {
    /// Drop the body at its next await, and fail with [`Lost`](crate::ErrorKind::Lost).
    #[default]
    Cancel,
    /// Let the body run on. It can ask its [`LockHandle`](crate::LockHandle).
    Continue,
}

/// Whether a call waits for the store's answer to its release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReleaseMode {
    /// Wait, for the client's `timeout` at most.
    #[default]
    Await,
    /// Return at once. A process that is about to exit should call
    /// [`shutdown`](crate::LockClient::shutdown), or the lock may stay taken for its ttl.
    Background,
}

/// How a call's first poll leaves it.
pub(crate) enum Begun {
    Reentered(CallGuard),
    Acquiring(BoxFuture<'static, Result<CallGuard, LockError>>),
}

pin_project! {
    /// Written by hand, since an `async fn` would store the body twice.
    pub(crate) struct Run<F: Future, B> {
        // Before `phase`, so that on cancellation the body drops before the release.
        #[pin]
        body: Option<F>,
        phase: Phase<B, F::Output>,
        on_lost: OnLost,
        release: ReleaseMode,
    }

    impl<F: Future, B> PinnedDrop for Run<F, B> {
        fn drop(this: Pin<&mut Self>) {
            if let Phase::Running(guard, _) = &this.phase {
                guard.scope.cut_off();
            }
        }
    }
}

enum Phase<B, T> {
    New(B),
    Acquiring(BoxFuture<'static, Result<CallGuard, LockError>>),
    Starting(CallGuard),
    /// The body has begun, and is in the middle of an await. With it comes the future that wakes the
    /// task on a loss, if a loss cancels the body.
    Running(CallGuard, Option<BoxFuture<'static, ()>>),
    Releasing(BoxFuture<'static, Result<(), LockError>>, Outcome<T>),
    Done,
}

/// The outer error is the body's panic.
type Outcome<T> = thread::Result<Result<T, LockError>>;

impl<F: Future, B: FnOnce(&Waker) -> Begun> Run<F, B> {
    /// `begin` runs at the first poll, with its waker.
    pub(crate) fn new(begin: B, body: F, on_lost: OnLost, release: ReleaseMode) -> Self {
        Self {
            body: Some(body),
            phase: Phase::New(begin),
            on_lost,
            release,
        }
    }
}

impl<F: Future, B: FnOnce(&Waker) -> Begun> Future for Run<F, B> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let outcome = loop {
            let outcome = match this.phase {
                Phase::New(_) => {
                    if let Phase::New(begin) = mem::replace(this.phase, Phase::Done) {
                        *this.phase = match begin(cx.waker()) {
                            Begun::Reentered(guard) => Phase::Starting(guard),
                            Begun::Acquiring(acquire) => Phase::Acquiring(acquire),
                        };
                    }
                    continue;
                }
                Phase::Acquiring(acquire) => match ready!(acquire.poll_unpin(cx)) {
                    Ok(guard) => {
                        *this.phase = Phase::Starting(guard);
                        continue;
                    }
                    Err(error) => Ok(Err(error)),
                },
                Phase::Starting(_) | Phase::Running(..) => {
                    match this.phase.poll_body(this.body.as_mut(), cx) {
                        Poll::Ready(outcome) => outcome,
                        Poll::Pending => {
                            ready!(this.phase.poll_loss(*this.on_lost, cx));
                            continue;
                        }
                    }
                }
                Phase::Releasing(release, _) => {
                    // The engine has logged any failure, and the body's result stands.
                    let _ = ready!(release.poll_unpin(cx));
                    match mem::replace(this.phase, Phase::Done) {
                        Phase::Releasing(_, outcome) => break outcome,
                        _ => continue,
                    }
                }
                Phase::Done => panic!("a locked call was polled after it had ended"),
            };

            this.body.set(None);
            let release = match (mem::replace(this.phase, Phase::Done), *this.release) {
                (Phase::Starting(guard) | Phase::Running(guard, _), ReleaseMode::Await) => {
                    guard.release()
                }
                _ => None,
            };
            match release {
                Some(release) => *this.phase = Phase::Releasing(Box::pin(release), outcome),
                None => break outcome,
            }
        };
        Poll::Ready(outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }
}

impl<B, T> Phase<B, T> {
    fn poll_body(
        &self,
        body: Pin<&mut Option<impl Future<Output = T>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<T>> {
        let guard = match self {
            // Checked before each poll, so that a process that wakes from a pause does not run on.
            Self::Starting(guard) | Self::Running(guard, Some(_)) => match guard.scope.check() {
                Ok(()) => guard,
                Err(lost) => {
                    if let Self::Running(..) = self {
                        guard.scope.cut_off();
                    }
                    return Poll::Ready(Ok(Err(lost)));
                }
            },
            Self::Running(guard, None) => guard,
            _ => return Poll::Pending,
        };
        let _span = guard.span.as_ref().map(|span| span.enter());
        let poll = |cx: &mut Context<'_>| {
            body.as_pin_mut()
                .map_or(Poll::Pending, |body| body.poll(cx))
        };
        match panic::catch_unwind(AssertUnwindSafe(|| {
            stack::poll_within(&guard.scope, cx, poll)
        })) {
            Ok(poll) => poll.map(|value| Ok(Ok(value))),
            Err(panic) => Poll::Ready(Err(panic)),
        }
    }

    /// Called while the body is pending. It is ready once the lock is lost, if that cancels the body.
    fn poll_loss(&mut self, on_lost: OnLost, cx: &mut Context<'_>) -> Poll<()> {
        *self = match mem::replace(self, Self::Done) {
            Self::Starting(guard) => {
                let scope = guard.scope.clone();
                let cancels = on_lost == OnLost::Cancel;
                Self::Running(
                    guard,
                    cancels.then(|| async move { scope.ended().await }.boxed()),
                )
            }
            other => other,
        };
        match self {
            Self::Running(_, Some(loss)) => loss.poll_unpin(cx),
            _ => Poll::Pending,
        }
    }
}
