//! The places that this client may have in the queues, and when each needs a heartbeat.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::pace::Pace;
use super::plan::RoundTrip;
use super::statements::{PLACE_LEASE, QueueCheck, RowId};
use crate::contract::{Acquire, Owner};
use crate::key::Key;

/// The longest time between a waiter's polls, and the time between its heartbeats.
pub(crate) const POLL: Duration = Duration::from_millis(850);
/// A poll that comes this much before a heartbeat is due carries it already. Other polls only read.
const EARLY: Duration = Duration::from_millis(100);
/// A mark outlasts the places by as long as the client has waited, up to this. So a long waiter
/// seldom writes the lease's row, and a short one does not slow the key's next takes for long.
const MOST_MARKED_AHEAD: Duration = Duration::from_secs(8);

/// For this long after we have left a queue, the mark that we kept on the lease's row is still there.
const STILL_MARKED: Duration = Duration::from_millis(500);

/// With 3,000 places in one queue, we extend them a third as often, and for three times as long. That
/// factor is the *stretch*. Without it, a queue of ten times the length would take ten times as long
/// to drain, with ten times the writes in each heartbeat.
const PLACES_PER_STRETCH: usize = 1000;
/// A client with more places than this in a queue is seldom far from its front. To measure that
/// distance, it would only count its own places at each hand-off.
const MOST_PACED_PLACES: usize = 64;

#[derive(Default)]
pub(super) struct Places {
    queues: HashMap<Key, QueuePlaces>,
    /// The last queue that we left after we had stood behind other waiters in it, and when.
    crowded: Option<(Key, Instant)>,
}

/// Our places in one queue. Each time is that of a write that the database confirmed.
struct QueuePlaces {
    /// What the last heartbeat multiplied the times by.
    stretch: u32,
    /// When all of them were last extended.
    kept: Option<Instant>,
    owners: BTreeMap<Owner, OwnPlace>,
    since: Instant,
    pace: Pace,
}

struct OwnPlace {
    id: RowId,
    /// The database has confirmed it, and it has not been found missing since.
    is_written: bool,
}

impl QueuePlaces {
    fn until_heartbeat(&self) -> Duration {
        let left = |kept: Instant| (POLL * self.stretch).saturating_sub(kept.elapsed());
        self.kept.map_or(Duration::ZERO, left)
    }

    fn is_due(&self) -> bool {
        self.until_heartbeat() <= EARLY
    }
}

