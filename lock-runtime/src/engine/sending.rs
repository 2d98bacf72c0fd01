//! Carrying requests to the store, and their answers back to the state.
//!
//! # The path of a request
//!
//! Take `client.lock("a").await`. A release and a refresh go the same way.
//!
//! 1. [`Engine::acquire`] tells the state of the call, through [`Engine::update_and_send`]. The
//!    state notes in its outbox that an acquire is due.
//! 2. The [`Scheduler`](super::scheduler::Scheduler) chooses a thread, which takes what is due out of
//!    the state as one [`Exchange`]. Usually it rouses the driver, which then calls [`send_work`].
//!    But the caller may send for itself, as described below.
//! 3. With the mutex free, that thread calls [`send_exchange`], which starts [`Store::exchange`].
//! 4. The store gives each answer to its [`Calls`], which passes it to the state. The state then
//!    admits the waiter, or plans another try. A request that has no answer at the time-out fails.
//!
//! # When a caller sends
//!
//! Waking the driver's thread takes about as long as a round trip on loopback. So a caller polls
//! the store's future once, which writes to the socket, and leaves the rest to the driver's thread.
//! It does so when all of this is true:
//!
//! - The store allows it, with [`Abilities::inline`](crate::contract::Abilities::inline).
//! - No release, acquire or poll is in flight, and no other caller is sending.
//! - The driver sleeps. If it has been roused already, there is nothing to save.
//! - The exchange is small, and no other caller is likely to add to it.
//!
//! # Why a key's requests stay in order
//!
//! Suppose one thread takes the release of a key, and another takes its next acquire. If the acquire
//! reached the store first, it would find the key taken. Two rules prevent that:
//!
//! - A caller can't overtake the driver. A request counts as in flight from the moment that it is
//!   taken, and a caller sends only when none is.
//! - The driver can't overtake a caller. It takes no exchange until the caller has started its own.
//!
//! Renewals need no order. The driver sends them at any time, so a slow caller can't cost a lease.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::background::contain;
use super::clock::Moment;
use super::scheduler::Work;
use super::shell::{Core, Engine};
use super::state::{Answer, Exchange, State};
use crate::contract::{Calls, Failure, Request, Store, StoreError, inline};
use crate::error::LockError;
use crate::report;

impl Engine {
    /// As [`update`](Self::update), for a caller that will wait for the store's answer. If the
    /// scheduler allows it, this thread then sends what is due.
    pub(super) fn update_and_send<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Core) -> T,
    ) -> Result<T, LockError> {
        self.update_then(
            |core| {
                (
                    change(core),
                    core.scheduler.take_for_caller(&mut core.state),
                )
            },
            |(value, exchange)| {
                if let Some(exchange) = exchange {
                    send_as_caller(self, exchange);
                }
                value
            },
        )
    }
}

fn send_as_caller(engine: &Arc<Engine>, exchange: Exchange) {
    scopeguard::defer! { drop(engine.update(|core| core.scheduler.caller_has_sent())) }
    // If the driver has stopped, so has the state, and every caller has been told.
    let Some(store) = engine.store.lock().clone() else {
        return;
    };
    let _background = engine.runtime.enter();
    // A subscriber that blocks must not do so while this thread has the connection.
    report::muted(|| send_exchange(engine, store, exchange));
}

/// Starts the driver's calls on the store.
pub(super) fn send_work(engine: &Arc<Engine>, store: &Arc<dyn Store>, work: Work) {
    for (key, owner) in &work.forgotten {
        contain(|| store.forget(key, *owner));
    }
    if !work.renewals.is_empty() {
        let renewals = calls(engine, work.renewals, work.sent, State::renewal_answered);
        let (store, limit) = (store.clone(), engine.settings.timeout);
        start(engine, async move {
            let error = attempt(limit, store.renew(&renewals)).await;
            renewals.fail_rest(error);
        });
    }
    for exchange in work.exchanges.into_iter().flatten() {
        send_exchange(engine, store.clone(), exchange);
    }
}

fn send_exchange(engine: &Arc<Engine>, store: Arc<dyn Store>, exchange: Exchange) {
    let (sent, trigger, limit) = (exchange.sent, exchange.trigger, engine.settings.timeout);
    let releases = calls(engine, exchange.releases, sent, State::release_answered);
    let acquires = calls(engine, exchange.acquires, sent, move |state, answer| {
        state.acquire_answered(trigger, answer);
    });
    start(engine, async move {
        let error = attempt(limit, store.exchange(&releases, &acquires)).await;
        releases.fail_rest(&error);
        acquires.fail_rest(&error);
    });
}

/// Runs a call on the driver's runtime. Where the store allows it, this thread polls it first.
fn start(engine: &Engine, call: impl Future<Output = ()> + Send + 'static) {
    if engine.settings.abilities.inline {
        inline::start(call);
    } else {
        tokio::spawn(call);
    }
}

/// Wraps requests for the store, so that `receive` gets each answer under the engine's mutex.
fn calls<R: Request>(
    engine: &Arc<Engine>,
    requests: Vec<R>,
    sent: Moment,
    receive: impl Fn(&mut State, Answer<'_, R>) + Send + Sync + 'static,
) -> Calls<R> {
    let engine = engine.clone();
    Calls::new(requests, move |answers| {
        drop(engine.update(|core| {
            for (request, outcome) in answers {
                let answer = Answer {
                    request,
                    sent,
                    outcome,
                };
                receive(&mut core.state, answer);
            }
        }));
    })
}

/// Runs a call on the store, and returns the error for whatever it left unanswered.
async fn attempt<F: Future>(limit: Duration, call: F) -> impl Fn() -> StoreError + use<F> {
    let call = AssertUnwindSafe(call).catch_unwind();
    let timed_out = timeout(limit, call).await.is_err();
    move || {
        if timed_out {
            return StoreError::timed_out(limit);
        }
        StoreError::new(Failure::Unknown, "the store's client gave no answer")
    }
}
