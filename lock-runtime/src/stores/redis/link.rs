//! One connection to one server, opened again whenever it fails.

use std::future::pending;
use std::pin::pin;
use std::slice;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::connection::{Connection, Endpoint};
use super::dialer::{DialError, Dialer};
use super::error;
use super::error_reply::ErrorReply;
use super::role::{Role, Verdict};
use super::wire::Replies;
use crate::connect::backoff::Backoff;
use crate::connect::dial::{SharedDial, Turn};
use crate::connect::socket::Target;
use crate::contract::inline::poll_in_turn;
use crate::contract::{Failure, StoreError};
use crate::retry::Retry;

/// The pauses before connecting again to a server that accepts connections and refuses work.
const AFTER_REFUSALS: Retry =
    Retry::exponential(Duration::from_millis(50), Duration::from_millis(500));
/// How long a silent connection may still take to answer, once a new one has failed.
const LAST_CHANCE: Duration = Duration::from_millis(250);

pub(super) struct Link {
    /// Every request passes through it, so they go out in order even across a reconnection.
    dial: SharedDial,
    shared: Arc<Shared>,
}

struct Shared {
    endpoint: Endpoint,
    slot: Mutex<Slot>,
    /// A new connection does not count as a success, since its first request may be refused.
    backoff: Backoff,
}

enum Slot {
    Empty,
    Open(Arc<Connection>),
    /// It is replaced, unless it answers first. It is kept until then because a new connection may
    /// be refused, as when the password has changed since this one logged in.
    Silent(Arc<Connection>),
}

impl Link {
    pub(super) fn new(target: Target, dialer: &Dialer, expects: Role) -> Self {
        let shared = Shared {
            endpoint: Endpoint {
                target,
                dialer: dialer.clone(),
                expects,
                interruptions: watch::Sender::new(()),
            },
            slot: Mutex::new(Slot::Empty),
            backoff: Backoff::new(AFTER_REFUSALS).at_most(dialer.limit / 2),
        };
        Self {
            dial: SharedDial::default(),
            shared: Arc::new(shared),
        }
    }

    pub(super) fn target(&self) -> &Target {
        &self.shared.endpoint.target
    }

    /// Changes whenever the server may have restarted.
    pub(super) fn interruptions(&self) -> watch::Receiver<()> {
        self.shared.endpoint.interruptions.subscribe()
    }

    /// Sends the commands once, and gives a reply for each. An error that the server sent is such a reply.
    pub(super) async fn send(
        &self,
        commands: &[Cmd],
        must_be: Role,
    ) -> Result<Replies, StoreError> {
        let (target, limit) = (self.target(), self.shared.endpoint.dialer.limit);
        let deadline = Instant::now() + limit;
        let connection = timeout_at(deadline, self.connection_in_turn()).await;
        let (connection, turn) =
            connection.map_err(|_| error::silent(target, limit, Failure::NotApplied))??;
        let mut reply = pin!(connection.send(commands, must_be));
        let reply = match poll_in_turn(turn, reply.as_mut()).await {
            Some(reply) => Ok(reply),
            None => timeout_at(deadline, reply).await,
        };
        match reply {
            Ok(Ok((replies, verdict))) => self.judge(&connection, replies, verdict),
            Ok(Err(cause)) => {
                self.retire(&connection, Slot::Empty);
                Err(error::broken(target, cause))
            }
            Err(_) => {
                self.retire(&connection, Slot::Silent(connection.clone()));
                Err(error::silent(target, limit, Failure::Unknown))
            }
        }
    }

    /// Decides whether a reply counts, and whether its connection is still of use.
    fn judge(
        &self,
        connection: &Arc<Connection>,
        replies: Replies,
        verdict: Option<Verdict>,
    ) -> Result<Replies, StoreError> {
        let outcome = match verdict {
            _ if replies.iter().any(calls_for_new_connection) => Ok(replies),
            Some(Verdict::Replica) => Err(error::replica(self.target(), Failure::Unknown)),
            // A server that is busy refuses the script as well as the check.
            Some(Verdict::Unknown) if ErrorReply::in_reply(&replies[0]).is_none() => {
                Err(error::role_unknown(self.target()))
            }
            _ => {
                connection.note_reply();
                return Ok(replies);
            }
        };
        if self.retire(connection, Slot::Empty) {
            self.shared.backoff.failed();
        }
        outcome
    }

