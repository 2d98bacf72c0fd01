//! One client's engine, as its callers use it: the state behind a mutex, and the channels around it.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, Sleep, timeout, timeout_at};

use super::background::{self, contain};
use super::clock::{Clock, LatestMoment, Moment};
use super::hold::{End, Hold};
use super::replies::{Admission, Confirmation, Delivery, Replies};
use super::sending::send_inline;
use super::settings::Settings;
use super::state::{CallerId, Life, Renewal, State, Usage};
use super::terms::Terms;
use super::token_offset::TokenOffset;
use super::wait::Wait;
use crate::contract::{Abilities, Store, StoreError, inline};
use crate::error::{ErrorKind, LockError};
use crate::key::Key;
use crate::mode::Mode;
use crate::process::Origin;
use crate::report::{self, Labels, Reporter, Trouble};

/// One client's locks.
pub(crate) struct Engine {
    pub abilities: Abilities,
    pub clock: Clock,
    /// Where the driver runs: on the background thread, unless the clock is a runtime's.
    pub runtime: Handle,
    pub unavailable_after: Option<Duration>,
    pub token_offset: TokenOffset,
    pub(super) timeout: Duration,
    /// `None` once the driver has stopped.
    pub(super) store: Mutex<Option<Arc<dyn Store>>>,
    /// Tells the driver that it has work.
    pub(super) work: Notify,
    inner: Mutex<Inner>,
    /// How many answers callers have read since the last update, which tells the state.
    read: Arc<AtomicUsize>,
    /// Tells `shutdown` that the state has changed.
    changed: Notify,
    /// Whether a shutdown has begun.
    closing: watch::Sender<bool>,
    /// Has a receiver for each [`Candidacy`].
    candidacies: watch::Sender<()>,
    pub store_name: &'static str,
    reporter: Reporter,
    origin: Origin,
}

/// The error is why the engine has stopped, such as a panic that left the state half changed.
type Inner = Result<(State, Replies), End>;

/// The outcome of a release or a refresh that is under way. Dropping it stops neither.
pub(crate) struct Receipt {
    confirmation: Result<oneshot::Receiver<Confirmation>, LockError>,
    read: Arc<AtomicUsize>,
}

/// While a campaign has this, a shutdown gives it a moment to resign, however short the grace.
pub(crate) type Candidacy = watch::Receiver<()>;

impl Receipt {
    pub(crate) async fn outcome(self) -> Result<(), LockError> {
        let confirmation = self.confirmation?.await;
        self.read.fetch_add(1, Ordering::Relaxed);
        confirmation.unwrap_or_else(|_| Err(unanswered()))
    }
}

impl Engine {
    pub(super) fn new(store: Arc<dyn Store>, settings: Settings, clock: Clock) -> Self {
        let Settings {
            store_name,
            abilities,
            timeout,
            unavailable_after,
            token_offset,
        } = settings;
        Self {
            abilities,
            clock,
            runtime: Handle::current(),
            unavailable_after,
            token_offset,
            timeout,
            store: Mutex::new(Some(store)),
            work: Notify::new(),
            inner: Mutex::new(Ok((State::new(settings), Replies::default()))),
            read: Arc::default(),
            changed: Notify::new(),
            closing: watch::Sender::new(false),
            candidacies: watch::Sender::new(()),
            store_name,
            reporter: Reporter::new(),
            origin: Origin::here(),
        }
    }

    pub(crate) fn labels(&self, template: &'static str, mode: Mode) -> Labels {
        Labels {
            template,
            store: self.store_name,
            mode: mode.name(),
        }
    }

    /// The error for an option that the store has not declared among its abilities.
    pub(crate) fn refusal_of(&self, option: &str) -> LockError {
        LockError::config(format!(
            "the {} store can't honour `{option}` as its URL sets it up: drop the option, or use \
             another store",
            self.store_name
        ))
    }

    /// Whether this process got the engine through `fork`. Its thread did not come along, and may
    /// have had any mutex at that moment, so a child must touch none of them.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    /// Fails in a child of `fork`.
    pub(crate) fn check_process(&self) -> Result<(), LockError> {
        let message = "this process inherited the client through `fork`, without its background \
                       thread: connect a new client after forking";
        match self.is_inherited() {
            true => Err(LockError::new(ErrorKind::Closed, message)),
            false => Ok(()),
        }
    }

