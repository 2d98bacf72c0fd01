//! The ranges that durations must lie in.

use std::time::Duration;

use crate::error::LockError;

/// From this many milliseconds to 24 hours.
pub(crate) struct Range(u64);

const MOST: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) const WAIT: Range = Range(0);
pub(crate) const SPAN: Range = Range(1);
pub(crate) const RENEWAL: Range = Range(10);
pub(crate) const TTL: Range = Range(100);

impl Range {
    pub(crate) fn check(&self, what: &str, value: Duration) -> Result<(), LockError> {
        let least = self.0;
        if (Duration::from_millis(least)..=MOST).contains(&value) {
            return Ok(());
        }
        Err(LockError::config(format!(
            "{what} is {value:?}, but must be from {least} ms to 24 h"
        )))
    }
}
