//! The rules that a history must obey.
//!
//! A lost lock stays lost, so the library claims a lock for one unbroken time, which begins before
//! a section's `entered` and ends after its `vouched`. The rules on exclusion use only these bounds.
//! A pause of the process can only make that known time shorter than the true one. If the known
//! times of two sections overlap, the library is therefore at fault, whatever was paused.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use super::clock::Stamp;
use super::history::{Call, History, Outcome, Section};
use super::{KEYS, LEASE, WORKERS};
use crate::Mode;

/// A holder's deadline comes at least this long before the store's, and no poll of a body takes so
/// long. So a body that is still running when its rival enters must have been paused.
const STANDSTILL: Duration = Duration::from_millis(LEASE.as_millis() as u64 / 100);
/// A grant has at least this much of its lease left when its call begins.
const SHORTEST_HOLD: Duration = Duration::from_millis(LEASE.as_millis() as u64 / 5);

/// What a history can get wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The fenced resource acknowledged an element, and no longer has it.
    LostUpdate,
    /// Of two holders, one of them a writer or leader, the later did not have the higher token. Two
    /// leaders in one term break this rule.
    TokenOrder,
    /// The library vouched for a lock a whole lease after the store's last possible answer.
    PastDeadline,
    /// A body overlapped a writer's or leader's, with no pause or second primary to account for it.
    Overlap,
    /// The library vouched for more holders at once than one of their limits allows.
    LimitExceeded,
    /// A call's result does not match what its body did.
    WrongOutcome,
    /// A worker lost a lock because its log was blocked.
    LostToLog,
    /// A holder learnt of a loss only when its log was no longer blocked.
    NoticeHeldUpByLog,
    /// A worker did not get every key after the faults had stopped.
    NoProgress,
    /// The store kept something at rest.
    Leftover,
}

/// A broken rule, with the part of the history that shows it.
#[derive(Clone, Debug)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.evidence)
    }
}

/// Every violation in the history.
pub fn check(history: &History) -> Vec<Violation> {
    let mut checker = Checker {
        history,
        found: Vec::new(),
    };
    (0..KEYS).for_each(|key| checker.succession(key));
    (0..KEYS).for_each(|key| checker.limits(key));
    checker.deadlines();
    checker.outcomes();
    checker.blocked_logs();
    checker.progress();
    for element in history.fenced.missing() {
        checker.report(Rule::LostUpdate, format!("{element:?}"), &[]);
    }
    for entry in &history.leftovers {
        checker.report(Rule::Leftover, entry, &[]);
    }
    checker.found
}

struct Checker<'a> {
    history: &'a History,
    found: Vec<Violation>,
}

type Started<'a> = (&'a Call, &'a Section);

