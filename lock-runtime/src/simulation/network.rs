//! Messages under way, which arrive by their time and then in the order sent.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::time;
use crate::engine::Moment;

type Arrival = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct Network {
    /// By the time of arrival, and then by a number that rises with each message.
    arrivals: Mutex<BTreeMap<(Moment, u64), Arrival>>,
    sent: AtomicU64,
    posted: Notify,
}

impl Network {
    pub(super) fn post(&self, delay: Duration, arrival: impl FnOnce() + Send + 'static) {
        let number = self.sent.fetch_add(1, Ordering::Relaxed);
        let place = (time::now() + delay, number);
        self.arrivals.lock().insert(place, Box::new(arrival));
        self.posted.notify_one();
    }

    /// Delivers for ever.
    pub(super) async fn run(&self) {
        loop {
            let first = self.arrivals.lock().keys().next().copied();
            match first {
                Some(place @ (due, _)) if due <= time::now() => {
                    let arrival = self.arrivals.lock().remove(&place);
                    arrival.unwrap()();
                }
                Some((due, _)) => {
                    _ = tokio::time::timeout(due.since(time::now()), self.posted.notified()).await;
                }
                None => self.posted.notified().await,
            }
        }
    }
}
