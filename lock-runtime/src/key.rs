//! What counts as a key.

use std::borrow::Borrow;
use std::ops::Deref;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::error::{ErrorKind, LockError};

/// The most bytes that a key may have.
pub(crate) const MAX_KEY_BYTES: usize = 1024;

/// How much of an invalid key its error keeps. The whole of it may be as large as a request's body.
const CHARS_IN_ERROR: usize = 128;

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
        match text.len() {
            1..=MAX_KEY_BYTES => Ok(Self(text.into())),
            0 => Err(invalid("the key is empty", text)),
            bytes => Err(invalid(&format!("the key has {bytes} bytes"), text)),
        }
    }

    /// Fails if no key can start with `prefix`.
    pub(crate) fn check_prefix(prefix: &str) -> Result<(), LockError> {
        match prefix.len() {
            0..=MAX_KEY_BYTES => Ok(()),
            bytes => Err(invalid(&format!("the prefix has {bytes} bytes"), prefix)),
        }
    }
}

fn invalid(problem: &str, text: &str) -> LockError {
    let message = format!("{problem}; a key has 1 to {MAX_KEY_BYTES} bytes");
    let start: String = text.chars().take(CHARS_IN_ERROR).collect();
    LockError::new(ErrorKind::InvalidKey, message).with_key(start)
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
