//! What a client knows of a queue, and which of its entries a waiter depends on. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use super::backend::{Listed, Older, Position, Snapshot};
use crate::contract::admission::{self, Load, Tally};
use crate::info::Holder;

/// With `limit = 2`, a waiter need watch only the two entries before its own. But if no more than this
/// many others are ahead, it watches them too. It then knows when it is admitted, without a listing.
const SPARE_WATCHES: usize = 64;

/// Where the limit is higher than this, a holder that is not watched is seen to go at the next poll.
const MOST_WATCHES: usize = 128;

/// Asking about one entry costs about as much as this many entries in a listing.
const ENTRIES_PER_QUESTION: usize = 8;

/// The least and the most entries that are worth asking about, in place of a new listing.
const QUESTIONS: (usize, usize) = (8, 63);

/// The entries of a queue, less those that are known to have gone, by their rank in it.
#[derive(Default)]
pub(super) struct Listing {
    entries: BTreeMap<usize, Listed>,
    ranks: HashMap<Vec<u8>, usize>,
    as_of: Option<Position>,
    /// Whether unknown entries may be ahead of all these, so that none counts as admitted.
    pub is_tail: bool,
    /// Every entry with a lower rank is admitted.
    pub first_refused: usize,
    admitted: Tally,
    /// The process behind the oldest entry, for as long as that is known to be there.
    pub holder: Option<Holder>,
}

