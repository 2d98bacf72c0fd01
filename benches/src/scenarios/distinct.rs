//! The scenario `distinct`: calls that never meet, on one Redis across the relay.

use anyhow::Result;
use lock_tests::server::Redis;

use super::rate;
use crate::figure::Figure::Micros;
use crate::job::Contender::{Bare, Ours, OursBackground, Rslock, RslockTuned};
use crate::job::{Cycles, Work};
use crate::race::{Entry, Race};
use crate::relay;
use crate::report::Report;
use crate::report::Target::{self, AtLeast};

const HEADER: &[&str] = &[
    "Tasks",
    "Calls",
    "× bare",
    "× rslock",
    "× tuned rslock",
    "`release = \"background\"`, × bare",
    "On loopback, × bare",
];

pub fn run(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let (near, far) = (redis.url(), relay::far_url(redis.port())?);
    for (tasks, beside_bare, beside_rslock, in_background) in [
        (1, 0.9, Target::None, 1.7),
        (4, 0.9, AtLeast(1.25), 1.7),
        (16, 0.9, AtLeast(1.25), 1.7),
        (64, 0.9, AtLeast(1.25), 1.5),
        (256, 1.1, AtLeast(1.25), 1.5),
    ] {
        let work = Work::Cycles(Cycles {
            tasks,
            ..Cycles::ALONE
        });
        let entries = [
            (&far, Ours),
            (&far, Bare),
            (&far, Rslock),
            (&far, RslockTuned),
            (&far, OursBackground),
            (&near, Ours),
            (&near, Bare),
        ];
        let results = race.run(entries.map(|(url, contender)| Entry::new(url, contender, work)))?;
        if tasks == 1 {
            // Bare's wait for a free key is one round trip.
            let [far, near] = [1, 6].map(|index| results[index].median(|round| round.wait(0.5)));
            let added = Micros((far.median - near.median).into());
            report.figure("What the relay adds to a round trip", added, Target::None);
        }
        let [ours, bare, rslock, tuned, background, ours_near, bare_near] = results.map(rate);
        report.row(
            HEADER,
            [
                tasks.to_string(),
                ours.with_range(),
                AtLeast(beside_bare).mark(ours / bare),
                beside_rslock.mark(ours / rslock),
                (ours / tuned).to_string(),
                AtLeast(in_background).mark(background / bare),
                (ours_near / bare_near).to_string(),
            ],
        );
        report.chart.rates.push((tasks, [ours, bare, rslock]));
    }
    Ok(())
}
