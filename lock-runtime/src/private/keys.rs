//! Builds a call's keys from the text and values of its templates.

use std::fmt::{self, Arguments, Write};

use smallvec::SmallVec;

use crate::call::Keys;
use crate::key::Key;
use crate::{ErrorKind, LockError};

const USUAL_KEY_BYTES: usize = 64;

/// The keys of one call, or why they are invalid.
pub struct BuiltKeys(pub(super) Result<Keys, LockError>);

/// The key of a single template that has no spread.
pub fn one_key(key: Arguments<'_>) -> BuiltKeys {
    BuiltKeys(text_of(|text| text.write_fmt(key)).and_then(|text| Keys::one(&text)))
}

/// The keys of several templates, or of a spread, in the order in which they are written.
pub struct KeyList(Result<SmallVec<[Key; 1]>, LockError>);

impl Default for KeyList {
    fn default() -> Self {
        Self(Ok(SmallVec::new()))
    }
}

impl KeyList {
    /// Adds the key of a template that has no spread.
    pub fn push(&mut self, key: Arguments<'_>) {
        self.add(|text| text.write_fmt(key));
    }

    /// Adds a key for each item. It takes no more items once the list is sure to be refused.
    pub fn spread<I: Iterator>(
        &mut self,
        before: Arguments<'_>,
        mut items: I,
        write_item: impl Fn(I::Item, &mut dyn Write) -> fmt::Result,
        after: Arguments<'_>,
    ) {
        let text = |part| text_of(|text| text.write_fmt(part));
        let (before, after) = match (text(before), text(after)) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(error), _) | (_, Err(error)) => return self.0 = Err(error),
        };
        while self.0.as_ref().is_ok_and(|keys| keys.len() <= Keys::MAX)
            && let Some(item) = items.next()
        {
            self.add(|text| {
                text.write_str(&before)?;
                write_item(item, text)?;
                text.write_str(&after)
            });
        }
    }

    /// Checks the list as a whole.
    pub fn finish(self) -> BuiltKeys {
        BuiltKeys(self.0.and_then(|keys| {
            if keys.is_empty() {
                let message = "there is no key, since the spread has no items; to run the body \
                               with no lock then, add a condition such as `when = !items.is_empty()`";
                return Err(LockError::new(ErrorKind::InvalidKey, message));
            }
            Keys::sort(keys)
        }))
    }

    fn add(&mut self, write: impl FnOnce(&mut String) -> fmt::Result) {
        if let Ok(keys) = &mut self.0 {
            match text_of(write).and_then(|text| Key::new(&text)) {
                Ok(key) => keys.push(key),
                Err(error) => self.0 = Err(error),
            }
        }
    }
}

/// Unlike `format!`, this doesn't panic if a `Display` fails.
fn text_of(write: impl FnOnce(&mut String) -> fmt::Result) -> Result<String, LockError> {
    let mut text = String::with_capacity(USUAL_KEY_BYTES);
    let message = "the `Display` of a value in the key returned an error";
    write(&mut text).map_err(|_| LockError::new(ErrorKind::InvalidKey, message))?;
    Ok(text)
}
