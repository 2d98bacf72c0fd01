//! How much of a key a call asks for.

use crate::error::LockError;

/// The highest `limit`.
const HIGHEST_LIMIT: u32 = 65_536;

/// A request's limit and weight. [`admission`](crate::contract::admission) decides who may hold a key together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// The plain lock, whose limit is 1.
    #[default]
    Exclusive,
    /// It has no limit, and a weight of 1.
    Shared,
    /// The limit is at least 2, and the weight is from 1 to the limit.
    Limited { limit: u32, weight: u32 },
}

impl Mode {
    pub(crate) fn limited(limit: u32, weight: u32) -> Result<Self, LockError> {
        let problem = match (limit, weight) {
            (1, 1) => return Ok(Self::Exclusive),
            _ if !(1..=HIGHEST_LIMIT).contains(&limit) => {
                format!("`limit` is {limit}, but must be from 1 to {HIGHEST_LIMIT}")
            }
            _ if !(1..=limit).contains(&weight) => {
                format!("`weight` is {weight}, but must be from 1 to the `limit` of {limit}")
            }
            _ => return Ok(Self::Limited { limit, weight }),
        };
        Err(LockError::config(problem))
    }

    pub(crate) fn is_exclusive(self) -> bool {
        self == Self::Exclusive
    }

    pub(crate) fn limit(self) -> Option<u32> {
        match self {
            Self::Exclusive => Some(1),
            Self::Shared => None,
            Self::Limited { limit, .. } => Some(limit),
        }
    }

    pub(crate) fn weight(self) -> u32 {
        match self {
            Self::Exclusive | Self::Shared => 1,
            Self::Limited { weight, .. } => weight,
        }
    }

    /// Whether a holder in this mode has all that a `nested` call asks for. For example, a writer
    /// covers a reader, and a reader does not cover a writer. The rule is that the call would be
    /// admitted beside any others that this holder is admitted beside.
    pub(crate) fn covers(self, nested: Self) -> bool {
        let room_for_others =
            |mode: Self| mode.limit().map_or(u32::MAX, |limit| limit - mode.weight());
        room_for_others(self) == 0
            || nested.weight() <= self.weight() && room_for_others(nested) >= room_for_others(self)
    }

    /// As spans and metrics have it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Limited { .. } => "limited",
        }
    }
}

/// The options that choose a [`Mode`], as a caller has set them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ModeOptions {
    pub shared: bool,
    pub limit: Option<u32>,
    pub weight: Option<u32>,
}

impl ModeOptions {
    pub(crate) fn mode(self) -> Result<Mode, LockError> {
        match (self.shared, self.limit, self.weight) {
            (false, None, None) => Ok(Mode::Exclusive),
            (true, None, None) => Ok(Mode::Shared),
            (false, Some(limit), weight) => Mode::limited(limit, weight.unwrap_or(1)),
            (true, Some(_), _) => Err(LockError::config(
                "`shared` means no limit, so it can't go with `limit`: drop one of them",
            )),
            (_, None, Some(_)) => Err(LockError::config("`weight` needs a `limit`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Mode::{Exclusive, Shared};
    use super::*;

    #[test]
    fn a_holder_covers_a_call_that_takes_no_more_and_tolerates_no_fewer() {
        let limited = |limit, weight| Mode::limited(limit, weight).unwrap();
        for (holder, nested, is_covered) in [
            (Exclusive, Exclusive, true),
            (Exclusive, Shared, true),
            (Exclusive, limited(80, 10), true),
            (limited(80, 80), Exclusive, true),
            (Shared, Shared, true),
            (Shared, Exclusive, false),
            (Shared, limited(65_536, 1), false),
            (limited(5, 1), Shared, true),
            (limited(5, 1), limited(5, 1), true),
            (limited(5, 1), limited(6, 1), true),
            (limited(5, 1), limited(4, 1), false),
            (limited(5, 1), Exclusive, false),
            (limited(80, 10), limited(75, 5), true),
            (limited(80, 10), limited(74, 5), false),
            (limited(80, 10), limited(800, 11), false),
        ] {
            assert_eq!(holder.covers(nested), is_covered, "{holder:?} {nested:?}");
        }
    }
}
