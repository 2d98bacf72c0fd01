//! The scenario `hot-key`: many tasks on one key, on one Redis across the relay.

use std::time::Duration;

use anyhow::Result;
use lock_tests::server::Redis;

use super::rate;
use crate::chart::Panel;
use crate::figure::Figure::{Index, Micros};
use crate::job::Contender::{Bare, Ours, OursFair, OursLimited, OursShared, Rslock, RslockTuned};
use crate::job::{Cycles, Work};
use crate::race::{Entry, Race};
use crate::relay;
use crate::report::Report;
use crate::report::Target::{self, AtLeast, AtMost};
use crate::statistics::Round;

const CONTENDED: Cycles = Cycles {
    tasks: 16,
    ..Cycles::HOT
};

pub fn run(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let url = &relay::far_url(redis.port())?;
    empty_bodies(url, race, report)?;
    short_bodies(url, race, report)?;

    let entry = |contender| Entry::new(url, contender, Work::Cycles(Cycles::HOT));
    let [readers, writers] = race.run([OursShared, Ours].map(entry))?.map(rate);
    report.ratio(
        "64 readers of one key",
        readers,
        ("64 writers", writers),
        AtLeast(0.5),
    );

    let entry =
        |contender| Entry::new(url, contender, Work::Cycles(Cycles::PING_PONG)).in_processes(2);
    let results = race.run([Ours, Bare].map(entry))?;
    let [ours, spin] = results.map(|rounds| Micros(rounds.median(Round::hand_off)));
    let work = "Hand-off between two processes, median";
    report.ratio(work, ours, ("bare, spinning", spin), Target::None);
    Ok(())
}

fn empty_bodies(url: &str, race: &Race, report: &mut Report) -> Result<()> {
    let entry = |contender| Entry::new(url, contender, Work::Cycles(CONTENDED)).in_processes(4);
    let entries = [Ours, OursFair, OursLimited, RslockTuned, Rslock].map(entry);
    let [ours, fair, limited, tuned, rslock] = race.run(entries)?.map(rate);
    for (work, ours, target) in [
        ("One key, 4 processes × 16 tasks", ours, AtLeast(15.0)),
        ("The same, `fair = true`", fair, Target::None),
        ("The same, `limit = 5`", limited, Target::None),
    ] {
        report.ratio(work, ours, ("tuned rslock", tuned), target);
    }
    report.chart.panels.push(Panel {
        title: "64 tasks in 4 processes on one key: calls a second (more is better)",
        bars: vec![
            ("lock-runtime", ours),
            ("tuned rslock", tuned),
            ("rslock", rslock),
        ],
    });
    Ok(())
}

fn short_bodies(url: &str, race: &Race, report: &mut Report) -> Result<()> {
    let work = Work::Cycles(Cycles {
        body: Duration::from_millis(1),
        length: Duration::from_secs(2),
        ..CONTENDED
    });
    let entry = |contender| Entry::new(url, contender, work).in_processes(4);
    let results = race.run([Ours, RslockTuned, Rslock].map(entry))?;
    let waits = results
        .each_ref()
        .map(|rounds| Micros(rounds.median(|round| round.wait(0.99))));
    let fairness = Index(results[0].median(Round::fairness));
    let [ours, tuned, _] = results.map(rate);
    report.ratio(
        "One key, 1 ms body",
        ours,
        ("tuned rslock", tuned),
        Target::None,
    );

    let [ours, tuned, rslock] = waits;
    report.ratio(
        "The same: p99 wait",
        ours,
        ("tuned rslock", tuned),
        AtMost(0.25),
    );
    report.figure("The same: Jain's fairness index", fairness, AtLeast(0.99));
    report.chart.panels.push(Panel {
        title: "The same with a 1 ms body: 99th percentile of the wait (less is better)",
        bars: vec![
            ("lock-runtime", ours),
            ("tuned rslock", tuned),
            ("rslock", rslock),
        ],
    });
    Ok(())
}
