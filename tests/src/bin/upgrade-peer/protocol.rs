//! What the upgrade check and a peer say to each other, as lines of JSON.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Which library a peer was built against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Version {
    Released,
    Current,
}

/// How a lock is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Fair,
    MinHold(Duration),
    /// Format 1 has neither this nor what follows.
    Shared,
    Limited(u32),
}

/// A peer carries out one command at a time, and gives one [`Reply`] to each.
#[derive(Debug, Serialize, Deserialize)]
pub enum Command {
    /// The reply is `HasModes`.
    HasModes,
    /// Takes the lock and keeps it. The reply is `Granted`.
    Lock {
        key: String,
        mode: Mode,
        ttl: Duration,
        wait: Duration,
    },
    /// Releases the lock that it keeps. The reply is `Done`.
    Release,
    /// Makes the lock that it keeps a shared one. The reply is `Done`.
    Downgrade,
    /// Campaigns with a value, and leads until it is killed. The reply is `Granted`.
    Lead { key: String, ttl: Duration },
    /// Replies `Done` once the lock that it keeps is lost.
    AwaitLoss,
    /// The reply is `Locks`, with one lock or none.
    Inspect { key: String },
    /// The reply is `Locks`.
    List { prefix: String },
    /// The reply is `Freed`.
    ForceRelease { key: String },
    /// Calls a locked function from several tasks until the file `stop` exists. Each body
    /// appends two [`Event`]s to the file `journal`. The reply is `Done`.
    Contend {
        key: String,
        mode: Mode,
        journal: PathBuf,
        stop: PathBuf,
    },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// A peer's first line.
    Connected(Version),
    /// Whether its library has readers, permits and leaders.
    HasModes(bool),
    Granted {
        token: u64,
    },
    Done,
    Locks(Vec<Description>),
    Freed(bool),
    /// The command failed, with this `ErrorKind` and this message.
    Failed {
        kind: String,
        message: String,
    },
}

/// The parts of a `LockInfo` that stay the same while the lock is held.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub key: String,
    pub pid: Option<u32>,
    pub token: Option<u64>,
    pub shows_lease: bool,
    pub waiters: Option<usize>,
}

/// A line of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    Entered {
        version: Version,
        mode: Mode,
        token: u64,
    },
    Left {
        mode: Mode,
    },
}