    /// Changes the state, and then carries out the effects with the mutex free.
    pub(super) fn update<T>(
        &self,
        change: impl FnOnce(&mut State, &mut Replies) -> T,
    ) -> Result<T, LockError> {
        self.update_then(change, |value| value)
    }

    /// Calls `then` with the mutex free, but before the effects, since a waker may take any time.
    fn update_then<T, U>(
        &self,
        change: impl FnOnce(&mut State, &mut Replies) -> T,
        then: impl FnOnce(T) -> U,
    ) -> Result<U, LockError> {
        self.check_process()?;
        let mut inner = self.inner.lock();
        let (state, replies) = inner.as_mut().map_err(|why| stopped(*why))?;
        let mut deliveries = SmallVec::<[Delivery; 3]>::new();
        let changed = panic::catch_unwind(AssertUnwindSafe(|| {
            state.set_time(self.clock.now());
            state.note_read(self.read.swap(0, Ordering::Relaxed));
            let value = change(state, replies);
            deliveries.extend(state.poll_effects().map(|effect| replies.address(effect)));
            (value, state.rouses_driver(), state.life())
        }));
        let Ok((value, rouses_driver, life)) = changed else {
            self.stop_with(inner, End::Panicked);
            return Err(stopped(End::Panicked));
        };
        drop(inner);

        if rouses_driver {
            self.work.notify_one();
        }
        let value = then(value);
        for delivery in deliveries {
            self.deliver(delivery);
        }
        if matches!(life, Life::Closing | Life::Closed) {
            self.changed.notify_waiters();
        }
        Ok(value)
    }

