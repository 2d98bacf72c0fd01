//! What the queue store needs from a kind of server.

use std::time::Duration;

use async_trait::async_trait;

use crate::contract::admission::{self, Load};
use crate::contract::{Acquire, Calls, Failure, Observe, StoreError};
use crate::info::{Holder, HolderInfo};
use crate::mode::Mode;

/// How many entries a tail has beyond those that keep its waiter out. So a short queue is read whole.
const SPARE_ENTRIES: usize = 9;

/// How many entries a lone waiter asks for, its own among them. If there are that many, they keep it
/// out, whatever is ahead of them. No number will do for a reader, which needs the whole queue.
pub(crate) fn tail_length(mode: Mode) -> Option<usize> {
    mode.limit().map(|limit| limit as usize + SPARE_ENTRIES)
}

/// One client's connection to a kind of server.
#[async_trait]
pub(crate) trait Backend: Send + Sync + 'static {
    type Entry: Entry;

    /// Connects if need be, and prepares the owner's entry. It stores nothing on the server.
    async fn prepare(&self, request: &Acquire) -> Result<Self::Entry, StoreError>;

    /// The front of a key's queue, as of now, unless the queue is empty.
    async fn head(&self, key: &str) -> Result<Option<Head>, StoreError>;

    /// As [`Admin::observe`](crate::contract::Admin::observe).
    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError>;

    /// One page of the keys that start with `prefix` and may be held, and the cursor of the next page.
    async fn keys(&self, prefix: &str, cursor: Option<&str>) -> Result<Keys, StoreError>;

    /// Deletes an entry that [`head`](Self::head) has named, if it is still there.
    async fn delete(&self, key: &str, name: &[u8]) -> Result<(), StoreError>;

    /// As [`Admin::diagnose`](crate::contract::Admin::diagnose).
    async fn diagnose(&self) -> Result<Vec<String>, StoreError>;
}

pub(crate) type Keys = (Vec<String>, Option<String>);

/// The front of a queue.
pub(crate) struct Head {
    /// The entries that hold the lock, by name. One in an unknown format has no description.
    pub holders: Vec<(Vec<u8>, Option<HolderInfo>)>,
    pub waiters: usize,
    /// The longest that any holder has left, if the server tells.
    pub lease_left: Option<Duration>,
}

/// One owner's entry in one key's queue, and the lease that it lives on.
///
/// Any call may fail or be dropped midway, and must then be safe to repeat. A call that finds the
/// entry or its lease gone fails with [`Failure::Void`].
#[async_trait]
pub(crate) trait Entry: Send + Sync + 'static {
    /// Creates the entry at the back of the queue, or finds the one that an earlier call created.
    async fn enter(&self, if_taken: IfTaken) -> Result<Entered, StoreError>;

    /// Its name as a listing has it, once it has entered.
    fn name(&self) -> Option<Vec<u8>>;

    /// Reads the queue. It may leave out the entries after the position `up_to`, and before the
    /// `last` few of the rest.
    ///
    /// The read may be stale, provided that with any entry it has every older one that still exists, or
    /// else says that it is a [tail](Snapshot::is_tail).
    async fn list(&self, up_to: Position, last: Option<usize>) -> Result<Snapshot, StoreError>;

    /// Looks for entries of this queue by name. The answer may be stale, provided that it misses none
    /// that still exists and is no later than this one.
    async fn look_up(&self, names: Vec<Vec<u8>>) -> Result<Found, StoreError>;

    /// Returns when what it waits for may have happened to `older`, also if that was before this
    /// call. It fails if the watch is lost. A holder names its own entry here, to learn of a forced
    /// release before its next renewal.
    async fn watch(&self, older: &Older, until: Until) -> Result<Seen, StoreError>;

    /// Has a majority of the servers confirm the entry, and gives the lease to grant. It gives
    /// `None` if too little of the lease is certain for now.
    async fn confirm(&self, own: Position) -> Result<Option<Duration>, StoreError>;

    /// Marks the data of this exclusive entry, which holds the lock, as that of a shared one.
    async fn downgrade(&self, own: Position) -> Result<(), StoreError>;

    /// Entries with the same id share a lease, and are renewed together.
    fn lease_id(&self) -> i64;

    /// Extends this entry's lease, as a majority confirms, and then looks for each of `entries`,
    /// which all live on it. `unanswered_for` is as in [`Renew`](crate::contract::Renew).
    async fn renew(
        &self,
        entries: &[&Self],
        unanswered_for: Option<Duration>,
    ) -> Result<Renewal, StoreError>;

    /// Removes the entry, also if it is unknown whether `enter` created it. For a holder, it says
    /// whether the entry was still there.
    async fn leave(&self, leaver: Leaver) -> Result<bool, StoreError>;

    /// Sees to it that the entry goes, however long that takes. Nothing renews its lease any more,
    /// which is enough if no other entry shares it.
    async fn abandon(&self) {}
}

