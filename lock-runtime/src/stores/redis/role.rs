//! Telling a primary from a replica.
//!
//! With `replica-read-only no`, a replica runs our scripts as a primary would, and a server keeps
//! its connections when it is demoted. So each script that grants or renews is followed, in the same
//! round trip, by a command whose reply shows the server's role.

use std::sync::LazyLock;

use redis::{Cmd, Value};

use super::error_reply::ErrorReply;

/// What a server must be, for a connection to it or one of its replies to count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Primary,
    /// Nothing is checked. A sentinel holds no locks, a cluster's replicas redirect every script, and
    /// no holder relies on a reply that neither grants nor renews.
    Any,
}

/// A command whose reply shows a server's role.
#[derive(Clone, Copy)]
pub(super) enum RoleCheck {
    /// A `WAIT` for no replicas. A primary answers at once with a number, and a replica refuses.
    Wait,
    /// `HELLO`, which no ACL can forbid. Its reply is far longer.
    Hello,
}

/// What the reply to a [`RoleCheck`] says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Primary,
    Replica,
    /// The server refused the command.
    Unknown,
}

impl RoleCheck {
    /// The cheapest comes first.
    pub(super) const ALL: [Self; 2] = [Self::Wait, Self::Hello];

    pub(super) fn command(self) -> &'static Cmd {
        static WAIT: LazyLock<Cmd> = LazyLock::new(|| redis::cmd("WAIT").arg(0).arg(1).take());
        static HELLO: LazyLock<Cmd> = LazyLock::new(|| redis::cmd("HELLO").arg(2).take());
        match self {
            Self::Wait => &WAIT,
            Self::Hello => &HELLO,
        }
    }

    pub(super) fn read(self, reply: &Value) -> Verdict {
        let is =
            |value: &Value, word: &[u8]| matches!(value, Value::BulkString(text) if text == word);
        match (self, reply) {
            (Self::Wait, Value::Int(_)) => Verdict::Primary,
            (Self::Hello, Value::Array(fields)) => {
                match fields.iter().skip_while(|field| !is(field, b"role")).nth(1) {
                    Some(role) if is(role, b"replica") || is(role, b"slave") => Verdict::Replica,
                    Some(_) => Verdict::Primary,
                    None => Verdict::Unknown,
                }
            }
            _ if ErrorReply::in_reply(reply).is_some_and(ErrorReply::is_from_replica) => {
                Verdict::Replica
            }
            _ => Verdict::Unknown,
        }
    }
}
