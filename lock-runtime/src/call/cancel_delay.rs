//! How long a key stays taken after its body was cut off, that is, dropped in the middle of an await.
//!
//! A database finishes a statement that it has received, whether or not anyone still awaits it. So
//! whatever polls a body calls [`Scope::cut_off`](super::Scope::cut_off) as it drops one that is
//! pending. That notes the end of the delay in the guard of each key. A nested call hands it up to
//! its parent when it ends, and the outermost call hands it to the engine with the release.

use std::time::Duration;

use crate::error::LockError;
use crate::limits;

/// In milliseconds. As a `Duration` it would add 16 bytes to every lock.
#[derive(Clone, Copy)]
pub(crate) struct CancelDelay(u32);

impl CancelDelay {
    pub(crate) const DEFAULT: Duration = Duration::from_millis(100);

    /// Checks the delay, and rounds it up to a whole millisecond.
    pub(crate) fn new(delay: Duration) -> Result<Self, LockError> {
        limits::WAIT.check("`cancel_delay`", delay)?;
        let millis = (delay + Duration::from_nanos(999_999)).as_millis();
        Ok(Self(millis as u32))
    }

    pub(super) fn duration(self) -> Duration {
        Duration::from_millis(self.0.into())
    }
}
