//! Following who leads a key.

use super::LockClient;
use crate::contract::{Bookmark, Observe};
use crate::engine::Moment;
use crate::error::{ErrorKind, LockError};
use crate::info::{Holder, HolderInfo};
use crate::key::Key;

/// Follows the leadership of a key. [`LockClient::observe`] makes one.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let client = lock_runtime::LockClient::connect("memory://").await?;
/// let mut leaders = client.observe("scheduler");
/// match leaders.next().await? {
///     Some(leader) => println!("send jobs to {}", leader.value()),
///     None => println!("nobody leads"),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "an observer reads nothing until `next` is awaited"]
pub struct Observer {
    client: LockClient,
    key: Result<Key, LockError>,
    /// The term that `next` last gave, or `Some(None)` if that was a vacancy.
    reported: Option<Option<u64>>,
    latest_term: u64,
    /// From the last answer. It spares the store a search of the key's queue.
    oldest: Option<Bookmark>,
}

/// The leader of a key, as an [`Observer`] saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    value: String,
    term: u64,
    holder: Holder,
}

impl LockClient {
    /// Follows who [leads](Self::leader) `key`, without being a candidate.
    pub fn observe(&self, key: impl AsRef<str>) -> Observer {
        Observer {
            client: self.clone(),
            key: Key::new(key.as_ref()),
            reported: None,
            latest_term: 0,
            oldest: None,
        }
    }
}

impl Observer {
    /// The first call gives the present leader, or `None` for a vacancy. Each later call waits for a
    /// change, and gives it within a second.
    ///
    /// It may skip a leader that came and went, and it never goes back to an older term. While the
    /// store is down it waits. Any holder of the plain lock on the key counts as its leader.
    ///
    /// If the tokens start again, as on a ZooKeeper or etcd cluster that is made anew, the new leaders
    /// look like old ones, and so like a vacancy. Make a new observer then.
    ///
    /// # Errors
    ///
    /// `Closed`, `InvalidKey`, or `Config` for a missing right. It is `Unavailable` only on a client
    /// with [`unavailable_after`](crate::ClientBuilder::unavailable_after), and may then be called again.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the next call gives what this one would have.
    pub async fn next(&mut self) -> Result<Option<Leader>, LockError> {
        let (engine, key) = (self.client.0.engine.clone(), self.key.clone()?);
        let mut failing_since: Option<Moment> = None;
        let mut due = engine.clock.now();
        loop {
            let asked = due.max(engine.clock.now());
            let request = Observe {
                key: key.clone(),
                oldest: self.oldest.clone(),
            };
            match engine.observe(request, due).await {
                Ok(observed) => {
                    self.oldest = observed.oldest;
                    let leader = observed.leader.and_then(Leader::of);
                    // A replica that has been promoted can have the lock of a leader that is gone.
                    let leader = leader.filter(|leader| leader.term >= self.latest_term);
                    let term = leader.as_ref().map(|leader| leader.term);
                    if self.reported.replace(term) != Some(term) {
                        self.latest_term = term.unwrap_or(self.latest_term);
                        return Ok(leader);
                    }
                    failing_since = None;
                }
                Err(error) => {
                    let since = *failing_since.get_or_insert(asked);
                    let limit = engine.settings.unavailable_after;
                    let is_too_long =
                        limit.is_some_and(|limit| engine.clock.now() >= since + limit);
                    if error.kind() != ErrorKind::Unavailable || is_too_long {
                        return Err(error.with_key(&key));
                    }
                }
            }
            due = engine.round_after(asked);
        }
    }
}

impl Leader {
    fn of(holder: HolderInfo) -> Option<Self> {
        Some(Self {
            value: holder.value.as_deref().unwrap_or_default().to_owned(),
            term: holder.token?,
            holder: holder.process?,
        })
    }

    /// The [value](crate::Campaign::value) that it campaigned with. It is empty if it gave none.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Its term: the fencing token of its lock. A later leader's is higher.
    pub fn fencing_token(&self) -> u64 {
        self.term
    }

    /// Its process.
    pub fn holder(&self) -> &Holder {
        &self.holder
    }
}
