//! Who may use how many connections, and who goes first.

use std::time::Duration;

use tokio::time::Instant;

use crate::contract::timeouts::request_limit;

/// What a round trip is for. A free connection goes to the first lane, in this order, that has a
/// request waiting and room for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lane {
    /// The pool asks what has become of the requests that timed out.
    Check,
    Renewal,
    /// A renewal that must not wait behind the one before it.
    SecondRenewal,
    /// A new call, a release, or an operator's request.
    Call,
    /// A waiter's poll, or the sweep.
    Poll,
    /// A request for a key whose row another transaction has locked.
    LockedKey,
    /// Row mode's transactions, each of which keeps its connection.
    Row,
    /// The pool tests a connection that was idle.
    Ping,
}

const SECOND_RENEWALS: usize = 2;
/// The connections that calls, polls and locked keys share. One of them is only for calls.
const REQUESTS: usize = 3;

impl Lane {
    pub(super) const ALL: [Self; 8] = [
        Self::Check,
        Self::Renewal,
        Self::SecondRenewal,
        Self::Call,
        Self::Poll,
        Self::LockedKey,
        Self::Row,
        Self::Ping,
    ];
}

/// How the round trips of one call get their connections.
#[derive(Clone, Copy)]
pub(crate) struct SendOptions {
    /// When to stop waiting for a connection.
    pub(super) connect_by: Instant,
    pub lane: Lane,
    /// A connection that has been silent for longer must first answer a ping.
    pub max_silence: Option<Duration>,
    /// Send the script again if a kept connection turns out to be closed.
    pub resend: bool,
    /// Only a connection that was opened since then will do.
    pub(super) opened_since: Option<Instant>,
}

impl SendOptions {
    /// For a call that is dropped after `timeout`. It gives up a little sooner if it has no
    /// connection, while it can still say that nothing was sent.
    pub(crate) fn within(timeout: Duration) -> Self {
        Self {
            connect_by: Instant::now() + request_limit(timeout),
            lane: Lane::Call,
            max_silence: None,
            resend: true,
            opened_since: None,
        }
    }

    pub(crate) fn in_lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }
}

/// The limits of one pool.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    /// The most connections that are open or being opened.
    pub(super) most: usize,
    /// How many of them are kept while no request is overdue.
    pub(super) kept: usize,
}

impl Size {
    /// For every lane but [`Lane::Row`].
    pub(crate) const LEASES: Self = Self {
        most: REQUESTS + 1 + SECOND_RENEWALS + 1,
        kept: REQUESTS + 1,
    };

    /// For a pool that [rests](super::Pool::rest).
    pub(super) const RESTING: Self = Self { most: 1, kept: 1 };

    /// For this many row locks, and a [`Lane::Check`].
    pub(crate) fn rows(locks: usize) -> Self {
        Self {
            most: locks + 1,
            kept: locks,
        }
    }
}

/// How many connections each lane is using.
#[derive(Clone, Copy, Default)]
pub(super) struct LaneCounts([usize; Lane::ALL.len()]);

impl LaneCounts {
    pub(super) fn of(&self, lane: Lane) -> usize {
        self.0[lane as usize]
    }

    pub(super) fn total(&self) -> usize {
        self.0.iter().sum()
    }

    pub(super) fn add(&mut self, lane: Lane) {
        self.0[lane as usize] += 1;
    }

    pub(super) fn remove(&mut self, lane: Lane) {
        self.0[lane as usize] -= 1;
    }

    pub(super) fn has_room(&self, lane: Lane, size: Size) -> bool {
        let slow = self.of(Lane::Poll) + self.of(Lane::LockedKey);
        let for_call = slow + self.of(Lane::Call) < REQUESTS;
        let for_poll = for_call && slow < REQUESTS - 1;
        match lane {
            Lane::Check | Lane::Renewal => self.of(lane) == 0,
            Lane::SecondRenewal => self.of(lane) < SECOND_RENEWALS,
            Lane::Call => for_call,
            Lane::Poll => for_poll,
            Lane::LockedKey => for_poll && self.of(lane) == 0,
            Lane::Row => self.of(lane) < size.kept,
            Lane::Ping => true,
        }
    }
}
