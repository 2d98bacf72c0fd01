//! What the engine asks of a store, and what a store answers.

use std::sync::Arc;
use std::time::Duration;

use super::Owner;
use crate::info::Holder;
use crate::key::Key;
use crate::mode::Mode;

/// A request, tied to the type of its answer.
pub(crate) trait Request: Send + Sync + 'static {
    type Answer: Send;
}

/// Take the lock, or else wait in its queue.
///
/// The engine repeats this with the same owner after a wake-up, a poll interval or a failure. An
/// owner that already holds the lock gets [`Acquired::Granted`] again, with a full lease from now.
/// Others are admitted by [the rule](super::admission), so none passes a live owner that waits.
///
/// It also keeps alive the places of this client's other owners that wait for the key, because
/// they don't poll: see [`Store`](super::Store#waiters).
#[derive(Clone, Debug)]
pub(crate) struct Acquire {
    pub key: Key,
    pub owner: Owner,
    pub mode: Mode,
    /// A leader's value, which operators and observers must see with the grant. It is never empty,
    /// and comes only with the exclusive mode.
    pub value: Option<Arc<str>>,
    /// The lease to ask for. A store may round or clamp it.
    pub lease: Duration,
    /// How many consecutive tokens the engine could use. One will always do.
    pub tokens: u32,
    /// Take a place in the queue, or keep it. If `false`, a refusal leaves nothing behind, and no
    /// release follows it. Nor does another acquire of this owner's, so a store may undo what it had
    /// begun: if that undo arrives late, there is no later grant for it to remove.
    pub queue: bool,
    /// A store that can't serve every request at once goes by this.
    #[cfg_attr(not(feature = "_sql"), allow(dead_code))]
    pub priority: Priority,
}

/// How urgent an acquire is, and how much room its caller will need.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Priority {
    /// How many locks the caller holds already. While it waits, it also holds up everyone who waits
    /// for those.
    pub held: u32,
    /// How many keys of its list it must take after this one.
    pub to_come: u32,
}

impl Request for Acquire {
    type Answer = Acquired;
}

#[derive(Clone, Debug)]
pub(crate) enum Acquired {
    Granted(Grant),
    Taken(Taken),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grant {
    /// The first token. It is above every token that an earlier grant of the key covered, unless
    /// the two grants may hold the key together.
    pub token: u64,
    /// How many consecutive tokens the grant covers: at least one.
    pub tokens: u32,
    /// The lock is safe for this long, counted from when the engine sent the request.
    pub lease: Duration,
}

/// Someone else holds the lock, or is ahead in its queue.
#[derive(Clone, Debug)]
pub(crate) struct Taken {
    /// The holder, where the store learnt it at no extra cost.
    pub holder: Option<Holder>,
    /// The store will call [`Context::wake`](super::Context::wake) when the owner's turn comes.
    /// If not, the engine polls at the pace of the retry strategy.
    pub pushed: bool,
    /// Without wake-ups, a poll is unlikely to be of use before this. It gives way to `ask_within`, and
    /// to a retry strategy that the caller has chosen.
    pub ask_after: Duration,
    /// How soon the client's oldest waiter must ask again, to keep the client's places alive and
    /// to notice an expired lease or a lost wake-up.
    pub ask_within: Duration,
}

/// Extend the lease, if the owner still holds the lock under this token.
///
/// A store may simply set the expiry to `lease` from now. An owner never asks for a longer lease
/// than it did before, so a late request can't move the expiry before the holder's deadline.
#[derive(Clone, Debug)]
#[cfg_attr(not(any(feature = "redis", feature = "_sql")), allow(dead_code))]
pub(crate) struct Renew {
    pub key: Key,
    pub owner: Owner,
    /// As in the acquire, unless the holder has been downgraded since.
    pub mode: Mode,
    pub value: Option<Arc<str>>,
    /// The store may still have the owner as an exclusive holder. It must then make it a shared one,
    /// with the same token and nobody in between, and let the next waiters in.
    pub downgrade: bool,
    /// The first token of the grant.
    pub token: u64,
    /// Zero only asks whether the owner still holds the lock: see [`Abilities::check`](super::Abilities::check).
    pub lease: Duration,
    /// The owner's last renewal has gone unanswered for this long. A connection that has been
    /// silent all that time is not worth another try.
    pub unanswered_for: Option<Duration>,
}

impl Request for Renew {
    type Answer = Renewed;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewed {
    /// The lock is safe for this long, counted as in [`Grant::lease`].
    For(Duration),
    /// The same, though the downgrade that was asked for has failed. The next renewal repeats it.
    #[cfg_attr(not(any(feature = "_sql", feature = "_queue")), allow(dead_code))]
    StillExclusive(Duration),
    NotOwner,
}

/// Give up whatever the owner has: the lock, a reservation, a place in the queue, or nothing. Then
/// let the next waiter in.
#[derive(Clone, Debug)]
#[cfg_attr(not(any(feature = "redis", feature = "_sql")), allow(dead_code))]
pub(crate) struct Release {
    pub key: Key,
    pub owner: Owner,
    /// As in the owner's last request. If that was a downgrade, it may not have had its effect.
    pub mode: Mode,
    pub value: Option<Arc<str>>,
    /// Keep others out for this much longer (`min_hold`). A late renewal must not change that.
    pub keep: Option<Duration>,
}

impl Request for Release {
    type Answer = Released;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Released {
    /// The owner held the lock until now.
    Freed,
    NotOwner,
}
