//! Opening connections in the background, and more slowly while the server refuses them.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use crate::connect::backoff::Backoff;
use crate::connect::task::Task;
use crate::contract::{Failure, StoreError};
use crate::retry::Retry;
use crate::stores::sql::wire::endpoint::{Connection, Endpoint};
use crate::stores::sql::wire::fault::{Fault, FaultKind};

/// The pause after a login that the server took up and refused. Each costs it a process or a thread.
const AFTER_REFUSALS: Retry = Retry::exponential(Duration::from_millis(50), Duration::from_secs(1));
/// A dial that takes longer may be lost in the network, so another starts beside it.
const PATIENCE: Duration = Duration::from_secs(2);
/// The least time that a dial is given. With less, a frozen server would find a heap of abandoned
/// connections when it thaws.
const LEAST_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Dials {
    /// The oldest comes first.
    running: Vec<PendingDial>,
    started: u64,
    /// It has a pause from a failure until a new connection has answered a request. A login alone proves
    /// too little: a pooler accepts one while its server is down.
    pub backoff: Backoff,
    /// How long the last successful login took, while requests still wait for connections. The
    /// next ones get twice that, or slow logins would all pass for lost, and go one at a time.
    last_login: Duration,
}

struct PendingDial {
    id: u64,
    begins: Instant,
    /// It has taken so long that it may be lost in the network.
    is_doubted: bool,
    _task: Task,
}

impl Default for Dials {
    fn default() -> Self {
        Self {
            running: Vec::new(),
            started: 0,
            backoff: Backoff::new(AFTER_REFUSALS),
            last_login: Duration::ZERO,
        }
    }
}

impl Dials {
    /// Starts dials until `wanted` are under way, with no more than `room` in all. After a failure
    /// or beside a dial that hangs, one at a time is enough to find out when the server is back.
    ///
    /// `start` gets a new dial's id, the time at which it may begin, and its patience.
    pub(super) fn provide(
        &mut self,
        wanted: usize,
        room: usize,
        start: impl Fn(u64, Instant, Duration) -> Task,
    ) {
        if wanted == 0 {
            self.last_login = Duration::ZERO;
        }
        let doubted = self.running.iter().filter(|dial| dial.is_doubted).count();
        let pause_ends = self.backoff.pause_ends();
        let wanted = if doubted > 0 || pause_ends.is_some() {
            wanted.min(1)
        } else {
            wanted
        };
        let missing = wanted.saturating_sub(self.running.len() - doubted);
        if missing == 0 {
            return;
        }
        // Doubted dials are abandoned, but the oldest goes on, in case logins are merely slow.
        let oldest = self.running.first().map(|dial| dial.id);
        self.running
            .retain(|dial| !dial.is_doubted || Some(dial.id) == oldest);
        let now = Instant::now();
        let begins = pause_ends.map_or(now, |end| end.max(now));
        let patience = PATIENCE.max(2 * self.last_login);
        for _ in 0..missing.min(room.saturating_sub(self.running.len())) {
            self.started += 1;
            self.running.push(PendingDial {
                id: self.started,
                begins,
                is_doubted: false,
                _task: start(self.started, begins, patience),
            });
        }
    }

    pub(super) fn has_doubted(&self) -> bool {
        self.running.iter().any(|dial| dial.is_doubted)
    }

    pub(super) fn doubt_older_than(&mut self, age: Duration) {
        for dial in &mut self.running {
            dial.is_doubted |= dial.begins.elapsed() >= age;
        }
    }

    /// Takes note of how a dial has ended. It gives the fault if the waiting requests should get it.
    pub(super) fn finish<'a>(
        &mut self,
        id: u64,
        begins: Instant,
        outcome: Option<&'a Result<Connection, Fault>>,
    ) -> Option<&'a Fault> {
        self.running.retain(|dial| dial.id != id);
        // After a time-out the requests go on waiting, as they have time limits of their own.
        let Err(fault) = outcome? else {
            self.last_login = begins.elapsed();
            return None;
        };
        if fault.kind == FaultKind::Broken {
            // Nobody was at the address, so another try soon burdens nobody.
            self.backoff.succeeded();
        }
        self.backoff.failed();
        // A server that is nearly full may yet accept another dial, so the requests wait for that.
        // But where logins are slow there always is another, and they would never learn the cause.
        let was_slow = begins.elapsed() >= PATIENCE;
        let was_last = self.running.iter().all(|dial| dial.is_doubted);
        Some(fault).filter(|_| was_slow || was_last)
    }
}

/// Opens one connection, or gives `None` if that takes longer than `limit`.
pub(super) async fn dial(
    endpoint: &Endpoint,
    limit: Duration,
) -> Option<Result<Connection, Fault>> {
    // Boxed, as a login is a large future. sqlx panics on some malformed replies.
    let connecting = AssertUnwindSafe(Box::pin(endpoint.connect())).catch_unwind();
    let outcome = timeout(limit.max(LEAST_LIMIT), connecting).await.ok()?;
    Some(outcome.unwrap_or_else(|_| {
        let address = &endpoint.address;
        let message = format!("the database at {address} sent a malformed reply to the login");
        Err(StoreError::new(Failure::NotApplied, message).into())
    }))
}
