//! Takes back what a waiting call has got, if its task has stopped polling it.
//!
//! `buffer_unordered` leaves its futures unpolled while the consumer works on a result. If one of
//! them were granted a key meanwhile, the watchdog would renew it for ever, for a body that never
//! began. So when a call has been woken and not polled for half a second, the background thread
//! drops its attempt. That gives back its keys, places and turns, and the call's next poll starts anew.

use std::collections::HashSet;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::task::{ArcWake, AtomicWaker, waker_ref};
use parking_lot::Mutex;
use slab::Slab;

use super::plan::{KeyGuards, Plan};
use crate::engine::background::contain;
use crate::error::LockError;

const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// How many whole intervals between sweeps a wake-up may go unanswered. Counting sweeps, and not
/// time, spares the calls of a process that was paused as a whole.
const PATIENCE: u32 = 2;
/// After this many dropped attempts, each further one doubles the patience. Otherwise a task that
/// always takes a second to be polled would never get a lock.
const ATTEMPTS_BEFORE_DOUBLING: u32 = 3;

/// The calls of one client that wait for their keys.
#[derive(Default)]
pub(crate) struct WaitingCalls(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    calls: Slab<Arc<WaitingCall>>,
    /// The task that sweeps ends when it finds no call.
    is_swept: bool,
}

struct WaitingCall {
    plan: Plan,
    attempts: Mutex<Attempts>,
    task: AtomicWaker,
    /// Zero if the call has been polled since it was last woken. If not, one more than the number
    /// of sweeps since then.
    unanswered: AtomicU32,
}

#[derive(Default)]
struct Attempts {
    current: AttemptState,
    /// How many earlier ones were dropped.
    dropped: u32,
}

#[derive(Default)]
enum AttemptState {
    /// The next poll starts one.
    #[default]
    Unstarted,
    Running(BoxFuture<'static, Result<KeyGuards, LockError>>),
    /// The sweep is dropping it. The next one must wait, or it could find its key held by this one.
    Ending,
}

impl ArcWake for WaitingCall {
    fn wake_by_ref(call: &Arc<Self>) {
        call.unanswered.fetch_max(1, Ordering::AcqRel);
        // The background thread's timers call this, and a panic there would end that thread.
        contain(|| call.task.wake());
    }
}

impl WaitingCall {
    /// Counts a sweep, and says whether the attempt may be due to be dropped.
    fn count_sweep(&self) -> bool {
        let count = |sweeps: u32| (sweeps > 0).then(|| sweeps.saturating_add(1));
        let unanswered = &self.unanswered;
        let before = unanswered.fetch_update(Ordering::AcqRel, Ordering::Acquire, count);
        before.is_ok_and(|sweeps| sweeps > PATIENCE)
    }

    /// Drops the attempt if its time is up, and says whether it did.
    fn drop_attempt(&self) -> bool {
        // If it is locked, it is being polled.
        let Some(mut attempts) = self.attempts.try_lock() else {
            return false;
        };
        let doublings = (attempts.dropped + 1).saturating_sub(ATTEMPTS_BEFORE_DOUBLING);
        let patience = PATIENCE.saturating_mul(2u32.saturating_pow(doublings));
        let is_due = self.unanswered.load(Ordering::Acquire).saturating_sub(1) > patience;
        if !is_due || !matches!(attempts.current, AttemptState::Running(_)) {
            return false;
        }
        attempts.dropped += 1;
        let attempt = mem::replace(&mut attempts.current, AttemptState::Ending);
        // Dropping it wakes other calls, whose wakers may poll or drop this one.
        drop(attempts);
        contain(|| drop(attempt));
        self.attempts.lock().current = AttemptState::Unstarted;
        contain(|| self.task.wake());
        true
    }
}

impl WaitingCalls {
    /// Gives the future that takes the keys of a plan.
    pub(super) fn register(self: &Arc<Self>, plan: Plan) -> Result<WatchedCall, LockError> {
        let with_key = |error: LockError| error.with_key(plan.keys.first());
        plan.engine.check_process().map_err(with_key)?;
        let call = Arc::new(WaitingCall {
            plan,
            attempts: Mutex::default(),
            task: AtomicWaker::new(),
            unanswered: AtomicU32::new(0),
        });
        let mut registry = self.0.lock();
        let index = registry.calls.insert(call.clone());
        if !mem::replace(&mut registry.is_swept, true) {
            call.plan.engine.runtime.spawn(self.clone().sweep());
        }
        Ok(WatchedCall {
            registry: self.clone(),
            index,
            call,
        })
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            let late = {
                let mut registry = self.0.lock();
                if registry.calls.is_empty() {
                    *registry = Registry::default();
                    return;
                }
                registry.select(WaitingCall::count_sweep)
            };
            // The latest call goes first, so that no key passes to a call that is about to be dropped.
            let mut dropped = Vec::new();
            for call in late.into_iter().rev() {
                if call.drop_attempt() {
                    dropped.push(call);
                    // Yield now and then, since renewals run on this thread too.
                    tokio::task::consume_budget().await;
                }
            }
            if !dropped.is_empty() {
                self.wake_those_behind(&dropped);
            }
        }
    }

