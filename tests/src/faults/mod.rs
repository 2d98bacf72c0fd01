//! A fault test after Jepsen's: worker processes update a shared set under a lock while they, their
//! networks and their servers fail, and a checker then reads the history.
//!
//! [`Wave`]s say what fails, a [`Trial`] carries them out, and [`check`] judges the [`History`].
//! A seed fixes the faults and each worker's calls, but not how the processes interleave.

mod blocked_log;
mod check;
mod clock;
mod history;
mod outage;
mod resource;
mod schedule;
mod section;
mod server_fault;
mod step;
mod trial;
pub mod worker;
mod worker_fault;

use std::time::Duration;

pub use self::check::{Rule, Violation, check};
pub(crate) use self::clock::Stamp;
pub use self::history::{History, Ledger, Outcome, Part};
pub use self::outage::{Outage, OutageReport, Symptom};
pub use self::schedule::Wave;
pub use self::server_fault::ServerFault;
pub use self::step::Step;
pub use self::trial::Trial;
pub use self::worker_fault::WorkerFault;

/// The prefix of the workers' keys.
pub const PREFIX: &str = "faults:";
/// The keys that the workers contend for. Each guards a set of its own. All have writers and leaders,
/// the second has readers too, and the third has permits.
pub const KEYS: usize = 3;
const WORKERS: usize = 6;
/// The shortest ttl that every store grants without rounding.
const LEASE: Duration = Duration::from_secs(1);
