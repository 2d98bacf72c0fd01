//! Makes planned calls through the public API, and tells the ledger what they see.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;
use std::{future, thread};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{sleep, timeout};

use super::journal::{Rule, note, require, saw};
use super::ledger::{Claim, Path};
use super::plan::{Action, CallPlan, LONGEST_CANCEL_DELAY, Mishap, Style};
use super::time::{self, ms};
use super::world::World;
use crate::engine::Moment;
use crate::mode::Mode;
use crate::{ErrorKind, LockError, LockHandle};

/// Timers round up to a whole millisecond.
const ROUNDING: Duration = ms(2);

/// One call, and what it has inherited from the calls around it.
#[derive(Clone)]
pub(super) struct Caller {
    world: Arc<World>,
    client: usize,
    path: Path,
    /// It may not be polled when woken.
    pauses: bool,
    /// Its options let it lose a lock with no fault.
    fragile: bool,
    /// Some call around it holds less than the exclusive lock, or may come to.
    is_under_less: bool,
}

/// The payload of a body's panic.
struct Planned;

/// A call's entries in the ledger, which go when this drops.
struct Claims<'a>(&'a Caller, Vec<(&'static str, u64)>);

impl Drop for Claims<'_> {
    fn drop(&mut self) {
        note(format_args!("call {:?} is done with its keys", self.0.path));
        let mut ledger = self.0.world.server.ledger.lock();
        for (key, number) in &self.1 {
            ledger.unclaim(key, *number);
        }
    }
}

/// A local of a body, which tells the ledger if that is dropped before its end.
struct RunningBody<'a>(&'a Claims<'a>, Option<Duration>);

impl Drop for RunningBody<'_> {
    fn drop(&mut self) {
        let Self(Claims(caller, claims), Some(delay)) = *self else {
            return;
        };
        note(format_args!("call {:?} is cut off", caller.path));
        let server = &caller.world.server;
        for claim @ (key, _) in claims {
            let lease = server.lease(key);
            let mut ledger = server.ledger.lock();
            ledger.cut_off(*claim, delay, caller.fragile, lease);
        }
    }
}

/// When a body started, and when it ran to its end or its panic.
#[derive(Default)]
struct Progress {
    started: OnceLock<Moment>,
    ended: OnceLock<Moment>,
}

impl Caller {
    pub(super) fn root(world: Arc<World>, client: usize, number: usize) -> Self {
        Self {
            world,
            client,
            path: vec![number],
            pauses: false,
            fragile: false,
            is_under_less: false,
        }
    }

    fn child(&self, parent: &CallPlan, action: usize, number: usize) -> Self {
        let mut child = self.clone();
        child.path.extend([action, number]);
        child.is_under_less |=
            !parent.terms.mode.is_exclusive() || parent.style == Style::Downgraded;
        child
    }