/// The failure of a call that finds its own entry gone.
pub(crate) fn gone() -> StoreError {
    let message = "our entry in the lock's queue expired or was deleted";
    StoreError::new(Failure::Void, message)
}

/// When an entry was created, in the server's history of all changes. Later entries have higher
/// positions, so it also serves as the fencing token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub i64);

impl Position {
    /// The fencing token, if it fits 53 bits.
    pub(crate) fn token(self) -> Option<u64> {
        let token = u64::try_from(self.0).ok();
        token.filter(|token| (1..1 << 53).contains(token))
    }
}

/// What an owner does if the queue is not empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfTaken {
    Wait,
    /// It waits, and its client has other entries there. So the backend need not check if it is first.
    Follow,
    /// The backend may then save itself the creation of the entry.
    GiveUp,
}

/// The outcome of [`Entry::enter`].
pub(crate) enum Entered {
    /// Nothing is ahead of it. It has the lease to grant, if the request did the work of [`Entry::confirm`].
    First(Position, Option<Duration>),
    /// Others may be ahead of it. It has the queue's [tail](tail_length), if the request also read that.
    At(Position, Option<Snapshot>),
    /// The queue is not empty, so no entry was made. Only after [`IfTaken::GiveUp`].
    GaveUp { holder: Option<Holder> },
}

/// The outcome of [`Entry::look_up`].
pub(crate) struct Found {
    /// The entry with each name, if there is one.
    pub entries: Vec<Option<Present>>,
    /// The lease to grant if this entry was found, where a majority has confirmed the answer.
    pub confirmed: Option<Duration>,
}

/// An entry that a look-up has found.
#[derive(Clone, Copy)]
pub(crate) struct Present {
    pub position: Position,
    /// If not, it has the mode that it was made with.
    pub may_be_downgraded: bool,
}

impl Found {
    /// Whether the entry that was asked about last is at this position.
    pub(crate) fn ends_with(&self, own: Position) -> bool {
        matches!(self.entries.last(), Some(Some(last)) if last.position == own)
    }
}

/// An entry that an owner may have to wait for.
#[derive(Clone)]
pub(crate) struct Older {
    pub name: Vec<u8>,
    /// Its position, where a name alone could mean a later entry too.
    pub seen_at: Option<Position>,
}

/// The entries of a queue, with no gap between them.
pub(crate) struct Snapshot {
    /// The oldest first.
    pub entries: Vec<Listed>,
    /// Whether older entries may have been left out.
    pub is_tail: bool,
    /// No entry with a higher position is among them, whatever their names.
    pub as_of: Option<Position>,
    /// The process behind the oldest entry, if the read showed it.
    pub holder: Option<Holder>,
}

/// An entry in a listing.
#[derive(Clone)]
pub(crate) struct Listed {
    pub entry: Older,
    /// It is shared after a downgrade, and exclusive in an unknown format.
    pub mode: Mode,
}

/// The entries at the front of a listing that hold the lock.
pub(crate) fn holding(listing: &[Listed]) -> &[Listed] {
    &listing[..admission::admitted(Load::NONE, listing.iter().map(|listed| listed.mode))]
}

/// What a watch waits for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Until {
    Gone,
    GoneOrDowngraded,
}

/// How a watch has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Seen {
    /// The entry is certain to be gone.
    Gone,
    /// It is worth another look.
    Change,
}

/// The outcome of [`Entry::renew`].
pub(crate) struct Renewal {
    /// Counted as in [`Grant::lease`](crate::contract::Grant::lease).
    pub lease: Duration,
    /// The position of each entry that was asked about, or `None` if it is gone. One that was
    /// deleted and made again has a new position.
    pub found: Vec<Option<Position>>,
}

/// Who leaves a queue.
#[derive(Clone, Copy)]
pub(crate) enum Leaver {
    /// An owner that was never granted the lock.
    Waiter,
    /// With `keep`, the entry must stay for that long, whatever becomes of its own lease.
    #[cfg_attr(not(feature = "etcd"), expect(dead_code, reason = "etcd reads it"))]
    Holder {
        own: Position,
        keep: Option<Duration>,
    },
}

#[cfg(test)]
mod tests {
    use super::Position;

    #[test]
    fn a_token_fits_53_bits() {
        let token = |position| Position(position).token();
        let last_epoch = (1 << 21) - 1;
        assert_eq!(token(last_epoch << 32 | 0xffff_ffff), Some((1 << 53) - 1));
        assert_eq!(token((last_epoch + 1) << 32), None);
        assert_eq!(token(0), None);
        assert_eq!(token(-1), None);
    }
}
