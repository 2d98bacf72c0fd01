//! One open connection for requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisConnectionInfo, RedisResult, Value};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use super::dialer::{DialError, Dialer};
use super::error;
use super::refusal::Refusal;
use super::role::{Role, RoleCheck, Verdict};
use super::socket::{Socket, Target};
use crate::store::task::Task;
use crate::store::{Failure, StoreError, inline};

pub(super) struct Connection {
    inner: MultiplexedConnection,
    /// `None` if any role will do, or if the server allows no check.
    role_check: Option<RoleCheck>,
    last_heard: Mutex<Instant>,
    is_closed: Arc<AtomicBool>,
    _driver: Task,
}

/// What to send. A pipeline's reply is the array of its commands' replies.
#[derive(Clone, Copy)]
pub(super) enum Message<'a> {
    One(&'a Cmd),
    /// One command, whose reply counts only if the server is still the primary after running it.
    OnPrimary(&'a Cmd),
    Many(&'a Pipeline),
}

/// How to connect to one server.
pub(super) struct Endpoint {
    pub target: Target,
    pub dialer: Dialer,
    pub expects: Role,
    /// Told when a connection has closed or has been given up, or could not be opened.
    pub interruptions: Arc<watch::Sender<()>>,
}

impl Endpoint {
    /// Connects, and finds a way to check the server's role where that matters.
    pub(super) async fn connect(&self) -> Result<Connection, DialError> {
        let mut connection = self.open().await?;
        let checks = match self.expects {
            Role::Primary => &RoleCheck::ALL[..],
            Role::Any => &[],
        };
        let mut postponed = None;
        for &check in checks {
            // Some proxies hang up on a command that they do not know.
            let Ok(reply) = self.ask(&connection, &check.command()).await? else {
                connection = self.open().await?;
                continue;
            };
            match check.read(&reply) {
                Verdict::Primary => {
                    connection.role_check = Some(check);
                    return Ok(connection);
                }
                Verdict::Replica => {
                    return Err(error::replica(&self.target, Failure::NotApplied).into());
                }
                Verdict::Unknown => {
                    let refusal = Refusal::in_reply(&reply).filter(|it| it.is_temporary());
                    postponed = postponed.or(refusal.map(|it| error::refused(&self.target, it)));
                }
            }
        }
        // A server that is still loading must not pass for one that allows no check.
        postponed.map_or(Ok(connection), |error| Err(error.into()))
    }

    /// Ends with a round trip, so that no request goes to a server that only accepts connections.
    async fn open(&self) -> Result<Connection, DialError> {
        let start = |info, socket| Connection::start(info, socket, self.interruptions.clone());
        let connection = self.dialer.open(&self.target, start).await?;
        let pong = self.ask(&connection, &redis::cmd("PING")).await?;
        let pong = pong.map_err(|cause| error::unwelcome(&self.target, cause))?;
        match Refusal::in_reply(&pong).filter(|it| it.needs_login() || it.is_farewell()) {
            Some(refusal) => Err(error::refused(&self.target, refusal).into()),
            None => Ok(connection),
        }
    }

    async fn ask(
        &self,
        connection: &Connection,
        command: &Cmd,
    ) -> Result<RedisResult<Value>, StoreError> {
        let (mut inner, limit) = (connection.inner.clone(), self.dialer.limit);
        let reply = timeout(limit, inner.send_packed_command(command)).await;
        reply.map_err(|_| error::silent(&self.target, limit, Failure::NotApplied))
    }
}

impl Connection {
    async fn start(
        info: RedisConnectionInfo,
        socket: Socket,
        interruptions: Arc<watch::Sender<()>>,
    ) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            // Requests that had to wait for room could be overtaken. The engine bounds their number.
            .set_pipeline_buffer_size(Semaphore::MAX_PERMITS);
        let (inner, driver) = MultiplexedConnection::new_with_config(&info, socket, config).await?;
        let is_closed = Arc::new(AtomicBool::new(false));
        Ok(Self {
            inner,
            role_check: None,
            last_heard: Mutex::new(Instant::now()),
            is_closed: is_closed.clone(),
            _driver: Task::spawn(async move {
                inline::lendable(driver).await;
                is_closed.store(true, Ordering::Relaxed);
                interruptions.send_replace(());
            }),
        })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn checks_role(&self) -> bool {
        self.role_check.is_some()
    }

    pub(super) fn note_reply(&self) {
        *self.last_heard.lock() = Instant::now();
    }

    pub(super) fn silent_for(&self) -> Duration {
        self.last_heard.lock().elapsed()
    }

    /// Also gives the verdict of the role check, if one went with the message.
    pub(super) async fn send(&self, message: Message<'_>) -> RedisResult<(Value, Option<Verdict>)> {
        let mut inner = self.inner.clone();
        match (message, self.role_check) {
            (Message::OnPrimary(command), Some(check)) => {
                let mut both = Pipeline::with_capacity(2);
                both.add_command(command.clone())
                    .add_command(check.command());
                let mut replies = inner.send_packed_commands(&both, 0, 2).await?;
                let verdict = check.read(&replies.pop().unwrap_or(Value::Nil));
                Ok((replies.pop().unwrap_or(Value::Nil), Some(verdict)))
            }
            (Message::One(command) | Message::OnPrimary(command), _) => {
                Ok((inner.send_packed_command(command).await?, None))
            }
            (Message::Many(commands), _) => {
                let replies = inner.send_packed_commands(commands, 0, commands.len());
                Ok((Value::Array(replies.await?), None))
            }
        }
    }
}
