//! Letting the readers of a hot key share grants, so that most of them need no request.
//!
//! Suppose 64 tasks keep reading one key. The first to arrive asks the store, and the others wait for
//! its answer. They all join its grant, and so does any reader that comes while the grant is fresh. Each
//! has a hold of its own, with the same token. The last to leave releases the lease.
//!
//! Only the key's newest owner can be joined. So no reader passes a writer of this client, and a writer
//! of another client waits only for the readers that came while the grant was fresh.
//!
//! A key is hot while its readers keep leaving. Those of any other key each get a grant, so that an
//! operator sees them one by one.

use std::time::Duration;

use super::acquisition::Step;
use super::agenda::Agenda;
use super::event::CallerId;
use super::key_state::KeyState;
use super::lease::LeaseStatus;
use super::outbox::Trigger;
use super::owners::Stage;
use super::timers::Timer;
use crate::contract::Owner;
use crate::engine::clock::Moment;

/// A key becomes hot when this many readers have left it, and stays so while as many do in each period.
const DEPARTURES: u8 = 8;
const PERIOD: Duration = Duration::from_secs(1);

/// What is known of a key while it is hot. It keeps the key's state alive, since all its readers may
/// be between two calls at once.
pub(super) struct Heat {
    pub period_ends: Moment,
    /// The key's newest owner, if others may join its grant.
    pub newest: Option<Owner>,
}

/// How a reader does without a grant of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Join(Owner),
    /// Another reader is asking the store, and will most likely get a grant.
    AwaitAnswer,
}

impl KeyState {
    pub(super) fn note_departure(&mut self, agenda: &mut Agenda) {
        self.departures = self.departures.saturating_add(1);
        if self.heat.is_none() && self.departures >= DEPARTURES {
            self.begin_period(agenda);
        }
    }

    /// Judges by the departures so far whether the key is hot, and starts to count them anew.
    pub(super) fn begin_period(&mut self, agenda: &mut Agenda) {
        let last = self.heat.take();
        let period_ends = (self.departures >= DEPARTURES).then(|| agenda.now + PERIOD);
        let last_ends = last.as_ref().map(|heat| heat.period_ends);
        let timer = Timer::Heat(self.owners.key);
        agenda.timers.reset(timer, last_ends, period_ends);
        let newest = last.and_then(|heat| heat.newest);
        self.heat = period_ends.map(|period_ends| {
            Box::new(Heat {
                period_ends,
                newest,
            })
        });
        self.departures = 0;
    }

    /// How this waiter, whose turn it is to get an owner, can do without one.
    pub(super) fn sharing_for(&self, caller: CallerId, now: Moment) -> Option<Sharing> {
        let newest = self.heat.as_ref()?.newest?;
        let queue = self.queue.as_ref()?;
        let terms = &queue.waiter(caller).terms;
        match self.owners.all().get(newest)? {
            Stage::Holding(lease) if lease.terms == *terms => {
                let may_join = lease.status == LeaseStatus::Live && lease.is_fresh(now);
                may_join.then_some(Sharing::Join(newest))
            }
            // After a refusal, each reader needs a place of its own in the store's queue.
            Stage::Acquiring(asking) if asking.terms == *terms && queue.last_refusal.is_none() => {
                let asks = asking.step == Step::Due(Trigger::Call) || asking.step.is_in_flight();
                asks.then_some(Sharing::AwaitAnswer)
            }
            _ => None,
        }
    }

    /// Admits a waiter under the grant of `owner`.
    pub(super) fn join(&mut self, caller: CallerId, owner: Owner, agenda: &mut Agenda) {
        let lease = self.owners.lease(owner);
        let (_, hold) = self.admit(caller, owner, lease.hold.token, lease.deadline, agenda);
        self.owners
            .change_lease(owner, agenda, |lease, _| lease.add_reader(hold));
    }
}
