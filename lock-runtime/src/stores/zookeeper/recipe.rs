//! The names of the nodes in a queue: our own, or those of kazoo's or Curator's lock.

use crate::connect::url::{StoreUrl, UrlError};
use crate::mode::Mode;
use crate::stores::queue::format;

/// Whose lock recipe a queue follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recipe {
    Own,
    Kazoo,
    Curator,
}

/// A node that has a place in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Contender {
    /// With its sequence number, which orders it.
    Numbered(i32, Maker, Mode),
    /// In an unknown format, or with a number that says nothing. Only its `czxid` orders it.
    Unknown,
}

/// Who made a numbered node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Maker {
    /// This library, in any process.
    Us,
    KazooOrCurator,
}

/// What comes just before the sequence number in the other clients' nodes. With either layout we
/// wait for them all, though each client waits only for its own.
const MARKERS: [(&str, Mode); 5] = [
    (Recipe::Kazoo.marker(Mode::Exclusive), Mode::Exclusive),
    (Recipe::Kazoo.marker(Mode::Shared), Mode::Shared),
    (Recipe::Curator.marker(Mode::Exclusive), Mode::Exclusive),
    ("__WRIT__", Mode::Exclusive),
    ("__READ__", Mode::Shared),
];

impl Recipe {
    pub(super) fn of(url: &StoreUrl) -> Result<Self, UrlError> {
        match url.parameter("layout") {
            None => Ok(Self::Own),
            Some("kazoo") => Ok(Self::Kazoo),
            Some("curator") => Ok(Self::Curator),
            Some(_) => Err(UrlError::new("`layout` must be `kazoo` or `curator`")),
        }
    }

    /// What we put between an owner's name and the sequence number.
    pub(super) const fn marker(self, mode: Mode) -> &'static str {
        match (self, mode) {
            (Self::Own, _) => "-",
            (Self::Kazoo, Mode::Shared) => "__rlock__",
            (Self::Kazoo, _) => "__lock__",
            (Self::Curator, _) => "-lock-",
        }
    }

    /// What a child of a queue is. In the other clients' layouts it may be no contender at all,
    /// but the queue of a longer key: `b` in the queue `/a` belongs to the key `a/b`.
    pub(super) fn contender(self, name: &str) -> Option<Contender> {
        let (maker, mode, number) = match self {
            Self::Own => {
                let (owner, number) = name.rsplit_once('-').unwrap_or_default();
                match format::entry_mode(owner) {
                    Some(mode) => (Maker::Us, mode, number),
                    None => return Some(Contender::Unknown),
                }
            }
            Self::Kazoo | Self::Curator => MARKERS.iter().find_map(|&(marker, mode)| {
                let (owner, number) = name.rsplit_once(marker)?;
                let is_ours = format::entry_mode(owner) == Some(mode);
                let maker = if is_ours {
                    Maker::Us
                } else {
                    Maker::KazooOrCurator
                };
                is_counter(number).then_some((maker, mode, number))
            })?,
        };
        let numbered = |sequence| Contender::Numbered(sequence, maker, mode);
        Some(sequence(number).map_or(Contender::Unknown, numbered))
    }

    pub(super) fn sequence(self, name: &str) -> Option<i32> {
        match self.contender(name)? {
            Contender::Numbered(sequence, ..) => Some(sequence),
            Contender::Unknown => None,
        }
    }
}

/// Whether ZooKeeper could have appended this to a name.
fn is_counter(text: &str) -> bool {
    text.parse::<i32>()
        .is_ok_and(|number| format!("{number:010}") == text)
}

/// A queue that is never deleted runs out of numbers. ZooKeeper then repeats the last one or gives
/// negative ones, and neither says who came first.
fn sequence(text: &str) -> Option<i32> {
    let is_plain = text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_digit());
    let number = text.parse().ok()?;
    (is_plain && number < i32::MAX).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_number_that_orders_the_queue_counts() {
        for recipe in [Recipe::Own, Recipe::Kazoo, Recipe::Curator] {
            let stem = format!("x1-{}-7{}", "a".repeat(32), recipe.marker(Mode::Exclusive));
            let read = |digits| recipe.contender(&format!("{stem}{digits}"));
            let numbered = |number| Some(Contender::Numbered(number, Maker::Us, Mode::Exclusive));
            assert_eq!(read("0000000012"), numbered(12));
            assert_eq!(read("2147483646"), numbered(i32::MAX - 1));
            for digits in ["2147483647", "-2147483648", "-000000001"] {
                assert_eq!(read(digits), Some(Contender::Unknown), "{digits}");
            }
            let other = (recipe == Recipe::Own).then_some(Contender::Unknown);
            for digits in ["+000000001", "12", ""] {
                assert_eq!(read(digits), other, "{digits}");
            }
        }
    }

    #[test]
    fn another_clients_node_is_unknown_in_our_own_layout() {
        let name = "_c_1-lock-0000000012";
        assert_eq!(Recipe::Own.contender(name), Some(Contender::Unknown));
        assert_eq!(Recipe::Curator.sequence(name), Some(12));
        assert_eq!(Recipe::Curator.contender("user-1700000000"), None);
    }
}
