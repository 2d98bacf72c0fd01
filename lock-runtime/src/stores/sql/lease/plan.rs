//! What an acquire does next, given what it has just read.
//!
//! With the conditions in `Statements::take`, this is the SQL port of the admission rule.

use super::lease_row::{LeaseRow, QueueHead, StoredLease};
use super::statements::QueueCheck;

/// One round trip of an acquire. Each ends by reading the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RoundTrip {
    /// Write the lease if the lock is free, or extend it if it is this owner's.
    Take(QueueCheck),
    /// Move the grant's tokens above the floor.
    RaiseToken,
    /// Read the owner's standing in the queue too, and write nothing.
    Read,
    /// Extend the client's places in the queue, and read as `Read` does.
    Heartbeat,
    /// Take a place in the queue, or restore it, and then read as `Read` does.
    Join,
    /// The same as an owner's first round trip, on a key that has just had a long queue. A take would
    /// only hold up the lease's row, and that row most likely has its mark already.
    Rejoin,
}

impl RoundTrip {
    pub(super) const ALL: [Self; 7] = [
        Self::Take(QueueCheck::Passed),
        Self::Take(QueueCheck::Needed),
        Self::RaiseToken,
        Self::Read,
        Self::Heartbeat,
        Self::Join,
        Self::Rejoin,
    ];

    pub(super) fn reads_head(self) -> bool {
        matches!(self, Self::Read | Self::Heartbeat) || self.joins()
    }

    pub(super) fn joins(self) -> bool {
        matches!(self, Self::Join | Self::Rejoin)
    }
}

/// Whether an owner has a place in the queue, or wants one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QueueStatus {
    WillNotQueue,
    NoPlace,
    HasPlace,
}

#[derive(Debug)]
pub(super) enum NextMove<'a> {
    Grant(&'a StoredLease),
    Refuse,
    Do(RoundTrip),
}

/// Decides what follows the round trip `done`. `head` counts only after a round trip that [reads it](RoundTrip::reads_head).
pub(super) fn next<'a>(
    done: RoundTrip,
    owner: &str,
    status: QueueStatus,
    record: &'a LeaseRow,
    head: Option<&QueueHead>,
) -> NextMove<'a> {
    let wait = match status {
        QueueStatus::NoPlace => NextMove::Do(RoundTrip::Join),
        QueueStatus::WillNotQueue | QueueStatus::HasPlace => NextMove::Refuse,
    };
    match record {
        LeaseRow::Held(lease) if lease.owner == owner => {
            if done.reads_head() {
                // The reply to an earlier take was lost. A grant needs a full lease from now.
                NextMove::Do(RoundTrip::Take(QueueCheck::Passed))
            } else if lease.token <= lease.floor {
                // The clock went back, or another owner's grant, release and sweep all came
                // between our reading of the clock and our insert.
                NextMove::Do(RoundTrip::RaiseToken)
            } else {
                NextMove::Grant(lease)
            }
        }
        LeaseRow::Held(_) | LeaseRow::Foreign => wait,
        LeaseRow::Free if done.reads_head() => match head {
            Some(head) if head.owner != owner => wait,
            _ => NextMove::Do(RoundTrip::Take(QueueCheck::Passed)),
        },
        // Another owner took the lock and freed it again between our read and our write. That
        // could go on for ever, so this owner takes a place in the queue.
        LeaseRow::Free
            if done == RoundTrip::Take(QueueCheck::Passed) && status == QueueStatus::NoPlace =>
        {
            wait
        }
        LeaseRow::Free => NextMove::Do(RoundTrip::Read),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::QueueStatus::{HasPlace, NoPlace, WillNotQueue};
    use super::*;

    const FIRST: RoundTrip = RoundTrip::Take(QueueCheck::Needed);
    const CHECKED: RoundTrip = RoundTrip::Take(QueueCheck::Passed);

    fn held(owner: &str, token: i64) -> LeaseRow {
        LeaseRow::Held(StoredLease {
            owner: owner.to_owned(),
            holder: None,
            token,
            tokens: 1,
            left: Duration::from_secs(1),
            floor: 10,
        })
    }

    fn after(
        done: RoundTrip,
        status: QueueStatus,
        record: &LeaseRow,
        head: Option<&str>,
    ) -> String {
        let head = head.map(|owner| QueueHead {
            owner: owner.to_owned(),
            left: Duration::from_secs(1),
        });
        match next(done, "me", status, record, head.as_ref()) {
            NextMove::Grant(lease) => format!("Grant({})", lease.token),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_grant_needs_a_take_and_a_token_above_the_floor() {
        assert_eq!(after(FIRST, NoPlace, &held("me", 11), None), "Grant(11)");
        assert_eq!(
            after(FIRST, NoPlace, &held("me", 10), None),
            "Do(RaiseToken)"
        );
        assert_eq!(
            after(RoundTrip::RaiseToken, NoPlace, &held("me", 10), None),
            "Do(RaiseToken)"
        );
        assert_eq!(
            after(RoundTrip::Read, HasPlace, &held("me", 11), None),
            "Do(Take(Passed))"
        );
    }

    #[test]
    fn a_free_lock_goes_to_the_head_of_the_queue() {
        let look = |status, head| after(RoundTrip::Read, status, &LeaseRow::Free, head);
        assert_eq!(after(FIRST, NoPlace, &LeaseRow::Free, None), "Do(Read)");
        assert_eq!(look(NoPlace, None), "Do(Take(Passed))");
        assert_eq!(look(HasPlace, Some("me")), "Do(Take(Passed))");
        assert_eq!(look(HasPlace, Some("other")), "Refuse");
        assert_eq!(look(NoPlace, Some("other")), "Do(Join)");
        assert_eq!(look(WillNotQueue, Some("other")), "Refuse");
    }

    #[test]
    fn a_refused_owner_queues_only_if_it_will_wait() {
        for record in [held("other", 11), held("", 11), LeaseRow::Foreign] {
            assert_eq!(after(FIRST, NoPlace, &record, None), "Do(Join)");
            assert_eq!(after(FIRST, WillNotQueue, &record, None), "Refuse");
        }
        assert_eq!(after(CHECKED, NoPlace, &LeaseRow::Free, None), "Do(Join)");
    }
}
