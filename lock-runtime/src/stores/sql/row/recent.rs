//! Guessing whether a key has its row, since making sure of that is the dearest step of locking it.

use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;

use crate::key::Key;

/// How long a key is remembered, at most. A sweep comes every two seconds, so it seldom takes the
/// row of a key that is locked again this soon.
const MOMENT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Row {
    LikelyThere,
    MayBeMissing,
}

/// The keys whose rows this client has tried to lock a moment ago.
pub(super) struct RecentKeys {
    since: Instant,
    keys: HashSet<Key>,
}

impl RecentKeys {
    pub(super) fn new() -> Self {
        let (since, keys) = (Instant::now(), HashSet::default());
        Self { since, keys }
    }

    /// Notes that the key's row is about to be locked.
    pub(super) fn note(&mut self, key: &Key) -> Row {
        if self.since.elapsed() > MOMENT {
            *self = Self::new();
        }
        match self.keys.insert(key.clone()) {
            true => Row::MayBeMissing,
            false => Row::LikelyThere,
        }
    }
}
