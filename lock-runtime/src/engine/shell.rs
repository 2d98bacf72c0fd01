//! One client's engine: the state behind a mutex, and carrying out its effects.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio::time::Sleep;

use super::background::contain;
use super::clock::{Clock, LatestMoment, Moment};
use super::hold::End;
use super::observing::Looks;
use super::replies::{Delivery, Replies};
use super::scheduler::Scheduler;
use super::settings::Settings;
use super::state::{HoldUse, Life, State};
use crate::contract::Store;
use crate::error::{ErrorKind, LockError};
use crate::mode::Mode;
use crate::process::Origin;
use crate::report::{self, Labels, LockWarning, Trouble};

/// One client's locks.
pub(crate) struct Engine {
    pub settings: Settings,
    pub clock: Clock,
    /// Where the driver runs: on the background thread, unless the clock is a runtime's.
    pub runtime: Handle,
    /// `None` once the driver has stopped.
    pub(super) store: Mutex<Option<Arc<dyn Store>>>,
    /// Tells the driver that it has work.
    pub(super) work: Notify,
    /// Tells `shutdown` that the state has changed.
    pub(super) changed: Notify,
    /// Whether a shutdown has begun.
    pub(super) closing: watch::Sender<bool>,
    /// Has a receiver for each [`Candidacy`](super::Candidacy).
    pub(super) candidacies: watch::Sender<()>,
    pub(super) looks: Looks,
    /// The error is why the engine has stopped, such as a panic that left the state half changed.
    core: Mutex<Result<Core, End>>,
    /// Tells this client's warnings from those of other clients.
    log_id: u64,
    origin: Origin,
}

/// Everything that the engine's mutex guards.
pub(super) struct Core {
    pub state: State,
    pub replies: Replies,
    pub scheduler: Scheduler,
}

impl Engine {
    pub(super) fn new(store: Arc<dyn Store>, settings: Settings, clock: Clock) -> Self {
        let core = Core {
            state: State::new(settings),
            replies: Replies::default(),
            scheduler: Scheduler::default(),
        };
        Self {
            settings,
            clock,
            runtime: Handle::current(),
            store: Mutex::new(Some(store)),
            work: Notify::new(),
            changed: Notify::new(),
            closing: watch::Sender::new(false),
            candidacies: watch::Sender::new(()),
            looks: Looks::default(),
            core: Mutex::new(Ok(core)),
            log_id: report::new_client(),
            origin: Origin::here(),
        }
    }

    pub(crate) fn labels(&self, template: &'static str, mode: Mode) -> Labels {
        Labels {
            template,
            store: self.settings.store_name,
            mode: mode.name(),
        }
    }

