//! Turning the engine's requests into the scripts' actions, and their outcomes into its answers.

use super::entry::TakenLock;
use super::node::Node;
use super::router::Router;
use super::script::{Action, Op, Outcome};
use crate::contract::{Acquire, Failure, Observe, Owner, Release, Renew, StoreError};
use crate::key::Key;
use crate::mode::Mode;

impl Op {
    /// An operator's request, which has no owner.
    pub(super) fn unowned(key: &Key, action: Action) -> Self {
        Self {
            key: key.clone(),
            owner: Owner(0),
            mode: Mode::Exclusive,
            value: None,
            action,
        }
    }

    /// Another request of the same owner's.
    pub(super) fn then(self, action: Action) -> Self {
        Self { action, ..self }
    }
}

/// The [`Op`] for a request of the engine's.
macro_rules! op {
    ($request:ident, $action:expr) => {
        Op {
            key: $request.key.clone(),
            owner: $request.owner,
            mode: $request.mode,
            value: $request.value.clone(),
            action: $action,
        }
    };
}

impl From<&Acquire> for Op {
    fn from(request: &Acquire) -> Self {
        let action = Action::Acquire {
            lease: request.lease,
            tokens: request.tokens,
            queue: request.queue,
        };
        op!(request, action)
    }
}

impl From<&Release> for Op {
    fn from(request: &Release) -> Self {
        op!(request, Action::Release { keep: request.keep })
    }
}

impl From<&Renew> for Op {
    fn from(request: &Renew) -> Self {
        let action = Action::Renew {
            token: request.token,
            lease: request.lease,
            downgrade: request.downgrade,
        };
        op!(request, action)
    }
}

impl From<&Observe> for Op {
    fn from(request: &Observe) -> Self {
        Self::unowned(&request.key, Action::Observe)
    }
}

impl Outcome {
    pub(super) fn taken(&self) -> Option<&TakenLock> {
        if let Self::Taken(taken) = self {
            Some(taken)
        } else {
            None
        }
    }

    /// Whether the server has given the owner the lock, or on Redlock its vote.
    pub(super) fn is_grant(&self) -> bool {
        matches!(self, Self::Granted { .. } | Self::Reserved { .. })
    }

    /// After `Force`: whether the lock was held.
    pub(super) fn was_forced(&self) -> Result<bool, StoreError> {
        match self {
            Self::Taken(_) => Err(StoreError::config(
                "it is held by another library or a newer format, whose value is never altered",
            )),
            outcome => Ok(*outcome == Self::Done),
        }
    }
}

pub(super) fn unexpected() -> StoreError {
    StoreError::new(
        Failure::Unknown,
        "a script gave an outcome that its request can't have",
    )
}

/// Where a listing stands: which server it is reading, and that server's `SCAN` cursor.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor {
    pub server: usize,
    scan: u64,
}

impl Cursor {
    pub(super) fn parse(text: Option<&str>) -> Self {
        let parse = || {
            let (server, scan) = text?.split_once(':')?;
            Some(Self {
                server: server.parse().ok()?,
                scan: scan.parse().ok()?,
            })
        };
        parse().unwrap_or_default()
    }

    /// The cursor after a `SCAN` that returned `scan`, unless that was the last of all `servers`.
    pub(super) fn next(self, scan: u64, servers: usize) -> Option<String> {
        let server = self.server + usize::from(scan == 0);
        (server < servers).then(|| format!("{server}:{scan}"))
    }
}

impl Router {
    /// One step of a `SCAN`: its next cursor, and a request to inspect each lock that it found.
    pub(super) async fn scan(
        &self,
        node: &Node,
        start: &str,
        cursor: Cursor,
    ) -> Result<(u64, Vec<Op>), StoreError> {
        let pattern = self.names.pattern(start);
        let scan = redis::cmd("SCAN")
            .arg((cursor.scan, "MATCH", pattern, "COUNT", 500))
            .take();
        let (next, found): (u64, Vec<Vec<u8>>) = node.link.ask(&scan).await?;
        let inspect = |name: &Vec<u8>| {
            let key = Key::new(self.names.key_in(name)?).ok()?;
            Some(Op::unowned(&key, Action::Inspect))
        };
        Ok((next, found.iter().filter_map(inspect).collect()))
    }
}
