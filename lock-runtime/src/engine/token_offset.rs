//! `?token_offset=N`: the difference between the tokens that a store has and those that users see.

use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::StoreError;
use crate::info::LockInfo;

const MAX_TOKEN: u64 = (1 << 53) - 1;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TokenOffset(u64);

impl TokenOffset {
    pub(crate) fn of(url: &StoreUrl) -> Result<Self, UrlError> {
        let expected = "a whole number that fits 53 bits";
        match url.parsed("token_offset", expected)?.unwrap_or(0) {
            offset @ ..MAX_TOKEN => Ok(Self(offset)),
            _ => Err(UrlError::new(format!("`token_offset` must be {expected}"))),
        }
    }

    /// What users see of a store's token. Without an offset, the store answers for its range.
    pub(super) fn reported(self, stored: u64) -> Result<u64, StoreError> {
        match stored.saturating_add(self.0) {
            sum if sum <= MAX_TOKEN || self.0 == 0 => Ok(sum),
            _ => Err(StoreError::config(format!(
                "the store's token {stored} plus `token_offset` does not fit 53 bits: lower the \
                 offset to the last token of the store that you have moved from"
            ))),
        }
    }

    /// The reverse of [`reported`](Self::reported).
    pub(super) fn stored(self, reported: u64) -> u64 {
        reported - self.0
    }

    /// Turns the tokens of a lock that the store has described into those that users see.
    pub(crate) fn apply_to(self, lock: &mut LockInfo) -> Result<(), StoreError> {
        for token in lock.tokens_mut() {
            *token = self.reported(*token)?;
        }
        Ok(())
    }
}
