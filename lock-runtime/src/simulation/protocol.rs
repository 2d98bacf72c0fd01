//! Checks that one engine keeps its side of the store's contract.

use std::collections::BTreeMap;
use std::time::Duration;

use super::faults::Verb;
use super::journal::{Rule, require};
use crate::contract::Owner;

#[derive(Default)]
pub(super) struct Protocol {
    owners: BTreeMap<Owner, OwnerHistory>,
    acquires_in_flight: usize,
    releases_in_flight: usize,
}

#[derive(Default)]
struct OwnerHistory {
    reached: Reached,
    /// An acquire or a release is in flight.
    exchanging: bool,
    last_lease: Option<Duration>,
    /// How many of its acquires may have left something, for all the engine knows.
    footprints: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    #[default]
    Acquiring,
    /// It has asked without queueing, and so may not ask again.
    Tried,
    Renewing,
    Releasing,
    /// Its release was confirmed, or it was forgotten.
    Done,
}

impl Protocol {
    pub(super) fn sent(
        &mut self,
        verb: Verb,
        owner: Owner,
        lease: Option<Duration>,
        window: usize,
    ) {
        let (reached, in_flight) = match verb {
            Verb::Acquire => (Reached::Acquiring, Some(&mut self.acquires_in_flight)),
            Verb::Release => (Reached::Releasing, Some(&mut self.releases_in_flight)),
            Verb::Renew | Verb::Force => (Reached::Renewing, None),
        };
        let history = self.owners.entry(owner).or_default();
        let check = |kept, fault| {
            require(
                Rule::Contract,
                kept,
                format_args!("{verb:?} of {owner:?} {fault}"),
            );
        };
        check(history.reached <= reached, "came after it had moved on");
        history.reached = reached;
        history.footprints += u32::from(verb == Verb::Acquire);
        if let Some(lease) = lease {
            let last = history.last_lease.replace(lease);
            check(
                last.is_none_or(|last| lease <= last),
                "asked for a longer lease",
            );
        }
        if let Some(in_flight) = in_flight {
            *in_flight += 1;
            check(*in_flight <= window, "overfilled the window");
            check(!history.exchanging, "went beside another");
            history.exchanging = true;
        }
    }

    /// The acquire that was just sent takes no place in the queue.
    pub(super) fn only_tries(&mut self, owner: Owner) {
        self.owners.entry(owner).or_default().reached = Reached::Tried;
    }

    /// The request has been answered, or dropped.
    pub(super) fn ended(&mut self, verb: Verb, owner: Owner) {
        match verb {
            Verb::Acquire => self.acquires_in_flight -= 1,
            Verb::Release => self.releases_in_flight -= 1,
            Verb::Renew | Verb::Force => return,
        }
        self.owners.entry(owner).or_default().exchanging = false;
    }

    /// The answer to an acquire says that it has left nothing in the store.
    pub(super) fn left_nothing(&mut self, owner: Owner) {
        self.owners.entry(owner).or_default().footprints -= 1;
    }

    pub(super) fn done(&mut self, owner: Owner) {
        self.owners.entry(owner).or_default().reached = Reached::Done;
    }

    /// On a store whose entries never expire, an owner that is not done would stay for ever.
    pub(super) fn check_at_rest(&self) {
        for (owner, history) in &self.owners {
            require(
                Rule::NothingLeft,
                history.footprints == 0 || history.reached == Reached::Done,
                format_args!("{owner:?} was neither released nor forgotten"),
            );
        }
    }
}