impl Listing {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        let entries = snapshot.entries;
        let names = entries.iter().map(|listed| listed.entry.name.clone());
        let mut listing = Self {
            ranks: names.zip(0..).collect(),
            entries: (0..).zip(entries).collect(),
            as_of: snapshot.as_of,
            is_tail: snapshot.is_tail,
            holder: snapshot.holder,
            ..Self::default()
        };
        listing.admit_more();
        listing
    }

    fn admit_more(&mut self) {
        if self.is_tail {
            return;
        }
        let waiting = self.entries.range(self.first_refused..);
        let modes = waiting.clone().map(|(_, listed)| listed.mode);
        for (rank, listed) in waiting.take(admission::admitted(self.admitted.load(), modes)) {
            self.admitted.add(listed.mode);
            self.first_refused = rank + 1;
        }
    }

    /// A name can come back at a new position, so that must match too where the listing has it.
    fn find(&self, name: &[u8], position: Option<Position>) -> Option<usize> {
        let rank = *self.ranks.get(name)?;
        let listed_at = self.entries[&rank].entry.seen_at;
        (listed_at.is_none() || listed_at == position).then_some(rank)
    }

    /// In a queue that was made anew, an owner's next entry can have the very name of its last. A tail is
    /// of use only to the waiter at its end, for which it was read.
    pub(super) fn find_own(&self, name: &[u8], own: Position) -> Option<usize> {
        let rank = self.find(name, Some(own));
        rank.filter(|_| Some(own) == self.as_of || Some(own) < self.as_of && !self.is_tail)
    }

    pub(super) fn remove(&mut self, older: &Older) {
        if let Some(rank) = self.find(&older.name, older.seen_at)
            && let Some(listed) = self.entries.remove(&rank)
        {
            self.ranks.remove(&older.name);
            self.holder.take_if(|_| rank == 0);
            if rank < self.first_refused {
                self.admitted.remove(listed.mode);
            }
            self.admit_more();
        }
    }

    /// The nearest entries ahead of this rank, and whether they are all. If the watch on the nearest has not
    /// fired, as in a poll, that one is enough.
    pub(super) fn worth_asking_about(&self, rank: usize, is_poll: bool) -> (Vec<Older>, bool) {
        let (least, most) = QUESTIONS;
        let ahead = self.entries.range(..rank).rev();
        let is_all = |count| !self.is_tail && ahead.clone().nth(count).is_none();
        let count = match (self.entries.len() / ENTRIES_PER_QUESTION).clamp(least, most) {
            _ if is_poll => 1,
            affordable if is_all(affordable) => affordable,
            _ => least,
        };
        let nearest = ahead
            .clone()
            .take(count)
            .map(|(_, listed)| listed.entry.clone());
        (nearest.collect(), is_all(count))
    }

    /// Entries of which one at least must go before the refused entry of this rank is admitted, and
    /// whether they are all that is ahead of it.
    pub(super) fn in_the_way_of(&self, rank: usize) -> (Vec<&Listed>, bool) {
        let mut ahead = self.entries.range(..rank).rev().map(|(_, listed)| listed);
        let mode = self.entries[&rank].mode;
        let (mut load, mut nearest) = (Load::of(mode), Vec::new());
        while load.fits()
            && let Some(older) = ahead.next()
        {
            if mode.is_exclusive() || older.mode.is_exclusive() {
                let is_all = !self.is_tail && nearest.is_empty() && ahead.next().is_none();
                return (vec![older], is_all);
            }
            if nearest.len() == MOST_WATCHES {
                return (nearest, false);
            }
            load = load.with(older.mode);
            nearest.push(older);
        }
        let rest: Vec<_> = ahead.take(SPARE_WATCHES + 1).collect();
        let is_all = !self.is_tail && rest.len() <= SPARE_WATCHES;
        nearest.extend(rest.into_iter().filter(|_| is_all));
        (nearest, is_all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mode::Mode;

    fn older(rank: usize) -> Older {
        let name = rank.to_string().into_bytes();
        Older {
            name,
            seen_at: None,
        }
    }

    fn listing(modes: impl IntoIterator<Item = Mode>) -> Listing {
        let listed = |(rank, mode)| Listed {
            entry: older(rank),
            mode,
        };
        Listing::new(Snapshot {
            entries: modes.into_iter().enumerate().map(listed).collect(),
            is_tail: false,
            as_of: Some(Position(10)),
            holder: None,
        })
    }

    fn watched(listing: &Listing, rank: usize) -> (Vec<usize>, bool) {
        let (entries, is_all) = listing.in_the_way_of(rank);
        let ranks = entries
            .iter()
            .map(|listed| listing.ranks[&listed.entry.name]);
        (ranks.collect(), is_all)
    }

    #[test]
    fn any_holder_that_goes_lets_the_next_waiter_in_and_no_waiter_that_goes_does() {
        let mut listing = listing([Mode::limited(2, 1).unwrap(); 6]);
        assert_eq!(listing.first_refused, 2);
        listing.remove(&older(3));
        assert_eq!(listing.first_refused, 2);
        listing.remove(&older(1));
        assert_eq!(listing.first_refused, 3);
        listing.remove(&older(0));
        assert_eq!(listing.first_refused, 5);
    }

    #[test]
    fn a_waiter_watches_all_that_is_ahead_only_near_the_front() {
        let permits = listing([Mode::limited(2, 1).unwrap(); 100]);
        assert_eq!(watched(&permits, 4), (vec![3, 2, 1, 0], true));
        assert_eq!(watched(&permits, 99), (vec![98, 97], false));

        let (reader, writer) = (Mode::Shared, Mode::Exclusive);
        let mixed = listing([reader, writer, reader, reader]);
        assert_eq!(watched(&mixed, 3), (vec![1], false));

        let many = listing([Mode::limited(1000, 1).unwrap(); 1001]);
        assert_eq!(watched(&many, 1000).0.len(), MOST_WATCHES);
    }

    #[test]
    fn an_exclusive_waiter_watches_one_entry_and_asks_about_few() {
        let listing = listing([Mode::Exclusive; 160]);
        assert_eq!(watched(&listing, 1), (vec![0], true));
        assert_eq!(watched(&listing, 20), (vec![19], false));
        let asked = |rank, is_poll| {
            let (older, is_all) = listing.worth_asking_about(rank, is_poll);
            (older.len(), is_all)
        };
        assert_eq!(asked(20, true), (1, false));
        assert_eq!(asked(20, false), (20, true));
        assert_eq!(asked(21, false), (8, false));
    }

    #[test]
    fn a_listing_says_nothing_of_a_later_entry_with_the_same_name() {
        let readers = listing([Mode::Shared; 2]);
        assert_eq!(readers.find_own(b"1", Position(10)), Some(1));
        assert_eq!(readers.find_own(b"1", Position(11)), None);
    }
}
