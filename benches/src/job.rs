//! What a worker process is asked to do, and what it reports.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const PERMITS: u32 = 5;

/// A way to take a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contender {
    /// An annotated function, with the default options.
    Ours,
    OursBackground,
    OursFair,
    OursShared,
    /// With a `limit` of [`PERMITS`].
    OursLimited,
    /// The store's usual recipe on its own client, spinning while the key is taken. On Redis that
    /// is `SET NX PX` and a compare-and-delete script, on one multiplexed connection. On SQL it is a
    /// prepared insert and delete.
    Bare,
    /// `rslock` as it comes.
    Rslock,
    /// `rslock` with `TCP_NODELAY`, and a retry delay of 20 ms.
    RslockTuned,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Each task locks and unlocks in a loop.
    Cycles(Cycles),
    /// Holds this many locks, with a ttl of 3 s, for two ttls.
    Hold { locks: usize },
    /// Times a nested call, and a Tokio mutex.
    Nest,
    /// One client's readers overlap, with bodies of this length, and another's writer is timed.
    WriteAmongReaders { body: Duration },
    /// Times how long a key is without a holder when it passes from one client to the next.
    Succession(Handover),
    /// Gets through this many locks or waiters.
    Scale { load: Load, size: usize },
    /// This many clients keep taking one key, with bodies of 5 ms.
    Fleet { clients: usize, limit: u32 },
    /// This many clients wait to lead, on an SQL store.
    Idle { candidates: usize },
    /// Times each feature.
    Features,
}

/// How a holder gives way to the client that waits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Handover {
    /// The body of a plain lock returns.
    Return,
    /// A leader's client is shut down.
    Shutdown,
}

/// What there is much of. Another client holds the keys that waiters wait for, until all wait.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Load {
    /// Locks, which are all taken, then all renewed, and then all released.
    Held,
    /// Waiters on one key.
    OneKey { fair: bool },
    /// Readers that wait on one key, then all hold it together, and each renew once.
    Readers,
    /// Waiters, each on a key of its own.
    DistinctKeys,
    /// The same, and `try_lock` on free keys is timed while they wait.
    TryBeside,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cycles {
    pub tasks: usize,
    pub keys: Keys,
    /// How long the body sleeps.
    pub body: Duration,
    /// How long a task sleeps between calls.
    pub gap: Duration,
    pub length: Duration,
    /// How many other keys the client observes meanwhile.
    pub observers: usize,
}

impl Cycles {
    /// One task with an empty body.
    pub const ALONE: Self = Self {
        tasks: 1,
        keys: Keys::Fresh,
        body: Duration::ZERO,
        gap: Duration::ZERO,
        length: Duration::from_secs(1),
        observers: 0,
    };
    /// Many tasks on one key, with empty bodies.
    pub const HOT: Self = Self {
        tasks: 64,
        keys: Keys::Shared,
        ..Self::ALONE
    };
    /// For two processes, of which one is waiting by the time that the other's body ends.
    pub const PING_PONG: Self = Self {
        tasks: 1,
        body: Duration::from_millis(10),
        gap: Duration::from_millis(1),
        ..Self::HOT
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keys {
    Shared,
    /// Each call has a key that was never used before.
    Fresh,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub url: String,
    pub contender: Contender,
    pub work: Work,
}

/// What one worker measured. Each kind of work fills in its own part.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    /// The calls that each task finished in time.
    pub cycles: Vec<u64>,
    /// From a call to the start of its body, in nanoseconds, where that was recorded.
    pub waits: Vec<u64>,
    /// When each body began and ended, in nanoseconds since 1970, where that was recorded.
    pub bodies: Vec<(u64, u64)>,
    pub elapsed: Duration,
    pub baseline: Duration,
    pub cpu: Duration,
    pub bytes: u64,
    pub lost: usize,
    pub failed: usize,
    pub statements: i64,
    pub connections: i64,
    /// The time of one use of each feature, unless the store lacks it.
    pub features: Vec<(String, Option<Duration>)>,
}
