//! From a checked request to a guard of all its keys.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use super::cancel_delay::CancelDelay;
use super::guard::CallGuard;
use super::keys::Keys;
use super::nesting;
use super::plan::{KeyGuards, Plan};
use super::stack;
use super::unpolled::{WaitingCalls, Watched};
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
    pub cancel_delay: CancelDelay,
    pub template: &'static str,
}

impl Call<'_> {
    /// The short way, for one key that an enclosing call holds and no sibling is using. The caller
    /// checks that the lock is not lost.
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
        Some(CallGuard::of_one(
            self.engine,
            child,
            written,
            self.cancel_delay,
        ))
    }

    /// Starts to take all the keys or none. It is for the call's first poll. The future keeps no copy
    /// of the request, since a client may have 100,000 of them waiting.
    pub(crate) fn acquire(
        &self,
    ) -> Result<impl Future<Output = Result<CallGuard, LockError>> + use<>, LockError> {
        let span = report::span(
            self.keys.first(),
            self.engine.labels(self.template, self.terms.mode),
        );
        let mut taking = self.waiting.register(self.plan())?;
        let (reentrant, cancel_delay) = (self.reentrant, self.cancel_delay);
        Ok(async move {
            let taken = take_keys(&mut taking, reentrant).await;
            let Plan {
                engine,
                keys,
                wait,
                terms,
                ..
            } = taking.plan();
            let (now, labels) = (engine.clock.now(), engine.labels(wait.template, terms.mode));
            let waited = now.since(wait.since);
            let mut taken =
                taken.inspect_err(|error| report::refused(&span, labels, error, waited))?;
            report::acquired(
                &span,
                labels,
                taken[keys.written.first()].hold.token,
                waited,
            );
            taken.iter_mut().for_each(|key| key.begin_use(now));
            let written = keys.written.clone();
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
                start: match is_timed_list {
                    true => Start::AtLastGrant,
                    false => Start::AtGrant,
                },
                template: self.template,
            },
        }
    }
}

async fn take_keys(taking: &mut Watched, reentrant: bool) -> Result<KeyGuards, LockError> {
    let plan = taking.plan();
    // The priority counts the keys of the enclosing calls. Without any, there is nothing to re-enter.
    if plan.wait.priority.held > 0 {
        let parents = nesting::parents(&plan.engine, &plan.keys, reentrant, plan.wait.until);
        let parents = Box::pin(parents).await?;
        plan.parents.get_or_init(|| Box::new(parents));
    }
    taking.await
}
