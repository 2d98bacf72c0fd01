//! A pub/sub subscription that reconnects by itself. Any message may be lost.

use std::time::Duration;

use futures_util::StreamExt;
use redis::Value;
use redis::aio::PubSub;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::dialer::{DialError, Dialer};
use super::refusal::Refusal;
use crate::connect::socket::Target;
use crate::connect::task::Task;
use crate::retry::{Retry, Streak};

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

/// Why listening has ended.
enum End {
    /// The server is down, or the connection has closed or gone silent.
    Broken,
    Unwelcome,
    Refused,
}

struct Listener<F> {
    dialer: Dialer,
    channel: Vec<u8>,
    on_message: F,
    status: watch::Sender<Status>,
}

impl Subscription {
    /// Subscribes on whichever server `target` names at the time.
    pub(super) fn start(
        mut target: watch::Receiver<Target>,
        dialer: &Dialer,
        channel: Vec<u8>,
        on_message: impl Fn(&[u8]) + Send + Sync + 'static,
    ) -> Self {
        let (status, watched) = watch::channel(Status::Starting);
        let dialer = dialer.clone();
        let listener = Listener {
            dialer,
            channel,
            on_message,
            status,
        };
        let task = Task::spawn(async move {
            let mut setbacks = Streak::default();
            loop {
                let server = target.borrow_and_update().clone();
                tokio::select! {
                    () = listener.listen_then_pause(&server, &mut setbacks) => {}
                    Ok(()) = target.changed() => drop(listener.status.send_replace(Status::Broken)),
                }
            }
        });
        Self {
            status: watched,
            _task: task,
        }
    }

    pub(super) fn status(&self) -> Status {
        *self.status.borrow()
    }

    /// Completes when the first attempt to subscribe has ended, one way or the other.
    pub(super) async fn started(&self) {
        let _ = self
            .status
            .clone()
            .wait_for(|status| *status != Status::Starting)
            .await;
    }
}

impl<F: Fn(&[u8])> Listener<F> {
    async fn listen_then_pause(&self, server: &Target, setbacks: &mut Streak) {
        let (status, pause) = match self.listen(server).await {
            End::Refused => (Status::Refused, RETRY_REFUSED),
            End::Unwelcome => (Status::Broken, RETRY_UNWELCOME.pause(setbacks.extend())),
            End::Broken => {
                *setbacks = Streak::default();
                (Status::Broken, RETRY_BROKEN)
            }
        };
        self.status.send_replace(status);
        sleep(pause).await;
    }

    async fn subscribe(&self, server: &Target) -> Result<PubSub, End> {
        let start = |info, socket| async move { PubSub::new(&info, socket).await };
        let mut connection = match self.dialer.open(server, start).await {
            Ok(connection) => connection,
            Err(DialError::Down(_)) => return Err(End::Broken),
            Err(DialError::Refused(_)) => return Err(End::Unwelcome),
        };
        let subscribed = timeout(self.dialer.limit, connection.subscribe(&self.channel)).await;
        let Err(error) = subscribed.map_err(|_| End::Broken)? else {
            return Ok(connection);
        };
        let is_for_good = error.code().is_some_and(|code| {
            let details = error.detail().unwrap_or_default();
            let refusal = Refusal { code, details };
            !refusal.is_temporary() && !refusal.needs_login()
        });
        Err(if is_for_good {
            End::Refused
        } else {
            End::Unwelcome
        })
    }

    async fn listen(&self, server: &Target) -> End {
        let (mut commands, messages) = match self.subscribe(server).await {
            Ok(connection) => connection.split(),
            Err(end) => return end,
        };
        self.status.send_replace(Status::Live);

        let hear =
            messages.for_each(async |message| (self.on_message)(message.get_payload_bytes()));
        let check = async {
            loop {
                sleep(PING_EVERY).await;
                // A refusal of the ping is an answer too, and a closed connection ends `hear`.
                if timeout(self.dialer.limit, commands.ping::<Value>())
                    .await
                    .is_err()
                {
                    break;
                }
            }
        };
        tokio::select! {
            () = hear => End::Broken,
            () = check => End::Broken,
        }
    }
}