    /// Whether this process got the engine through `fork`. Its thread did not come along, and may
    /// have had any mutex at that moment, so a child must touch none of them.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.origin.is_inherited()
    }

    /// Fails in a child of `fork`.
    pub(crate) fn check_process(&self) -> Result<(), LockError> {
        if self.is_inherited() {
            let message = "this process inherited the client through `fork`, without its \
                           background thread: connect a new client after forking";
            return Err(LockError::new(ErrorKind::Closed, message));
        }
        Ok(())
    }

    /// A timer on the driver's runtime, so the caller's own runtime need have none.
    pub(crate) fn sleep_until(&self, moment: Moment) -> Sleep {
        let _background = self.runtime.enter();
        tokio::time::sleep(moment.since(self.clock.now()))
    }

    /// Completes once this moment has come. If it is put off meanwhile, the wait grows with it.
    pub(crate) async fn wait_out(&self, moment: &LatestMoment) {
        while let Some(moment) = moment.pending(&self.clock) {
            self.sleep_until(moment).await;
        }
    }

    /// Reads the state. It fails if the engine has stopped.
    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Core) -> T) -> Result<T, LockError> {
        self.check_process()?;
        let core = self.core.lock();
        core.as_ref().map(look).map_err(|why| stopped(*why))
    }

    /// Changes the state, and then carries out the effects with the mutex free.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Core) -> T) -> Result<T, LockError> {
        self.update_then(change, |value| value)
    }

    /// As [`update`](Self::update), and calls `then` as soon as the mutex is free. That is before the
    /// effects, because they run callers' wakers, which may take any time.
    pub(super) fn update_then<T, U>(
        &self,
        change: impl FnOnce(&mut Core) -> T,
        then: impl FnOnce(T) -> U,
    ) -> Result<U, LockError> {
        self.check_process()?;
        let mut locked = self.core.lock();
        let core = locked.as_mut().map_err(|why| stopped(*why))?;
        let mut deliveries = SmallVec::<[Delivery; 3]>::new();
        let changed = panic::catch_unwind(AssertUnwindSafe(|| {
            core.state.set_time(self.clock.now());
            let value = change(core);
            let effects = core.state.poll_effects();
            deliveries.extend(effects.map(|effect| core.replies.address(effect)));
            let rouses_driver = core.scheduler.rouses_driver(&core.state);
            (value, rouses_driver, core.state.life())
        }));
        let Ok((value, rouses_driver, life)) = changed else {
            self.stop_with(locked, End::Panicked);
            return Err(stopped(End::Panicked));
        };
        drop(locked);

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

    fn deliver(&self, delivery: Delivery) {
        let store = self.settings.store_name;
        contain(|| match delivery {
            Delivery::Admission(waiter, admission) => {
                // A waiter that has just left can't release its key, so that is done for it.
                if let Err(Ok(hold)) = waiter.send(admission) {
                    drop(self.update(|core| core.state.release(&hold, HoldUse::Unused, None)));
                }
            }
            Delivery::Confirmation(caller, outcome) => drop(caller.send(outcome)),
            Delivery::Announcement(hold) => hold.announce(),
            Delivery::Outage(cause) => report::outage(store, cause.to_string()),
            Delivery::Recovery(lasted) => report::recovery(store, lasted),
            Delivery::Report(trouble, hold, cause) => {
                let warning = LockWarning {
                    trouble,
                    key: hold.key.clone(),
                    store,
                    token: hold.token,
                    cause,
                };
                report::trouble(self.log_id, warning, self.labels(hold.template, hold.mode));
            }
        });
    }

    /// Stops the engine, because its driver has ended with work left to do.
    pub(super) fn stop(&self, why: End) {
        self.stop_with(self.core.lock(), why);
    }

    /// Nothing will be renewed any more, so every holder is told now, and every caller fails.
    fn stop_with(&self, mut locked: MutexGuard<'_, Result<Core, End>>, why: End) {
        let Ok(core) = mem::replace(&mut *locked, Err(why)) else {
            return;
        };
        drop(locked);
        for hold in core.state.into_holds() {
            if hold.finish(why) == why {
                let cause = why.cause().into();
                self.deliver(Delivery::Report(Trouble::Lost, hold.clone(), cause));
            }
            self.deliver(Delivery::Announcement(hold));
        }
        core.replies.close();
        self.looks.close();
        self.work.notify_one();
        self.changed.notify_waiters();
    }

    /// The name and size of each collection that is not empty.
    #[cfg(test)]
    pub(crate) fn contents(&self) -> Vec<(&'static str, usize)> {
        let sizes = self.inspect(|core| (core.state.sizes(), ("replies", core.replies.len())));
        let sizes = sizes
            .into_iter()
            .flat_map(|(state, replies)| state.into_iter().chain([replies]));
        sizes.filter(|(_, size)| *size > 0).collect()
    }

    /// Has a change of the state panic, as a bug would.
    #[cfg(test)]
    pub(crate) fn inject_panic(&self) {
        drop(self.update::<()>(|_| panic::resume_unwind(Box::new("planned"))));
    }
}

fn stopped(why: End) -> LockError {
    let message = format!("{}: connect a new one", why.cause());
    LockError::new(ErrorKind::Closed, message)
}
