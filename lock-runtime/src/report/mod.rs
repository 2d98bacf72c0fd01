//! Everything that the library tells `tracing` and `metrics`.
//!
//! A subscriber or a recorder may be slow, block or panic. So it is called only on a caller's own
//! thread, or on a thread that does nothing else, and never on the thread that renews leases.

mod log;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(not(feature = "metrics"))]
#[path = "no_metrics.rs"]
mod metrics;
mod mute;
mod relay;
mod subject;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use self::log::Line;
pub(crate) use self::log::LockWarning;
pub(crate) use self::metrics::{hold_began, hold_ended};
pub(crate) use self::mute::{mute_this_thread, muted};
pub(crate) use self::subject::{LEADER, Labels, MANUAL, PING, Trouble};
use crate::error::{ErrorKind, LockError};

/// The span that covers a call's wait and hold.
pub(crate) fn span(key: &str, labels: Labels) -> Span {
    let Labels { store, mode, .. } = labels;
    tracing::info_span!(target: "lock_runtime", "lock", key, store, mode, token = Empty)
}

pub(crate) fn acquired(span: &Span, labels: Labels, token: u64, waited: Duration) {
    span.record("token", token);
    tracing::debug!(target: "lock_runtime", parent: span, ?waited, "lock acquired");
    metrics::request(labels, "acquired", waited);
}

pub(crate) fn refused(span: &Span, labels: Labels, error: &LockError, waited: Duration) {
    tracing::debug!(target: "lock_runtime", parent: span, ?waited, %error, "lock not acquired");
    let outcome = match error.kind() {
        ErrorKind::Busy => "busy",
        ErrorKind::Lost => "lost",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::InvalidKey => "invalid_key",
        ErrorKind::Config => "config",
        ErrorKind::Deadlock => "deadlock",
        ErrorKind::Closed => "closed",
        ErrorKind::NotInitialized => "not_initialized",
    };
    metrics::request(labels, outcome, waited);
}

/// A number for a new client, which tells its warnings from those of other clients.
pub(crate) fn new_client() -> u64 {
    static CLIENTS: AtomicU64 = AtomicU64::new(0);
    CLIENTS.fetch_add(1, Ordering::Relaxed)
}

/// Queues a warning and a count, and never blocks. One client's flood of them hides no other's.
pub(crate) fn trouble(client: u64, warning: LockWarning, labels: Labels) {
    metrics::queue_trouble(warning.trouble, labels);
    log::queue_lock_warning(client, warning);
}

/// Queues the warning that a store has begun to fail every request.
pub(crate) fn outage(store: &'static str, cause: String) {
    log::queue(Line::Outage { store, cause });
}

/// Queues the line that ends an [`outage`].
pub(crate) fn recovery(store: &'static str, lasted: Duration) {
    log::queue(Line::Recovery { store, lasted });
}

/// Queues a store's warning that is about no lock in particular, such as a risky server setting.
pub(crate) fn warning(text: String) {
    log::queue(Line::Warning(text));
}

/// As [`warning`], for something that needs no action.
#[cfg_attr(not(feature = "_sql"), allow(dead_code))]
pub(crate) fn detail(text: String) {
    log::queue(Line::Detail(text));
}

/// Completes when all that is queued has been reported, which a blocked log may put off for ever.
pub(crate) async fn flush() {
    futures_util::future::join(log::flush(), metrics::flush()).await;
}
