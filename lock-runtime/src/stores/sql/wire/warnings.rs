//! Noticing PostgreSQL's warnings, which sqlx passes to `tracing` and to nothing else.
//!
//! The first use makes `tracing` believe that the process has a subscriber, which ends its
//! fall-back to the `log` crate for good. So it is used only where a server has synchronous
//! standbys.

use std::cell::Cell;
use std::sync::LazyLock;

use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};

thread_local! {
    static WARNED: Cell<bool> = const { Cell::new(false) };
}

/// Only the first is used. While a process has just one dispatcher, `tracing` lets whichever thread
/// first reaches an event decide for all whether it is enabled, and that thread may have none.
static DISPATCHERS: LazyLock<[Dispatch; 2]> =
    LazyLock::new(|| [Dispatch::new(WarningFlag), Dispatch::new(WarningFlag)]);

/// Runs `work`, and says whether sqlx received a warning in it. Nothing in it is logged.
pub(super) fn detect_warnings(work: &mut dyn FnMut()) -> bool {
    tracing::dispatcher::with_default(&DISPATCHERS[0], work);
    WARNED.take()
}

/// An application can remove all warnings from its build, with a Cargo feature of `tracing`.
pub(super) fn are_compiled_out() -> bool {
    STATIC_MAX_LEVEL < LevelFilter::WARN
}

/// The subscriber that sets [`WARNED`].
struct WarningFlag;

impl Subscriber for WarningFlag {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sqlx::postgres::notice" && *metadata.level() == Level::WARN
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        if self.enabled(event.metadata()) {
            WARNED.set(true);
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