    /// Sends one command, and reads its reply as a `T`.
    pub(super) async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        let mut replies = self.send(slice::from_ref(command), Role::Any).await?;
        self.read(replies.remove(0))
    }

    pub(super) fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, StoreError> {
        if let Some(refusal) = ErrorReply::in_reply(&reply) {
            return Err(error::refused(self.target(), refusal));
        }
        T::from_redis_value(reply).map_err(|_| {
            let message = format!("a reply of Redis at {} makes no sense", self.target());
            StoreError::new(Failure::Unknown, message)
        })
    }

    /// Whether the open connection should check the server's role, and has no way to.
    pub(super) fn lacks_role_check(&self) -> bool {
        let is_unchecked = self.current().is_some_and(|open| !open.checks_role());
        self.shared.endpoint.expects == Role::Primary && is_unchecked
    }

    /// Whether requests still go out on this connection.
    pub(super) fn is_open(&self, connection: &Weak<Connection>) -> bool {
        let slot = self.shared.slot.lock();
        matches!(&*slot, Slot::Open(open) if Arc::as_ptr(open) == connection.as_ptr() && !open.is_closed())
    }

    /// Completes once requests no longer go out on this connection.
    pub(super) async fn given_up(&self, connection: &Weak<Connection>) {
        let mut interruptions = self.interruptions();
        let _ = interruptions.wait_for(|()| !self.is_open(connection)).await;
    }

    /// Makes the next request reconnect, if nothing has been heard for this long. Says whether it
    /// did.
    pub(super) fn discard_if_silent(&self, period: Duration) -> bool {
        let silent = self.current().filter(|open| open.silent_for() >= period);
        silent.is_some_and(|silent| self.retire(&silent, Slot::Silent(silent.clone())))
    }

    /// Makes the next request reconnect, and says whether this connection was still the open one.
    /// The requests in flight may still be answered.
    fn retire(&self, connection: &Arc<Connection>, next: Slot) -> bool {
        let mut slot = self.shared.slot.lock();
        let is_current = matches!(&*slot, Slot::Open(open) if Arc::ptr_eq(open, connection));
        if is_current {
            *slot = next;
            // `given_up` looks at the slot while it holds the channel's lock.
            drop(slot);
            self.shared.endpoint.interruptions.send_replace(());
        }
        is_current
    }

    fn current(&self) -> Option<Arc<Connection>> {
        match &*self.shared.slot.lock() {
            Slot::Open(connection) => Some(connection.clone()),
            Slot::Empty | Slot::Silent(_) => None,
        }
    }

    /// The open connection, or else the outcome of one whole attempt to open one.
    pub(super) async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        Ok(self.connection_in_turn().await?.0)
    }

    async fn connection_in_turn(&self) -> Result<(Arc<Connection>, Turn<'_>), StoreError> {
        // A connection that has closed while idle must not cost a request.
        if let Some(closed) = self.current().filter(|open| open.is_closed()) {
            self.retire(&closed, Slot::Empty);
        }
        let dial = || self.shared.clone().reconnect();
        self.dial.get_in_turn(|| self.current(), dial).await
    }
}

impl Shared {
    async fn reconnect(self: Arc<Self>) -> Result<(), StoreError> {
        let silent = match &*self.slot.lock() {
            Slot::Silent(connection) => Some(connection.clone()),
            Slot::Empty | Slot::Open(_) => None,
        };
        let has_silent = silent.is_some();
        let mut revived = pin!(self.revive(silent));
        let connection = tokio::select! {
            connection = &mut revived => connection,
            fresh = self.dial() => match fresh {
                Ok(connection) => Arc::new(connection),
                Err(error) if has_silent => timeout(LAST_CHANCE, revived).await.map_err(|_| error)?,
                Err(error) => return Err(error),
            },
        };
        connection.note_reply();
        *self.slot.lock() = Slot::Open(connection);
        Ok(())
    }

    /// Completes only if the connection answers again.
    async fn revive(&self, silent: Option<Arc<Connection>>) -> Arc<Connection> {
        if let Some(connection) = silent {
            let ping = redis::cmd("PING");
            if connection.send(&[ping], Role::Any).await.is_ok() {
                return connection;
            }
            *self.slot.lock() = Slot::Empty;
        }
        pending().await
    }

    async fn dial(&self) -> Result<Connection, StoreError> {
        self.backoff.wait().await;
        self.endpoint.connect().await.map_err(|failure| {
            self.endpoint.interruptions.send_replace(());
            match failure {
                DialError::Down(error) => error,
                DialError::Refused(error) => {
                    self.backoff.failed();
                    error
                }
            }
        })
    }
}

/// Whether a reply, or an error inside a script's reply, is a refusal that another connection may not meet: the
/// host name may lead to the new primary by now, or the source may have a new password.
fn calls_for_new_connection(reply: &Value) -> bool {
    match reply {
        Value::Array(replies) => replies.iter().any(calls_for_new_connection),
        _ => ErrorReply::in_reply(reply)
            .is_some_and(|refusal| refusal.is_from_replica() || refusal.needs_login()),
    }
}
