//! What counts as a key.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::error::{ErrorKind, LockError};

/// The most bytes that a key may have.
pub(crate) const MAX_KEY_BYTES: usize = 1024;

/// How the key of a ping begins. No such key is used twice, so a store must keep nothing for it.
pub(crate) const PING_PREFIX: &str = "lock-runtime.ping.";

/// A user's key of a valid length, without the prefix.
///
/// A key of up to 23 bytes is kept inline. So copying it into a renewal touches no other memory, which
/// with many locks held would seldom be in the cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key(SmolStr);

impl Key {
    pub(crate) fn new(text: &str) -> Result<Self, LockError> {
        let problem = match text.len() {
            1..=MAX_KEY_BYTES => return Ok(Self(text.into())),
            0 => "the key is empty".to_owned(),
            bytes => format!("the key has {bytes} bytes"),
        };
        let message = format!("{problem}; a key has 1 to {MAX_KEY_BYTES} bytes");
        Err(LockError::new(ErrorKind::InvalidKey, message).with_key(text))
    }
}

impl Deref for Key {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&Key> for Arc<str> {
    fn from(key: &Key) -> Self {
        key.0.clone().into()
    }
}
