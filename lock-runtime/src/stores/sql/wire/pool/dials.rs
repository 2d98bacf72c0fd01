//! Opening connections in the background, and more slowly while the server refuses them.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::state::{Open, Shared};
use crate::connect::task::Task;
use crate::retry::{Retry, Streak};
use crate::stores::sql::wire::fault::{Fault, FaultKind};

/// The pause after a login that the server took up and refused. Each costs it a process or a thread.
const AFTER_REFUSALS: Retry = Retry::exponential(Duration::from_millis(50), Duration::from_secs(1));
/// The pause after finding nobody at the address.
const AFTER_NO_SERVER: Duration = Duration::from_millis(50);
/// A dial that takes longer may be lost in the network, so another starts beside it.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time that a dial is given. A frozen server gets all the abandoned ones when it thaws.
const LEAST_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Dials {
    /// The oldest comes first.
    running: Vec<Dial>,
    started: u64,
    refusals: Streak,
    /// Set from a failure until a new connection has answered a request.
    paused_until: Option<Instant>,
    /// How long the last successful login took, while requests still wait for connections. The
    /// next ones get twice that, or slow logins would all pass for lost, and go one at a time.
    last_login: Duration,
}

struct Dial {
    id: u64,
    begins: Instant,
    is_doubted: bool,
    _task: Task,
}

impl Dials {
    /// Starts dials until `wanted` are under way, with no more than `room` in all. After a failure
    /// or beside a dial that hangs, one at a time is enough to find out when the server is back.
    pub(super) fn provide(&mut self, pool: &Arc<Shared>, wanted: usize, room: usize) {
        if wanted == 0 {
            self.last_login = Duration::ZERO;
        }
        let doubted = self.running.iter().filter(|dial| dial.is_doubted).count();
        let wanted = match doubted > 0 || self.paused_until.is_some() {
            true => wanted.min(1),
            false => wanted,
        };
        let missing = wanted.saturating_sub(self.running.len() - doubted);
        if missing == 0 {
            return;
        }
        // The oldest goes on to its limit, in case logins are merely slow.
        let oldest = self.running.first().map(|dial| dial.id);
        (self.running).retain(|dial| !dial.is_doubted || Some(dial.id) == oldest);
        let now = Instant::now();
        let begins = self.paused_until.map_or(now, |until| until.max(now));
        let patience = PATIENCE.max(2 * self.last_login);
        for _ in 0..missing.min(room.saturating_sub(self.running.len())) {
            self.started += 1;
            self.running.push(Dial {
                id: self.started,
                begins,
                is_doubted: false,
                _task: Task::spawn(dial(pool.clone(), self.started, begins, patience)),
            });
        }
    }

    pub(super) fn doubt_older_than(&mut self, age: Duration) {
        for dial in &mut self.running {
            dial.is_doubted |= dial.begins.elapsed() >= age;
        }
    }

    pub(super) fn note_refusal(&mut self) {
        self.paused_until = Some(Instant::now() + AFTER_REFUSALS.pause(self.refusals.extend()));
    }

    /// A new connection has answered a request. A login alone proves too little: a pooler accepts
    /// one while its server is down.
    pub(super) fn note_success(&mut self) {
        (self.refusals, self.paused_until) = (Streak::default(), None);
    }
}

async fn dial(pool: Arc<Shared>, id: u64, begins: Instant, patience: Duration) {
    if begins > Instant::now() {
        sleep_until(begins).await;
    }
    // Boxed, as a login is a large future. sqlx panics on some malformed replies.
    let connecting = AssertUnwindSafe(Box::pin(pool.endpoint.connect())).catch_unwind();
    let garbled = |_| Err(Fault::garbled_login(&pool.endpoint.address));
    let connecting = connecting.map(|outcome| outcome.unwrap_or_else(garbled));
    let mut connecting = pin!(timeout(pool.timeout.max(LEAST_LIMIT), connecting));
    let outcome = match timeout(patience, &mut connecting).await {
        Ok(outcome) => outcome,
        Err(_) => {
            pool.update(|state| state.dials.doubt_older_than(patience));
            connecting.await
        }
    };
    pool.update(|state| {
        state.dials.running.retain(|dial| dial.id != id);
        match outcome {
            Ok(Ok(connection)) => {
                state.dials.last_login = begins.elapsed();
                state.idle.push_back(Open {
                    connection,
                    opened: Instant::now(),
                    heard: Instant::now(),
                    is_proven: false,
                });
            }
            Ok(Err(fault)) => {
                match fault.kind {
                    FaultKind::Broken => {
                        state.dials.paused_until = Some(Instant::now() + AFTER_NO_SERVER);
                    }
                    _ => state.dials.note_refusal(),
                }
                // A server that is nearly full may yet accept one of the other dials. But where
                // logins are slow, a younger dial is always under way.
                let was_slow = begins.elapsed() >= PATIENCE;
                if was_slow || state.dials.running.iter().all(|dial| dial.is_doubted) {
                    state.refuse_waiters(&fault, begins);
                }
            }
            // The waiters have time limits of their own.
            Err(_) => {}
        }
    });
}
