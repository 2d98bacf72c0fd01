//! A key's owners, each at its stage.
//!
//! Every change to an owner goes through here, which keeps its timer and the client's directory in
//! step. To name an owner that is missing, or at another stage, is a bug and panics.

use std::mem;

use super::acquisition::Acquisition;
use super::agenda::{Agenda, Counts};
use super::delay::Delay;
use super::event::{CallerId, KeyId};
use super::lease::{Lease, LeaseStatus};
use super::outbox::Trigger;
use super::release::PendingRelease;
use super::small_map::SmallMap;
use super::timers::Timer;
use crate::contract::Owner;
use crate::engine::clock::Moment;

/// An owner goes through these in order. It skips `Holding` if it gets no grant, `Delaying` unless
/// its body was cut off, and `Releasing` if it has left nothing in the store.
pub(super) enum Stage {
    Acquiring(Acquisition),
    Holding(Lease),
    /// Boxed, since it is rare and would make every owner larger.
    Delaying(Box<Delay>),
    Releasing(PendingRelease),
}

impl Stage {
    /// When it next has something to do by itself.
    pub(super) fn timer(&self) -> Option<Moment> {
        match self {
            Self::Acquiring(acquisition) => acquisition.timer(),
            Self::Holding(lease) => lease.timer(),
            Self::Delaying(delay) => delay.timer(),
            Self::Releasing(release) => release.timer(),
        }
    }

    pub(super) fn count<'a>(&self, counts: &'a mut Counts) -> &'a mut usize {
        match self {
            Self::Acquiring(_) => &mut counts.acquiring,
            Self::Holding(_) => &mut counts.holding,
            Self::Delaying(_) => &mut counts.delaying,
            Self::Releasing(_) => &mut counts.releasing,
        }
    }
}

pub(super) struct Owners {
    pub key: KeyId,
    stages: SmallMap<Owner, Stage>,
}

const PRESENT: &str = "the owner belongs to this key";

impl Owners {
    pub(super) fn new(key: KeyId) -> Self {
        let stages = SmallMap::Empty;
        Self { key, stages }
    }

    pub(super) fn all(&self) -> &SmallMap<Owner, Stage> {
        &self.stages
    }

    pub(super) fn stage(&self, owner: Owner) -> &Stage {
        self.stages.get(owner).expect(PRESENT)
    }

    pub(super) fn acquisition(&self, owner: Owner) -> &Acquisition {
        match self.stage(owner) {
            Stage::Acquiring(acquisition) => acquisition,
            _ => panic!("{owner:?} is not acquiring"),
        }
    }

    pub(super) fn lease(&self, owner: Owner) -> &Lease {
        match self.stage(owner) {
            Stage::Holding(lease) => lease,
            Stage::Delaying(delay) => &delay.lease,
            _ => panic!("{owner:?} is not holding"),
        }
    }

    fn timer(&self, owner: Owner) -> Timer {
        Timer::Owner(self.key, owner)
    }

    /// Makes a new owner.
    pub(super) fn add(&mut self, acquisition: Acquisition, agenda: &mut Agenda) -> Owner {
        let owner = agenda.directory.new_owner(self.key);
        self.put(owner, Stage::Acquiring(acquisition), agenda);
        owner
    }

    /// Gives a stage to an owner that is in the directory, and has none.
    pub(super) fn put(&mut self, owner: Owner, stage: Stage, agenda: &mut Agenda) {
        *stage.count(&mut agenda.directory.counts) += 1;
        agenda.timers.reset(self.timer(owner), None, stage.timer());
        self.stages.insert(owner, stage);
    }

    /// Moves an owner on to its next stage.
    pub(super) fn advance(&mut self, owner: Owner, next: Stage, agenda: &mut Agenda) {
        *next.count(&mut agenda.directory.counts) += 1;
        let last = self.change(owner, agenda, |stage, _| mem::replace(stage, next));
        *last.count(&mut agenda.directory.counts) -= 1;
    }

    pub(super) fn remove(&mut self, owner: Owner, agenda: &mut Agenda) {
        self.take(owner, agenda);
        agenda.directory.keys.remove(&owner);
    }

    /// Takes an owner's stage, to build the next one from it. [`put`](Self::put) must follow.
    pub(super) fn take(&mut self, owner: Owner, agenda: &mut Agenda) -> Stage {
        let stage = self.stages.remove(owner).expect(PRESENT);
        *stage.count(&mut agenda.directory.counts) -= 1;
        agenda.timers.reset(self.timer(owner), stage.timer(), None);
        stage
    }

    fn change<T>(
        &mut self,
        owner: Owner,
        agenda: &mut Agenda,
        change: impl FnOnce(&mut Stage, &mut Agenda) -> T,
    ) -> T {
        let stage = self.stages.get_mut(owner).expect(PRESENT);
        let before = stage.timer();
        let value = change(stage, agenda);
        let after = stage.timer();
        agenda.timers.reset(self.timer(owner), before, after);
        value
    }

    pub(super) fn change_acquisition<T>(
        &mut self,
        owner: Owner,
        agenda: &mut Agenda,
        change: impl FnOnce(&mut Acquisition, &mut Agenda) -> T,
    ) -> T {
        self.change(owner, agenda, |stage, agenda| match stage {
            Stage::Acquiring(acquisition) => change(acquisition, agenda),
            _ => panic!("{owner:?} is not acquiring"),
        })
    }

    pub(super) fn change_lease<T>(
        &mut self,
        owner: Owner,
        agenda: &mut Agenda,
        change: impl FnOnce(&mut Lease, &mut Agenda) -> T,
    ) -> T {
        self.change(owner, agenda, |stage, agenda| match stage {
            Stage::Holding(lease) => change(lease, agenda),
            Stage::Delaying(delay) => change(&mut delay.lease, agenda),
            _ => panic!("{owner:?} is not holding"),
        })
    }

    pub(super) fn change_release<T>(
        &mut self,
        owner: Owner,
        agenda: &mut Agenda,
        change: impl FnOnce(&mut PendingRelease, &mut Agenda) -> T,
    ) -> T {
        self.change(owner, agenda, |stage, agenda| match stage {
            Stage::Releasing(release) => change(release, agenda),
            _ => panic!("{owner:?} is not releasing"),
        })
    }

    pub(super) fn set_waiter(&mut self, owner: Owner, to: Option<CallerId>, agenda: &mut Agenda) {
        self.change_acquisition(owner, agenda, |acquisition, _| acquisition.waiter = to);
    }

    pub(super) fn set_status(&mut self, owner: Owner, to: LeaseStatus, agenda: &mut Agenda) {
        self.change_lease(owner, agenda, |lease, _| lease.status = to);
    }

    /// Has an acquiring owner ask the store again.
    pub(super) fn ask_again(&mut self, owner: Owner, trigger: Trigger, agenda: &mut Agenda) {
        self.change_acquisition(owner, agenda, |acquisition, agenda| {
            acquisition.ask_again(owner, trigger, agenda)
        });
    }
}
