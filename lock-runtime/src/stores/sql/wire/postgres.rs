//! What only PostgreSQL needs: a check on each commit that should have waited for a synchronous
//! standby.

use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::Executor;
use sqlx::postgres::PgConnection;

use super::dial::PostgresDialer;
use super::fault::Fault;
use super::fetch::{WarningDetector, fetch, ignore_warnings, roll_back};
use super::script::{Confirmation, Reply, Script};
use super::warnings::{self, detect_warnings};

/// How to log in to a server, and what its connections have learnt about it.
pub(crate) struct PostgresServer {
    pub dialer: PostgresDialer,
    /// It has had synchronous standbys at some time.
    has_standbys: AtomicBool,
    /// A session has had `synchronous_commit=remote_apply` at some time.
    has_remote_apply: AtomicBool,
}

impl PostgresServer {
    pub(super) fn new(dialer: PostgresDialer) -> Self {
        Self {
            dialer,
            has_standbys: AtomicBool::new(false),
            has_remote_apply: AtomicBool::new(false),
        }
    }

    /// One round trip, which fails if its confirmed write was committed without the standbys.
    ///
    /// If someone cancels a commit's wait for a standby, the commit succeeds. The only sign that a
    /// user without special rights gets is a warning.
    pub(super) async fn send(
        &self,
        connection: &mut PgConnection,
        script: &Script,
    ) -> Result<Reply, Fault> {
        loop {
            let is_kept = self.has_remote_apply.load(Ordering::Relaxed);
            let kept = is_kept.then(|| script.keeping_remote_apply());
            let script = kept.as_ref().unwrap_or(script);
            let listening = self.has_standbys.load(Ordering::Relaxed);
            let warning = listening.then(|| script.with_warnings());
            let script = warning.as_ref().unwrap_or(script);
            let detect: WarningDetector = match listening {
                true => detect_warnings,
                false => ignore_warnings,
            };
            let reply = fetch(&mut *connection, script, |r| r.rows_affected(), detect).await;
            let reply = match reply {
                Ok(reply) => reply,
                Err(failed) => {
                    return Err(roll_back(script, failed, connection.execute("ROLLBACK")).await);
                }
            };
            let was_weakened = !is_kept && script.met_remote_apply(&reply);
            if was_weakened {
                self.has_remote_apply.store(true, Ordering::Relaxed);
            }
            let Some(Confirmation { standbys, commit }) = script.confirmation else {
                return Ok(reply);
            };
            if reply[commit].warned {
                return Err(Fault::unconfirmed());
            }
            if was_weakened {
                continue;
            }
            let mut standbys = reply[standbys].rows.iter();
            if listening || standbys.all(|names| names.text(0).is_empty()) {
                return Ok(reply);
            }
            // A warning would have gone unnoticed, so the write is made again.
            self.has_standbys.store(true, Ordering::Relaxed);
        }
    }

    /// What `diagnose` should say if [`send`](Self::send) can't make its check.
    pub(crate) fn finding(&self) -> Option<String> {
        let at_risk = self.has_standbys.load(Ordering::Relaxed) && warnings::are_compiled_out();
        at_risk.then(|| {
            "a `max_level` feature of `tracing` has removed warnings from this program, so a \
             commit whose wait for the synchronous standby is cancelled counts as a grant; keep \
             the level `warn`"
                .to_owned()
        })
    }
}
