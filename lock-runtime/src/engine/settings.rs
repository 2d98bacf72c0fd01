//! What an engine is told when it starts.

use std::time::Duration;

use super::token_offset::TokenOffset;
use crate::contract::Abilities;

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
