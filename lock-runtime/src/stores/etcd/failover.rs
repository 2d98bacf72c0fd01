//! Choosing the member to talk to: one at a time, until it fails or stops answering.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::members::Members;
use crate::connect::backoff::Backoff;
use crate::connect::dial::SharedDial;
use crate::contract::StoreError;

/// Gives out the current connection, and replaces it.
pub(super) struct Failover {
    pub members: Arc<Members>,
    current: watch::Sender<Arc<Connection>>,
    dial: SharedDial,
    backoff: Backoff,
    /// How long a member may leave all requests unanswered before new requests go elsewhere.
    patience: Duration,
}

impl Failover {
    pub(super) fn new(
        members: Arc<Members>,
        connection: Arc<Connection>,
        timeout: Duration,
    ) -> Self {
        Self {
            members,
            current: watch::Sender::new(connection),
            dial: SharedDial::default(),
            backoff: Backoff::default(),
            patience: timeout / 5,
        }
    }

    /// A connection that is worth trying. `unanswered_for` is as in [`Renew`](crate::contract::Renew).
    pub(super) async fn get(
        self: &Arc<Self>,
        unanswered_for: Option<Duration>,
    ) -> Result<Arc<Connection>, StoreError> {
        let healthy =
            |patience| Some(self.current()).filter(|current| current.check_health(patience));
        // The connection is given up after half of that time in silence. The renewal may have been
        // sent late, or have had the answer to its first step.
        let silence = unanswered_for.map_or(Duration::MAX, |time| time / 2);
        if let Some(connection) = healthy(self.patience.min(silence)) {
            return Ok(connection);
        }
        let replace = || {
            let failover = self.clone();
            async move { failover.backoff.run(failover.replace()).await }
        };
        self.dial.get(|| healthy(self.patience), replace).await
    }

    /// Runs requests on a connection, and replaces it meanwhile if it falls silent. No later request can
    /// be counted on to notice that: they may all be waiting for the room that these take.
    pub(super) async fn run<T, F>(
        self: &Arc<Self>,
        unanswered_for: Option<Duration>,
        requests: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let connection = self.get(unanswered_for).await?;
        let supervise = async {
            loop {
                sleep(self.patience / 4).await;
                let _ = self.get(None).await;
            }
        };
        tokio::select! {
            biased;
            outcome = requests(connection) => outcome,
            never = supervise => never,
        }
    }

    /// Returns once new requests go to another connection.
    pub(super) async fn replacement_of(&self, old: &Arc<Connection>) {
        let mut current = self.current.subscribe();
        let _ = current.wait_for(|new| !Arc::ptr_eq(new, old)).await;
    }

    fn current(&self) -> Arc<Connection> {
        self.current.borrow().clone()
    }

    /// Makes a new connection, or keeps the old one if that works again first. So a member that was only
    /// slow serves on, even if no new connection or login can be had.
    async fn replace(&self) -> Result<(), StoreError> {
        let old = self.current();
        let recovery = async {
            sleep(self.members.round()).await;
            old.recheck().await
        };
        let dialed = tokio::select! {
            dialed = Box::pin(self.members.dial(Some(&old))) => dialed,
            true = recovery => return Ok(()),
        };
        match dialed {
            Ok(new) => {
                self.current.send_replace(new.clone());
                tokio::spawn(retire(old.clone(), new, self.patience));
                Ok(())
            }
            Err(_) if timeout(self.patience, old.recheck()).await == Ok(true) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Lets the requests on the old connection finish if it is about as quick as the new one. Otherwise they
/// fail now, and the engine repeats them on the new connection without waiting for their time-out.
async fn retire(old: Arc<Connection>, new: Arc<Connection>, patience: Duration) {
    let outpaced = async {
        let began = Instant::now();
        let _ = timeout(patience * 5, new.probe()).await;
        sleep(began.elapsed() + patience / 2).await;
    };
    tokio::select! {
        _ = old.recheck() => {}
        () = outpaced => old.abandon_requests(),
    }
}
