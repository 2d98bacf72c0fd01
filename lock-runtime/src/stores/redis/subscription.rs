//! A pub/sub subscription that reconnects by itself. Any message may be lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::dialer::{DialError, Dialer};
use super::error_reply::ErrorReply;
use super::wire::Subscriber;
use crate::connect::backoff::Backoff;
use crate::connect::socket::Target;
use crate::connect::task::Task;
use crate::retry::Retry;

/// How often a quiet subscription is checked.
const PING_EVERY: Duration = Duration::from_secs(5);
const RETRY_BROKEN: Duration = Duration::from_millis(250);
/// For a server that accepts connections, but not the login or not yet the subscription.
const RETRY_UNWELCOME: Retry = Retry::exponential(RETRY_BROKEN, Duration::from_secs(2));
const RETRY_REFUSED: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Starting,
    Live,
    Broken,
    /// The user has no right to the channel, or the server has no pub/sub.
    Refused,
}

pub(super) struct Subscription {
    status: watch::Receiver<Status>,
    _task: Task,
}

struct Listener {
    dialer: Dialer,
    channel: Vec<u8>,
    subscriber: Subscriber,
    status: watch::Sender<Status>,
    backoff: Backoff,
}

impl Subscription {
    /// Subscribes on whichever server `target` names at the time.
    pub(super) fn start(
        mut target: watch::Receiver<Target>,
        dialer: &Dialer,
        channel: Vec<u8>,
        on_message: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Self {
        let listener = Listener {
            dialer: dialer.clone(),
            channel,
            subscriber: Arc::new(on_message),
            status: watch::Sender::new(Status::Starting),
            backoff: Backoff::new(RETRY_UNWELCOME),
        };
        let status = listener.status.subscribe();
        let _task = Task::spawn(async move {
            loop {
                let server = target.borrow_and_update().clone();
                tokio::select! {
                    () = listener.listen_then_pause(&server) => {}
                    Ok(()) = target.changed() => drop(listener.status.send_replace(Status::Broken)),
                }
            }
        });
        Self { status, _task }
    }

    pub(super) fn status(&self) -> Status {
        *self.status.borrow()
    }

    /// Completes when the first attempt to subscribe has ended, one way or the other.
    pub(super) async fn started(&self) {
        let mut status = self.status.clone();
        let _ = status.wait_for(|status| *status != Status::Starting).await;
    }
}

impl Listener {
    async fn listen_then_pause(&self, server: &Target) {
        let (status, pause) = match self.listen(server).await {
            End::Refused => (Status::Refused, RETRY_REFUSED),
            End::Broken => (Status::Broken, RETRY_BROKEN),
            End::Unwelcome => {
                self.backoff.failed();
                (Status::Broken, Duration::ZERO)
            }
        };
        self.status.send_replace(status);
        tokio::join!(sleep(pause), self.backoff.wait());
    }

    async fn listen(&self, server: &Target) -> End {
        let (closes, mut closed) = watch::channel(());
        let wire = match self.dialer.open(server, &closes).await {
            Ok(wire) => wire,
            Err(DialError::Down(_)) => return End::Broken,
            Err(DialError::Refused(_)) => return End::Unwelcome,
        };
        let subscribe = wire.subscribe(&self.channel, self.subscriber.clone());
        let Ok(Ok(reply)) = timeout(self.dialer.limit, subscribe).await else {
            return End::Unwelcome;
        };
        match ErrorReply::in_reply(&reply) {
            Some(refusal) if refusal.is_temporary() || refusal.needs_login() => {
                return End::Unwelcome;
            }
            Some(_) => return End::Refused,
            None => self.status.send_replace(Status::Live),
        };
        // A refusal of the ping is an answer too. On a closed connection it fails at once.
        let ping = redis::cmd("PING");
        loop {
            let _ = timeout(PING_EVERY, closed.changed()).await;
            if !matches!(timeout(self.dialer.limit, wire.ask(&ping)).await, Ok(Ok(_))) {
                return End::Broken;
            }
        }
    }
}

/// Why listening has ended.
enum End {
    /// The server is down, or the connection has closed or gone silent.
    Broken,
    Unwelcome,
    Refused,
}
