//! The end of an owner's id, which gives its mode wherever the id is stored. These never change.
//!
//! | Suffix | Means |
//! |---|---|
//! | None | Exclusive |
//! | `.s` | Shared |
//! | `.l<limit>w<weight>` | Limited |
//! | `.v…` | Exclusive, with a leader's value. Each store has its own place for the value |

use std::fmt;

use crate::mode::Mode;

/// How the suffix of a leader with a value begins.
#[cfg_attr(not(any(feature = "redis", feature = "_sql")), allow(dead_code))]
pub(crate) const VALUE: &str = ".v";

/// Displays as the suffix of a mode.
pub(crate) struct Suffix(pub Mode);

impl fmt::Display for Suffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Mode::Exclusive => Ok(()),
            Mode::Shared => f.write_str(".s"),
            Mode::Limited { limit, weight } => write!(f, ".l{limit}w{weight}"),
        }
    }
}

/// Splits an owner's id before its suffix.
pub(crate) fn split(id: &str) -> (&str, &str) {
    id.split_at(id.find('.').unwrap_or(id.len()))
}

/// The mode of an owner. A suffix that this version does not know counts as exclusive.
pub(crate) fn mode(id: &str) -> Mode {
    let limited = |suffix: &str| {
        let (limit, weight) = suffix.strip_prefix(".l")?.split_once('w')?;
        Mode::limited(limit.parse().ok()?, weight.parse().ok()?).ok()
    };
    match split(id).1 {
        ".s" => Mode::Shared,
        suffix => limited(suffix).unwrap_or(Mode::Exclusive),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_comes_back_and_anything_else_is_exclusive() {
        let limited = Mode::limited(80, 10).unwrap();
        for (written, suffix) in [(Mode::Shared, ".s"), (limited, ".l80w10")] {
            assert_eq!(Suffix(written).to_string(), suffix);
            assert_eq!(mode(&format!("c-7{suffix}")), written);
        }
        for suffix in ["", ".v10.0.0.7.s", ".s2", ".l2w3", ".l0w0", ".l5", ".z"] {
            assert_eq!(mode(&format!("c-7{suffix}")), Mode::Exclusive, "{suffix}");
        }
    }
}
