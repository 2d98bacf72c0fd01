//! How the calls that are nested in one call take turns.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::engine::{Clock, Engine, LatestMoment, Moment};
use crate::mode::Mode;

/// A shared child takes one permit, and any other takes them all.
const ALL_PERMITS: u32 = 1 << 28;

pub(super) struct Turns {
    permits: Semaphore,
    /// When the `cancel_delay` of every child that was cut off is over.
    all_delayed_until: LatestMoment,
    /// The same, counting only children that were not shared. A shared child waits only for those.
    unshared_delayed_until: LatestMoment,
}

impl Turns {
    pub(super) fn new() -> Self {
        Self {
            permits: Semaphore::new(ALL_PERMITS as usize),
            all_delayed_until: LatestMoment::default(),
            unshared_delayed_until: LatestMoment::default(),
        }
    }

    /// A turn, unless it must wait for other children. A caller that forgets the permit keeps the turn
    /// until it calls [`give_back`](Self::give_back).
    pub(super) fn try_take(&self, mode: Mode, clock: &Clock) -> Option<SemaphorePermit<'_>> {
        let turn = self.permits.try_acquire_many(permits(mode)).ok()?;
        let delay = self.delay_for(mode).pending(clock);
        delay.is_none().then_some(turn)
    }

    /// A turn after the earlier children, in order of arrival.
    pub(super) async fn take(&self, mode: Mode, engine: &Engine) -> SemaphorePermit<'_> {
        let turn = self.permits.acquire_many(permits(mode)).await;
        engine.wait_out(self.delay_for(mode)).await;
        turn.expect("it is never closed")
    }

    /// A turn that has all the permits becomes a shared one.
    pub(super) fn downgrade(&self) {
        self.permits.add_permits(ALL_PERMITS as usize - 1);
    }

    /// Ends a turn that was kept. If the child was cut off, others stay out until `delayed_until`.
    pub(super) fn give_back(&self, mode: Mode, delayed_until: Option<Moment>) {
        if let Some(until) = delayed_until {
            self.all_delayed_until.raise_to(until);
            if mode != Mode::Shared {
                self.unshared_delayed_until.raise_to(until);
            }
        }
        self.permits.add_permits(permits(mode) as usize);
    }

    fn delay_for(&self, mode: Mode) -> &LatestMoment {
        match mode {
            Mode::Shared => &self.unshared_delayed_until,
            Mode::Exclusive | Mode::Limited { .. } => &self.all_delayed_until,
        }
    }
}

fn permits(mode: Mode) -> u32 {
    match mode {
        Mode::Shared => 1,
        Mode::Exclusive | Mode::Limited { .. } => ALL_PERMITS,
    }
}