    pub(super) fn call(mut self, plan: CallPlan) -> BoxFuture<'static, ()> {
        self.pauses |= matches!(plan.mishap, Some(Mishap::Paused(..)));
        self.fragile |= !plan.terms.watchdog || plan.terms.max_hold.is_some();
        Box::pin(async move {
            let (since, progress) = (time::now(), Progress::default());
            let (path, client) = (&self.path, self.client);
            note(format_args!("call {path:?} on client {client}: {plan:?}"));
            let call = AssertUnwindSafe(self.lock_and_work(&plan, &progress)).catch_unwind();
            match befall(plan.mishap, call.boxed()).await {
                Some(outcome) => self.judge(&plan, since, &progress, outcome),
                None => saw(match (progress.started.get(), progress.ended.get()) {
                    (None, _) => "a cancelled wait",
                    (Some(_), None) => "a cancelled body",
                    (Some(_), Some(_)) => "a cancelled release",
                }),
            }
        })
    }

    async fn lock_and_work(&self, plan: &CallPlan, progress: &Progress) -> Result<(), LockError> {
        let client = &self.world.clients[self.client];
        let claims = self.claim(plan);
        let request = match plan.style {
            Style::Leader => return self.lead(plan, progress).await,
            Style::Downgraded => return self.work_and_downgrade(plan, claims, progress).await,
            _ => plan.request(client),
        };
        let body = async move { self.body(plan, &claims, progress).await };
        if let Style::Run(on_lost) = plan.style {
            return request.on_lost(on_lost).run(body).await;
        }
        let guard = request.await?;
        guard.scope(body).await;
        if plan.style == Style::GuardReleased
            && let Err(error) = guard.release().await
        {
            self.check_cause(plan, &error);
        }
        Ok(())
    }

    async fn lead(&self, plan: &CallPlan, progress: &Progress) -> Result<(), LockError> {
        let (key, value) = (plan.keys[0], format!("{:?}", self.path));
        let term = async |term: LockHandle| {
            saw(progress
                .started
                .get()
                .map_or("a leader", |_| "a second term"));
            let lease = self.world.server.lease(key);
            let stored = lease
                .as_ref()
                .map(|lock| (lock.fencing_token(), lock.value()));
            let is_stored = stored == Some((Some(term.fencing_token()), Some(&value)));
            require(
                Rule::Leased,
                is_stored || self.world.is_meddled_with(),
                format_args!("the store has {stored:?} for the leader {value}"),
            );
            self.body(plan, &self.claim(plan), progress).await;
        };
        let campaign = self.world.clients[self.client].leader(key);
        let campaign = campaign.value(&value).ttl(plan.terms.ttl);
        campaign.cancel_delay(plan.cancel_delay).run(term).await
    }

    async fn work_and_downgrade(
        &self,
        plan: &CallPlan,
        claims: Claims<'_>,
        progress: &Progress,
    ) -> Result<(), LockError> {
        let guard = plan.request(&self.world.clients[self.client]).await?;
        // The claims must go before the guard does.
        let (guard, claims) = (guard, claims);
        guard.scope(self.body(plan, &claims, progress)).await;
        // A downgrade that fails, or is cancelled, releases the lock.
        drop(claims);
        let mut shared = plan.clone();
        shared.terms.mode = Mode::Shared;
        let waiting = self.claim(&shared);
        match guard.downgrade().await {
            Ok(guard) if guard.check().is_ok() => {
                saw("a downgrade");
                let (reader, claims) = (self.child(plan, usize::MAX, 0), waiting);
                let again = Progress::default();
                guard.scope(reader.body(&shared, &claims, &again)).await;
            }
            Ok(_) => {}
            Err(error) => self.check_cause(plan, &error),
        }
        Ok(())
    }

    fn claim(&self, plan: &CallPlan) -> Claims<'_> {
        let claim = Claim {
            path: self.path.clone(),
            client: self.client,
            since: time::now(),
            mode: plan.terms.mode,
            plain_wait: self.path.len() == 1
                && plan.keys.len() == 1
                && !self.pauses
                && plan.style != Style::Leader
                && (plan.style != Style::Downgraded || plan.terms.mode.is_exclusive()),
            fair: plan.terms.fair,
            min_hold: plan.terms.min_hold,
            cancels: plan.cancels() && !self.pauses,
            handle: None,
        };
        let mut ledger = self.world.server.ledger.lock();
        let keys = plan.keys.iter();
        Claims(
            self,
            keys.map(|key| (*key, ledger.claim(key, claim.clone())))
                .collect(),
        )
    }

    async fn body(&self, plan: &CallPlan, claims: &Claims<'_>, progress: &Progress) {
        let held = |(key, _): &(&str, _)| crate::held(key).expect("the body is under its keys");
        let handles: Vec<_> = claims.1.iter().map(held).collect();
        note(format_args!("call {:?} enters with {handles:?}", self.path));
        progress.started.get_or_init(time::now);
        for ((_, number), handle) in claims.1.iter().zip(&handles) {
            let mut ledger = self.world.server.ledger.lock();
            ledger.enter(*number, handle.clone(), self.world.is_meddled_with());
        }
        self.work(&handles, true);
        let mut unfinished = RunningBody(claims, Some(plan.cancel_delay));
        for (index, action) in plan.body.iter().enumerate() {
            match action {
                Action::Sleep(time) => sleep(*time).await,
                Action::Yield => tokio::task::yield_now().await,
                Action::Refresh => match handles[0].refresh().await {
                    Ok(()) => saw("a refresh"),
                    Err(error) => self.check_cause(plan, &error),
                },
                Action::HeedStopping => {
                    if timeout(ms(20), handles[0].stopping()).await.is_ok() {
                        saw("a request to stop");
                    }
                }
                Action::Panic => {
                    unfinished.1.take();
                    progress.ended.get_or_init(time::now);
                    panic::resume_unwind(Box::new(Planned));
                }
                Action::Join(plans) => {
                    let call = |(n, nested)| self.child(plan, index, n).call(nested);
                    join_all(plans.iter().cloned().enumerate().map(call)).await;
                }
                Action::Spawn(spawned) => {
                    let mut child = self.child(plan, index, 0);
                    child.pauses = false;
                    self.world
                        .spawn(handles[0].scope(child.call((**spawned).clone())));
                }
            }
            self.work(&handles, plan.cancels());
        }
        unfinished.1.take();
        progress.ended.get_or_init(time::now);
    }

    /// Acts on the resource: `blindly`, as the library vouches for the lock, or else after a check.
    fn work(&self, handles: &[LockHandle], blindly: bool) {
        match handles[0].check() {
            Err(lost) if !blindly => self.check_loss(&lost),
            _ => {
                for handle in handles {
                    let lease = self.world.server.lease(handle.key());
                    self.world.server.ledger.lock().work(handle, lease);
                }
            }
        }
    }

    fn judge(
        &self,
        plan: &CallPlan,
        since: Moment,
        progress: &Progress,
        outcome: thread::Result<Result<(), LockError>>,
    ) {
        let (path, now) = (&self.path, time::now());
        let (started, ended) = (progress.started.get(), progress.ended.get());
        let check = |rule, kept, fault| require(rule, kept, format_args!("call {path:?} {fault}"));
        match outcome {
            Ok(Ok(())) => {
                saw("a result");
                check(Rule::Outcome, ended.is_some(), "returned before its body");
            }
            Err(payload) => {
                saw("a panic");
                check(
                    Rule::Outcome,
                    payload.is::<Planned>(),
                    "had another's panic",
                );
            }
            Ok(Err(error)) => {
                note(format_args!("call {path:?} fails: {error}"));
                check(Rule::Outcome, ended.is_none(), "lost its body's result");
                // A leader goes on after a loss, and a shutdown cancels its body.
                let lost = error.kind() == ErrorKind::Lost || plan.style == Style::Leader;
                check(
                    Rule::Outcome,
                    lost || started.is_none(),
                    "started, yet failed",
                );
                let waited = plan.wait.is_some_and(|wait| now >= since + wait);
                let limited = plan
                    .terms
                    .retry
                    .is_some_and(|retry| retry.is_spent_by(u32::MAX));
                let patience = self.world.server.setup.unavailable_after;
                let cut_short = error.kind() == ErrorKind::Unavailable
                    && patience.is_some_and(|limit| now >= since + limit);
                if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Unavailable) {
                    check(
                        Rule::Outcome,
                        waited || limited || cut_short,
                        "gave up early",
                    );
                }
                self.check_cause(plan, &error);
            }
        }
        if !self.pauses {
            let limit = self.world.server.setup.timeout + ROUNDING;
            let decided = started.copied().unwrap_or(now);
            let in_time = plan.wait.is_none_or(|wait| decided <= since + wait + limit);
            check(Rule::Bounded, in_time, "outstayed its wait");
            let ended = ended.filter(|_| plan.style != Style::Downgraded);
            // The release waits for the delay of any call in its tree that was cut off.
            let nests = |action: &Action| matches!(action, Action::Join(_) | Action::Spawn(_));
            let has_kin = path.len() > 1 || plan.body.iter().any(nests);
            let delay = has_kin.then_some(LONGEST_CANCEL_DELAY);
            let limit = limit + delay.unwrap_or_default();
            let in_time = ended.is_none_or(|ended| now <= *ended + limit);
            check(Rule::Bounded, in_time, "took too long to release");
        }
    }

    fn check_cause(&self, plan: &CallPlan, error: &LockError) {
        let faulty = self.world.server.setup.calm_from.is_some();
        let (sort, has_cause) = match error.kind() {
            ErrorKind::Lost => return self.check_loss(error),
            ErrorKind::Busy => ("Busy", true),
            ErrorKind::Unavailable => {
                // A grant can lapse while its call is paused or waits for another key, and an
                // operator can take it before the call has seen it.
                let lapses = (self.pauses || plan.keys.len() > 1) && self.may_lose();
                (
                    "Unavailable",
                    faulty || lapses || self.world.is_meddled_with(),
                )
            }
            ErrorKind::Config => ("Config", self.world.server.ledger.lock().misconfigured),
            ErrorKind::Closed => ("Closed", self.world.is_meddled_with()),
            ErrorKind::Deadlock => (
                "Deadlock",
                self.is_under_less && plan.terms.mode != Mode::Shared,
            ),
            ErrorKind::InvalidKey | ErrorKind::NotInitialized => ("another error", false),
        };
        saw(sort);
        let path = &self.path;
        require(
            Rule::Outcome,
            has_cause,
            format_args!("call {path:?} got {error:?}"),
        );
    }

    fn check_loss(&self, lost: &LockError) {
        saw("Lost");
        // A spawned call can come after the call that it would re-enter has ended.
        let late = lost.to_string().contains("has ended");
        let path = &self.path;
        require(
            Rule::Outcome,
            late || self.may_lose(),
            format_args!("call {path:?} got {lost:?}"),
        );
    }

    fn may_lose(&self) -> bool {
        self.fragile || self.world.is_meddled_with() || self.world.server.setup.calm_from.is_some()
    }
}

/// Gives `None` if the call was dropped before its end.
async fn befall<T>(mishap: Option<Mishap>, mut call: BoxFuture<'_, T>) -> Option<T> {
    match mishap {
        None => Some(call.await),
        Some(Mishap::DroppedAfter(time)) => timeout(time, call).await.ok(),
        Some(Mishap::DroppedAtAwait(polls)) => poll_for(polls, false, &mut call).await,
        Some(Mishap::DroppedAtWake(polls)) => poll_for(polls, true, &mut call).await,
        Some(Mishap::Paused(polls, time)) => match poll_for(polls, true, &mut call).await {
            None => {
                sleep(time).await;
                Some(call.await)
            }
            outcome => outcome,
        },
    }
}

/// Polls so many times at most, and then stops at once or at the next wake-up.
async fn poll_for<T>(mut polls: u32, until_woken: bool, call: &mut BoxFuture<'_, T>) -> Option<T> {
    future::poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else {
            return Poll::Ready(None);
        };
        polls = left;
        match call.poll_unpin(cx) {
            Poll::Pending if left == 0 && !until_woken => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
