//! Keeps the application's subscriber off the background thread, where the stores' own clients
//! would call it.

use std::cell::{Cell, OnceCell};
use std::sync::LazyLock;

use tracing::dispatcher::{self, DefaultGuard};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

thread_local! {
    static MUTED: Cell<bool> = const { Cell::new(false) };
    static SILENCE: OnceCell<DefaultGuard> = const { OnceCell::new() };
}

/// Silences `tracing` on this thread. Call it each time that the thread wakes, since the application
/// can install a subscriber at any time.
///
/// It sets nothing until the application has one. Once any thread has a subscriber, `tracing` stops
/// passing events on to the `log` crate in the whole process, and the application may rely on those.
pub(crate) fn mute_this_thread() {
    MUTED.set(true);
    SILENCE.with(|silence| {
        if silence.get().is_none() && has_subscriber() {
            silence.get_or_init(|| dispatcher::set_default(&Dispatch::new(Silence)));
        }
    });
}

/// Runs a piece of the background thread's work on another, with the same silence.
pub(crate) fn muted(work: impl FnOnce()) {
    static SILENT: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Silence));
    if has_subscriber() {
        dispatcher::with_default(&SILENT, work)
    } else {
        work()
    }
}

fn has_subscriber() -> bool {
    !dispatcher::get_default(|subscriber| subscriber.is::<NoSubscriber>())
}

#[cfg(feature = "metrics")]
pub(super) fn is_this_thread_muted() -> bool {
    MUTED.get()
}

/// Unlike [`NoSubscriber`], it does not raise the process's most verbose level to `TRACE`.
struct Silence;

impl Subscriber for Silence {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        false
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
