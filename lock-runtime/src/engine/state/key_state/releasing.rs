//! How a key's holders leave: the lease passes to a local waiter, or goes back to the store.

use super::KeyState;
use crate::contract::{Owner, Release};
use crate::engine::hold::{End, Hold};
use crate::engine::state::agenda::Agenda;
use crate::engine::state::delay::Delay;
use crate::engine::state::event::{Answer, CallerId, HoldUse};
use crate::engine::state::lease::{Lease, LeaseStatus};
use crate::engine::state::outbox::Trigger;
use crate::engine::state::owners::Stage;
use crate::engine::state::release::{PendingRelease, ReleaseKind, ReleaseOutcome};

impl KeyState {
    pub(super) fn release(
        &mut self,
        hold: &Hold,
        usage: HoldUse,
        caller: Option<CallerId>,
        agenda: &mut Agenda,
    ) {
        let (owner, loss) = (hold.owner, hold.end(agenda.now));
        let own_delay = match usage {
            HoldUse::CutOff { until } if until > agenda.now => Some(until),
            _ => None,
        };
        if let Some(end) = loss.filter(|_| self.holders.contains(owner)) {
            self.lose(owner, end, agenda);
        }
        if !hold.mode.is_exclusive() {
            self.note_departure(owner, agenda);
            let leave = |lease: &mut Lease, _: &mut _| lease.remove_reader(hold.caller, own_delay);
            if let Some(hold) = self.owners.change_lease(owner, agenda, leave) {
                agenda.end_hold(hold, End::Released);
                return agenda.confirm(caller);
            }
        }
        if loss.is_none() {
            self.owners.change_lease(owner, agenda, |lease, agenda| {
                lease.end_holds(End::Released, agenda);
            });
            if own_delay.is_none()
                && (self.pass_on(owner, agenda) || self.pass_permit_on(owner, agenda))
            {
                return agenda.confirm(caller);
            }
            self.vacate(owner, agenda.now);
        }
        let lease = self.owners.lease(owner);
        if lease.status == LeaseStatus::Abandoned {
            return agenda.confirm(caller);
        }
        let kind = ReleaseKind::Release {
            kept_until: lease.kept_until().filter(|_| usage != HoldUse::Unused),
            intact: loss.is_none().then(|| lease.hold.clone()),
        };
        let delayed_until =
            own_delay.max(lease.delayed_until().filter(|until| *until > agenda.now));
        // A caller waits neither for another reader's delay, nor for a store that has let the lease run out.
        let mut caller = caller;
        agenda
            .confirm(caller.take_if(|_| delayed_until != own_delay || loss == Some(End::Expired)));
        let Some(until) = delayed_until else {
            let release =
                PendingRelease::new(kind, lease.terms.clone(), lease.expiry, caller, agenda);
            return self.begin_release(owner, release, agenda);
        };
        let Stage::Holding(mut lease) = self.owners.take(owner, agenda) else {
            panic!("{owner:?} is not holding");
        };
        // After any other loss, the lease is not ours to renew.
        if matches!(loss, None | Some(End::MaxHold)) {
            lease.keep(agenda.now);
        }
        let delay = Delay {
            lease,
            until,
            kind,
            caller,
        };
        self.owners
            .put(owner, Stage::Delaying(Box::new(delay)), agenda);
    }

    /// Gives the next token of a fresh grant to the next local waiter, with no round trip. Says
    /// whether it could.
    fn pass_on(&mut self, owner: Owner, agenda: &mut Agenda) -> bool {
        let lease = self.owners.lease(owner);
        let queue = self.queue.as_ref();
        let successor = queue.and_then(|queue| queue.successor(&lease.terms));
        let Some((caller, token)) = successor.zip(lease.spare_token(agenda.now)) else {
            if let Some(queue) = &mut self.queue {
                queue.grant_has_served(lease.served());
            }
            return false;
        };
        self.pass_to(caller, owner, token, agenda);
        true
    }

    /// Makes a waiter the next holder of a lease.
    pub(in crate::engine::state) fn pass_to(
        &mut self,
        caller: CallerId,
        owner: Owner,
        token: u64,
        agenda: &mut Agenda,
    ) {
        let deadline = self.owners.lease(owner).deadline;
        let (waiter, hold) = self.admit(caller, owner, token, deadline, agenda);
        let (start, now) = (waiter.wait.start, agenda.now);
        self.owners
            .change_lease(owner, agenda, |lease, _| lease.pass_to(hold, start, now));
    }

    pub(super) fn begin_release(
        &mut self,
        owner: Owner,
        release: PendingRelease,
        agenda: &mut Agenda,
    ) {
        // The key's next acquire must wait for this release if it could overtake it. It can on an
        // unordered store, and on any store while a full window holds the release back.
        if !agenda.settings.abilities.ordered || agenda.outbox.releases.is_full() {
            let is_one_of_several = !release.terms.mode.is_exclusive();
            let queue = self.queue.as_ref().filter(|_| is_one_of_several);
            let last_waiter = queue.and_then(|queue| queue.waiters.keys().next_back());
            self.in_the_way.insert(owner, last_waiter);
        }
        self.owners
            .advance(owner, Stage::Releasing(release), agenda);
        agenda.outbox.releases.due.push_back(owner);
    }

    /// The request of an owner whose release is in the outbox.
    pub(in crate::engine::state) fn poll_release(
        &mut self,
        owner: Owner,
        agenda: &mut Agenda,
    ) -> Release {
        let (owners, key, now) = (&mut self.owners, &self.key, agenda.now);
        owners.change_release(owner, agenda, |release, _| release.request(key, owner, now))
    }

    pub(super) fn release_answered(&mut self, answer: Answer<'_, Release>, agenda: &mut Agenda) {
        let owner = answer.request.owner;
        self.in_the_way.remove(owner);
        let owners = &mut self.owners;
        let outcome = owners.change_release(owner, agenda, |release, agenda| {
            release.answered(&self.key, answer.outcome, agenda)
        });
        match outcome {
            ReleaseOutcome::Retry => {}
            ReleaseOutcome::GiveUp => self.forget(owner, agenda),
            ReleaseOutcome::Confirmed => {
                self.owners.remove(owner, agenda);

                if let Some(oldest) = self.queue.as_ref().and_then(|queue| queue.owners.first())
                    && self.owners.acquisition(oldest).may_miss_release()
                {
                    self.owners.ask_again(oldest, Trigger::Call, agenda);
                }
            }
        }
    }

    /// Gives up on an owner without a confirmed release.
    pub(super) fn forget(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.remove(owner, agenda);
        agenda.outbox.forgotten.push((self.key.clone(), owner));
    }
}
