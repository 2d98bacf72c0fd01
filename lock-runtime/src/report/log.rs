//! The log lines that arise in the background, in a bounded queue that merges repeats.
//!
//! When a store fails under 100,000 locks, the first five get a line each. After that there is one
//! line a second, with the last of the keys and a `count` of the locks that it stands for.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use super::relay::{Backlog, Relay};
use super::subject::Trouble;
use crate::key::Key;
use crate::process::PerProcess;

/// In each [`PERIOD`], this many of a client's warnings of one kind get a line of their own.
const IN_FULL: u32 = 5;
const PERIOD: Duration = Duration::from_secs(10);
/// How long the rest are gathered before their line is written.
const MERGE_FOR: Duration = Duration::from_secs(1);
/// The most lines that are kept while the log is blocked, and the most entries in `repeats`.
const CAPACITY: usize = 1024;

static LOG: PerProcess<Relay<Lines>> = PerProcess::new();

pub(super) fn queue(line: Line) {
    LOG.get().add(|lines| lines.push(line));
}

pub(super) fn queue_lock_warning(client: u64, warning: LockWarning) {
    let now = Instant::now();
    LOG.get().add(|lines| lines.warn(client, warning, now));
}

pub(super) async fn flush() {
    LOG.get().flush().await;
}

#[derive(Debug, PartialEq)]
pub(super) enum Line {
    /// With a count if it stands for merged warnings.
    Lock(LockWarning, Option<u64>),
    Outage {
        store: &'static str,
        cause: String,
    },
    Recovery {
        store: &'static str,
        lasted: Duration,
    },
    Warning(String),
    Detail(String),
    /// This many lines were dropped, because the queue was full.
    Dropped(u64),
}

#[derive(Debug, PartialEq)]
pub(crate) struct LockWarning {
    pub trouble: Trouble,
    pub key: Key,
    pub store: &'static str,
    pub token: u64,
    pub cause: Cow<'static, str>,
}

#[derive(Default)]
struct Lines {
    queue: VecDeque<Line>,
    /// By client and kind of trouble.
    repeats: HashMap<(u64, Trouble), Repeats>,
    dropped: u64,
}

/// One client's warnings of one kind, in the present period.
struct Repeats {
    period_ends: Instant,
    in_full: u32,
    merged: Option<Merged>,
}

struct Merged {
    last: LockWarning,
    count: u64,
    due: Instant,
}

impl Lines {
    fn push(&mut self, line: Line) {
        if self.queue.len() >= CAPACITY {
            self.dropped += 1;
        } else if matches!(line, Line::Lock(..)) || !self.queue.contains(&line) {
            self.queue.push_back(line);
        }
    }

    fn warn(&mut self, client: u64, warning: LockWarning, now: Instant) {
        let group = (client, warning.trouble);
        if !self.repeats.contains_key(&group) {
            let is_live = |repeats: &Repeats| repeats.merged.is_some() || repeats.period_ends > now;
            self.repeats.retain(|_, repeats| is_live(repeats));
            if self.repeats.len() >= CAPACITY {
                return self.push(Line::Lock(warning, None));
            }
        }
        let repeats = self.repeats.entry(group).or_insert(Repeats {
            period_ends: now,
            in_full: 0,
            merged: None,
        });
        if repeats.period_ends <= now && repeats.merged.is_none() {
            (repeats.period_ends, repeats.in_full) = (now + PERIOD, 0);
        }
        if repeats.in_full < IN_FULL {
            repeats.in_full += 1;
            return self.push(Line::Lock(warning, None));
        }
        let earlier = repeats.merged.take();
        repeats.merged = Some(Merged {
            last: warning,
            count: earlier.as_ref().map_or(0, |merged| merged.count) + 1,
            due: earlier.map_or(now + MERGE_FOR, |merged| merged.due),
        });
    }
}

impl Backlog for Lines {
    type Report = Line;
    const THREAD_NAME: &'static str = "lock-log";

    fn take(&mut self, due_by: Option<Instant>) -> Option<Line> {
        if let Some(line) = self.queue.pop_front() {
            return Some(line);
        }
        if self.dropped > 0 {
            return Some(Line::Dropped(mem::take(&mut self.dropped)));
        }
        let is_due = |merged: &mut Merged| due_by.is_none_or(|time| merged.due <= time);
        let mut groups = self.repeats.values_mut();
        let merged = groups.find_map(|repeats| repeats.merged.take_if(is_due))?;
        Some(Line::Lock(merged.last, Some(merged.count)))
    }

    fn next_due(&self) -> Option<Instant> {
        let merged = self.repeats.values().flat_map(|repeats| &repeats.merged);
        merged.map(|merged| merged.due).min()
    }

    fn deliver(line: Line) {
        match line {
            Line::Lock(warning, count) => {
                let message = match warning.trouble {
                    Trouble::Lost => "lock lost",
                    Trouble::RenewalFailed => "lock renewal failed",
                    Trouble::ReleaseFailed => "lock release failed",
                };
                let LockWarning { store, token, .. } = warning;
                let (key, cause) = (&*warning.key, &*warning.cause);
                tracing::warn!(target: "lock_runtime", key, store, token, cause, count, "{message}");
            }
            Line::Outage { store, cause } => {
                tracing::warn!(target: "lock_runtime", store, cause, "lock store unavailable");
            }
            Line::Recovery { store, lasted } => {
                tracing::info!(target: "lock_runtime", store, ?lasted, "lock store available again");
            }
            Line::Warning(text) => tracing::warn!(target: "lock_runtime", "{text}"),
            Line::Detail(text) => tracing::debug!(target: "lock_runtime", "{text}"),
            Line::Dropped(count) => {
                tracing::warn!(target: "lock_runtime", count, "log lines dropped");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn lost(token: u64) -> LockWarning {
        LockWarning {
            trouble: Trouble::Lost,
            key: Key::new("k").unwrap(),
            store: "memory",
            token,
            cause: "".into(),
        }
    }

    fn drain(lines: &mut Lines, due_by: Option<Instant>) -> Vec<Line> {
        iter::from_fn(|| lines.take(due_by)).collect()
    }

    #[test]
    fn a_flood_gives_five_lines_and_then_a_count_and_hides_no_other_client() {
        let (mut lines, start) = (Lines::default(), Instant::now());
        (0..1000).for_each(|token| lines.warn(1, lost(token), start));
        lines.warn(2, lost(7), start);
        let in_full = [0, 1, 2, 3, 4, 7].map(|token| Line::Lock(lost(token), None));
        assert_eq!(drain(&mut lines, Some(start)), in_full);

        assert_eq!(lines.next_due(), Some(start + MERGE_FOR));
        let merged = drain(&mut lines, Some(start + MERGE_FOR));
        assert_eq!(merged, [Line::Lock(lost(999), Some(995))]);

        lines.warn(1, lost(8), start + PERIOD);
        assert_eq!(drain(&mut lines, None), [Line::Lock(lost(8), None)]);
    }

    #[test]
    fn a_blocked_log_keeps_a_bounded_number_of_lines_and_counts_the_rest() {
        let (mut lines, now) = (Lines::default(), Instant::now());
        (0..9).for_each(|_| lines.push(Line::Warning("the same".into())));
        (0..5000).for_each(|client| lines.warn(client, lost(0), now));
        assert_eq!(lines.repeats.len(), CAPACITY);
        let drained = drain(&mut lines, None);
        assert_eq!(drained[CAPACITY..], [Line::Dropped(5001 - CAPACITY as u64)]);
    }
}
