//! From a checked request to a guard of all its keys.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use tracing::Span;

use super::guard::CallGuard;
use super::keys::Keys;
use super::nesting;
use super::plan::{KeyGuards, Plan};
use super::stack;
use super::unpolled::{WaitingCalls, WatchedCall};
use crate::contract::Priority;
use crate::engine::{Engine, Start, Terms, Wait};
use crate::error::LockError;
use crate::report;

/// A checked request for locks.
pub(crate) struct Call<'a> {
    pub engine: &'a Arc<Engine>,
    pub waiting: &'a Arc<WaitingCalls>,
    pub keys: &'a Keys,
    pub terms: &'a Terms,
    /// `None` is for ever.
    pub wait: Option<Duration>,
    pub reentrant: bool,
    pub cancel_delay: Duration,
    pub template: &'static str,
}

impl Call<'_> {
    /// Re-enters at once, if the call has one key, an enclosing call holds it, and no sibling is using
    /// it. Any other call goes through [`acquire`](Self::acquire). The caller checks that the lock is
    /// not lost.
    pub(crate) fn reenter(&self, waker: &Waker) -> Option<CallGuard> {
        let [key] = &*self.keys.sorted else {
            return None;
        };
        let parent = stack::enclosing(self.engine, key, |parent, probe| {
            let is_nested = self.reentrant && probe.is_none_or(|probe| probe.is(waker));
            is_nested.then(|| parent.guard().ok())?
        });
        let child = parent??.try_child(self.terms.mode, &self.engine.clock);
        let (child, written) = (child.ok()??, self.keys.written.clone());
        let (engine, delay) = (self.engine, self.cancel_delay);
        Some(CallGuard::new(
            engine,
            [child],
            written,
            delay,
            Span::none(),
        ))
    }

    /// Starts to take all the keys or none, at the call's first poll. The future keeps no copy of the
    /// request, since a client may have 100,000 of them waiting.
    pub(crate) fn acquire(
        &self,
    ) -> Result<impl Future<Output = Result<CallGuard, LockError>> + use<>, LockError> {
        let labels = self.engine.labels(self.template, self.terms.mode);
        let span = report::span(self.keys.first(), labels);
        let mut taking = self.waiting.register(self.plan())?;
        let (reentrant, cancel_delay) = (self.reentrant, self.cancel_delay);
        Ok(async move {
            let taken = take_keys(&mut taking, reentrant).await;
            let plan = taking.plan();
            let (engine, written) = (&plan.engine, plan.keys.written.clone());
            let labels = engine.labels(plan.wait.template, plan.terms.mode);
            let now = engine.clock.now();
            let waited = now.since(plan.wait.since);
            let mut taken =
                taken.inspect_err(|error| report::refused(&span, labels, error, waited))?;
            report::acquired(&span, labels, taken[written.first()].hold.token, waited);
            taken.iter_mut().for_each(|key| key.begin_use(now));
            Ok(CallGuard::new(engine, taken, written, cancel_delay, span))
        })
    }

    fn plan(&self) -> Plan {
        let since = self.engine.clock.now();
        let is_timed_list = self.keys.sorted.len() > 1 && self.terms.is_timed();
        Plan {
            engine: self.engine.clone(),
            keys: self.keys.clone(),
            parents: OnceLock::new(),
            terms: self.terms.clone(),
            wait: Wait {
                since,
                until: self.wait.map(|wait| since + wait),
                priority: Priority {
                    held: stack::keys_held(self.engine) as u32,
                    to_come: 0,
                },
                start: if is_timed_list {
                    Start::AtLastGrant
                } else {
                    Start::AtGrant
                },
                template: self.template,
            },
        }
    }
}

async fn take_keys(taking: &mut WatchedCall, reentrant: bool) -> Result<KeyGuards, LockError> {
    let plan = taking.plan();
    // `held` counts the keys of the enclosing calls. If it is zero, there is nothing to re-enter.
    if plan.wait.priority.held > 0 {
        let parents = nesting::parents(&plan.engine, &plan.keys, reentrant, plan.wait.until);
        let parents = Box::pin(parents).await?;
        plan.parents.get_or_init(|| Box::new(parents));
    }
    taking.await
}
