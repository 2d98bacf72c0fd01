//! The store for servers on which a lock is a queue: ZooKeeper and etcd.
//!
//! Each owner makes one entry in the key's queue, and holds the lock once it fits beside all the older
//! ones. `front` finds out when that is, in every mode. A [`Backend`] and its [`Entry`] make the requests
//! to one kind of server. [`QueueStore`] decides which to make, and keeps track of the places.

mod backend;
pub(super) mod format;
mod front;
mod heartbeat;
mod history;
mod listing;
mod place;
mod renewal;
mod store;

pub(super) use self::backend::{
    Backend, Entered, Entry, Found, Head, IfTaken, Keys, Leaver, Listed, Older, Position, Present,
    Renewal, Seen, Snapshot, Until, gone, holding,
};
pub(super) use self::store::{ABILITIES, QueueStore};
#[cfg(feature = "etcd")]
pub(super) use self::{backend::tail_length, history::History};

/// The most locks in one page of a listing.
pub(super) const PAGE: usize = 256;
