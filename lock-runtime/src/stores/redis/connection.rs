//! One open connection for requests.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, ErrorKind, Pipeline, RedisConnectionInfo, RedisResult, Value};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::dialer::{DialError, Dialer};
use super::error;
use super::refusal::Refusal;
use super::role::{Role, RoleCheck, Verdict};
use super::wire::{Wire, Writing};
use crate::connect::socket::{Socket, Target};
use crate::contract::{Failure, StoreError};

pub(super) struct Connection {
    wire: Wire,
    /// `None` if any role will do, or if the server allows no check.
    role_check: Option<RoleCheck>,
    last_heard: Mutex<Instant>,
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
            Role::ClusterNode | Role::Sentinel => &[],
        };
        let mut postponed = None;
        for &check in checks {
            // Some proxies hang up on a command that they do not know.
            let Ok(reply) = self.ask(&connection, check.command()).await? else {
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
        let writing = match self.expects {
            Role::Primary | Role::Sentinel => Writing::Eager,
            Role::ClusterNode => Writing::Gathered,
        };
        let start =
            |info, socket| Connection::start(info, socket, writing, self.interruptions.clone());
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
        let limit = self.dialer.limit;
        let reply = timeout(limit, connection.ask(command)).await;
        reply.map_err(|_| error::silent(&self.target, limit, Failure::NotApplied))
    }
}

impl Connection {
    async fn start(
        info: RedisConnectionInfo,
        socket: Socket,
        writing: Writing,
        interruptions: Arc<watch::Sender<()>>,
    ) -> RedisResult<Self> {
        let connection = Self {
            wire: Wire::start(socket, writing, move || interruptions.send_replace(())),
            role_check: None,
            last_heard: Mutex::new(Instant::now()),
        };
        if let Some(password) = info.password() {
            connection.log_in(info.username(), password).await?;
        }
        if info.db() != 0 {
            let select = redis::cmd("SELECT").arg(info.db()).take();
            if let Value::ServerError(refusal) = connection.ask(&select).await? {
                let problem = "the server refused to switch database";
                return Err((ErrorKind::Client, problem, refusal.to_string()).into());
            }
        }
        Ok(connection)
    }

    async fn log_in(&self, user: Option<&str>, password: &str) -> RedisResult<()> {
        let auth = |user| redis::cmd("AUTH").arg(user).arg(password).take();
        let mut reply = self.ask(&auth(user)).await?;
        if user.is_some() && Refusal::in_reply(&reply).is_some_and(Refusal::knows_no_users) {
            reply = self.ask(&auth(None)).await?;
        }
        let said = match reply {
            Value::Okay => return Ok(()),
            Value::ServerError(refusal) => refusal.to_string(),
            _ => String::new(),
        };
        Err((ErrorKind::AuthenticationFailed, "the login failed", said).into())
    }

    async fn ask(&self, command: &Cmd) -> RedisResult<Value> {
        Ok(self.wire.send([command]).await?.remove(0))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.wire.is_closed()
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
        match (message, self.role_check) {
            (Message::OnPrimary(command), Some(check)) => {
                let mut replies = self.wire.send([command, check.command()]).await?;
                let verdict = check.read(&replies[1]);
                Ok((replies.swap_remove(0), Some(verdict)))
            }
            (Message::One(command) | Message::OnPrimary(command), _) => {
                Ok((self.ask(command).await?, None))
            }
            (Message::Many(commands), _) => {
                let replies = self.wire.send(commands.cmd_iter()).await?;
                Ok((Value::Array(replies.into_vec()), None))
            }
        }
    }
}
