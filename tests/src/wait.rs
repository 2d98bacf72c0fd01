//! Waiting for something to become true, with a deadline so long that only a bug reaches it.

use std::time::{Duration, Instant};

/// The time limit for anything that the library promises no time for.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Blocks until `probe` gives a value. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        std::thread::sleep(next_pause(what, start));
    }
}

/// Blocks until `probe` holds. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn until(what: &str, mut probe: impl FnMut() -> bool) {
    until_some(what, || probe().then_some(()));
}

/// Like [`until`], but lets the caller's other futures run meanwhile.
pub async fn eventually(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !probe().await {
        tokio::time::sleep(next_pause(what, start)).await;
    }
}

/// Probes grow rarer, so that many long waits do not themselves load the machine.
#[track_caller]
fn next_pause(what: &str, start: Instant) -> Duration {
    let waited = start.elapsed();
    assert!(waited < PATIENCE, "gave up waiting for: {what}");
    let pause = waited / 8;
    pause.clamp(Duration::from_millis(5), Duration::from_millis(200))
}
