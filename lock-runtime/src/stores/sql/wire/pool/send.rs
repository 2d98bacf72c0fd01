//! Sending a script on a permit: when it is sent again, and what happens if its caller gives up.

use std::time::Duration;

use futures_util::FutureExt;
use scopeguard::ScopeGuard;

use super::check::check_overdue;
use super::state::{Overdue, Permit, Returned};
use crate::connect::task::Task;
use crate::stores::sql::wire::fault::{Fault, FaultKind, after_sending};
use crate::stores::sql::wire::script::{Reply, Script};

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

    /// One round trip on this very connection. If the future is dropped, the pool takes the round
    /// trip over as an overdue request.
    pub(crate) async fn run_once(self, script: &Script) -> Returned {
        let (pool, id, lane) = (self.pool.clone(), self.id, self.options.lane);
        let round_trip = self.round_trip(script.clone()).boxed();
        let mut round_trip = scopeguard::guard(round_trip, |unfinished| {
            // A future that has panicked must not be polled again.
            if std::thread::panicking() {
                return;
            }
            pool.update(|state| {
                let (tag, _task) = (script.tag.clone(), Task::spawn(unfinished.map(drop)));
                state.overdue.insert(id, Overdue { lane, tag, _task });
                state.ping_idle(&pool, Duration::ZERO);
                let check = || Task::spawn(check_overdue(pool.clone()));
                state.checker.get_or_insert_with(check);
            });
        });
        let answered = round_trip.as_mut().await;
        drop(ScopeGuard::into_inner(round_trip));
        answered
    }
}
