//! Counts the store's answers that callers have just been given, and have yet to read.
//!
//! For example, one reply grants 100 locks to a task that wants 50,000. While that task works through
//! the grants, nothing is in flight, and yet 100 more requests are about to come.

use std::time::Duration;

use crate::engine::clock::Moment;

/// After this long without a new answer, the earlier ones no longer count. Their callers are busy
/// elsewhere, or have gone. A batch that waits for them in vain makes such a pause itself.
const PATIENCE: Duration = Duration::from_millis(1);

pub(super) struct UnreadAnswers {
    count: usize,
    last_given: Moment,
}

impl UnreadAnswers {
    pub(super) fn new() -> Self {
        Self {
            count: 0,
            last_given: Moment::START,
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn note_given(&mut self, now: Moment) {
        if now.since(self.last_given) >= PATIENCE {
            self.count = 0;
        }
        self.count += 1;
        self.last_given = now;
    }

    /// Some of these may not have counted, as when no request to the store was needed.
    pub(super) fn note_read(&mut self, answers: usize) {
        self.count = self.count.saturating_sub(answers);
    }
}
