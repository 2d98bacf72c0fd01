//! A connection that the pool has lent, and what becomes of it after each round trip.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, timeout};

use super::Attempt;
use super::check::check_overdue;
use super::lane::Lane;
use super::state::{Open, Overdue, Shared};
use crate::connect::task::Task;
use crate::stores::sql::wire::fault::{Fault, FaultKind, after_sending};
use crate::stores::sql::wire::script::{Reply, Script, Tag};

/// How often a script is sent, if each try ends in a deadlock or finds its connection closed.
const TRIES: usize = 4;
/// A connection to a server that is read-only, a replica or cut off from its replicas is replaced at
/// this age, in case the address has moved to a new primary.
const REPLACE_READ_ONLY: Duration = Duration::from_secs(1);

/// The use of one connection. Dropping it gives the connection back, except in [`Lane::Row`], where
/// it may be in a transaction and is closed.
pub(crate) struct Permit {
    pool: Arc<Shared>,
    id: u64,
    /// `None` during a round trip, so that no connection outlives a cancellation in mid-statement.
    open: Option<Open>,
    attempt: Attempt,
    is_reusable: bool,
}

type Answered = Result<(Permit, Reply), Fault>;

impl Permit {
    pub(super) fn new(pool: Arc<Shared>, id: u64, open: Open, attempt: Attempt) -> Self {
        Self {
            pool,
            id,
            open: Some(open),
            attempt,
            is_reusable: attempt.lane != Lane::Row,
        }
    }

    pub(crate) fn attempt(&self) -> Attempt {
        self.attempt
    }

    pub(crate) async fn run(self, script: &Script) -> Result<Reply, Fault> {
        Ok(self.run_and_keep(script).await?.1)
    }

    /// Gives the reply with the connection that it came on, which may be another than this one.
    pub(crate) async fn run_and_keep(mut self, script: &Script) -> Answered {
        let (pool, attempt) = (self.pool.clone(), self.attempt);
        let mut sent = 0;
        loop {
            sent += 1;
            let may_be_stale = sent == 1 || self.open.as_ref().is_some_and(|it| it.is_proven);
            let fault = match self.run_once(script).await {
                Ok(answered) => return Ok(answered),
                Err(fault) => fault,
            };
            let again = match fault.kind {
                FaultKind::Deadlock => true,
                FaultKind::Broken => may_be_stale && attempt.resend,
                _ => false,
            };
            if !again || sent == TRIES {
                return Err(fault);
            }
            self = pool.permit(attempt).await.map_err(|mut fault| {
                fault.error = after_sending(fault.error);
                fault
            })?;
        }
    }

    /// One round trip on this very connection. If the future is dropped, the request is overdue.
    pub(crate) async fn run_once(self, script: &Script) -> Answered {
        let open = self.open.as_ref().expect("a permit has its connection");
        let mut in_flight = InFlight {
            pool: self.pool.clone(),
            id: self.id,
            lane: self.attempt.lane,
            tags: open.connection.tags(script),
            round_trip: None,
        };
        let round_trip = self.round_trip(script.clone()).boxed();
        let answered = in_flight.round_trip.insert(round_trip).await;
        in_flight.round_trip = None;
        answered
    }

    /// Gives back a connection of [`Lane::Row`] that is in no transaction.
    pub(crate) fn put_back(mut self) {
        self.is_reusable = true;
    }

    /// Gives the connection back if it answers in time, and closes it otherwise.
    pub(super) fn ping(self) {
        let mut script = Script::new(self.pool.endpoint.dialect());
        script.plain("SELECT 1");
        tokio::spawn(timeout(self.pool.timeout, self.round_trip(script)).map(drop));
    }

    async fn round_trip(mut self, script: Script) -> Answered {
        let mut open = self.open.take().expect("a permit has its connection");
        let outcome = open.connection.run(&script).await;
        let vanished = &self.pool.endpoint.vanished;
        let outcome = outcome.map_err(|fault| vanished.note_fault(script.dialect, fault));
        open.heard = Instant::now();
        match outcome.as_ref().map_err(|fault| fault.kind) {
            Err(kind) if kind.ends_connection() => {
                self.pool.update(|state| {
                    if !open.is_proven {
                        state.dials.note_refusal();
                    }
                    if self.attempt.lane != Lane::Ping {
                        state.ping_idle(&self.pool, Duration::ZERO);
                    }
                });
            }
            Err(FaultKind::ReadOnly | FaultKind::Replication)
                if open.opened.elapsed() >= REPLACE_READ_ONLY =>
            {
                let is_young = |idle: &Open| idle.opened.elapsed() < REPLACE_READ_ONLY;
                self.pool.update(|state| state.idle.retain(is_young));
            }
            _ => {
                if !std::mem::replace(&mut open.is_proven, true) {
                    self.pool.update(|state| state.dials.note_success());
                }
                self.open = Some(open);
            }
        }
        outcome.map(|reply| (self, reply))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let open = self.open.take().filter(|_| self.is_reusable);
        self.pool.update(|state| {
            state.usage.remove(self.attempt.lane);
            state.overdue.remove(&self.id);
            state.idle.extend(open);
        });
    }
}

/// Hands its round trip to the pool if it is dropped before the answer.
struct InFlight {
    pool: Arc<Shared>,
    id: u64,
    lane: Lane,
    tags: [Tag; 2],
    round_trip: Option<BoxFuture<'static, Answered>>,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        // A check waits for nothing on the server, so closing its connection ends it. A future that
        // has panicked must not be polled again.
        if self.round_trip.is_none() || self.lane == Lane::Check || std::thread::panicking() {
            return;
        }
        let pool = &self.pool;
        pool.update(|state| {
            let Some(round_trip) = self.round_trip.take() else {
                return;
            };
            let overdue = Overdue {
                lane: self.lane,
                tags: self.tags,
                _task: Task::spawn(round_trip.map(drop)),
            };
            state.overdue.insert(self.id, overdue);
            state.ping_idle(pool, Duration::ZERO);
            (state.checker).get_or_insert_with(|| Task::spawn(check_overdue(pool.clone())));
        });
    }
}
