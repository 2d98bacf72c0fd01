//! Closing a client: by a shutdown, or because its last clone has been dropped.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::clock::Clock;
use super::shell::Engine;
use super::state::{Life, State};
use crate::report;

/// While a campaign has this, a shutdown gives it a moment to resign, however short the grace.
pub(crate) type Candidacy = watch::Receiver<()>;

impl Engine {
    /// Turns new callers away, asks the holders to finish and gives them `grace` for that, and flushes
    /// releases and reports.
    pub(crate) async fn shutdown(self: &Arc<Self>, grace: Duration) {
        let began = self.update(|core| core.state.begin_closing());
        if !self.is_inherited() {
            self.closing.send_replace(true);
        }
        if began.is_err() {
            return;
        }
        let (engine, limit) = (self.clone(), self.settings.timeout);
        let closing = self.runtime.spawn(async move {
            let _ = timeout(grace, engine.until(State::has_no_leases)).await;
            let deadline = Instant::now() + limit;
            // However short the grace, a leader's task gets the time to drop its body.
            let _ = timeout(limit / 2, engine.candidacies.closed()).await;
            drop(engine.update(|core| core.state.abandon_leases()));
            let flush = async {
                engine.until(State::is_flushed).await;
                engine.flush_reports().await;
            };
            let _ = timeout_at(deadline, flush).await;
            drop(engine.update(|core| core.state.close()));
        });
        let _ = closing.await;
    }

    async fn until(&self, reached: fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.is_closed() || self.inspect(|core| reached(&core.state)).unwrap_or(true) {
                return;
            }
            changed.await;
        }
    }

    /// Waits a moment for the log, since a process may exit right after a connect or a shutdown.
    pub(crate) async fn flush_reports(&self) {
        // A paused clock does not wait for another thread. It would only jump to the time-out.
        if let Clock::System { .. } = self.clock {
            let _ = timeout(Duration::from_secs(1), report::flush()).await;
        }
    }

    /// Completes once a shutdown has begun. In a child of `fork`, the client is closed already.
    pub(crate) async fn closing(&self) {
        if !self.is_inherited() {
            drop(self.closing.subscribe().wait_for(|closing| *closing).await);
        }
    }

    pub(crate) fn candidacy(&self) -> Candidacy {
        self.candidacies.subscribe()
    }

    /// Whether it will never grant a lock again.
    pub(crate) fn is_closed(&self) -> bool {
        let is_closed = self.inspect(|core| core.state.life() == Life::Closed);
        is_closed.unwrap_or(true)
    }

    /// Notes that no clone of the client is left. The driver stops once the last lock is released.
    pub(crate) fn detach(&self) {
        drop(self.update(|core| core.state.detach()));
    }
}
