//! The Lua scripts: how requests become a call, and a reply becomes outcomes.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{Cmd, Value};
use smallvec::SmallVec;

use super::entry::{self, TakenLock};
use super::layout::Names;
use crate::key::Key;
use crate::mode::Mode;
use crate::store::{Context, Failure, Owner, StoreError};

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! script {
    ($($file:literal),+) => {{
        const SOURCE: &str = concat!($(include_str!(concat!("lua/", $file, ".lua"))),+);
        Script {
            source: SOURCE,
            hash: LazyLock::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string()),
        }
    }};
}

static EXCHANGE: Script = script!(
    "header",
    "uncontended",
    "format",
    "queue",
    "exclusive",
    "entries",
    "admission",
    "release",
    "acquire",
    "contended"
);
static RENEW: Script = script!(
    "header",
    "renew",
    "format",
    "queue",
    "entries",
    "admission",
    "renew_rest"
);
static VOTE: Script = script!(
    "header",
    "format",
    "queue",
    "vote_alone",
    "entries",
    "admission",
    "vote"
);
static INSPECT: Script = script!("header", "format", "inspect");
static FORCE: Script = script!("header", "format", "queue", "entries", "admission", "force");
pub(super) static MARKER: Script = script!("marker");
pub(super) static PROBE: Script = script!("probe");

/// How a script is named to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Hash,
    /// For a server that does not know it yet.
    Source,
}

impl Script {
    pub(super) fn command(&self, form: Form, requests: usize) -> Cmd {
        let mut command = Cmd::with_capacity(12 + 4 * requests, 256 + 96 * requests);
        match form {
            Form::Hash => command.arg("EVALSHA").arg(&*self.hash),
            Form::Source => command.arg("EVAL").arg(self.source),
        };
        command
    }
}

/// One request to a script.
#[derive(Clone, Debug)]
pub(super) struct Op {
    pub key: Key,
    pub owner: Owner,
    pub mode: Mode,
    /// A leader's.
    pub value: Option<Arc<str>>,
    pub action: Action,
}

/// What a request asks for. The actions of one call all belong to one script, and releases come before acquires.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    Release {
        keep: Option<Duration>,
    },
    Acquire {
        lease: Duration,
        tokens: u32,
        queue: bool,
    },
    Renew {
        token: u64,
        lease: Duration,
        downgrade: bool,
    },
    Reserve {
        queue: bool,
        ticket: Option<u64>,
    },
    Confirm {
        lease: Duration,
        token: u64,
        tokens: u32,
    },
    Withdraw {
        queue: bool,
        ticket: Option<u64>,
    },
    /// Puts a lock that a majority has on a node that lacks it.
    Restore {
        token: u64,
        /// `None` once the lock has been released: only an older value is removed then.
        lease: Option<Duration>,
        /// No lower than the last token that the grant covers.
        last_token: u64,
    },
    Inspect,
    Force,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The action has had its effect. For `Inspect`, the lock is free.
    Done,
    NotOwner,
    Granted {
        token: u64,
        tokens: u32,
    },
    Reserved {
        offer: u64,
        server_time: u64,
    },
    Taken(Box<TakenLock>),
}

/// Which keys a call names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyScope {
    /// Keys of any slot.
    Server,
    Slot(u16),
    /// One lock, without its queue: all that a slot accepts while it moves.
    LockAlone,
}

impl Action {
    fn script(self) -> &'static Script {
        match self {
            Self::Release { .. } | Self::Acquire { .. } => &EXCHANGE,
            Self::Renew { .. } => &RENEW,
            Self::Reserve { .. }
            | Self::Confirm { .. }
            | Self::Withdraw { .. }
            | Self::Restore { .. } => &VOTE,
            Self::Inspect => &INSPECT,
            Self::Force => &FORCE,
        }
    }

    fn needs_queue(self) -> bool {
        !matches!(
            self,
            Self::Renew {
                downgrade: false,
                ..
            }
        )
    }

    pub(super) fn needs_counter(self) -> bool {
        !matches!(
            self,
            Self::Release { .. } | Self::Renew { .. } | Self::Inspect | Self::Force
        )
    }
}

/// Rounds up, so that the store never keeps a lock for less than its holder counts on.
fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

/// Turns requests into script calls, for one client.
pub(super) struct Encoder {
    names: Names,
    /// The arguments that every script takes after the number of requests.
    identity: [Vec<u8>; 3],
}

impl Encoder {
    pub(super) fn new(context: &Context) -> Self {
        let mut names = Names::new(&context.prefix);
        let (client, holder) = (context.client.as_bytes(), context.holder.to_string());
        let identity = [
            client.to_vec(),
            names.channels().to_vec(),
            holder.into_bytes(),
        ];
        Self { names, identity }
    }

