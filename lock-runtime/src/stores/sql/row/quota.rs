//! Sharing out row mode's connections.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::contract::{Owner, Priority};

/// Gives out permits, each for keeping one connection.
///
/// If callers that each need two locks took every permit for their first, none could finish. So the
/// last quarter is a reserve, of which a caller may use one permit for each lock that it holds. With
/// a limit of 8, a first lock needs fewer than 6 permits to be out, and a second lock fewer than 7.
///
/// A list can need more than the reserve. So each of its keys gets a permit only while there are
/// enough left for all its later keys too. The list that was served last can then always finish.
#[derive(Default)]
pub(super) struct ConnectionQuota {
    pub limit: usize,
    permitted: HashSet<Owner>,
    /// No set is empty.
    waiting: HashMap<Priority, BTreeSet<Owner>>,
    priorities: HashMap<Owner, Priority>,
}

impl ConnectionQuota {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    /// Says whether the owner has a permit. If not, it now waits for one.
    pub(super) fn ask(&mut self, owner: Owner, priority: Priority) -> bool {
        self.stop_waiting(owner);
        if self.has_room(priority) {
            self.permitted.insert(owner);
        }
        let permitted = self.permitted.contains(&owner);
        if !permitted {
            self.waiting.entry(priority).or_default().insert(owner);
            self.priorities.insert(owner, priority);
        }
        permitted
    }

    /// Takes back the owner's permit, or ends its wait. Returns the owner that gets a permit by that.
    /// Of those that have room, callers that hold more locks come first, and then the older owners.
    pub(super) fn leave(&mut self, owner: Owner) -> Option<Owner> {
        self.stop_waiting(owner);
        self.permitted.remove(&owner);
        let waiting = self.waiting.iter();
        let with_room = waiting.filter(|(priority, _)| self.has_room(**priority));
        let oldest = with_room.filter_map(|(priority, owners)| Some((*priority, *owners.first()?)));
        let (priority, next) = oldest.min_by_key(|(rank, owner)| (Reverse(rank.held), *owner))?;
        self.ask(next, priority).then_some(next)
    }

    fn has_room(&self, Priority { held, to_come }: Priority) -> bool {
        let reserve = (self.limit / 4).saturating_sub(held as usize);
        self.permitted.len() + reserve.max(to_come as usize) < self.limit
    }

    fn stop_waiting(&mut self, owner: Owner) {
        if let Some(priority) = self.priorities.remove(&owner)
            && let Some(owners) = self.waiting.get_mut(&priority)
        {
            owners.remove(&owner);
            if owners.is_empty() {
                self.waiting.remove(&priority);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(held: u32) -> Priority {
        Priority { held, to_come: 0 }
    }

    #[test]
    fn a_permit_passes_to_the_first_owner_that_still_waits() {
        let mut quota = ConnectionQuota::new(1);
        let asked = [1, 2, 3, 4, 3, 1].map(|owner| quota.ask(Owner(owner), holding(0)));
        assert_eq!(asked, [true, false, false, false, false, true]);
        assert_eq!(quota.leave(Owner(2)), None);
        assert_eq!(quota.leave(Owner(1)), Some(Owner(3)));
        assert!(!quota.ask(Owner(5), holding(0)));
        assert!(quota.ask(Owner(3), holding(0)));
        assert_eq!(quota.leave(Owner(3)), Some(Owner(4)));
    }

    #[test]
    fn callers_that_hold_locks_get_the_reserve_and_go_first() {
        let mut quota = ConnectionQuota::new(8);
        assert_eq!(
            (1..=7).filter(|n| quota.ask(Owner(*n), holding(0))).count(),
            6
        );
        assert!(quota.ask(Owner(8), holding(1)));
        assert!(!quota.ask(Owner(9), holding(1)));
        assert!(quota.ask(Owner(10), holding(2)));
        assert!(!quota.ask(Owner(11), holding(1000)));
        assert_eq!(quota.leave(Owner(10)), Some(Owner(11)));
        assert_eq!(quota.leave(Owner(11)), None);
        assert_eq!(quota.leave(Owner(8)), Some(Owner(9)));
        assert_eq!(quota.leave(Owner(9)), None);
        assert_eq!(quota.leave(Owner(1)), Some(Owner(7)));
    }
}
