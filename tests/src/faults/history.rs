//! What a trial records.
//!
//! A process can be paused between reading the clock and the event that it records. So a timestamp
//! is only a bound: each field says whether it was taken before or after its event.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::clock::Stamp;
use crate::Mode;

/// Everything that the checker knows.
#[derive(Clone, Debug, Default)]
pub struct History {
    pub(super) calls: Vec<Call>,
    pub(super) faults: Vec<Fault>,
    pub(super) blocked_logs: Vec<BlockedLog>,
    /// When the last fault had ended.
    pub(super) calm: Stamp,
    /// What the store still kept once every worker was idle.
    pub(super) leftovers: Vec<String>,
    /// The sets whose resource checks the token.
    pub fenced: Ledger,
    /// The sets that the same sections updated with the check off.
    pub unfenced: Ledger,
}

impl History {
    /// How many bodies started in the parts that are wanted.
    pub fn sections_of(&self, is_wanted: impl Fn(Part) -> bool) -> usize {
        self.started()
            .filter(|(call, _)| is_wanted(call.part))
            .count()
    }

    /// How many readers and permits got the grant of a holder that had entered before they were called.
    pub fn sections_on_shared_grants(&self) -> usize {
        let grant = |call: &Call, section: &Section| (call.id.worker, call.key, section.token);
        let mut first_entries = HashMap::new();
        for (call, section) in self.started() {
            let first = first_entries
                .entry(grant(call, section))
                .or_insert(section.entered);
            *first = section.entered.min(*first);
        }
        let came_later = |(call, section): &(&Call, &Section)| {
            first_entries[&grant(call, section)] < call.called
        };
        self.started().filter(came_later).count()
    }

    /// How many faults were injected, not counting cancelled and panicking calls.
    pub fn faults(&self) -> usize {
        self.faults.len()
    }

    /// How many holders were told that they had lost their lock.
    pub fn locks_lost(&self) -> usize {
        let lost = self
            .started()
            .filter(|(call, section)| section.saw_loss || call.outcome == Some(Outcome::Lost));
        lost.count()
    }

    /// How many calls ended in this way.
    pub fn ended(&self, outcome: &Outcome) -> usize {
        let outcomes = self.calls.iter().flat_map(|call| &call.outcome);
        outcomes.filter(|other| *other == outcome).count()
    }

    pub(super) fn started(&self) -> impl Iterator<Item = (&Call, &Section)> {
        self.calls
            .iter()
            .filter_map(|call| Some((call, call.section.as_ref()?)))
    }
}

/// Names a call, and is the element that the call adds to its set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct CallId {
    pub worker: usize,
    /// How often the worker had been killed.
    pub life: u32,
    pub serial: u64,
}

/// The part that a call plays on its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// It holds the plain lock, and adds to the set.
    Writer,
    /// The same, for one term of a campaign.
    Leader,
    /// It is shared, and only reads.
    Reader,
    /// It only reads.
    Permit {
        /// Its limit.
        limit: u32,
        /// Its weight.
        weight: u32,
    },
}

impl Part {
    pub(super) fn mode(self) -> Mode {
        match self {
            Self::Writer | Self::Leader => Mode::Exclusive,
            Self::Reader => Mode::Shared,
            Self::Permit { limit, weight } => Mode::Limited(limit, weight),
        }
    }

    /// Whether it holds the plain lock.
    pub fn writes(self) -> bool {
        self.mode() == Mode::Exclusive
    }
}

/// One call of an annotated function, or one term of a campaign.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Call {
    pub id: CallId,
    pub key: usize,
    pub part: Part,
    /// Before the call began.
    pub called: Stamp,
    pub section: Option<Section>,
    /// `None` if the worker was killed first.
    pub outcome: Option<Outcome>,
}

/// One run of a body.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Section {
    pub token: u64,
    /// After the library let the body start.
    pub entered: Stamp,
    /// Before the library last treated the lock as held, by polling the body or passing a `check`.
    pub vouched: Stamp,
    /// Before the body's locals had all dropped. `None` if the worker was killed first.
    pub left: Option<Stamp>,
    pub saw_loss: bool,
    pub ran_to_end: bool,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// It gave the body's result.
    Returned,
    /// It failed with `Lost`.
    Lost,
    /// It failed with `Busy` or `Unavailable`, and this message.
    Refused(String),
    /// The worker dropped it.
    Cancelled,
    /// It resumed the body's panic.
    Panicked,
    /// Another error, or a panic that is not the body's.
    Unexpected(String),
}

/// One injected fault.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub name: String,
    /// `None` for a fault of the servers, which affects every worker.
    pub worker: Option<usize>,
    /// From before it began until after it had ended.
    pub span: Range<Stamp>,
    /// No request that the worker sent in this time was answered in this time.
    pub cut_off: Option<Range<Stamp>>,
    /// The manual says that the store may grant a held lock again in this time.
    pub grants_twice: Option<Range<Stamp>>,
}

impl Fault {
    pub(super) fn strikes(&self, call: &Call) -> bool {
        self.worker.is_none_or(|worker| worker == call.id.worker)
    }
}

/// What became of a worker's locks while its log was blocked for longer than their lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BlockedLog {
    pub worker: usize,
    /// From before the locks were taken until after they were checked.
    pub span: Range<Stamp>,
    /// When the log could be written again.
    pub unblocked: Stamp,
    /// A lock on the store under test was still held at the end.
    pub kept_in_store: bool,
    /// So was a lock on `memory://`, which no fault of the servers can touch.
    pub kept_in_memory: bool,
    /// When a holder learnt that its lock had run out, which it did seconds before `unblocked`.
    pub told_of_loss: Stamp,
}

/// The writes that a resource acknowledged, and those that it still has.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(super) acknowledged: Vec<CallId>,
    pub(super) kept: HashSet<CallId>,
}

impl Ledger {
    /// How many acknowledged elements are missing from their sets.
    pub fn updates_lost(&self) -> usize {
        self.missing().count()
    }

    pub(super) fn missing(&self) -> impl Iterator<Item = &CallId> {
        self.acknowledged
            .iter()
            .filter(|element| !self.kept.contains(element))
    }
}
