//! The Lua scripts, and how requests become a call.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::Cmd;

use super::entry::{self, TakenLock};
use super::layout::Names;
use crate::contract::{Context, Grant, Owner};
use crate::key::Key;
use crate::mode::Mode;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

/// A script that acts on locks, and the same inside `records.lua`.
struct LockScript {
    plain: Script,
    recording: Script,
}

macro_rules! lua {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("lua/", $file, ".lua"))),+)
    };
}

macro_rules! script {
    ($($part:expr),+) => {{
        const SOURCE: &str = concat!($($part),+);
        Script {
            source: SOURCE,
            hash: LazyLock::new(|| sha1_smol::Sha1::from(SOURCE).digest().to_string()),
        }
    }};
}

macro_rules! lock_script {
    ($($file:literal),+) => {
        LockScript {
            plain: script!(lua!("header", $($file),+)),
            recording: script!(
                lua!("header"),
                "local function serve()\n",
                lua!($($file),+),
                "end\n",
                lua!("records")
            ),
        }
    };
}

static EXCHANGE: LockScript = lock_script!(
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
static RENEW: LockScript = lock_script!(
    "renew",
    "format",
    "queue",
    "entries",
    "admission",
    "renew_rest"
);
static VOTE: LockScript = lock_script!(
    "format",
    "queue",
    "vote_alone",
    "entries",
    "admission",
    "vote"
);
static FORCE: LockScript = lock_script!("format", "queue", "entries", "admission", "force");
static INSPECT: Script = script!(lua!("header", "format", "inspect"));
static OBSERVE: Script = script!(lua!("header", "format", "observe"));
pub(super) static MARKER: Script = script!(lua!("marker"));
pub(super) static PROBE: Script = script!(lua!("probe"));
pub(super) static SURVEY: Script = script!(lua!("survey"));

/// How a script is named to the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Hash,
    /// For a server that does not know it yet.
    Source,
}

