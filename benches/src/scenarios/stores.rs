//! The scenarios `stores` and `degraded`: a few clients on each form of store, on loopback.

use anyhow::Result;
use lock_tests::server::Redis;
use lock_tests::{Deployment, Form};

use super::rate;
use crate::figure::Figure::Micros;
use crate::job::Contender::{Bare, Ours, OursShared};
use crate::job::{Cycles, Work};
use crate::race::{Entry, Race};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{ABSENT, Report};
use crate::statistics::Round;

const HEADER: &[&str] = &[
    "Store",
    "One task",
    "× bare",
    "64 tasks",
    "Hand-off",
    "64 readers, × 64 writers",
    "A call beside 2,000 observers, × alone",
];
const ALONE: Cycles = Cycles::ALONE;

pub fn run(race: &Race, report: &mut Report) -> Result<()> {
    for (form, name) in race.stores() {
        eprintln!("running Stores on {form}");
        let deployment = Deployment::start_with(form, &[]);
        // Each kind of work has its own keys. On SQL a key stays marked as having a queue for a
        // while, which would slow the next.
        let entry = |prefix, contender, cycles| {
            Entry::new(&deployment.url(prefix), contender, Work::Cycles(cycles))
        };
        let [alone, observing, many, passed] = race.run([
            entry("lock:", Ours, ALONE),
            entry(
                "lock:",
                Ours,
                Cycles {
                    observers: 2000,
                    ..ALONE
                },
            ),
            entry("lock:", Ours, Cycles { tasks: 64, ..ALONE }),
            entry("passed:", Ours, Cycles::PING_PONG).in_processes(2),
        ])?;
        let alone = rate(alone);

        let mut beside_bare = ABSENT.to_owned();
        if !form.is_redis() {
            let entries = [Ours, Bare].map(|contender| entry("lock:", contender, ALONE));
            let [ours, bare] = race.run(entries)?.map(rate);
            beside_bare = (ours / bare).to_string();
        }
        let mut readers = ABSENT.to_owned();
        if form.has_shared() {
            let entries = [
                entry("read:", OursShared, Cycles::HOT),
                entry("written:", Ours, Cycles::HOT),
            ];
            let [reads, writes] = race.run(entries)?.map(rate);
            readers = AtLeast(0.5).mark(reads / writes);
        }
        report.row(
            HEADER,
            [
                name.to_owned(),
                alone.to_string(),
                beside_bare,
                rate(many).to_string(),
                Micros(passed.median(Round::hand_off)).to_string(),
                readers,
                AtMost(2.0).mark(alone / rate(observing)),
            ],
        );
    }
    Ok(())
}

pub fn degraded(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let evicting = Redis::start(&["maxmemory-policy volatile-lru"]);
    for (tasks, name) in [
        (1, "One task, under `volatile-lru`"),
        (256, "256 tasks, under `volatile-lru`"),
    ] {
        let work = Work::Cycles(Cycles { tasks, ..ALONE });
        let entries = [&evicting, redis].map(|server| Entry::new(&server.url(), Ours, work));
        let [ours, usual] = race.run(entries)?.map(rate);
        report.ratio(name, ours, ("`noeviction`", usual), Target::None);
    }

    let [healthy, degraded] = [(); 2].map(|()| Deployment::start_with(Form::Redlock, &[]));
    degraded.servers()[3..].iter().for_each(|node| node.pause());
    let entry = |nodes: &Deployment| Entry::new(&nodes.url("lock:"), Ours, Work::Cycles(ALONE));
    let results = race.run([entry(&degraded), entry(&healthy)])?;
    let [degraded, healthy] = results.map(|rounds| Micros(rounds.median(|round| round.wait(0.5))));
    let work = "Redlock, two of five nodes silent: median acquire";
    report.ratio(work, degraded, ("all healthy", healthy), AtMost(2.0));
    Ok(())
}
