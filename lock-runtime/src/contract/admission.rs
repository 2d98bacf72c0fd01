//! The rule that decides which owners may hold a key.
//!
//! A request is admitted when all that are ahead of it have been, and its weight and the holders'
//! together fit the smallest limit among them and it.
//!
//! The memory, ZooKeeper and etcd stores call [`admits`]. Redis and the SQL stores decide on the
//! server, in Lua and SQL, and their tests check them against the table in `admission/cases.rs`.

#[cfg(test)]
pub(crate) mod cases;

use std::collections::BTreeMap;

use crate::mode::Mode;

/// The total weight and the smallest limit of some requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    pub weight: u64,
    pub limit: u64,
}

#[cfg_attr(not(any(feature = "_sql", feature = "_queue")), allow(dead_code))]
impl Load {
    /// The limit of a shared request. It fits a signed 64-bit column, and Lua's numbers.
    pub(crate) const NO_LIMIT: u64 = (1 << 53) - 1;

    pub(crate) const NONE: Self = Self {
        weight: 0,
        limit: Self::NO_LIMIT,
    };

    pub(crate) fn of(mode: Mode) -> Self {
        Self::NONE.with(mode)
    }

    pub(crate) fn with(self, mode: Mode) -> Self {
        Self {
            weight: self.weight.saturating_add(mode.weight().into()),
            limit: self.limit.min(mode.limit().map_or(u64::MAX, u64::from)),
        }
    }

    /// Whether all of them may hold a key together.
    pub(crate) fn fits(self) -> bool {
        self.weight <= self.limit
    }
}

/// How many of the first waiters of a `queue` may enter beside the `holders`.
///
/// A value in an unknown format counts as an exclusive holder or waiter. The queue is read only up
/// to the first that must wait.
#[cfg_attr(not(any(feature = "_sql", feature = "_queue")), allow(dead_code))]
pub(crate) fn admitted(holders: Load, queue: impl IntoIterator<Item = Mode>) -> usize {
    let loads = queue.into_iter().scan(holders, |load, mode| {
        *load = load.with(mode);
        Some(*load)
    });
    loads.take_while(|load| load.fits()).count()
}

/// Whether a request may enter, given the key's `holders` and the live waiters `ahead` of it. Those
/// that fit count as admitted, whether or not they know it yet.
pub(crate) fn admits(mode: Mode, holders: Load, ahead: impl IntoIterator<Item = Mode>) -> bool {
    let add = |load: Load, mode| Some(load.with(mode)).filter(|load| load.fits());
    let mut requests = [mode].into_iter().chain(ahead);
    requests.try_fold(holders, add).is_some()
}

/// The [`Load`] of holders that come and go.
#[derive(Default)]
pub(crate) struct Tally {
    weight: u64,
    /// How many holders have each limit.
    limits: BTreeMap<u32, usize>,
}

impl Tally {
    pub(crate) fn add(&mut self, mode: Mode) {
        self.weight += u64::from(mode.weight());
        if let Some(limit) = mode.limit() {
            *self.limits.entry(limit).or_default() += 1;
        }
    }

    /// Takes back an [`add`](Self::add).
    pub(crate) fn remove(&mut self, mode: Mode) {
        self.weight -= u64::from(mode.weight());
        if let Some(limit) = mode.limit() {
            self.limits.entry(limit).and_modify(|count| *count -= 1);
            if self.limits[&limit] == 0 {
                self.limits.remove(&limit);
            }
        }
    }

    pub(crate) fn load(&self) -> Load {
        let smallest = self.limits.keys().next();
        Load {
            weight: self.weight,
            limit: smallest.map_or(Load::NO_LIMIT, |limit| (*limit).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::cases::{Asks, CASES, Outcome, Stored, Waiter};
    use super::*;

    impl From<Asks> for Mode {
        fn from(asks: Asks) -> Self {
            match asks {
                Asks::Exclusive => Self::Exclusive,
                Asks::Shared => Self::Shared,
                Asks::Limited(limit, weight) => Self::Limited { limit, weight },
            }
        }
    }

    #[test]
    fn the_rule_decides_each_case() {
        // A store answers a holder's repeated request before it comes to the rule.
        for case in CASES
            .iter()
            .filter(|case| case.outcome != Outcome::SameGrant)
        {
            let mut holders = Tally::default();
            for stored in case.stored {
                match *stored {
                    Stored::Held(_, mode) | Stored::Kept(_, mode) => holders.add(mode.into()),
                    Stored::Foreign => holders.add(Mode::Exclusive),
                    Stored::Expired(_, mode) => {
                        holders.add(mode.into());
                        holders.remove(mode.into());
                    }
                }
            }
            let ahead = case
                .queue
                .iter()
                .take_while(|waiter| **waiter != Waiter::Asker);
            let ahead = ahead.filter_map(|waiter| match *waiter {
                Waiter::Live(mode) => Some(Mode::from(mode)),
                Waiter::Asker | Waiter::Dead(_) => None,
            });
            let (ahead, mode) = (ahead.collect::<Vec<_>>(), case.asks.into());
            let is_admitted = case.outcome == Outcome::NewGrant;
            let (holders, all) = (holders.load(), [&ahead[..], &[mode]].concat());
            assert_eq!(admits(mode, holders, ahead), is_admitted, "{case:?}");
            let are_all_admitted = admitted(holders, all.clone()) == all.len();
            assert_eq!(are_all_admitted, is_admitted, "{case:?}");
        }
    }
}
