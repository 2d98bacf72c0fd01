//! Sending a script on a permit: when it is sent again, and what happens if its caller gives up.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::check::check_overdue;
use super::lane::Lane;
use super::state::{Overdue, Permit, PoolCore, Returned};
use crate::connect::task::Task;
use crate::stores::sql::wire::fault::{Fault, FaultKind, after_sending};
use crate::stores::sql::wire::script::{Reply, Script, Tag};

/// How often a script is sent, if each try ends in a deadlock or finds its connection closed.
const TRIES: usize = 4;

impl Permit {
    pub(crate) async fn run(self, script: &Script) -> Result<Reply, Fault> {
        Ok(self.run_and_keep(script).await?.1)
    }

    /// Gives the reply with the connection that it came on, which may be another than this one.
    pub(crate) async fn run_and_keep(mut self, script: &Script) -> Returned {
        let (pool, options) = (self.pool.clone(), self.options);
        let mut sent = 0;
        loop {
            sent += 1;
            // A connection that was kept may have been closed meanwhile. But if a new one breaks on
            // the second try, the server is in trouble, and a third would not help.
            let may_be_stale = sent == 1 || self.open.as_ref().is_some_and(|open| open.is_proven);
            let fault = match self.run_once(script).await {
                Ok(answered) => return Ok(answered),
                Err(fault) => fault,
            };
            let again = match fault.kind {
                FaultKind::Deadlock => true,
                FaultKind::Broken => may_be_stale && options.resend,
                _ => false,
            };
            if !again || sent == TRIES {
                return Err(fault);
            }
            self = pool.permit(options).await.map_err(|mut fault| {
                fault.error = after_sending(fault.error);
                fault
            })?;
        }
    }

    /// One round trip on this very connection. If the future is dropped, the request is overdue.
    pub(crate) async fn run_once(self, script: &Script) -> Returned {
        let mut sent = SentScript {
            pool: self.pool.clone(),
            id: self.id,
            lane: self.options.lane,
            tag: script.tag,
            round_trip: None,
        };
        let round_trip = self.round_trip(script.clone()).boxed();
        let answered = sent.round_trip.insert(round_trip).await;
        sent.round_trip = None;
        answered
    }
}

/// A round trip under way. If its caller gives up, the pool takes it over as an overdue request.
struct SentScript {
    pool: Arc<PoolCore>,
    id: u64,
    lane: Lane,
    tag: Tag,
    round_trip: Option<BoxFuture<'static, Returned>>,
}

impl Drop for SentScript {
    fn drop(&mut self) {
        // A future that has panicked must not be polled again.
        if self.round_trip.is_none() || std::thread::panicking() {
            return;
        }
        let pool = &self.pool;
        pool.update(|state| {
            let Some(round_trip) = self.round_trip.take() else {
                return;
            };
            let overdue = Overdue {
                lane: self.lane,
                tag: self.tag,
                _task: Task::spawn(round_trip.map(drop)),
            };
            state.overdue.insert(self.id, overdue);
            state.ping_idle(pool, Duration::ZERO);
            let check = || Task::spawn(check_overdue(pool.clone()));
            state.checker.get_or_insert_with(check);
        });
    }
}
