//! What happened in the schedule that this thread runs, and which rules it broke.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Once;
use std::{fmt, panic};

use super::time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// Bodies on one key overlap only where one is nested in the other, or their modes fit together.
    Exclusion,
    /// A body that may rely on its lock has a lease in the store.
    Leased,
    TokensRise,
    MinHold,
    /// A body that was cut off keeps others out for its `cancel_delay`.
    CancelDelay,
    FairOrder,
    /// A call ends within its wait and the time-out.
    Bounded,
    /// A free lock does not keep a waiter waiting, and every call ends.
    Progress,
    /// A call ends in a way that has a cause.
    Outcome,
    /// The engine keeps its side of the store's contract.
    Contract,
    NothingLeft,
    NoPanic,
}

#[derive(Default)]
pub(super) struct Journal {
    /// Kept only on request, as it takes longer to write than a schedule takes to run.
    pub history: Option<Vec<String>>,
    pub broken: Vec<(Rule, String)>,
    /// The sorts of thing that happened, which show that the schedules reach what they should.
    pub seen: BTreeSet<&'static str>,
}

thread_local! {
    static JOURNAL: RefCell<Option<Journal>> = const { RefCell::new(None) };
}

/// Runs `schedule`, and returns what it wrote.
pub(super) fn record(with_history: bool, schedule: impl FnOnce()) -> Journal {
    // Tokio and the driver both catch panics, which would otherwise go unnoticed.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            write(|journal| journal.broken.push((Rule::NoPanic, panic.to_string())));
            earlier(panic);
        }));
    });
    JOURNAL.set(Some(Journal {
        history: with_history.then(Vec::new),
        ..Journal::default()
    }));
    schedule();
    JOURNAL.take().unwrap()
}

fn write(entry: impl FnOnce(&mut Journal)) {
    let _ = JOURNAL.try_with(|journal| journal.try_borrow_mut().ok()?.as_mut().map(entry));
}

fn dated(text: fmt::Arguments<'_>) -> String {
    let millis = time::elapsed().as_millis();
    format!("{millis:>6} ms  {text}")
}

pub(super) fn note(event: fmt::Arguments<'_>) {
    write(|journal| {
        if let Some(history) = &mut journal.history {
            history.push(dated(event));
        }
    });
}

pub(super) fn saw(sort: &'static str) {
    write(|journal| _ = journal.seen.insert(sort));
}

/// Unless `kept`, records that `rule` is broken. The schedule goes on.
pub(super) fn require(rule: Rule, kept: bool, otherwise: fmt::Arguments<'_>) {
    if !kept {
        note(format_args!("BROKEN {rule:?}: {otherwise}"));
        write(|journal| journal.broken.push((rule, dated(otherwise))));
    }
}

impl fmt::Display for Journal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in self.history.iter().flatten() {
            writeln!(f, "{line}")?;
        }
        for (rule, text) in self.broken.iter().take(5) {
            writeln!(f, "{rule:?} is broken at {}", text.trim_start())?;
        }
        Ok(())
    }
}
