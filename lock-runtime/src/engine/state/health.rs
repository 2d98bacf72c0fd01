//! Whether the store answers at all, for the two lines that an outage gets in the log.

use std::time::Duration;

use super::event::Effect;
use crate::contract::{Failure, StoreError};
use crate::engine::clock::Moment;

/// A shorter run of failures, such as a reconnection, is not worth a warning.
const OUTAGE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Health {
    pub last_success: Moment,
    condition: Condition,
}

#[derive(Default)]
enum Condition {
    #[default]
    Up,
    /// Every request that was sent since then has failed.
    Failing { since: Moment },
    /// The same, and it has been reported.
    Down { since: Moment },
}

impl Health {
    pub(super) fn succeeded(&mut self, now: Moment) -> Option<Effect> {
        self.last_success = now;
        match std::mem::replace(&mut self.condition, Condition::Up) {
            Condition::Down { since } => Some(Effect::Recovery(now.since(since))),
            Condition::Up | Condition::Failing { .. } => None,
        }
    }

    pub(super) fn failed(
        &mut self,
        error: &StoreError,
        sent: Moment,
        now: Moment,
    ) -> Option<Effect> {
        // Neither is a sign of an outage: a store that rejects a request has answered it, and an old
        // request can time out after a newer one has succeeded.
        if matches!(error.failure, Failure::Config | Failure::Void) || sent < self.last_success {
            return None;
        }
        let since = match self.condition {
            Condition::Up => sent,
            Condition::Failing { since } => since.min(sent),
            Condition::Down { .. } => return None,
        };
        if now.since(since) < OUTAGE {
            self.condition = Condition::Failing { since };
            return None;
        }
        self.condition = Condition::Down { since };
        Some(Effect::Outage(error.clone()))
    }
}