    /// As [`update`](Self::update). Where the store allows it, this thread then sends a batch that is complete.
    fn update_and_send<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut State, &mut Replies) -> T,
    ) -> Result<T, LockError> {
        let change = |state: &mut State, replies: &mut Replies| {
            let value = change(state, replies);
            let sends = state.has_exchange_for_caller() && inline::is_available();
            (value, sends.then(|| state.begin_sending()))
        };
        self.update_then(change, |(value, exchange)| {
            if let Some(exchange) = exchange {
                send_inline(self, exchange);
            }
            value
        })
    }

    fn deliver(&self, delivery: Delivery) {
        contain(|| match delivery {
            Delivery::Admission(waiter, admission) => {
                if let Err(Ok(unwanted)) = waiter.send(admission) {
                    self.release(&unwanted, Usage::Unused);
                }
            }
            Delivery::Confirmation(caller, outcome) => drop(caller.send(outcome)),
            Delivery::Announcement(hold) => hold.announce(),
            Delivery::Outage(cause) => report::outage(self.store_name, cause.to_string()),
            Delivery::Recovery(lasted) => report::recovery(self.store_name, lasted),
            Delivery::Report(trouble, hold, cause) => {
                (self.reporter).trouble(
                    trouble,
                    &hold.key,
                    hold.token,
                    self.labels(hold.template, hold.mode),
                    cause,
                );
            }
        });
    }

    /// The driver has ended before its time.
    pub(super) fn stop(&self, why: End) {
        self.stop_with(self.inner.lock(), why);
    }

    /// Nothing will be renewed any more, so every holder is told now, and every caller fails.
    fn stop_with(&self, mut inner: MutexGuard<'_, Inner>, why: End) {
        let Ok((state, replies)) = mem::replace(&mut *inner, Err(why)) else {
            return;
        };
        drop(inner);
        for hold in state.into_holds() {
            if hold.finish(why) == why {
                let cause = why.cause().into();
                self.deliver(Delivery::Report(Trouble::Lost, hold.clone(), cause));
            }
            self.deliver(Delivery::Announcement(hold));
        }
        replies.close();
        self.work.notify_one();
        self.changed.notify_waiters();
    }

    /// Waits for a key. The caller must [`release`](Self::release) what it gets. Dropping the
    /// future undoes whatever it had got.
    pub(crate) async fn acquire(
        self: &Arc<Self>,
        key: &Key,
        terms: &Terms,
        wait: &Wait,
    ) -> Result<Arc<Hold>, LockError> {
        struct Waiting<'a>(&'a Engine, &'a Key, CallerId, oneshot::Receiver<Admission>);

        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let Self(engine, key, caller, admission) = self;
                if admission.is_terminated() {
                    return;
                }
                // An admission that is sent after this comes back to `deliver`, which releases it.
                admission.close();
                match admission.try_recv() {
                    Ok(Ok(unwanted)) => engine.release(&unwanted, Usage::Unused),
                    Ok(Err(_)) => {}
                    Err(_) => drop(engine.update(|state, _| state.withdraw(key, *caller))),
                }
            }
        }

        let joined = self.update_and_send(|state, replies| {
            let (caller, admission) = replies.expect_admission();
            state.enqueue(caller, key, terms, *wait);
            (caller, admission)
        });
        let (caller, admission) = joined.map_err(|error| error.with_key(key))?;
        let mut waiting = Waiting(self, key, caller, admission);
        let admission = (&mut waiting.3).await;
        self.read.fetch_add(1, Ordering::Relaxed);
        let admission = match admission {
            Ok(admission) => {
                admission.map_err(|refusal| refusal.into_error(wait, self.clock.now()))
            }
            Err(_) => Err(unanswered()),
        };
        admission.map_err(|error| error.with_key(key))
    }

    /// A call now has the last key of its list. See [`Start::AtLastGrant`](super::Start).
    pub(crate) fn start_list<'a>(&self, holds: impl Iterator<Item = &'a Hold>) {
        drop(self.update(|state, _| holds.for_each(|hold| state.start(hold))));
    }

    /// The driver sends it, perhaps in one batch with the caller's next request.
    pub(crate) fn release(&self, hold: &Hold, usage: Usage) {
        drop(self.update(|state, _| state.release(hold, usage, None)));
    }

    /// Gives no receipt if the store is not asked, as when the lease passes to a local waiter.
    pub(crate) fn release_with_receipt(
        self: &Arc<Self>,
        hold: &Hold,
        usage: Usage,
    ) -> Option<Receipt> {
        self.with_receipt(|state, caller| state.release(hold, usage, Some(caller)))
    }

    /// Renews now, and waits for the store's answer.
    pub(crate) async fn refresh(self: &Arc<Self>, hold: &Hold) -> Result<(), LockError> {
        self.renew_now(hold, Renewal::AsItIs).await
    }

    /// As [`refresh`](Self::refresh), and makes an exclusive holder a shared one. If the store does
    /// not confirm that, each later renewal asks for it again.
    pub(crate) async fn downgrade(self: &Arc<Self>, hold: &Hold) -> Result<(), LockError> {
        self.renew_now(hold, Renewal::AsShared).await
    }

    async fn renew_now(self: &Arc<Self>, hold: &Hold, renewal: Renewal) -> Result<(), LockError> {
        let receipt = self.with_receipt(|state, caller| state.refresh(hold, renewal, caller));
        let outcome = match receipt {
            Some(receipt) => receipt.outcome().await,
            None => Ok(()),
        };
        // A refresh also ends when its hold does, and the check then says why.
        hold.check(self.clock.now()).and(outcome)
    }

    fn with_receipt(self: &Arc<Self>, ask: impl FnOnce(&mut State, CallerId)) -> Option<Receipt> {
        let confirmation = self.update_and_send(|state, replies| {
            let caller = replies.next_caller();
            ask(state, caller);
            (!state.take_success(caller)).then(|| replies.expect_confirmation(caller))
        });
        confirmation.transpose().map(|confirmation| Receipt {
            confirmation,
            read: self.read.clone(),
        })
    }

    /// Frees the lock in the store. A holder in this client is told before anyone can enter.
    pub(crate) async fn force_release(self: &Arc<Self>, key: Key) -> Result<bool, LockError> {
        struct Forcing<'a>(&'a Engine, &'a Key);

        impl Drop for Forcing<'_> {
            fn drop(&mut self) {
                drop(self.0.update(|state, _| state.end_force(self.1)));
            }
        }

        let engine = self.clone();
        self.ask(|store| async move {
            let held_here = engine.update(|state, _| state.begin_force(&key));
            let _forcing = Forcing(&engine, &key);
            let freed = store.force_release(&key).await?;
            Ok(freed || held_here.unwrap_or(false))
        })
        .await
    }

    /// Puts one question to the store, on the background thread and within the time-out.
    pub(crate) async fn ask<T, F>(
        &self,
        question: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> Result<T, LockError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let open = self.inspect(State::life)? == Life::Open;
        let store = open.then(|| self.store.lock().clone()).flatten();
        let (answer, limit) = (question(store.ok_or(ErrorKind::Closed)?), self.timeout);
        background::run_on(&self.runtime, async move {
            let answer = timeout(limit, answer).await;
            Ok(answer.unwrap_or_else(|_| Err(StoreError::timed_out(limit)))?)
        })
        .await
    }

    /// A timer on the driver's runtime, so the caller's own runtime need have none.
    pub(crate) fn sleep_until(&self, moment: Moment) -> Sleep {
        let _background = self.runtime.enter();
        tokio::time::sleep(moment.since(self.clock.now()))
    }

    /// Completes once this moment has come, also if it is raised meanwhile.
    pub(crate) async fn wait_out(&self, moment: &LatestMoment) {
        while let Some(moment) = moment.pending(&self.clock) {
            self.sleep_until(moment).await;
        }
    }

    /// Completes once a shutdown has begun. In a child of `fork`, the client is closed already.
    pub(crate) async fn closing(&self) {
        if !self.is_inherited() {
            drop(self.closing.subscribe().wait_for(|closing| *closing).await);
        }
    }

    pub(crate) fn candidacy(&self) -> Candidacy {
        self.candidacies.subscribe()
    }

    /// Turns new callers away, asks the holders to finish and gives them `grace` for that, and flushes
    /// releases and reports.
    pub(crate) async fn shutdown(self: &Arc<Self>, grace: Duration) {
        let began = self.update(|state, _| state.begin_closing());
        if !self.is_inherited() {
            self.closing.send_replace(true);
        }
        if began.is_err() {
            return;
        }
        let engine = self.clone();
        let closing = self.runtime.spawn(async move {
            let _ = timeout(grace, engine.until(State::has_no_leases)).await;
            let deadline = Instant::now() + engine.timeout;
            // However short the grace, a leader's task gets the time to drop its body.
            let _ = timeout(engine.timeout / 2, engine.candidacies.closed()).await;
            drop(engine.update(|state, _| state.abandon_leases()));
            let flush = async {
                engine.until(State::is_flushed).await;
                engine.flush_reports().await;
            };
            let _ = timeout_at(deadline, flush).await;
            drop(engine.update(|state, _| state.close()));
        });
        let _ = closing.await;
    }

    /// Waits a moment for the log, since a process may exit right after a connect or a shutdown.
    pub(crate) async fn flush_reports(&self) {
        // A paused clock does not wait for another thread. It would only jump to the time-out.
        if let Clock::System { .. } = self.clock {
            let _ = timeout(Duration::from_secs(1), report::flush()).await;
        }
    }

    async fn until(&self, reached: fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            let done = self.inspect(|state| reached(state) || state.life() == Life::Closed);
            if done.unwrap_or(true) {
                return;
            }
            changed.await;
        }
    }

    fn inspect<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, LockError> {
        self.check_process()?;
        let inner = self.inner.lock();
        let (state, _) = inner.as_ref().map_err(|why| stopped(*why))?;
        Ok(look(state))
    }

    /// Whether it will never grant a lock again.
    pub(crate) fn is_closed(&self) -> bool {
        self.inspect(|state| state.life() == Life::Closed)
            .unwrap_or(true)
    }

    /// No client is left. The driver stops once the last lock is released.
    pub(crate) fn detach(&self) {
        drop(self.update(|state, _| state.detach()));
    }

    /// The name and size of each collection that is not empty.
    #[cfg(test)]
    pub(crate) fn contents(&self) -> Vec<(&'static str, usize)> {
        let inner = self.inner.lock();
        let sizes = inner.iter().flat_map(|(state, replies)| {
            (state.sizes().into_iter()).chain([("replies", replies.len())])
        });
        sizes.filter(|(_, size)| *size > 0).collect()
    }

    /// Has a change of the state panic, as a bug would.
    #[cfg(test)]
    pub(crate) fn inject_panic(&self) {
        drop(self.update::<()>(|_, _| panic::resume_unwind(Box::new("planned"))));
    }
}

fn stopped(why: End) -> LockError {
    let message = format!("{}: connect a new one", why.cause());
    LockError::new(ErrorKind::Closed, message)
}

/// The error of a caller whose channel was closed when the engine stopped.
fn unanswered() -> LockError {
    let message = "the client stopped while this call waited: connect a new one";
    LockError::new(ErrorKind::Closed, message)
}
