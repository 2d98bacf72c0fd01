//! From a ttl to a session time-out, and from a session to the lease that it guarantees.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

/// The session time-outs that we ask for, in seconds. Each costs a connection, so they are few.
const TIMEOUTS: [u64; 15] = [
    1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 300, 900, 3_600, 21_600, 86_400,
];

/// The session time-out to ask for: the shortest that covers `ttl`.
pub(super) fn session_timeout(ttl: Duration) -> Duration {
    let timeouts = TIMEOUTS.map(Duration::from_secs);
    let longest = timeouts[timeouts.len() - 1];
    timeouts
        .into_iter()
        .find(|timeout| *timeout >= ttl)
        .unwrap_or(longest)
}

/// The time-outs for which the server would also give `granted`, as it did for `asked`.
///
/// For example, a server that cuts 60 s down to 40 s gives 40 s for anything from 40 s on.
pub(super) fn served(asked: Duration, granted: Duration) -> RangeInclusive<Duration> {
    match granted.cmp(&asked) {
        Ordering::Less => granted..=Duration::MAX,
        Ordering::Equal => granted..=granted,
        Ordering::Greater => Duration::ZERO..=granted,
    }
}

/// Tracks when the leader is last known to have heard from a session.
///
/// The leader expires sessions. A follower tells it which are alive only when the leader pings,
/// twice a tick, and a forwarded write does not count. So if a follower fails just after a write,
/// the leader never learns of the session's latest requests. A session lasts at least two ticks,
/// so a request that was answered a quarter of the time-out before the write has been reported.
///
/// For example, with a time-out of 40 s, a request is sent at 5 s and answered at 6 s. A write that
/// is sent at 16 s and succeeds then proves that the session lasts until 45 s.
pub(super) struct Contact {
    timeout: Duration,
    /// When the latest request was sent that is old enough to have been reported.
    reported: Instant,
    /// When later requests were sent, and answered.
    recent: VecDeque<(Instant, Instant)>,
    standalone: bool,
}

impl Contact {
    /// The leader itself starts a session, at some time after it was `asked` for.
    pub(super) fn new(timeout: Duration, asked: Instant) -> Self {
        Self {
            timeout,
            reported: asked,
            recent: VecDeque::new(),
            standalone: false,
        }
    }

    /// Notes a request that was answered just `now`.
    pub(super) fn record(&mut self, sent: Instant, now: Instant, standalone: bool) {
        self.standalone = standalone;
        self.recent.push_back((sent, now));
        self.settle(now);
    }

    /// How long the session lasts from `now`, if a write that is sent now succeeds.
    pub(super) fn lease(&mut self, now: Instant) -> Duration {
        if self.standalone {
            return self.timeout;
        }
        self.settle(now);
        self.timeout.saturating_sub(now - self.reported)
    }

    fn settle(&mut self, now: Instant) {
        while let Some(&(sent, answered)) = self.recent.front()
            && now - answered >= self.timeout / 4
        {
            self.reported = sent;
            self.recent.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn secs(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_ttl_rounds_up_to_a_session_timeout() {
        assert_eq!(session_timeout(Duration::from_millis(100)), secs(1));
        assert_eq!(session_timeout(secs(30)), secs(30));
        assert_eq!(session_timeout(Duration::from_millis(30_001)), secs(60));
        assert_eq!(session_timeout(Duration::MAX), secs(86_400));
    }

    #[test]
    fn timeouts_that_the_server_clamps_share_a_session() {
        assert_eq!(served(secs(60), secs(40)), secs(40)..=Duration::MAX);
        assert_eq!(served(secs(2), secs(4)), Duration::ZERO..=secs(4));
        assert_eq!(served(secs(30), secs(30)), secs(30)..=secs(30));
    }

    #[test]
    fn an_ensemble_counts_from_what_the_leader_must_have_heard() {
        let start = Instant::now();
        let mut contact = Contact::new(secs(40), start);
        assert_eq!(contact.lease(start + secs(1)), secs(39));
        contact.record(start + secs(5), start + secs(6), false);
        assert_eq!(contact.lease(start + secs(15)), secs(25));
        assert_eq!(contact.lease(start + secs(16)), secs(29));
        // After a pause, a fresh answer proves nothing yet.
        contact.record(start + secs(44), start + secs(44), false);
        assert_eq!(contact.lease(start + secs(44)), secs(1));
        assert_eq!(contact.lease(start + secs(50)), Duration::ZERO);
    }

    #[test]
    fn a_standalone_server_hears_each_write_itself() {
        let start = Instant::now();
        let mut contact = Contact::new(secs(40), start);
        contact.record(start, start, true);
        assert_eq!(contact.lease(start + secs(30)), secs(40));
    }
}
