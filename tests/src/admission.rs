//! The library's own table of the cases of its admission rule, for the tests of the Lua and the SQL.

#[path = "../../lock-runtime/src/contract/admission/cases.rs"]
#[allow(missing_docs)]
mod cases;

pub use self::cases::{Asks, CASES, Case, Outcome, Stored, Waiter, Who};
use crate::Mode;

impl From<Asks> for Mode {
    fn from(asks: Asks) -> Self {
        match asks {
            Asks::Exclusive => Self::Exclusive,
            Asks::Shared => Self::Shared,
            Asks::Limited(limit, weight) => Self::Limited(limit, weight),
        }
    }
}

/// The id of an owner of another client, which differs for each `number`.
pub fn other_owner(number: usize, asks: Asks) -> String {
    format!("{number:032x}-1{}", Mode::from(asks).suffix())
}
