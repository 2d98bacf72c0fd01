//! One connection to one server.
//!
//! Left alone, `zookeeper-client` reconnects by itself: with the password and the certificates that
//! it began with, after pauses that double without a limit, and then it sends the requests that have
//! piled up. So we run its task ourselves, and end that task when its connection breaks.

use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use zookeeper_client::{Client, Error, OneshotWatcher, SessionState, WatchedEvent};

use crate::contract::StoreError;
use crate::stores::zookeeper::error::found;

pub(crate) struct Connection {
    client: Client,
    /// Which of the dialer's servers it leads to.
    pub(super) server: usize,
    pub(super) on_drop: OnDrop,
    /// Its sender is dropped together with the client's task.
    running: watch::Receiver<()>,
    task: AbortHandle,
}

/// What becomes of the session when a connection that still works is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDrop {
    CloseSession,
    KeepSession,
}

/// Takes the task that the client spawns as it connects.
#[derive(Default)]
struct Spawned(Mutex<Option<spawns_core::Task>>);

impl spawns_core::Spawn for Spawned {
    fn spawn(&self, task: spawns_core::Task) {
        *self.0.lock() = Some(task);
    }
}

impl Connection {
    pub(super) async fn open(
        connect: impl Future<Output = Result<Client, Error>>,
        server: usize,
        on_drop: OnDrop,
    ) -> Result<Self, Error> {
        let (mut connect, spawned) = (pin!(connect), Spawned::default());
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&spawned);
            connect.poll_unpin(context)
        });
        let client = client.await?;
        let task = spawned.0.into_inner().ok_or(Error::ClientClosed)?;

        let (mut task, states) = (Box::into_pin(task.future), client.state_watcher());
        let (is_running, running) = watch::channel(());
        let task = tokio::spawn(poll_fn(move |context| {
            let _ = &is_running;
            let ended = task.poll_unpin(context);
            match states.peek_state() {
                SessionState::SyncConnected => ended,
                _ => Poll::Ready(()),
            }
        }));
        Ok(Self {
            client,
            server,
            on_drop,
            running,
            task: task.abort_handle(),
        })
    }

    pub(super) fn is_lost(&self) -> bool {
        self.running.has_changed().is_err()
    }

    pub(super) async fn lost(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Waits for the event of a watch that was set on this connection.
    pub(crate) async fn event(&self, watcher: OneshotWatcher) -> Result<WatchedEvent, Error> {
        let (mut event, mut lost) = (pin!(watcher.changed()), pin!(self.lost()));
        // A watcher panics if it is polled after the client's task has ended. Tokio may put off
        // `lost` to let other tasks run, so that alone is no guard.
        let outcome = poll_fn(|context| {
            if self.is_lost() || lost.poll_unpin(context).is_ready() {
                return Poll::Ready(Err(Error::ConnectionLoss));
            }
            event.poll_unpin(context).map(Ok)
        });
        outcome.await
    }

    /// Whether a node exists. An answer also proves that a majority of the servers knows the
    /// session, and that later reads are up to date.
    ///
    /// It is sent as a write: a server that is cut off still answers reads, and a leader even `sync`.
    pub(crate) async fn check_with_majority(&self, path: &str) -> Result<bool, StoreError> {
        Ok(found(self.check(path).await)?.is_some())
    }

    /// Gives the same proof, whatever rights the user still has. A transaction that is refused
    /// goes through the majority like any other.
    pub(crate) async fn reach_majority(&self) -> Result<(), Error> {
        match self.check("/").await {
            Err(Error::NoAuth) => Ok(()),
            outcome => outcome,
        }
    }

    async fn check(&self, path: &str) -> Result<(), Error> {
        let mut write = self.new_multi_writer();
        write.add_check_version(path, -1)?;
        write.commit().await?;
        Ok(())
    }
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Connection {
    /// The task closes the session when it finds that its client has been dropped.
    fn drop(&mut self) {
        if self.on_drop == OnDrop::KeepSession {
            self.task.abort();
        }
    }
}
