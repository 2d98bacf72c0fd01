//! The states of the keys that are in use, by id and by name.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;

use super::event::KeyId;
use super::key_state::KeyState;
use crate::engine::id_map::is_oversized;
use crate::key::Key;

/// A state never moves, since timers and owners name it by its index. A new one takes the lowest free
/// index, so after a burst the end of the table empties, and its memory can be given back. A key that
/// was taken during the burst keeps the slots before its own for as long as it is in use.
#[derive(Default)]
pub(super) struct KeyTable {
    states: Vec<Option<KeyState>>,
    free: BTreeSet<KeyId>,
    ids: HashMap<Key, KeyId>,
}

const IN_USE: &str = "the key is in use";

impl KeyTable {
    pub(super) fn iter(&self) -> impl Iterator<Item = &KeyState> {
        self.states.iter().flatten()
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn find(&self, key: &Key) -> Option<KeyId> {
        self.ids.get(key).copied()
    }

    /// The id of a key's state, which is made if there is none.
    pub(super) fn open(&mut self, key: &Key) -> KeyId {
        self.find(key).unwrap_or_else(|| {
            let id = self.free.pop_first().unwrap_or_else(|| {
                let index = self.states.len().try_into();
                self.states.push(None);
                KeyId(index.expect("memory ends before the ids do"))
            });
            self.states[id.0 as usize] = Some(KeyState::new(id, key.clone()));
            self.ids.insert(key.clone(), id);
            id
        })
    }

    pub(super) fn remove(&mut self, id: KeyId) {
        let state = self.states[id.0 as usize].take();
        self.ids.remove(&state.expect(IN_USE).key);
        self.free.insert(id);
        while self.states.pop_if(|last| last.is_none()).is_some() {
            self.free.pop_last();
        }
    }

    /// Whether a burst of keys has left memory that [`trim`](Self::trim) can give back.
    pub(super) fn is_oversized(&self) -> bool {
        is_oversized(self.states.len(), self.states.capacity())
            || is_oversized(self.ids.len(), self.ids.capacity())
    }

    pub(super) fn trim(&mut self) {
        if self.is_oversized() {
            self.states.shrink_to(self.states.len() * 2);
            self.ids.shrink_to(self.ids.len() * 2);
        }
    }
}

impl Index<KeyId> for KeyTable {
    type Output = KeyState;

    fn index(&self, id: KeyId) -> &KeyState {
        self.states[id.0 as usize].as_ref().expect(IN_USE)
    }
}

impl IndexMut<KeyId> for KeyTable {
    fn index_mut(&mut self, id: KeyId) -> &mut KeyState {
        self.states[id.0 as usize].as_mut().expect(IN_USE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_of_a_burst_is_given_back_though_the_table_is_never_empty() {
        let mut table = KeyTable::default();
        let key = |number: u32| Key::new(&number.to_string()).unwrap();
        let burst: Vec<_> = (0..10_000).map(|number| table.open(&key(number))).collect();
        burst[1..9999].iter().for_each(|id| table.remove(*id));
        let late = table.open(&key(10_000));
        table.remove(burst[9999]);
        table.trim();
        assert!(table.states.capacity() + table.ids.capacity() < 100);
        assert_eq!(table.find(&key(10_000)), Some(late));
    }
}
