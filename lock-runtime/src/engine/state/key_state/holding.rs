//! How a key's leases are renewed and lost.

use super::KeyState;
use crate::contract::{Owner, Renew};
use crate::engine::clock::Moment;
use crate::engine::hold::End;
use crate::engine::state::agenda::Agenda;
use crate::engine::state::event::Answer;
use crate::engine::state::lease::{Lease, LeaseStatus};
use crate::engine::state::owners::Stage;

impl KeyState {
    pub(super) fn renew(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.owners.change_lease(owner, agenda, |lease, agenda| {
            lease.renew(&self.key, owner, agenda);
        });
    }

    /// Whether the owner's lease is still being renewed, for its holder or for a delay.
    fn keeps_lease(&self, owner: Owner) -> bool {
        self.holders.contains(owner)
            || matches!(self.owners.stage(owner), Stage::Delaying(delay) if delay.is_renewed())
    }

    pub(super) fn renewal_answered(&mut self, answer: Answer<'_, Renew>, agenda: &mut Agenda) {
        let owner = answer.request.owner;
        // A renewal can be answered after its lease was lost or released.
        if !self.keeps_lease(owner) {
            return;
        }
        let renewed = |lease: &mut Lease, agenda: &mut _| lease.renewed(answer, agenda);
        match self.owners.change_lease(owner, agenda, renewed) {
            Ok(()) => {}
            Err(end) if self.holders.contains(owner) => self.lose(owner, end, agenda),
            // The release that follows finds the lock gone, and reports that.
            Err(_) => self.owners.set_status(owner, LeaseStatus::Lost, agenda),
        }
    }

    /// Sends the renewal of an owner that waited for room, unless its lease has ended since.
    pub(in crate::engine::state) fn poll_renewal(&mut self, owner: Owner, agenda: &mut Agenda) {
        if self.keeps_lease(owner) {
            self.owners.change_lease(owner, agenda, |lease, agenda| {
                lease.got_room(&self.key, owner, agenda);
            });
        }
    }

    pub(super) fn lose(&mut self, owner: Owner, why: End, agenda: &mut Agenda) {
        self.owners
            .change_lease(owner, agenda, |lease, agenda| lease.lose(why, agenda));
        self.vacate(owner, agenda.now);
    }

    pub(super) fn lose_all(&mut self, why: End, agenda: &mut Agenda) {
        while let Some(holder) = self.holders.first() {
            self.lose(holder, why, agenda);
        }
    }

    /// No local caller relies on this owner's lease any more.
    pub(super) fn vacate(&mut self, owner: Owner, now: Moment) {
        self.holders.remove(owner);
        if let Some(queue) = &mut self.queue {
            (queue.last_refusal, queue.vacated) = (None, Some(now));
        }
    }

    /// Tells the holders, and keeps the local waiters from getting a grant that the force could hit.
    pub(super) fn begin_force(&mut self, agenda: &mut Agenda) {
        self.forces += 1;
        if self.is_held()
            && let Some(queue) = &mut self.queue
            && let Some(first) = queue.plain.first()
            && let Some(owner) = queue.waiter(first).owner
        {
            queue.unassign(first);
            self.disown(owner, agenda);
        }
        self.cool(agenda);
        self.lose_all(End::Forced, agenda);
    }

    pub(super) fn abandon_leases(&mut self, agenda: &mut Agenda) {
        self.lose_all(End::Shutdown, agenda);
        let owners: Vec<_> = self.owners.all().keys().collect();
        for owner in owners {
            if let Stage::Holding(_) = self.owners.stage(owner) {
                self.owners
                    .set_status(owner, LeaseStatus::Abandoned, agenda);
            }
        }
    }
}
