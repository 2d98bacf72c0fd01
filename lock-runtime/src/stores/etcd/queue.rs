//! What a client knows of each queue that it is in, which saves etcd from reading all of it.
//!
//! etcd orders keys by name, so to find the oldest or newest entries it reads the whole queue. But
//! entries join only at the back. So once a read has shown a waiter all that is ahead of it, nothing
//! else can ever be, and those entries can be looked up by name. And while any older entry is known,
//! such as an earlier waiter of the same client, the waiter need not know the rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use etcd_client::{GetResponse, KeyValue};
use parking_lot::Mutex;

use super::connection::Read;
use super::layout;
use crate::stores::queue::Position;

/// One entry. The position alone would not do, since a cluster that has lost its data gives
/// positions out again. Nor would the name, since another client may use one twice.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    pub position: Position,
    /// Its etcd key.
    pub name: Arc<[u8]>,
}

/// The queues in which the client has entries.
#[derive(Default)]
pub(super) struct Queues(Mutex<HashMap<Arc<str>, Weak<Queue>>>);

pub(super) struct Queue {
    /// What the etcd keys of all its entries start with.
    pub prefix: Arc<str>,
    /// Some may have gone since. An entry is removed only when it is certain to be gone.
    known: Mutex<BTreeMap<EntryId, Coverage>>,
    queues: Arc<Queues>,
}

/// How many of the entries ahead of one are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    Part,
    All,
}

impl EntryId {
    pub(super) fn of(entry: &KeyValue) -> Self {
        Self {
            position: layout::position(entry),
            name: entry.key().into(),
        }
    }

    pub(super) fn read(&self) -> Read {
        (self.name.to_vec(), None)
    }

    /// This entry, if it is the first that a read has found.
    pub(super) fn find_in<'a>(&self, read: &'a GetResponse) -> Option<&'a KeyValue> {
        let first = read.kvs().first();
        first.filter(|entry| entry.key() == &*self.name && layout::position(entry) == self.position)
    }
}

impl Queues {
    pub(super) fn get(self: &Arc<Self>, prefix: &str) -> Arc<Queue> {
        let mut queues = self.0.lock();
        if let Some(queue) = queues.get(prefix).and_then(Weak::upgrade) {
            return queue;
        }
        let queue = Arc::new(Queue {
            prefix: prefix.into(),
            known: Mutex::default(),
            queues: self.clone(),
        });
        queues.insert(queue.prefix.clone(), Arc::downgrade(&queue));
        queue
    }
}

impl Queue {
    /// How many entries the client has in it, or is making.
    pub(super) fn own_entries(self: &Arc<Self>) -> usize {
        Arc::strong_count(self)
    }

    pub(super) fn note(&self, entry: EntryId) {
        self.known.lock().entry(entry).or_insert(Coverage::Part);
    }

    /// Notes the front of the queue, as one read showed it, the oldest first.
    pub(super) fn note_front(&self, front: impl Iterator<Item = EntryId>) {
        let front: Vec<_> = front.collect();
        let mut known = self.known.lock();
        if let Some(last) = front.last() {
            // Whatever is older than the last of them, and not among them, has gone.
            while let Some(first) = known.first_entry()
                && first.key().position < last.position
            {
                first.remove();
            }
        }
        known.extend(front.into_iter().map(|entry| (entry, Coverage::All)));
    }

    pub(super) fn note_gone(&self, entry: &EntryId) {
        self.known.lock().remove(entry);
    }

    /// Up to `most` entries that may be ahead of `own`, the nearest first, and whether that is all.
    pub(super) fn ahead_of(&self, own: &EntryId, most: usize) -> (Vec<EntryId>, Coverage) {
        let known = self.known.lock();
        let mut older = known.range(..own).rev().map(|(entry, _)| entry.clone());
        let nearest = older.by_ref().take(most).collect();
        let coverage = known.get(own).filter(|_| older.next().is_none());
        (nearest, coverage.copied().unwrap_or(Coverage::Part))
    }

    /// The position of the client's last waiter.
    pub(super) fn newest(&self) -> Option<Position> {
        Some(self.known.lock().last_key_value()?.0.position)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut queues = self.queues.0.lock();
        if queues.get(&self.prefix).map(Weak::strong_count) == Some(0) {
            queues.remove(&self.prefix);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(position: i64) -> EntryId {
        EntryId {
            position: Position(position),
            name: position.to_string().as_bytes().into(),
        }
    }

    #[test]
    fn only_a_read_of_the_front_shows_all_that_is_ahead() {
        let queue = Arc::<Queues>::default().get("order/");
        let ahead_of = |own, most| {
            let (older, coverage) = queue.ahead_of(&entry(own), most);
            let positions = older.iter().map(|entry| entry.position.0);
            (positions.collect::<Vec<_>>(), coverage)
        };
        // Our own waiters get their answers in any order.
        for position in [9, 2, 7] {
            queue.note(entry(position));
        }
        assert_eq!(ahead_of(2, 8), (vec![], Coverage::Part));
        assert_eq!(ahead_of(9, 8), (vec![7, 2], Coverage::Part));

        queue.note_front([3, 5, 7].into_iter().map(entry));
        assert_eq!(ahead_of(7, 8), (vec![5, 3], Coverage::All));
        assert_eq!(ahead_of(7, 1), (vec![5], Coverage::Part));
        assert_eq!(ahead_of(9, 8), (vec![7, 5, 3], Coverage::Part));

        let reissued = EntryId {
            name: b"after a loss of data"[..].into(),
            ..entry(3)
        };
        assert_eq!(queue.ahead_of(&reissued, 8).1, Coverage::Part);
    }
}