    pub(super) fn encode<'a>(
        &mut self,
        ops: impl ExactSizeIterator<Item = &'a Op> + Clone,
        scope: KeyScope,
        form: Form,
    ) -> Cmd {
        let (count, last) = (ops.len(), ops.clone().last().map(|op| op.action));
        let queues = scope != KeyScope::LockAlone && ops.clone().any(|op| op.action.needs_queue());
        let counter = last.is_some_and(Action::needs_counter);
        let mut command = last.map_or(&EXCHANGE, Action::script).command(form, count);
        let slot = match scope {
            KeyScope::Slot(slot) => Some(slot),
            KeyScope::Server | KeyScope::LockAlone => None,
        };
        // While a slot moves, a node starts a script only if it has all the keys, and aborts it at
        // any command on a key that the script has deleted. A key that never exists keeps a script
        // that may do so from starting.
        let must_not_move = slot.filter(|_| queues && !matches!(last, Some(Action::Inspect)));
        let extra_keys = usize::from(counter) + usize::from(must_not_move.is_some());
        command.arg(count * (1 + usize::from(queues)) + extra_keys);

        let (mut releases, mut most_tokens) = (0, 0);
        for op in ops.clone() {
            command.arg(self.names.lock(&op.key));
            match op.action {
                Action::Release { .. } => releases += 1,
                Action::Acquire { tokens, .. } => most_tokens = tokens.max(most_tokens),
                _ => {}
            }
        }
        for op in ops.clone().filter(|_| queues) {
            command.arg(self.names.queue(&op.key));
        }
        if counter {
            command.arg(self.names.counter(slot));
        }
        if let Some(slot) = must_not_move {
            command.arg(self.names.absent(slot));
        }

        command
            .arg(count)
            .arg(&self.identity[..])
            .arg(releases)
            .arg(most_tokens);
        ops.for_each(|op| add_arguments(&mut command, op));
        command
    }
}

/// An argument that mostly needs no allocation.
type Text = SmallVec<[u8; 64]>;

fn add_arguments(command: &mut Cmd, op: &Op) {
    let mut text = Text::from_slice(itoa::Buffer::new().format(op.owner.0).as_bytes());
    if op.value.is_some() || !op.mode.is_exclusive() {
        text.extend(entry::suffix(op.mode, op.value.as_deref()).bytes());
    }
    let number = &*text;
    let mut phase = |phase: &str, queue: bool, ticket: Option<u64>| {
        command.arg((number, phase, u8::from(queue), ticket.unwrap_or(0), 0));
    };
    match op.action {
        Action::Reserve { queue, ticket } => phase("reserve", queue, ticket),
        Action::Withdraw { queue, ticket } => phase("withdraw", queue, ticket),
        Action::Confirm {
            lease,
            token,
            tokens,
        } => {
            command.arg((number, "confirm", millis(lease), token, tokens));
        }
        Action::Restore {
            token,
            lease,
            last_token,
        } => {
            command.arg((
                number,
                "restore",
                lease.map_or(0, millis),
                token,
                last_token,
            ));
        }
        Action::Release { keep } => {
            command.arg(number).arg(keep.map_or(0, millis));
        }
        Action::Acquire { lease, queue, .. } => {
            command.arg((number, millis(lease), u8::from(queue)));
        }
        Action::Renew { token, lease, .. } => {
            for part in [":", itoa::Buffer::new().format(token), ":"] {
                text.extend_from_slice(part.as_bytes());
            }
            command.arg(&*text).arg(millis(lease));
        }
        Action::Inspect | Action::Force => {}
    }
}

/// The outcome of each request, in order. It passes `wake` the id of each owner whose turn has come.
pub(super) fn decode<'a>(
    ops: impl Iterator<Item = &'a Op>,
    reply: &Value,
    wake: impl Fn(&[u8]),
) -> Result<Vec<Outcome>, StoreError> {
    read_reply(ops, reply, wake)
        .ok_or_else(|| StoreError::new(Failure::Unknown, "a script's reply makes no sense"))
}

fn read_reply<'a>(
    ops: impl Iterator<Item = &'a Op>,
    reply: &Value,
    wake: impl Fn(&[u8]),
) -> Option<Vec<Outcome>> {
    let [Value::Int(first), Value::Int(second), unusual @ ..] = reply.as_sequence()? else {
        return None;
    };
    let (first, second) = (u64::try_from(*first).ok()?, u32::try_from(*second).ok()?);
    let usual = |op: &Op| match op.action {
        Action::Acquire { tokens, .. } => Outcome::Granted {
            token: first,
            tokens: tokens.min(second),
        },
        _ => Outcome::Done,
    };
    let mut outcomes: Vec<_> = ops.map(usual).collect();
    for entry in unusual {
        let [
            Value::Int(index),
            Value::Int(outcome),
            Value::Int(number),
            Value::BulkString(text),
        ] = entry.as_sequence()?
        else {
            return None;
        };
        let Some(index) = usize::try_from(*index).ok()?.checked_sub(1) else {
            wake(text);
            continue;
        };
        let number = u64::try_from(*number).ok();
        *outcomes.get_mut(index)? = match outcome {
            0 => Outcome::NotOwner,
            1 => Outcome::Granted {
                token: number?,
                tokens: 1,
            },
            2 | 4 => Outcome::Taken(Box::new(TakenLock {
                gave_new_place: *outcome == 4,
                ..TakenLock::read(number, &String::from_utf8_lossy(text), first)
            })),
            3 => Outcome::Reserved {
                offer: number?,
                server_time: first,
            },
            _ => return None,
        };
    }
    Some(outcomes)
}
