//! What the `metrics` crate is told.

use std::collections::HashMap;
use std::sync::Once;
use std::time::{Duration, Instant};

use metrics::Unit::{Count, Seconds};
use metrics::{
    Label, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::mute;
use super::relay::{Backlog, Relay};
use super::subject::{Labels, Trouble};
use crate::process::PerProcess;

const REQUESTS: &str = "lock_requests_total";
const WAIT: &str = "lock_wait_seconds";
const HOLD: &str = "lock_hold_seconds";
const HELD: &str = "locks_held";
const LOSSES: &str = "lock_losses_total";
const RENEWAL_FAILURES: &str = "lock_renewal_failures_total";
const RELEASE_FAILURES: &str = "lock_release_failures_total";

/// It has a thread apart from the log's, so that metrics still move while the log is blocked.
static QUEUED: PerProcess<Relay<Measurements>> = PerProcess::new();

fn describe() {
    describe_counter!(REQUESTS, Count, "Requests for a lock, by outcome.");
    describe_histogram!(WAIT, Seconds, "Time from a request to its outcome.");
    describe_histogram!(HOLD, Seconds, "Time for which a key was held.");
    describe_gauge!(HELD, Count, "Keys that this process holds.");
    describe_counter!(LOSSES, Count, "Keys that were lost while held.");
    describe_counter!(RENEWAL_FAILURES, Count, "Runs of failed renewals.");
    describe_counter!(RELEASE_FAILURES, Count, "Releases that failed at first.");
}

fn series(labels: Labels) -> [Label; 3] {
    [
        Label::from_static_parts("template", labels.template),
        Label::from_static_parts("store", labels.store),
        Label::from_static_parts("mode", labels.mode),
    ]
}

pub(super) fn request(labels: Labels, outcome: &'static str, waited: Duration) {
    // Described at the first request, since a recorder may be installed after the client has connected.
    static DESCRIBED: Once = Once::new();
    DESCRIBED.call_once(describe);

    histogram!(WAIT, series(labels).to_vec()).record(waited);
    let [template, store, mode] = series(labels);
    let outcome = Label::from_static_parts("outcome", outcome);
    counter!(REQUESTS, vec![template, store, mode, outcome]).increment(1);
}

pub(crate) fn hold_began(labels: Labels) {
    gauge!(HELD, series(labels).to_vec()).increment(1);
}

pub(crate) fn hold_ended(labels: Labels, held: impl FnOnce() -> Duration) {
    let ended = Measurement::HoldEnded(labels, held());
    // This is the background thread if it has dropped an unpolled nested call, which was the last to
    // keep the hold. That thread must not call the recorder.
    if mute::is_this_thread_muted() {
        QUEUED.get().add(|queued| queued.others.push(ended))
    } else {
        Measurements::deliver(ended)
    }
}

pub(super) fn queue_trouble(trouble: Trouble, labels: Labels) {
    let relay = QUEUED.get();
    relay.add(|queued| *queued.troubles.entry((trouble, labels)).or_default() += 1);
}

pub(super) async fn flush() {
    QUEUED.get().flush().await;
}

enum Measurement {
    Troubles(Trouble, Labels, u64),
    HoldEnded(Labels, Duration),
}

/// Nothing is ever dropped. There is one count for each series, and one entry for each hold.
#[derive(Default)]
struct Measurements {
    troubles: HashMap<(Trouble, Labels), u64>,
    others: Vec<Measurement>,
}

impl Backlog for Measurements {
    type Report = Measurement;
    const THREAD_NAME: &'static str = "lock-metrics";

    fn take(&mut self, _: Option<Instant>) -> Option<Measurement> {
        self.others.pop().or_else(|| {
            let ((trouble, labels), count) = self.troubles.extract_if(|_, _| true).next()?;
            Some(Measurement::Troubles(trouble, labels, count))
        })
    }

    fn deliver(measurement: Measurement) {
        match measurement {
            Measurement::Troubles(trouble, labels, count) => {
                let name = match trouble {
                    Trouble::Lost => LOSSES,
                    Trouble::RenewalFailed => RENEWAL_FAILURES,
                    Trouble::ReleaseFailed => RELEASE_FAILURES,
                };
                counter!(name, series(labels).to_vec()).increment(count);
            }
            Measurement::HoldEnded(labels, held) => {
                gauge!(HELD, series(labels).to_vec()).decrement(1);
                histogram!(HOLD, series(labels).to_vec()).record(held);
            }
        }
    }
}
