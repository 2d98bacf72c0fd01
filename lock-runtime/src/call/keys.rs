//! The keys that a call names.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::error::{ErrorKind, LockError};
use crate::key::Key;

/// The keys of one call: sorted, so that two calls can't deadlock, and without repeats.
#[derive(Clone, Debug)]
pub(crate) struct Keys {
    pub(super) sorted: SmallVec<[Key; 1]>,
    pub(super) written: WrittenOrder,
}

/// For each key as it was written, its index among the sorted keys: `["b", "a", "b"]` gives
/// `[1, 0, 1]`. Every held lock has one of these, so it is a thin pointer, and `None` for a single key.
#[derive(Clone, Debug, Default)]
pub(super) struct WrittenOrder(Option<Arc<Vec<usize>>>);

impl WrittenOrder {
    /// It is never empty.
    pub(super) fn indices(&self) -> &[usize] {
        self.0.as_ref().map_or(&[0], |indices| indices)
    }

    pub(super) fn first(&self) -> usize {
        self.indices()[0]
    }
}

impl Keys {
    pub(crate) const MAX: usize = 1024;

    pub(crate) fn one(key: &str) -> Result<Self, LockError> {
        let sorted = smallvec![Key::new(key)?];
        let written = WrittenOrder::default();
        Ok(Self { sorted, written })
    }

    pub(crate) fn list(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, LockError> {
        let keys = keys.into_iter().take(Self::MAX + 1);
        let keys = keys.map(|key| Key::new(key.as_ref()));
        Self::sort(keys.collect::<Result<_, _>>()?)
    }

    /// Takes the keys in the order in which they were written.
    pub(crate) fn sort(keys: SmallVec<[Key; 1]>) -> Result<Self, LockError> {
        if !(1..=Self::MAX).contains(&keys.len()) {
            let problem = if keys.is_empty() { "empty" } else { "too long" };
            let most = Self::MAX;
            let message = format!("the list of keys is {problem}; a list has 1 to {most} keys");
            return Err(LockError::new(ErrorKind::InvalidKey, message));
        }
        let mut sorted = keys.clone();
        sorted.sort_unstable();
        sorted.dedup();
        let index = |key| sorted.partition_point(|other| other < key);
        let indices = (keys.len() > 1).then(|| Arc::new(keys.iter().map(index).collect()));
        let written = WrittenOrder(indices);
        Ok(Self { sorted, written })
    }

    pub(crate) fn count(&self) -> usize {
        self.sorted.len()
    }

    pub(crate) fn first(&self) -> &Key {
        &self.sorted[self.written.first()]
    }
}
