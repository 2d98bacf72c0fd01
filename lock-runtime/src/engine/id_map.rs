//! A map for ids that the engine numbers itself, and giving back a map's memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

/// Keeps each run of consecutive ids together in memory. With many locks held, most of a renewal's
/// cost is cache misses, and a batch visits its ids in order.
pub(super) type IdMap<K, V> = HashMap<K, V, BuildHasherDefault<IdHasher>>;

#[derive(Default)]
pub(super) struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.0 = self.0.rotate_left(8) ^ u64::from(*byte);
        }
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = id;
    }

    /// The map chooses a bucket by the low bits, so these rise with the id within a run. It compares the
    /// top seven bits before the key, so those differ between neighbours.
    fn finish(&self) -> u64 {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        const RUN: u64 = 32;
        let run = (self.0 / RUN).wrapping_mul(GOLDEN_RATIO) >> 32;
        (self.0 << 57) | (run * RUN + self.0 % RUN)
    }
}

/// A collection may keep this much room, however empty it is.
pub(super) const SPARE_CAPACITY: usize = 2048;

pub(super) fn is_oversized(len: usize, capacity: usize) -> bool {
    capacity > SPARE_CAPACITY.max(len * 8)
}

/// Gives back the memory that a burst took.
pub(super) fn trim<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) {
    if is_oversized(map.len(), map.capacity()) {
        map.shrink_to(map.len() * 2);
    }
}
