//! Letting the readers and permits of a hot key share grants, so that most of them need no request.
//!
//! **Readers.** Suppose 64 tasks keep reading one key. The first to arrive asks the store, and the others
//! wait for its answer. They all join its grant, and so does any reader that comes while the grant is
//! fresh. Each has a hold of its own, with the same token. The last to leave releases the lease. Only the
//! key's newest owner can be joined, so no reader passes a writer of this client.
//!
//! **Permits.** Suppose the 64 tasks have `limit = 5`. Five of the waiters then have places in the store's
//! queue, and the rest stand behind them. A holder whose grant is still fresh gives it to the first waiter,
//! which gives its place to the first that has none. This stops while any waiter has other terms.
//!
//! Either way, only a fresh grant is used again. So a waiter of another client is held up by a few
//! milliseconds for each place that is ahead of its own.
//!
//! A key is hot while readers keep leaving it, or permits keep leaving it with fresh grants. On any other
//! key each gets a grant of its own, so that an operator sees them one by one.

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
use crate::engine::wait::Refusal;
use crate::mode::Mode;

/// A key becomes hot when this many holders have left it, and stays so while as many do in each period.
const DEPARTURES: u8 = 8;
const PERIOD: Duration = Duration::from_secs(1);

/// What is known of a key while it is hot. It keeps the key's state alive, since all its callers may
/// be between two calls at once.
pub(super) struct Heat {
    pub period_ends: Moment,
    /// The key's newest owner, if others may join its grant.
    pub newest: Option<Owner>,
}

/// How a waiter does without an owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Join(Owner),
    /// It stands behind waiters that ask the store, and whose grants it may get to use.
    Follow,
}

impl KeyState {
    /// Notes that a holder of this owner's lease leaves.
    pub(super) fn note_departure(&mut self, owner: Owner, agenda: &mut Agenda) {
        let lease = self.owners.lease(owner);
        let is_brief = lease.terms.mode == Mode::Shared || lease.is_fresh(agenda.now);
        if !lease.terms.may_share_grant() || !is_brief {
            return;
        }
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

    pub(super) fn cool(&mut self, agenda: &mut Agenda) {
        self.departures = 0;
        self.begin_period(agenda);
    }

    /// Notes if a permit that has just come has enough alike waiters ahead of it to fill the limit. It
    /// knows without asking that it can't enter yet, and only such a one may follow them.
    pub(super) fn note_arrival(&mut self, caller: CallerId) {
        if let Some(queue) = self.queue.as_mut().filter(|_| self.heat.is_some())
            && let terms = &queue.waiter(caller).terms
            && let Mode::Limited { limit, weight } = terms.mode
            && terms.may_share_grant()
            && queue.are_all_alike()
            && queue.waiters.len() > (limit / weight) as usize
        {
            queue.waiter_mut(caller).last_refusal = Some(Box::new(Refusal::Taken(None)));
        }
    }

    /// How this waiter, whose turn it is to get an owner, can do without one.
    pub(super) fn sharing_for(&self, caller: CallerId, now: Moment) -> Option<Sharing> {
        let (heat, queue) = (self.heat.as_ref()?, self.queue.as_ref()?);
        let terms = &queue.waiter(caller).terms;
        if let Mode::Limited { limit, weight } = terms.mode {
            let has_enough_places = queue.owners.len() >= (limit / weight) as usize;
            let is_refused = queue.waiter(caller).last_refusal.is_some();
            let follows = has_enough_places && is_refused && queue.are_all_alike();
            return follows.then_some(Sharing::Follow);
        }
        let newest = heat.newest?;
        match self.owners.all().get(newest)? {
            Stage::Holding(lease) if lease.terms == *terms => {
                let may_join = lease.status == LeaseStatus::Live && lease.is_fresh(now);
                may_join.then_some(Sharing::Join(newest))
            }
            // After a refusal, each reader needs a place of its own in the store's queue.
            Stage::Acquiring(asking) if asking.terms == *terms && queue.last_refusal.is_none() => {
                let asks = asking.step == Step::Due(Trigger::Call) || asking.step.is_in_flight();
                asks.then_some(Sharing::Follow)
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

    /// Gives a permit whose holder has left to the first waiter. Says whether it could.
    pub(super) fn pass_permit_on(&mut self, owner: Owner, agenda: &mut Agenda) -> bool {
        let lease = self.owners.lease(owner);
        let is_permit = lease.terms.mode != Mode::Shared && lease.terms.may_share_grant();
        if is_permit
            && self.heat.is_some()
            && lease.is_fresh(agenda.now)
            && let Some(queue) = self.queue.as_mut().filter(|queue| queue.are_all_alike())
            && let Some(first) = queue.waiters.first()
            && queue.waiter(first).terms == lease.terms
        {
            let (place, was_entering) = (queue.waiter(first).owner, queue.entering.contains(first));
            self.pass_to(first, owner, lease.hold.token, agenda);
            if let Some(place) = place {
                self.pass_place_on(place, was_entering, agenda);
            }
            return true;
        }
        false
    }

    /// Gives an owner whose waiter no longer needs it to the first follower, or else undoes it.
    fn pass_place_on(&mut self, place: Owner, is_entering: bool, agenda: &mut Agenda) {
        if let Some(queue) = &mut self.queue
            && let Some(follower) = queue.ready.first()
            && queue.waiter(follower).last_refusal.is_some()
            && self.owners.acquisition(place).step != Step::SentOnce
        {
            if is_entering {
                queue.entering.add(follower);
            }
            queue.assign(follower, place);
            self.owners.set_waiter(place, Some(follower), agenda);
        } else {
            self.disown(place, agenda);
        }
    }
}
