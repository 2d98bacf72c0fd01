//! The time limits that a store derives from [`Context::timeout`](super::Context::timeout).
//!
//! When that time-out ends, the engine drops the call and must assume that it may have had its
//! effect. A store gives up a little sooner, so that its error can name the server and say whether
//! the request was sent.

use std::time::Duration;

use super::StoreError;

/// Gives up on a request once `limit` has passed, when it may or may not have had its effect.
pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let outcome = tokio::time::timeout(limit, request).await;
    outcome.unwrap_or_else(|_| Err(StoreError::timed_out(limit)))
}

/// The limit on all that a store does for one call, connecting included.
pub(crate) fn request_limit(timeout: Duration) -> Duration {
    timeout - (timeout / 10).min(Duration::from_millis(100))
}

/// The limit on connecting, for a store that needs time afterwards to find out why it failed.
#[cfg(any(feature = "redis", feature = "_queue"))]
pub(crate) fn dial_limit(timeout: Duration) -> Duration {
    timeout * 4 / 5
}
