//! Carrying requests to the store, and their answers back to the state.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::background::contain;
use super::clock::Moment;
use super::shell::Engine;
use super::state::{Answer, Exchange, State, Work};
use crate::contract::{Calls, Failure, Request, Store, StoreError, inline};
use crate::report;

/// Lets the next requests go when it drops.
struct Sending<'a>(&'a Engine);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        drop(self.0.update(|state, _| state.end_sending()));
    }
}

/// Starts the driver's calls on the store. Their answers go back to the state as they come.
pub(super) fn send(engine: &Arc<Engine>, store: &Arc<dyn Store>, work: Work) {
    let (sent, _sending) = (work.exchange.sent, work.is_sending.then(|| Sending(engine)));
    for (key, owner) in &work.forgotten {
        contain(|| store.forget(key, *owner));
    }
    if !work.renewals.is_empty() {
        let renewals = calls(engine, work.renewals, sent, State::renewal_answered);
        let (store, limit) = (store.clone(), engine.timeout);
        start(engine, async move {
            let error = attempt(limit, store.renew(&renewals)).await;
            renewals.fail_rest(error);
        });
    }
    if !work.exchange.is_empty() {
        send_exchange(engine, store.clone(), work.exchange);
    }
    if !work.polls.is_empty() {
        let polls = calls(engine, work.polls, sent, State::poll_answered);
        let (store, limit) = (store.clone(), engine.timeout);
        start(engine, async move {
            let no_releases = Calls::new(Vec::new(), |_| {});
            let error = attempt(limit, store.exchange(&no_releases, &polls)).await;
            polls.fail_rest(error);
        });
    }
}

/// Starts an exchange on a caller's thread.
pub(super) fn send_inline(engine: &Arc<Engine>, exchange: Exchange) {
    let _sending = Sending(engine);
    // If the driver has stopped, so has the state, and every caller has been told.
    let Some(store) = engine.store.lock().clone().filter(|_| !exchange.is_empty()) else {
        return;
    };
    let _background = engine.runtime.enter();
    // A subscriber that blocks must not do so while this thread has the connection.
    report::muted(|| send_exchange(engine, store, exchange));
}

fn send_exchange(engine: &Arc<Engine>, store: Arc<dyn Store>, exchange: Exchange) {
    let (sent, limit) = (exchange.sent, engine.timeout);
    let releases = calls(engine, exchange.releases, sent, State::release_answered);
    let acquires = calls(engine, exchange.acquires, sent, State::acquire_answered);
    start(engine, async move {
        let error = attempt(limit, store.exchange(&releases, &acquires)).await;
        releases.fail_rest(&error);
        acquires.fail_rest(&error);
    });
}

fn start(engine: &Engine, call: impl Future<Output = ()> + Send + 'static) {
    match engine.abilities.inline.is_some() {
        // A caller's next request would overtake a task that has yet to be polled.
        true => inline::start(call),
        false => drop(tokio::spawn(call)),
    }
}

fn calls<R: Request>(
    engine: &Arc<Engine>,
    requests: Vec<R>,
    sent: Moment,
    receive: fn(&mut State, Answer<'_, R>),
) -> Calls<R> {
    let engine = engine.clone();
    Calls::new(requests, move |answers| {
        drop(engine.update(|state, _| {
            for (request, outcome) in answers {
                let answer = Answer {
                    request,
                    sent,
                    outcome,
                };
                receive(state, answer);
            }
        }));
    })
}

/// Runs a call on the store, and returns the error for whatever it left unanswered.
async fn attempt<F: Future>(limit: Duration, call: F) -> impl Fn() -> StoreError + use<F> {
    let timed_out = timeout(limit, AssertUnwindSafe(call).catch_unwind())
        .await
        .is_err();
    move || match timed_out {
        true => StoreError::timed_out(limit),
        false => StoreError::new(Failure::Unknown, "the store's client gave no answer"),
    }
}
