//! Noticing that the store has been restored from a backup, after which fencing tokens would fall.
//!
//! A new entry is written by a majority, so it comes after all that any server had shown us before we
//! asked for it. Only such entries are judged, and only against that. So neither a server that lags
//! nor answers that come out of order can look like a restore.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use super::backend::Position;
use crate::contract::StoreError;

/// What one client has seen of the store's history.
#[derive(Default)]
pub(crate) struct History {
    latest: AtomicI64,
    /// It is never cleared. The store may pass `latest` again, but other clients may have seen higher tokens.
    fault: OnceLock<StoreError>,
}

impl History {
    pub(crate) fn note(&self, seen: Position) {
        self.latest.fetch_max(seen.0, Ordering::Relaxed);
    }

    pub(super) fn latest(&self) -> Position {
        Position(self.latest.load(Ordering::Relaxed))
    }

    /// Notes a new entry. `floor` is what [`latest`](Self::latest) gave before it was first asked for.
    pub(super) fn note_entry(&self, own: Position, floor: Position) -> Result<(), StoreError> {
        if own <= floor {
            let _ = self.fault.set(StoreError::config(format!(
                "the store's history has gone back from {} to {}, as after a restore from a backup, \
                 so fencing tokens would fall: restart every client with one `?token_offset=` that \
                 is above all tokens so far",
                floor.0, own.0
            )));
        }
        self.note(own);
        self.check()
    }

    pub(super) fn check(&self) -> Result<(), StoreError> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }
}
