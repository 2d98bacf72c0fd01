//! How soon a waiter that gets no wake-ups asks again.
//!
//! Its `Retry` sets the pace while its turn may come at any moment. It pauses for longer if it is far
//! from the front, or if nothing has happened for a while.

use std::time::Duration;

use tokio::time::Instant;

use super::lease_row::LeaseRow;
use super::standing::Standing;

/// A hand-off to a waiter that has polled for a while hardly takes less.
const SHORTEST_TURN: Duration = Duration::from_millis(12);
/// In a queue this short, waiters have only just begun to poll, and so hand-offs are quicker.
const QUICK_TURNS: f64 = 1.5;
/// After a standstill of one second, a waiter pauses for this long. The pause grows with the square of
/// the standstill, so holds of up to 0.4 s cause none that matters, and a waiter is idle within 3 s.
const AFTER_A_SECOND: Duration = Duration::from_millis(125);

/// A queue is a rush if it is this many clients long, and as many leave it in a second.
const RUSH: u32 = 50;

/// What a client last saw at the front of one queue.
pub(super) struct Pace {
    /// The lease's token and the first waiter.
    seen: (Option<i64>, Option<String>),
    changed: Instant,
    /// How many clients were ahead at the first poll, and when that was.
    start: Option<(u32, Instant)>,
    /// The client has had to wait for other waiters, and not just for the holders.
    pub has_stood_back: bool,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            seen: (None, None),
            changed: Instant::now(),
            start: None,
            has_stood_back: false,
        }
    }

    /// For how long neither the lease's token nor the first waiter has changed.
    pub(super) fn standstill(&self) -> Duration {
        self.changed.elapsed()
    }

    /// Whether the queue has been long and quick, from the first poll to this one. If the client does
    /// not listen yet, a long queue is enough: to start later costs nothing, unlike to stop.
    pub(super) fn is_rush(&mut self, standing: &Standing, is_new_client: bool) -> bool {
        let ahead = standing.clients_ahead();
        let (at_first, since) = *self.start.get_or_insert((ahead, Instant::now()));
        let gone = f64::from(at_first.saturating_sub(ahead));
        let is_quick = gone > f64::from(RUSH) * since.elapsed().as_secs_f64();
        at_first >= RUSH && (is_quick || is_new_client)
    }

    /// Takes in what a poll has read, and gives the pause before the next.
    pub(super) fn pause(&mut self, standing: &Standing) -> Duration {
        let token = match &standing.key.lease {
            LeaseRow::Held(lease) => Some(lease.token),
            LeaseRow::Free | LeaseRow::Foreign => None,
        };
        let seen = (token, standing.head.as_ref().map(|head| head.owner.clone()));
        if seen != self.seen {
            (self.seen, self.changed) = (seen, Instant::now());
        }
        self.has_stood_back |= standing.turns_ahead() >= 1.0;
        let turns = (standing.turns_ahead() - QUICK_TURNS).max(0.0);
        let standstill = self.standstill().as_secs_f64();
        let for_distance = SHORTEST_TURN.mul_f64(turns);
        for_distance.max(AFTER_A_SECOND.mul_f64(standstill.powi(2)))
    }
}
