//! What a run measured, and the requirements that it must meet.

use std::fmt;
use std::time::Duration;

use super::Fate;
use crate::Form;
use crate::faults::Violation;

const RESUME_WITHIN: Duration = Duration::from_secs(3);
const MOST_MEMORY_GROWTH: f64 = 2.0;

/// What one operation cost the holder.
#[derive(Clone, Debug)]
pub struct Step {
    /// The operation.
    pub name: String,
    /// What the manual promises of it.
    pub fate: Fate,
    /// How many of the held locks were lost.
    pub lost: usize,
    /// The errors of calls that got no lock.
    pub failures: Vec<String>,
    /// The longest time in which the store took none of the probe's writes.
    pub store_away: Duration,
    /// The longest time in which one of the looping callers got no grant.
    pub without_grant: Duration,
    /// The longest time in which it got none although the store took writes.
    pub resumed_after: Duration,
    /// The peak of the holder's memory, in MiB.
    pub memory: f64,
    /// The peak of its connections, on all the servers together.
    pub connections: u64,
}

/// The whole of one store's run. It displays as a row under [`HEADER`](Self::HEADER).
#[derive(Clone, Debug)]
pub struct Report {
    /// The store.
    pub store: Form,
    /// How many locks were held.
    pub locks: usize,
    /// How many connections the manual allows the holder.
    pub most_connections: u64,
    /// The steady state, and then each operation.
    pub steps: Vec<Step>,
    /// What the fault run's checker found in the workers' history.
    pub violations: Vec<Violation>,
}

/// What a run must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// No lock is lost that the manual says is kept.
    LocksKept,
    /// Every call gets its lock in the end.
    CallsServed,
    /// Service resumes within 3 s of the store.
    QuickResumption,
    /// Memory stays within twice its steady level.
    BoundedMemory,
    /// Connections stay within the documented number.
    BoundedConnections,
    /// The checker finds no violation.
    CleanHistory,
}

/// A requirement that was not met.
#[derive(Clone, Debug)]
pub struct Shortfall {
    /// The requirement.
    pub requirement: Requirement,
    evidence: String,
}

impl Report {
    /// The head of a Markdown table of reports.
    pub const HEADER: &str = "\
| Store | Locks held | Lost | Lost where the manual allows it | Longest without a grant | \
Resumed after the store | Memory: steady, peak | Connections: peak, limit | Violations |
|---|--:|--:|--:|--:|--:|--:|--:|--:|";

    /// Every requirement that a step did not meet, and every violation.
    pub fn shortfalls(&self) -> Vec<Shortfall> {
        use Requirement::*;
        let (steady, limit) = (self.steps[0].memory, self.most_connections);
        let of_step = |step: &Step| {
            let verdicts = [
                (LocksKept, step.lost == 0 || step.fate != Fate::Kept),
                (CallsServed, step.failures.is_empty()),
                (QuickResumption, step.resumed_after <= RESUME_WITHIN),
                (BoundedMemory, step.memory <= MOST_MEMORY_GROWTH * steady),
                (BoundedConnections, step.connections <= limit),
            ];
            let evidence = format!("{step} (steady: {steady:.1} MiB; limit: {limit} connections)");
            let missed = verdicts.into_iter().filter(|(_, met)| !met);
            missed.map(move |(requirement, _)| Shortfall {
                requirement,
                evidence: evidence.clone(),
            })
        };
        let violations = self.violations.iter().map(|violation| Shortfall {
            requirement: CleanHistory,
            evidence: violation.to_string(),
        });
        let of_steps = self.steps.iter().flat_map(of_step);
        of_steps.chain(violations).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = || self.steps.iter();
        let lost = |promised: bool| -> usize {
            let chosen = steps().filter(|step| (step.fate == Fate::Kept) == promised);
            chosen.map(|step| step.lost).sum()
        };
        let longest = |time: fn(&Step) -> Duration| {
            let longest = steps().map(time).max().unwrap_or_default();
            format!("{:.1} s", longest.as_secs_f64())
        };
        let memory = steps().map(|step| step.memory).fold(0.0, f64::max);
        let connections = steps().map(|step| step.connections).max().unwrap_or(0);
        let cells = [
            format!("`{}`", self.store),
            self.locks.to_string(),
            lost(true).to_string(),
            lost(false).to_string(),
            longest(|step| step.without_grant),
            longest(|step| step.resumed_after),
            format!("{:.1}, {memory:.1} MiB", self.steps[0].memory),
            format!("{connections}, {}", self.most_connections),
            self.violations.len().to_string(),
        ];
        write!(f, "| {} |", cells.join(" | "))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [away, without, resumed] =
            [self.store_away, self.without_grant, self.resumed_after].map(|t| t.as_secs_f64());
        write!(
            f,
            "{}: {} lost, store away {away:.1} s, no grant for {without:.1} s, \
             resumed after {resumed:.1} s, {:.1} MiB, {} connections",
            self.name, self.lost, self.memory, self.connections
        )?;
        match self.failures.first() {
            Some(first) => write!(f, ", {} calls failed: {first}", self.failures.len()),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "missed {:?}: {}", self.requirement, self.evidence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The requirements that are missed if `change` alters a step that is at every limit.
    fn missed(change: impl FnOnce(&mut Step)) -> Vec<Requirement> {
        let steady = Step {
            name: "Steady".into(),
            fate: Fate::Kept,
            lost: 0,
            failures: Vec::new(),
            store_away: Duration::from_secs(5),
            without_grant: Duration::from_secs(8),
            resumed_after: Duration::from_secs(3),
            memory: 10.0,
            connections: 2,
        };
        let mut step = Step {
            memory: 20.0,
            ..steady.clone()
        };
        change(&mut step);
        let report = Report {
            store: Form::Redis,
            locks: 100,
            most_connections: 2,
            steps: vec![steady, step],
            violations: Vec::new(),
        };
        let shortfalls = report.shortfalls();
        shortfalls
            .iter()
            .map(|shortfall| shortfall.requirement)
            .collect()
    }

    #[test]
    fn each_requirement_is_missed_just_past_its_limit() {
        use Requirement::*;
        let more = Duration::from_millis(1);
        assert_eq!(missed(|_| {}), []);
        assert_eq!(missed(|s| s.lost = 1), [LocksKept]);
        assert_eq!(missed(|s| (s.lost, s.fate) = (1, Fate::MayBeLost)), []);
        assert_eq!(missed(|s| s.failures.push("busy".into())), [CallsServed]);
        assert_eq!(missed(|s| s.resumed_after += more), [QuickResumption]);
        assert_eq!(missed(|s| s.memory += 0.1), [BoundedMemory]);
        assert_eq!(missed(|s| s.connections += 1), [BoundedConnections]);
    }
}
