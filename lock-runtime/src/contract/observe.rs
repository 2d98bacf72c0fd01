//! What an observer asks of a store, and what a store answers.

use super::Request;
use crate::info::{HolderInfo, LockInfo};
use crate::key::Key;

/// Say who holds the plain lock on a key now.
///
/// The engine repeats this for as long as an observer waits, so its cost must not grow with the
/// key's waiters or readers.
pub(crate) struct Observe {
    pub key: Key,
    /// From an earlier answer for this key.
    #[cfg_attr(not(feature = "_queue"), allow(dead_code))]
    pub oldest: Option<Bookmark>,
}

impl Request for Observe {
    type Answer = Observed;
}

#[derive(Clone, Default)]
pub(crate) struct Observed {
    pub leader: Option<HolderInfo>,
    pub oldest: Option<Bookmark>,
}

/// The oldest entry of a queue, on a store that must read the whole queue to find it. Entries join
/// only at the back, so it stays the oldest for as long as it exists.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "_queue"), allow(dead_code))]
pub(crate) struct Bookmark {
    pub name: Vec<u8>,
    /// When it was created. That tells it from a later entry with the same name.
    pub created: i64,
}

impl Observed {
    /// The answer for a key with this first holder, which leads if it is exclusive.
    pub(crate) fn new(first: Option<HolderInfo>, oldest: Option<Bookmark>) -> Self {
        let leader = first.filter(|holder| holder.mode.is_exclusive());
        Self { leader, oldest }
    }
}

impl From<Option<LockInfo>> for Observed {
    fn from(lock: Option<LockInfo>) -> Self {
        Self::new(lock.and_then(|lock| lock.holders().first().cloned()), None)
    }
}
