//! The scenario `modes`: readers, permits and leaders on one Redis.

use std::time::Duration;

use anyhow::Result;
use lock_tests::server::Redis;

use crate::figure::Figure::{Micros, PerSecond, Percent};
use crate::job::Contender::{Ours, OursLimited, OursShared};
use crate::job::{Cycles, Handover, Keys, PERMITS, Work};
use crate::race::{Entry, Race};
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};

const BODY: Duration = Duration::from_millis(50);
const BODY_MICROS: f64 = BODY.as_micros() as f64;

pub fn run(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let url = &redis.url();
    let alone = |contender| Entry::new(url, contender, Work::Cycles(Cycles::ALONE));
    let results = race.run([Ours, OursShared, OursLimited].map(alone))?;
    let [plain, shared, limited] = results.map(|rounds| PerSecond(rounds.rate()));
    for (work, ours) in [
        ("One task, `shared`", shared),
        ("One task, `limit = 5`", limited),
    ] {
        report.ratio(work, ours, ("the plain lock", plain), AtLeast(0.7));
    }
    permits(url, race, report)?;

    let [writes] = race.run([Entry::new(
        url,
        Ours,
        Work::WriteAmongReaders { body: BODY },
    )])?;
    report.ratio(
        "A writer behind a stream of readers: the longest of 25 waits",
        Micros(writes.median(|round| round.wait(0.99))),
        ("a reader's body", Micros(BODY_MICROS.into())),
        AtMost(2.0),
    );

    let succession = |handover| Entry::new(url, Ours, Work::Succession(handover));
    let results = race.run([Handover::Shutdown, Handover::Return].map(succession))?;
    let [leader, plain] = results.map(|rounds| Micros(rounds.median(|round| round.wait(0.5))));
    let work = "From a leader's `shutdown` to the next leader, median";
    report.ratio(work, leader, ("a plain hand-off", plain), AtMost(2.0));
    Ok(())
}

fn permits(url: &str, race: &Race, report: &mut Report) -> Result<()> {
    const PROCESSES: usize = 3;
    let cycles = Cycles {
        tasks: 20,
        keys: Keys::Shared,
        body: BODY,
        length: Duration::from_secs(3),
        ..Cycles::ALONE
    };
    let entry = Entry::new(url, OursLimited, Work::Cycles(cycles)).in_processes(PROCESSES);
    let [rounds] = race.run([entry])?;
    let busy = rounds.median(|round| 100.0 * round.bodies_at_once() / f64::from(PERMITS));
    let work = "60 callers in 3 processes, `limit = 5`, 50 ms bodies: permits busy";
    report.figure(work, Percent(busy), AtLeast(90.0));

    // In a perfect queue a caller waits while each of the others has one turn.
    let turns_ahead = (PROCESSES * cycles.tasks) as f64 / f64::from(PERMITS) - 1.0;
    report.ratio(
        "The same: p99 wait",
        Micros(rounds.median(|round| round.wait(0.99))),
        (
            "a perfect queue",
            Micros((turns_ahead * BODY_MICROS).into()),
        ),
        AtMost(1.5),
    );
    Ok(())
}
