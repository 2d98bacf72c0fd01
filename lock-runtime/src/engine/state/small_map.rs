//! An ordered map that allocates nothing for one entry. Most keys have one owner and one waiter,
//! and a few have 100,000.

use std::collections::BTreeMap;
use std::mem;

#[derive(Default)]
pub(super) enum SmallMap<K, V> {
    #[default]
    Empty,
    One(K, V),
    /// Never empty.
    #[expect(clippy::box_collection, reason = "it halves the size of a set")]
    Many(Box<BTreeMap<K, V>>),
}

pub(super) type SmallSet<K> = SmallMap<K, ()>;

impl<K: Ord + Copy, V> SmallMap<K, V> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    pub(super) fn get(&self, key: K) -> Option<&V> {
        match self {
            Self::One(only, value) if *only == key => Some(value),
            Self::Many(map) => map.get(&key),
            _ => None,
        }
    }

    pub(super) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        match self {
            Self::One(only, value) if *only == key => Some(value),
            Self::Many(map) => map.get_mut(&key),
            _ => None,
        }
    }

    /// The smallest key.
    pub(super) fn first(&self) -> Option<K> {
        match self {
            Self::Empty => None,
            Self::One(only, _) => Some(*only),
            Self::Many(map) => map.first_key_value().map(|(key, _)| *key),
        }
    }

    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (K, &V)> {
        let (one, many) = match self {
            Self::Empty => (None, None),
            Self::One(key, value) => (Some((key, value)), None),
            Self::Many(map) => (None, Some(map.iter())),
        };
        let entries = one.into_iter().chain(many.into_iter().flatten());
        entries.map(|(key, value)| (*key, value))
    }

    pub(super) fn keys(&self) -> impl DoubleEndedIterator<Item = K> {
        self.iter().map(|(key, _)| key)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        if let Self::Many(map) = self {
            map.insert(key, value);
            return;
        }
        *self = match mem::replace(self, Self::Empty) {
            Self::One(other, theirs) if other != key => {
                let mut map = Box::new(BTreeMap::new());
                map.extend([(other, theirs), (key, value)]);
                Self::Many(map)
            }
            _ => Self::One(key, value),
        };
    }

    pub(super) fn remove(&mut self, key: K) -> Option<V> {
        match self {
            Self::One(only, _) if *only == key => match mem::replace(self, Self::Empty) {
                Self::One(_, value) => Some(value),
                _ => None,
            },
            Self::Many(map) => {
                let value = map.remove(&key);
                if map.is_empty() {
                    *self = Self::Empty;
                }
                value
            }
            _ => None,
        }
    }
}

impl<K: Ord + Copy> SmallSet<K> {
    pub(super) fn add(&mut self, key: K) {
        self.insert(key, ());
    }

    pub(super) fn contains(&self, key: K) -> bool {
        self.get(key).is_some()
    }
}