impl Checker<'_> {
    /// In the order of their tokens, the sections on a key must follow one another, unless
    /// neither is a writer's.
    fn succession(&mut self, key: usize) {
        let on_key = self.history.started().filter(|(call, _)| call.key == key);
        let mut sections: Vec<_> = on_key.collect();
        sections.sort_by_key(|(_, section)| section.token);
        let mut first_entry_from: Vec<_> = sections.iter().map(|(_, s)| s.entered).collect();
        for index in (1..sections.len()).rev() {
            first_entry_from[index - 1] = first_entry_from[index - 1].min(first_entry_from[index]);
        }

        for (index, &lower) in sections.iter().enumerate() {
            let near = (index + 1..sections.len()).take_while(|&other| {
                other == index + 1 || first_entry_from[other] < last_seen(lower.1)
            });
            let conflict = near
                .map(|other| sections[other])
                .find_map(|higher| Some((self.conflict(lower, higher)?, higher)));
            if let Some(((rule, what), higher)) = conflict {
                self.report(rule, what, &[lower.0, higher.0]);
            }
        }
    }

    fn conflict(
        &self,
        (call, lower): Started,
        (other, higher): Started,
    ) -> Option<(Rule, &'static str)> {
        if !call.part.writes() && !other.part.writes() {
            return None;
        }
        if lower.token == higher.token {
            return Some((Rule::TokenOrder, "two holders had one token"));
        }
        if last_seen(lower) <= higher.entered {
            return None;
        }
        let is_excused = self.may_be_granted_twice(lower, higher.entered);
        let paused = lower.vouched + STANDSTILL <= higher.entered
            && call.called + SHORTEST_HOLD <= higher.entered;
        if is_excused || paused {
            None
        } else if last_seen(higher) <= lower.entered {
            Some((Rule::TokenOrder, "the later holder had the lower token"))
        } else if higher.entered < lower.vouched {
            Some((Rule::Overlap, "the library vouched for both at once"))
        } else {
            Some((Rule::Overlap, "the first one's lease can't have run out"))
        }
    }

    /// Whether the store may have granted the section's lock again by `time`, as an old primary can.
    /// Once that is over, one of the two holders renews no more, so it explains an overlap for one
    /// lease at most.
    fn may_be_granted_twice(&self, section: &Section, time: Stamp) -> bool {
        let mut spans = self
            .history
            .faults
            .iter()
            .flat_map(|fault| &fault.grants_twice);
        spans.any(|span| span.start <= time && section.vouched <= span.end + LEASE)
    }

    /// Whenever a reader or a permit enters, those that the library vouches for must fit together.
    fn limits(&mut self, key: usize) {
        let is_wanted = |(call, _): &Started| call.key == key && !call.part.writes();
        let mut sections: Vec<_> = self.history.started().filter(is_wanted).collect();
        sections.sort_by_key(|(_, section)| section.entered);
        let mut inside: Vec<Started> = Vec::new();
        for newcomer in sections {
            let now = newcomer.1.entered;
            inside.push(newcomer);
            inside.retain(|(_, section)| {
                now < section.vouched && !self.may_be_granted_twice(section, now)
            });
            let modes: Vec<_> = inside.iter().map(|(call, _)| call.part.mode()).collect();
            if !Mode::fit_together(&modes) {
                let calls: Vec<_> = inside.iter().map(|(call, _)| *call).collect();
                self.report(Rule::LimitExceeded, format!("{modes:?}"), &calls);
            }
        }
    }

    /// A worker that has been cut off for a whole lease holds nothing.
    fn deadlines(&mut self) {
        let history = self.history;
        for fault in &history.faults {
            let cut_off = fault.cut_off.as_ref();
            let Some(cut) = cut_off.filter(|cut| cut.start + LEASE < cut.end) else {
                continue;
            };
            for (call, section) in history.started().filter(|(call, _)| fault.strikes(call)) {
                if section.entered < cut.end && cut.start + LEASE < section.vouched {
                    self.report(Rule::PastDeadline, &fault.name, &[call]);
                }
            }
        }
    }

    fn outcomes(&mut self) {
        for call in &self.history.calls {
            let ran_to_end = call.section.is_some_and(|section| section.ran_to_end);
            let wrong = match call.outcome {
                Some(Outcome::Returned) if !ran_to_end => "it returned, and its body did not end",
                Some(Outcome::Lost) if ran_to_end => "its body's result was thrown away",
                Some(Outcome::Refused(_)) if call.section.is_some() => "its body had started",
                Some(Outcome::Unexpected(_)) => "no fault should cause this",
                _ => continue,
            };
            self.report(Rule::WrongOutcome, wrong, &[call]);
        }
    }

    /// A blocked log costs no lock, and delays no notice of a loss.
    fn blocked_logs(&mut self) {
        let history = self.history;
        for log in &history.blocked_logs {
            let servers_failed = history.faults.iter().any(|fault| {
                fault.worker.is_none()
                    && fault.span.start <= log.span.end
                    && log.span.start <= fault.span.end
            });
            if !log.kept_in_memory || !(log.kept_in_store || servers_failed) {
                self.report(Rule::LostToLog, format!("{log:?}"), &[]);
            }
            if log.told_of_loss >= log.unblocked {
                self.report(Rule::NoticeHeldUpByLog, format!("{log:?}"), &[]);
            }
        }
    }

    fn progress(&mut self) {
        let history = self.history;
        for (worker, key) in (0..WORKERS).flat_map(|w| (0..KEYS).map(move |k| (w, k))) {
            let tried = history.calls.iter().filter(|call| {
                (call.id.worker, call.key) == (worker, key) && call.called >= history.calm
            });
            let tried: Vec<_> = tried.collect();
            if !tried.iter().any(|c| c.outcome == Some(Outcome::Returned)) {
                let last = tried.last().copied();
                let what = format!("worker {worker} on key {key}");
                self.report(Rule::NoProgress, what, last.as_slice());
            }
        }
    }

    /// The evidence is the calls, and the faults around them.
    fn report(&mut self, rule: Rule, what: impl fmt::Display, calls: &[&Call]) {
        let faults = self.history.faults.iter().filter(|fault| {
            calls.iter().any(|call| {
                let end = call.section.as_ref().map_or(call.called, last_seen);
                fault.span.start <= end && call.called <= fault.span.end + LEASE
            })
        });
        let calls = calls.iter().map(|call| format!("\n    {call:?}"));
        let lines = calls.chain(faults.map(|fault| format!("\n    {fault:?}")));
        let evidence = format!("{what}{}", lines.collect::<String>());
        self.found.push(Violation { rule, evidence });
    }
}

/// The last time at which the body is known to have been inside.
fn last_seen(section: &Section) -> Stamp {
    let last_seen = section.entered.max(section.vouched);
    section.left.unwrap_or(last_seen)
}
