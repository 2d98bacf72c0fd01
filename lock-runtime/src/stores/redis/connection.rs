//! One open connection for requests.

use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::dialer::{DialError, Dialer};
use super::error;
use super::error_reply::ErrorReply;
use super::role::{Role, RoleCheck, Verdict};
use super::wire::{Closed, Replies, Wire};
use crate::connect::socket::Target;
use crate::contract::{Failure, StoreError};

pub(super) struct Connection {
    wire: Wire,
    /// `None` if any role will do, or if the server allows no check.
    role_check: Option<RoleCheck>,
    last_heard: Mutex<Instant>,
}

/// How to connect to one server.
pub(super) struct Endpoint {
    pub target: Target,
    pub dialer: Dialer,
    pub expects: Role,
    /// Told when a connection has closed or has been given up, or could not be opened.
    pub interruptions: watch::Sender<()>,
}

impl Endpoint {
    /// Connects, and finds a way to check the server's role where that matters.
    pub(super) async fn connect(&self) -> Result<Connection, DialError> {
        let mut wire = self.open().await?;
        let checks = match self.expects {
            Role::Primary => &RoleCheck::ALL[..],
            Role::Any => &[],
        };
        let mut postponed = None;
        for &check in checks {
            // Some proxies hang up on a command that they do not know.
            let Ok(reply) = self.ask(&wire, check.command()).await? else {
                wire = self.open().await?;
                continue;
            };
            match check.read(&reply) {
                Verdict::Primary => return Ok(Connection::new(wire, Some(check))),
                Verdict::Replica => {
                    return Err(error::replica(&self.target, Failure::NotApplied).into());
                }
                Verdict::Unknown => {
                    let refusal =
                        ErrorReply::in_reply(&reply).filter(|refusal| refusal.is_temporary());
                    postponed =
                        postponed.or(refusal.map(|refusal| error::refused(&self.target, refusal)));
                }
            }
        }
        // A server that is still loading must not pass for one that allows no check.
        postponed.map_or(Ok(Connection::new(wire, None)), |error| Err(error.into()))
    }

    /// Ends with a round trip, so that no request goes to a server that only accepts connections.
    async fn open(&self) -> Result<Wire, DialError> {
        let wire = self.dialer.open(&self.target, &self.interruptions).await?;
        let pong = self.ask(&wire, &redis::cmd("PING")).await?;
        let pong = pong.map_err(|cause| error::unreachable(&self.target, cause))?;
        match ErrorReply::in_reply(&pong) {
            Some(refusal) if refusal.needs_login() || refusal.is_farewell() => {
                Err(error::refused(&self.target, refusal).into())
            }
            _ => Ok(wire),
        }
    }

    async fn ask(&self, wire: &Wire, command: &Cmd) -> Result<Result<Value, Closed>, StoreError> {
        let limit = self.dialer.limit;
        let reply = timeout(limit, wire.ask(command)).await;
        reply.map_err(|_| error::silent(&self.target, limit, Failure::NotApplied))
    }
}

impl Connection {
    fn new(wire: Wire, role_check: Option<RoleCheck>) -> Self {
        Self {
            wire,
            role_check,
            last_heard: Mutex::new(Instant::now()),
        }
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

    /// Gives a reply for each command. If the server `must_be` the primary, the connection's role check
    /// follows them, and its verdict is given too.
    pub(super) async fn send(
        &self,
        commands: &[Cmd],
        must_be: Role,
    ) -> Result<(Replies, Option<Verdict>), Closed> {
        let check = self.role_check.filter(|_| must_be == Role::Primary);
        let all = commands.iter().chain(check.map(|check| check.command()));
        let mut replies = self.wire.send(all).await?;
        let verdict = check.and_then(|check| Some(check.read(&replies.pop()?)));
        Ok((replies, verdict))
    }
}
