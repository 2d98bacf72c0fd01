//! The time limits that a store derives from [`Context::timeout`](super::Context::timeout).
//!
//! When that time-out ends, the engine drops the call and must assume that it may have had its
//! effect. A store gives up a little sooner, so that its error can name the server and say whether
//! the request was sent.

use std::time::Duration;

/// The limit on all that a store does for one call, connecting included.
pub(crate) fn request_limit(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(Duration::from_millis(100))
}

/// The limit on connecting, for a store that needs time afterwards to find out why it failed.
pub(crate) fn dial_limit(timeout: Duration) -> Duration {
    timeout * 4 / 5
}
