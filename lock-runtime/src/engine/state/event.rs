//! What goes into a key's state machine, and what comes out.

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use crate::contract::{Acquire, Owner, Release, Renew, Request, StoreError};
use crate::engine::clock::Moment;
use crate::engine::hold::Hold;
use crate::engine::terms::Terms;
use crate::engine::wait::{Refusal, Wait};
use crate::error::LockError;
use crate::report::Trouble;

/// Someone who waits for a reply: to a request for a key, a release or a refresh. Ids rise, so they
/// also give the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::engine) struct CallerId(pub NonZeroU64);

/// Where a key's state is kept. The id is used again once that state has gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyId(pub u32);

/// Something that has happened to one key.
pub(super) enum Event<'a> {
    /// A call wants the key.
    Arrived(CallerId, Arc<Terms>, Wait),
    /// A call has dropped its future. It may have been admitted or refused a moment before.
    Withdrew(CallerId),
    /// A call has the last key of its list, of which this owner holds one.
    ListCompleted(Owner),
    /// A holder wants a renewal now.
    Refreshed(Owner, RefreshKind, CallerId),
    /// A holder is done. If a caller is given, it waits for the store's answer.
    Released(&'a Hold, HoldUse, Option<CallerId>),

    WaiterTimerFired(CallerId),
    OwnerTimerFired(Owner),
    /// For all of `unavailable_after`, the first waiter has had no answer, or only failures.
    OutageTimerFired,
    PlaceTimerFired,
    HeatTimerFired,

    /// The store says that it is worth asking about this owner now.
    Woken(Owner),
    AcquireAnswered(Answer<'a, Acquire>),
    RenewalAnswered(Answer<'a, Renew>),
    ReleaseAnswered(Answer<'a, Release>),

    /// This client is about to ask the store for a forced release.
    ForceBegan,
    ForceEnded,
    /// A shutdown has begun.
    Closing,
    /// The holders' time to finish before a shutdown is up.
    GraceEnded,
    /// The client has gone, and has no owners left.
    Finished,
}

/// How a request to the store ended.
pub(in crate::engine) struct Answer<'a, R: Request> {
    pub request: &'a R,
    /// The request did not reach the store before this moment.
    pub sent: Moment,
    pub outcome: Result<R::Answer, StoreError>,
}

/// What a holder asks for with a refresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RefreshKind {
    Renew,
    /// It also makes an exclusive holder a shared one. If the store does not confirm that, each later
    /// renewal asks for it again.
    Downgrade,
}

/// Whether a body ran under the hold that is being released. If none did, `min_hold` does not apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HoldUse {
    Used,
    /// A body was dropped in the middle of an await, so the key passes on no sooner than `until`.
    CutOff {
        until: Moment,
    },
    Unused,
}

/// Something that callers or operators must be told.
pub(in crate::engine) enum Effect {
    /// A waiter holds its key now, or never will.
    Decide(CallerId, Result<Arc<Hold>, Refusal>),
    /// A release or a refresh has ended.
    Confirm(CallerId, Result<(), LockError>),
    /// A hold is over.
    Announce(Arc<Hold>),
    Report(Trouble, Arc<Hold>, Cow<'static, str>),
    /// The store has begun to fail every request.
    Outage(StoreError),
    /// The store is back, after an outage of this length.
    Recovery(Duration),
}
