//! The places that this client may have in the queues, and when each needs a heartbeat.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::plan::RoundTrip;
use super::statements::{PLACE_LEASE, QueueCheck, RowId};
use crate::contract::Owner;
use crate::key::Key;

/// The longest time between a waiter's polls.
pub(crate) const POLL: Duration = Duration::from_millis(500);
/// A poll extends our places if they were last extended this long ago. Other polls only read.
const HEARTBEAT: Duration = Duration::from_millis(400);

/// With 3,000 places in one queue, we extend them a third as often, and for three times as long. That
/// factor is the *stretch*. Without it, a queue of ten times the length would take ten times as long
/// to drain, with ten times the writes in each heartbeat.
const PLACES_PER_STRETCH: usize = 1000;

#[derive(Default)]
pub(super) struct Places(HashMap<Key, QueuePlaces>);

/// Our places in one queue. Each time is that of a write that the database confirmed.
struct QueuePlaces {
    /// What the last heartbeat multiplied the times by.
    stretch: u32,
    /// When all of them were last extended.
    kept: Option<Instant>,
    owners: BTreeMap<Owner, OwnPlace>,
}

struct OwnPlace {
    id: RowId,
    /// When it was last written in full, which also restores one that was swept.
    written: Option<Instant>,
}

impl QueuePlaces {
    fn is_due(&self) -> bool {
        is_older(self.kept, HEARTBEAT * self.stretch)
    }
}

impl Places {
    pub(super) fn first_trip(&self, key: &Key, owner: Owner) -> RoundTrip {
        let places = self.0.get(key);
        match places.and_then(|places| Some((places.is_due(), places.owners.get(&owner)?))) {
            None => RoundTrip::Take(QueueCheck::Needed),
            Some((is_due, place)) if is_due || is_older(place.written, HEARTBEAT) => {
                RoundTrip::Join
            }
            Some(_) => RoundTrip::Read,
        }
    }

    pub(super) fn has(&self, key: &Key, owner: Owner) -> bool {
        let places = self.0.get(key);
        places.is_some_and(|places| places.owners.contains_key(&owner))
    }

    /// Notes a place before it is asked for, as the reply may be lost.
    pub(super) fn add(&mut self, key: &Key, owner: Owner, id: &RowId) {
        let places = self.0.entry(key.clone()).or_insert(QueuePlaces {
            stretch: 1,
            kept: None,
            owners: BTreeMap::new(),
        });
        places.owners.entry(owner).or_insert_with(|| OwnPlace {
            id: id.clone(),
            written: None,
        });
    }

    /// How long a place that is written between two heartbeats must last.
    pub(super) fn lease(&self, key: &Key) -> Duration {
        PLACE_LEASE * self.0.get(key).map_or(1, |places| places.stretch)
    }

    /// All our places in a queue and their next stretch, if their shared heartbeat is due.
    pub(super) fn due_for_heartbeat(
        &self,
        key: &Key,
    ) -> Option<(impl Iterator<Item = &RowId>, u32)> {
        let places = self.0.get(key).filter(|places| places.is_due())?;
        // The stretch doubles at most. A place that is being written just now, with the old stretch,
        // must last until the next heartbeat.
        let stretch = places.owners.len().div_ceil(PLACES_PER_STRETCH) as u32;
        let ids = places.owners.values().map(|place| &place.id);
        Some((ids, stretch.min(2 * places.stretch)))
    }

    /// Notes that a request sent at `sent` has written the owner's place.
    pub(super) fn note_written(&mut self, key: &Key, owner: Owner, sent: Instant) {
        let places = self.0.get_mut(key);
        if let Some(place) = places.and_then(|places| places.owners.get_mut(&owner)) {
            place.written = Some(sent);
        }
    }

    /// Notes that a request sent at `sent` has extended all our places in the queue.
    pub(super) fn note_heartbeat(&mut self, key: &Key, sent: Instant, stretch: u32) {
        if let Some(places) = self.0.get_mut(key) {
            (places.kept, places.stretch) = (Some(sent), stretch);
        }
    }

    /// Stops extending the owner's place, and says whether it had one.
    pub(super) fn remove(&mut self, key: &Key, owner: Owner) -> bool {
        let Some(places) = self.0.get_mut(key) else {
            return false;
        };
        let removed = places.owners.remove(&owner).is_some();
        if places.owners.is_empty() {
            self.0.remove(key);
        }
        removed
    }
}

fn is_older(last: Option<Instant>, limit: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= limit)
}