impl Places {
    pub(super) fn first_trip(&self, request: &Acquire) -> RoundTrip {
        let Acquire { key, owner, .. } = request;
        let is_crowded =
            |(last, left): &(Key, Instant)| last == key && left.elapsed() < STILL_MARKED;
        let places = self.queues.get(key);
        match places.and_then(|places| Some((places.is_due(), places.owners.get(owner)?))) {
            None if request.queue && self.crowded.as_ref().is_some_and(is_crowded) => {
                RoundTrip::Rejoin
            }
            None => RoundTrip::Take(QueueCheck::Needed),
            Some((_, place)) if !place.is_written => RoundTrip::Join,
            Some((true, _)) => RoundTrip::Heartbeat,
            Some((false, _)) => RoundTrip::Read,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    pub(super) fn has_any(&self, key: &Key) -> bool {
        self.queues.contains_key(key)
    }

    /// Whether this owner's polls should count the clients ahead of it.
    pub(super) fn needs_distance(&self, key: &Key, owner: Owner) -> bool {
        let has_few = |places: &QueuePlaces| places.owners.len() <= MOST_PACED_PLACES;
        self.is_oldest(key, owner) && self.queues.get(key).is_some_and(has_few)
    }

    /// Whether this is the owner with which the engine polls.
    fn is_oldest(&self, key: &Key, owner: Owner) -> bool {
        let oldest = self
            .queues
            .get(key)
            .and_then(|places| places.owners.keys().next());
        oldest == Some(&owner)
    }

    pub(super) fn has(&self, key: &Key, owner: Owner) -> bool {
        let places = self.queues.get(key);
        places.is_some_and(|places| places.owners.contains_key(&owner))
    }

    /// Notes a place before it is asked for, as the reply may be lost.
    pub(super) fn add(&mut self, key: &Key, owner: Owner, id: &RowId) {
        let places = self.queues.entry(key.clone()).or_insert(QueuePlaces {
            stretch: 1,
            kept: None,
            owners: BTreeMap::new(),
            since: Instant::now(),
            pace: Pace::new(),
        });
        places.owners.entry(owner).or_insert_with(|| OwnPlace {
            id: id.clone(),
            is_written: false,
        });
    }

    /// How long a place that is written between two heartbeats must last.
    pub(super) fn lease(&self, key: &Key) -> Duration {
        PLACE_LEASE * self.queues.get(key).map_or(1, |places| places.stretch)
    }

    /// How much longer than the places a mark on the lease's row is to last.
    pub(super) fn marked_ahead(&self, key: &Key) -> Duration {
        let waited = self.queues.get(key).map(|places| places.since.elapsed());
        waited.unwrap_or_default().clamp(POLL, MOST_MARKED_AHEAD)
    }

    /// How soon the next poll must come, to keep the places.
    pub(super) fn next_poll(&self, key: &Key) -> Duration {
        let places = self.queues.get(key);
        places.map_or(POLL, |places| places.until_heartbeat().min(POLL))
    }

    /// The pace of the queue's polls, if this is the owner that makes them.
    pub(super) fn pace(&mut self, key: &Key, owner: Owner) -> Option<&mut Pace> {
        let is_oldest = self.is_oldest(key, owner);
        let places = self.queues.get_mut(key).filter(|_| is_oldest)?;
        Some(&mut places.pace)
    }

    /// All our places in a queue and their next stretch, if their shared heartbeat is due.
    pub(super) fn due_for_heartbeat(
        &self,
        key: &Key,
    ) -> Option<(impl Iterator<Item = &RowId>, u32)> {
        let places = self.queues.get(key).filter(|places| places.is_due())?;
        // The stretch doubles at most. A place that is being written just now, with the old stretch,
        // must last until the next heartbeat.
        let stretch = places.owners.len().div_ceil(PLACES_PER_STRETCH) as u32;
        let ids = places.owners.values().map(|place| &place.id);
        Some((ids, stretch.min(2 * places.stretch)))
    }

    /// Notes that a request has written the owner's place.
    pub(super) fn note_written(&mut self, key: &Key, owner: Owner) {
        let places = self.queues.get_mut(key);
        if let Some(place) = places.and_then(|places| places.owners.get_mut(&owner)) {
            place.is_written = true;
        }
    }

    /// Notes that the places of these owners are gone, so that their next requests make new ones.
    pub(super) fn note_missing(&mut self, owners: &BTreeSet<Owner>) {
        for (owner, place) in self
            .queues
            .values_mut()
            .flat_map(|places| &mut places.owners)
        {
            place.is_written &= !owners.contains(owner);
        }
    }

    /// Notes that a request sent at `sent` has extended all our places in the queue.
    pub(super) fn note_heartbeat(&mut self, key: &Key, sent: Instant, stretch: u32) {
        if let Some(places) = self.queues.get_mut(key) {
            (places.kept, places.stretch) = (Some(sent), stretch);
        }
    }

    /// Stops extending the owner's place, and says whether it had one.
    pub(super) fn remove(&mut self, key: &Key, owner: Owner) -> bool {
        let Some(places) = self.queues.get_mut(key) else {
            return false;
        };
        let removed = places.owners.remove(&owner).is_some();
        if places.owners.is_empty() {
            self.crowded = places
                .pace
                .has_stood_back
                .then(|| (key.clone(), Instant::now()));
            self.queues.remove(key);
        }
        removed
    }
}