    /// Wakes every call that waits for a key of a dropped attempt.
    ///
    /// A stalled task may have 100 calls in one queue. Each would get the key in turn, and keep it for
    /// half a second. Woken now, they all fail to answer at once, and are dropped together.
    fn wake_those_behind(&self, dropped: &[Arc<WaitingCall>]) {
        let keys = dropped.iter().flat_map(|call| &call.plan.keys.sorted);
        let keys: HashSet<_> = keys.collect();
        let is_wanted = |key: &_| keys.contains(key);
        let shares_a_key = |call: &WaitingCall| call.plan.keys.sorted.iter().any(is_wanted);
        let behind = self.0.lock().select(shares_a_key);
        behind.iter().for_each(ArcWake::wake_by_ref);
    }
}

impl Registry {
    /// The calls that pass a test, in order of arrival.
    fn select(&self, test: impl Fn(&WaitingCall) -> bool) -> Vec<Arc<WaitingCall>> {
        let calls = self.calls.iter().map(|(_, call)| call);
        let mut calls: Vec<_> = calls.filter(|call| test(call)).cloned().collect();
        calls.sort_by_key(|call| call.plan.wait.since);
        calls
    }
}

/// The caller's end of a waiting call.
pub(super) struct WatchedCall {
    registry: Arc<WaitingCalls>,
    index: usize,
    call: Arc<WaitingCall>,
}

impl WatchedCall {
    pub(super) fn plan(&self) -> &Plan {
        &self.call.plan
    }
}

impl Future for WatchedCall {
    type Output = Result<KeyGuards, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let call = &self.call;
        call.plan.engine.check_process()?;
        let mut attempts = call.attempts.lock();
        // The waker is registered first, so any wake-up that counts as unanswered has reached the task.
        call.task.register(cx.waker());
        call.unanswered.store(0, Ordering::Release);

        if let AttemptState::Unstarted = attempts.current {
            let (call, mut wait) = (call.clone(), call.plan.wait);
            if attempts.dropped > 0 {
                // Even if the wait has ended meanwhile, the call gets one more try.
                let now = call.plan.engine.clock.now();
                wait.until = wait.until.map(|until| until.max(now));
            }
            attempts.current =
                AttemptState::Running(Box::pin(async move { call.plan.take_all(&wait).await }));
        }
        match &mut attempts.current {
            AttemptState::Running(future) => {
                future.poll_unpin(&mut Context::from_waker(&waker_ref(call)))
            }
            AttemptState::Unstarted | AttemptState::Ending => Poll::Pending,
        }
    }
}

impl Drop for WatchedCall {
    fn drop(&mut self) {
        if !self.call.plan.engine.is_inherited() {
            self.registry.0.lock().calls.remove(self.index);
            // The task need not hear of what dropping the attempt sets off.
            drop(self.call.task.take());
            let attempt = mem::take(&mut self.call.attempts.lock().current);
            drop(attempt);
        }
    }
}