impl Script {
    pub(super) fn command(&self, form: Form) -> Cmd {
        match form {
            Form::Hash => redis::cmd("EVALSHA").arg(&*self.hash).take(),
            Form::Source => redis::cmd("EVAL").arg(self.source).take(),
        }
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
    Confirm(Grant),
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
    Observe,
    Force,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The action has had its effect. For `Inspect` and `Observe`, the lock is free.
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

impl KeyScope {
    pub(super) fn slot(self) -> Option<u16> {
        match self {
            Self::Slot(slot) => Some(slot),
            Self::Server | Self::LockAlone => None,
        }
    }
}

impl Action {
    fn script(self, records: bool) -> &'static Script {
        let script = match self {
            Self::Release { .. } | Self::Acquire { .. } => &EXCHANGE,
            Self::Renew { .. } => &RENEW,
            Self::Reserve { .. }
            | Self::Confirm(_)
            | Self::Withdraw { .. }
            | Self::Restore { .. } => &VOTE,
            Self::Force => &FORCE,
            Self::Inspect => return &INSPECT,
            Self::Observe => return &OBSERVE,
        };
        if records {
            &script.recording
        } else {
            &script.plain
        }
    }

    /// What `records.lua` does for it: a verb, and its time.
    fn on_records(self) -> (&'static str, Duration) {
        match self {
            Self::Acquire { lease, .. }
            | Self::Renew { lease, .. }
            | Self::Confirm(Grant { lease, .. })
            | Self::Restore {
                lease: Some(lease), ..
            } if !lease.is_zero() => ("hold", lease),
            Self::Renew { .. } => ("check", Duration::ZERO),
            Self::Release { keep } => ("release", keep.unwrap_or_default()),
            Self::Force => ("force", Duration::ZERO),
            _ => ("look", Duration::ZERO),
        }
    }

    fn needs_queue(self) -> bool {
        !matches!(
            self,
            Self::Renew {
                downgrade: false,
                ..
            } | Self::Observe
        )
    }

    pub(super) fn needs_counter(self) -> bool {
        !matches!(
            self,
            Self::Release { .. } | Self::Renew { .. } | Self::Inspect | Self::Observe | Self::Force
        )
    }
}

/// Rounds up, so that the store never keeps a lock for less than its holder counts on.
fn millis(duration: Duration) -> u64 {
    duration.as_secs() * 1000 + u64::from(duration.subsec_nanos().div_ceil(1_000_000))
}

/// The script call for these requests. `is_recording` says whether this client keeps records of its
/// holders.
pub(super) fn encode(
    context: &Context,
    ops: &[&Op],
    scope: KeyScope,
    is_recording: bool,
    form: Form,
) -> Cmd {
    let (names, slot) = (Names(context.prefix.clone()), scope.slot());
    let last = ops.last().map(|op| op.action);
    let queues = scope != KeyScope::LockAlone && ops.iter().any(|op| op.action.needs_queue());
    let records = match last {
        Some(Action::Inspect | Action::Observe) => false,
        // The holder's client may keep records even if the operator's does not.
        Some(Action::Force) => scope != KeyScope::LockAlone,
        _ => is_recording && scope != KeyScope::LockAlone,
    };

    let mut common_keys = Vec::new();
    if last.is_some_and(Action::needs_counter) {
        common_keys.push(names.counter(slot));
    }
    // While a slot moves, a node starts a script only if it has all the keys, and aborts it at
    // any command on a key that the script has deleted. A key that never exists keeps a script
    // that may do so from starting.
    if queues && !matches!(last, Some(Action::Inspect)) {
        common_keys.extend(slot.map(|slot| names.absent(slot)));
    }
    if records {
        common_keys.push(names.records(slot));
    }

    let (mut releases, mut most_tokens) = (0, 0);
    for op in ops {
        match op.action {
            Action::Release { .. } => releases += 1,
            Action::Acquire { tokens, .. } => most_tokens = tokens.max(most_tokens),
            _ => {}
        }
    }
    let script = last.map_or(&EXCHANGE.plain, |action| action.script(records));
    let mut command = script.command(form);
    let queued = if queues { ops } else { &[] };
    command.arg(ops.len() + queued.len() + common_keys.len());
    for op in ops {
        command.arg(names.lock(&op.key));
    }
    for op in queued {
        command.arg(names.queue(&op.key));
    }
    command.arg((common_keys, ops.len()));
    command.arg((
        &*context.client,
        names.channels(),
        context.holder.to_string(),
    ));
    command.arg((releases, most_tokens));
    for op in ops {
        add_arguments(&mut command, op);
    }
    for op in ops.iter().filter(|_| records) {
        let (verb, time) = op.action.on_records();
        command.arg((op.owner.0, names.score(&op.key), verb, millis(time)));
    }
    command
}

fn add_arguments(command: &mut Cmd, op: &Op) {
    // One allocation serves the owner's number, its suffix, and the token that a renewal adds.
    let mut number = String::with_capacity(64);
    number += itoa::Buffer::new().format(op.owner.0);
    number += &entry::suffix(op.mode, op.value.as_deref());
    match op.action {
        Action::Reserve { queue, ticket } => {
            command.arg((number, "reserve", u8::from(queue), ticket.unwrap_or(0), 0))
        }
        Action::Withdraw { queue, ticket } => {
            command.arg((number, "withdraw", u8::from(queue), ticket.unwrap_or(0), 0))
        }
        Action::Confirm(grant) => command.arg((
            number,
            "confirm",
            millis(grant.lease),
            grant.token,
            grant.tokens,
        )),
        Action::Restore {
            token,
            lease,
            last_token,
        } => {
            let lease = lease.map_or(0, millis);
            command.arg((number, "restore", lease, token, last_token))
        }
        Action::Release { keep } => command.arg((number, keep.map_or(0, millis))),
        Action::Acquire { lease, queue, .. } => {
            command.arg((number, millis(lease), u8::from(queue)))
        }
        Action::Renew { token, lease, .. } => {
            number.extend([":", itoa::Buffer::new().format(token), ":"]);
            command.arg((number, millis(lease)))
        }
        Action::Inspect | Action::Observe | Action::Force => command,
    };
}
