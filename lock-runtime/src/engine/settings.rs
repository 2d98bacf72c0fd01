//! What an engine is told when it starts.

use std::time::Duration;

use super::token_offset::TokenOffset;
use crate::contract::Abilities;
use crate::error::LockError;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// The store's name in spans and metrics.
    pub store_name: &'static str,
    pub abilities: Abilities,
    /// The bound on each request to the store.
    pub timeout: Duration,
    /// How long the store may fail a waiter, or leave it unanswered, before that gives up.
    pub unavailable_after: Option<Duration>,
    pub token_offset: TokenOffset,
}

impl Settings {
    /// The error for an option that the store has not declared among its abilities.
    pub(crate) fn unsupported(&self, option: &str) -> LockError {
        LockError::config(format!(
            "the {} store can't honour `{option}` as its URL sets it up: drop the option, or use \
             another store",
            self.store_name
        ))
    }

    /// The settings of a test's engine.
    #[cfg(test)]
    pub(crate) fn new(abilities: Abilities, timeout: Duration) -> Self {
        Self {
            store_name: "memory",
            abilities,
            timeout,
            unavailable_after: None,
            token_offset: TokenOffset::default(),
        }
    }
}
