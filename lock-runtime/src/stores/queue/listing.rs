//! What a client knows of a queue, and which of its entries a waiter depends on. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use super::backend::{Listed, Older, Position, Present, Snapshot};
use crate::contract::admission::{self, Load, Tally};
use crate::info::Holder;
use crate::mode::Mode;

/// With `limit = 2`, a waiter need watch only the two entries before its own. But if no more than this
/// many others are ahead, it watches them too. It then knows when it is admitted, without a listing.
/// More would cost more than that listing: each watch is a request, and an event at each release.
const SPARE_WATCHES: usize = 16;

/// Where the limit is higher than this, a holder that is not watched is seen to go at the next poll.
const MOST_WATCHES: usize = 128;

/// Asking about one entry costs about as much as this many entries in a listing.
const ENTRIES_PER_QUESTION: usize = 8;

/// The least and the most entries that are worth asking about, in place of a new listing.
const QUESTIONS: (usize, usize) = (8, 63);

/// The entries that a waiter looks up by name.
pub(super) struct Questions {
    pub about: Vec<Listed>,
    /// The waiter's.
    mode: Mode,
    /// Whether they are all that is ahead of it.
    is_all: bool,
}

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

    /// What the refused entry of this rank should look up, or `None` if a listing costs less. If no watch
    /// has fired, as in a poll, the entries that keep it out are enough.
    pub(super) fn worth_asking_about(&self, rank: usize, is_poll: bool) -> Option<Questions> {
        let (least, most) = QUESTIONS;
        let mode = self.entries[&rank].mode;
        let affordable = (self.entries.len() / ENTRIES_PER_QUESTION).max(least);
        let about = if is_poll {
            Some(self.keeping_out(rank)).filter(|entries| entries.len() <= affordable)?
        } else if mode.is_exclusive() {
            let affordable = affordable.min(most);
            let is_all = self.has_at_most(affordable, rank);
            let count = if is_all { affordable } else { least };
            self.ahead_of(rank).take(count).collect()
        } else {
            return None;
        };
        Some(Questions {
            is_all: self.has_at_most(about.len(), rank),
            about: about.into_iter().cloned().collect(),
            mode,
        })
    }

    /// Removes the entries that the waiter at `own` has not found. It says whether that settles the
    /// matter: those that it has found keep it out, or there are no others.
    pub(super) fn take_answers(
        &mut self,
        questions: &Questions,
        answers: &[Option<Present>],
        own: Position,
    ) -> bool {
        let (mut load, mut is_all) = (Load::of(questions.mode), questions.is_all);
        let mut has_oldest = false;
        for (Listed { entry, mode }, answer) in questions.about.iter().zip(answers) {
            has_oldest |= self.ranks.get(&entry.name) == Some(&0);
            // Another program may have deleted its entry, and made one of the same name behind ours.
            match answer.filter(|found| found.position <= own) {
                None => self.remove(entry),
                // Only a listing tells for sure. Meanwhile it counts as the reader that it may be.
                Some(found) if found.may_be_downgraded && mode.is_exclusive() => {
                    (load, is_all) = (load.with(Mode::Shared), false);
                }
                Some(_) => load = load.with(*mode),
            }
        }
        // A holder that has not been asked about may have gone.
        self.holder.take_if(|_| !has_oldest);
        is_all || !load.fits()
    }

    /// What the refused entry of this rank should watch, and whether that is all that is ahead of it.
    pub(super) fn in_the_way_of(&self, rank: usize) -> (Vec<&Listed>, bool) {
        let mut entries = self.keeping_out(rank);
        let is_one_enough = entries.len() == 1;
        let spare = if is_one_enough { 0 } else { SPARE_WATCHES };
        if entries.len() <= MOST_WATCHES && self.has_at_most(entries.len() + spare, rank) {
            return (self.ahead_of(rank).collect(), true);
        }
        entries.truncate(MOST_WATCHES);
        (entries, false)
    }

    /// A few entries of which one at least must go before the refused entry of this rank is admitted.
    ///
    /// Going forward from it, one entry is the first that does not fit. That is among them, and as many of
    /// the nearest as it takes. So a reader behind a writer and a thousand readers depends on the writer alone.
    fn keeping_out(&self, rank: usize) -> Vec<&Listed> {
        let own = Load::of(self.entries[&rank].mode);
        let fitting = admission::admitted(own, self.ahead_of(rank).map(|listed| listed.mode));
        let Some(farthest) = self.ahead_of(rank).nth(fitting) else {
            return self.ahead_of(rank).collect();
        };
        let (mut load, mut entries) = (own.with(farthest.mode), Vec::new());
        for older in self.ahead_of(rank).take(fitting) {
            if !load.fits() {
                break;
            }
            load = load.with(older.mode);
            entries.push(older);
        }
        entries.push(farthest);
        entries
    }

    /// The nearest first.
    fn ahead_of(&self, rank: usize) -> impl Iterator<Item = &Listed> {
        self.entries.range(..rank).rev().map(|(_, listed)| listed)
    }

    /// Whether it is certain that no more than `count` entries are ahead of this rank.
    fn has_at_most(&self, count: usize, rank: usize) -> bool {
        !self.is_tail && self.ahead_of(rank).nth(count).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let questions = listing.worth_asking_about(rank, is_poll).unwrap();
            (questions.about.len(), questions.is_all)
        };
        assert_eq!(asked(20, true), (1, false));
        assert_eq!(asked(20, false), (20, true));
        assert_eq!(asked(21, false), (8, false));
    }

    #[test]
    fn a_reader_depends_on_few_entries_however_many_readers_are_ahead() {
        let behind = |first: &[Mode]| listing([first, &[Mode::Shared; 300]].concat());
        assert_eq!(watched(&behind(&[Mode::Exclusive]), 300), (vec![0], false));
        let permit = Mode::limited(2, 1).unwrap();
        assert_eq!(watched(&behind(&[permit]), 300), (vec![299, 0], false));
    }

    #[test]
    fn a_poll_settles_the_matter_only_if_what_it_finds_does() {
        let present = |may_be_downgraded| {
            Some(Present {
                position: Position(1),
                may_be_downgraded,
            })
        };
        let poll = |modes: &[Mode], answers: &[Option<Present>]| {
            let (mut listing, rank) = (listing(modes.to_vec()), modes.len() - 1);
            let questions = listing.worth_asking_about(rank, true).unwrap();
            assert_eq!(questions.about.len(), answers.len());
            let is_settled = listing.take_answers(&questions, answers, Position(10));
            (is_settled, rank < listing.first_refused)
        };
        let (reader, writer) = (Mode::Shared, Mode::Exclusive);
        let (refused, admitted, open) = ((true, false), (true, true), (false, false));
        assert_eq!(poll(&[writer, reader], &[present(false)]), refused);
        assert_eq!(poll(&[writer, reader], &[present(true)]), open);
        assert_eq!(poll(&[writer, reader], &[None]), admitted);
        assert_eq!(poll(&[writer, writer], &[present(true)]), refused);
        assert_eq!(poll(&[writer, writer, reader], &[None]), open);

        let permits = [Mode::limited(2, 1).unwrap(); 5];
        assert_eq!(poll(&permits, &[present(false); 2]), refused);
        assert_eq!(poll(&permits, &[present(false), None]), open);
    }

    #[test]
    fn a_listing_says_nothing_of_a_later_entry_with_the_same_name() {
        let readers = listing([Mode::Shared; 2]);
        assert_eq!(readers.find_own(b"1", Position(10)), Some(1));
        assert_eq!(readers.find_own(b"1", Position(11)), None);
    }
}
