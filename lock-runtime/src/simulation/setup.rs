//! The store and the network of one schedule.

use std::time::Duration;

use super::faults::Flaw;
use crate::contract::Abilities;
use crate::engine::Moment;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    pub clients: usize,
    pub abilities: Abilities,
    /// The store pushes wake-ups.
    pub pushed: bool,
    /// The most milliseconds that a message takes when nothing goes wrong.
    pub latency: u64,
    /// The shortest and the longest lease that the store grants.
    pub leases: (Duration, Duration),
    pub timeout: Duration,
    pub unavailable_after: Option<Duration>,
    /// When the faults stop, or `None` if there are none.
    pub calm_from: Option<Moment>,
    pub(super) flaw: Option<Flaw>,
}
