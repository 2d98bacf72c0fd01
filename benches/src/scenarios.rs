//! What is measured, and the targets.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::Redis;
use lock_tests::{Deployment, Form, Proxy};

use crate::chart::Panel;
use crate::figure::Figure::{self, Bytes, Count, Index, Micros, PerSecond, Percent};
use crate::job::Contender::{
    Bare, BareLeaseTable, Ours, OursBackground, OursFair, Rslock, RslockTuned,
};
use crate::job::{Cycles, Keys, Work};
use crate::race::{Entry, Race};
use crate::report::Target::{self, AtLeast, AtMost};
use crate::report::{Report, TENFOLD};
use crate::statistics::{Round, Rounds};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Scenario {
    /// From 1 to 256 tasks, each on its own key.
    Distinct,
    /// Four processes of 16 tasks on one key, with an empty body.
    Contended,
    /// The same, with a body of 1 ms.
    Fairness,
    /// One key, passed back and forth between two processes.
    HandOff,
    /// One task, releasing in the background, and with 1 ms added to the round trip.
    Alone,
    /// Many locks held at once.
    Held,
    /// Many waiters for one key.
    Waiters,
    /// A nested call on a held key.
    Nested,
    /// Readers, permits and leaders.
    Modes,
    /// A Redis that may evict, beside one that does not.
    Eviction,
    /// Redlock with two of five nodes silent.
    Redlock,
    /// Every form of store.
    Stores,
    /// Ten times the held locks and the waiters, on every form of store.
    Scale,
}

const MILLISECOND: Duration = Duration::from_millis(1);

const ALONE: Cycles = Cycles::ALONE;
const CONTENDED: Cycles = Cycles {
    tasks: 16,
    keys: Keys::Shared,
    ..ALONE
};
/// The other process is waiting by the time that a body ends.
const PING_PONG: Cycles = Cycles {
    keys: Keys::Shared,
    body: Duration::from_millis(5),
    gap: MILLISECOND,
    ..ALONE
};

impl Scenario {
    pub fn run(self, race: &Race, report: &mut Report) -> Result<()> {
        let on_redis = match self {
            Self::Redlock => return redlock(race, report),
            Self::Stores => return stores(race, report),
            Self::Scale => return crate::scale::run(race, report),
            Self::Distinct => distinct,
            Self::Contended => contended,
            Self::Fairness => fairness,
            Self::HandOff => hand_off,
            Self::Alone => alone,
            Self::Held => held,
            Self::Waiters => waiters,
            Self::Nested => nested,
            Self::Eviction => eviction,
            Self::Modes => crate::modes::run,
        };
        on_redis(&Redis::start(&[]), race, report)
    }
}

fn rate(rounds: Rounds) -> Figure {
    PerSecond(rounds.rate())
}

fn distinct(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    for (tasks, beside_bare, beside_rslock) in [
        (1, 0.85, Target::None),
        (4, 0.8, Target::None),
        (16, 0.85, Target::None),
        (64, 1.2, Target::None),
        (256, 1.4, AtLeast(1.8)),
    ] {
        let work = Work::Cycles(Cycles { tasks, ..ALONE });
        let entries =
            [Ours, Bare, Rslock].map(|contender| Entry::new(&redis.url(), contender, work));
        let rates @ [ours, bare, rslock] = race.run(entries)?.map(rate);
        let work = match tasks {
            1 => "One task".to_owned(),
            _ => format!("{tasks} tasks, distinct keys"),
        };
        report.ratio(&work, ours, ("bare", bare), AtLeast(beside_bare));
        report.ratio(&work, ours, ("rslock", rslock), beside_rslock);
        report.chart.rates.push((tasks, rates));
    }
    Ok(())
}

fn eviction(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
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
    Ok(())
}

fn contended(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let entry =
        |contender| Entry::new(&redis.url(), contender, Work::Cycles(CONTENDED)).in_processes(4);
    let [ours, fair, tuned, rslock] = race
        .run([Ours, OursFair, RslockTuned, Rslock].map(entry))?
        .map(rate);
    let work = "One key, 4 processes × 16 tasks";
    report.ratio(work, ours, ("tuned rslock", tuned), AtLeast(15.0));
    report.ratio(work, ours, ("rslock", rslock), Target::None);
    report.ratio(
        "The same, `fair = true`",
        fair,
        ("tuned rslock", tuned),
        Target::None,
    );
    report.chart.panels.push(Panel {
        title: "64 tasks in 4 processes on one key: cycles a second (more is better)",
        bars: vec![
            ("lock-runtime", ours),
            ("tuned rslock", tuned),
            ("rslock", rslock),
        ],
    });
    Ok(())
}

fn fairness(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let work = Work::Cycles(Cycles {
        body: MILLISECOND,
        length: Duration::from_secs(2),
        ..CONTENDED
    });
    let entry = |contender| Entry::new(&redis.url(), contender, work).in_processes(4);
    let results = race.run([Ours, RslockTuned, Rslock].map(entry))?;
    let [ours, tuned, rslock] = results
        .each_ref()
        .map(|r| Micros(r.median(|round| round.wait(0.99))));
    report.ratio(
        "One key, 1 ms body: p99 wait",
        ours,
        ("tuned rslock", tuned),
        AtMost(0.25),
    );
    report.chart.panels.push(Panel {
        title: "The same with a 1 ms body: 99th percentile of the wait (less is better)",
        bars: vec![
            ("lock-runtime", ours),
            ("tuned rslock", tuned),
            ("rslock", rslock),
        ],
    });
    let [ours, tuned, _] = results;
    report.figure(
        "The same: Jain's fairness index",
        Index(ours.median(Round::fairness)),
        AtLeast(0.99),
    );
    report.ratio(
        "The same: throughput",
        rate(ours),
        ("tuned rslock", rate(tuned)),
        AtLeast(1.0),
    );
    Ok(())
}

fn hand_off(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let entry =
        |contender| Entry::new(&redis.url(), contender, Work::Cycles(PING_PONG)).in_processes(2);
    let results = race.run([Ours, Bare, RslockTuned].map(entry))?;
    let [ours, spin, tuned] = results.map(|rounds| Micros(rounds.median(Round::hand_off)));
    let work = "Hand-off between two processes, median";
    report.ratio(work, ours, ("bare busy-spin", spin), AtMost(3.0));
    report.ratio(work, ours, ("tuned rslock", tuned), Target::None);
    Ok(())
}

fn alone(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let entry = |url: &str, contender| Entry::new(url, contender, Work::Cycles(ALONE));
    let entries = [OursBackground, Bare].map(|contender| entry(&redis.url(), contender));
    let [background, bare] = race.run(entries)?.map(rate);
    let work = "One task, `release = \"background\"`";
    report.ratio(work, background, ("bare", bare), AtLeast(1.2));

    let proxy = Proxy::start(redis.port());
    proxy.set(Direction::Replies, Flow::Delay(MILLISECOND));
    let url = format!("redis://127.0.0.1:{}", proxy.port());
    let [ours, bare] = race
        .run([Ours, Bare].map(|contender| entry(&url, contender)))?
        .map(rate);
    report.ratio(
        "One task, 1 ms added to the round trip",
        ours,
        ("bare", bare),
        AtLeast(0.9),
    );
    Ok(())
}

fn held(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let entry = |locks| Entry::new(&redis.url(), Ours, Work::Hold { locks });
    let results = race.run([100_000, 10_000].map(entry))?;
    let lost = results[0]
        .0
        .iter()
        .map(|round| round.0[0].lost)
        .sum::<usize>();
    let [cpu, tenth_cpu] = results.each_ref().map(|rounds| {
        Percent(rounds.median_of(|sample| 100.0 * sample.cpu.div_duration_f64(sample.elapsed)))
    });
    let each = results[0].median_of(|sample| sample.bytes as f64 / 1e5);
    let [bytes, tenth_bytes] = results.map(|rounds| rounds.median_of(|sample| sample.bytes as f64));
    report.figure(
        "100,000 locks held, ttl 3 s: lost in all rounds",
        Count((lost as f64).into()),
        AtMost(0.0),
    );
    report.figure("The same: share of a core", cpu, AtMost(6.0));
    report.figure(
        "The same: memory for each, with its guard",
        Bytes(each),
        AtMost(550.0),
    );
    report.ratio(
        "The same: share of a core",
        cpu,
        ("10,000 locks", tenth_cpu),
        TENFOLD,
    );
    report.ratio(
        "The same: memory",
        Bytes(bytes),
        ("10,000 locks", Bytes(tenth_bytes)),
        TENFOLD,
    );
    Ok(())
}

fn waiters(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    for (contender, many, work, tenth) in [
        (
            Ours,
            100_000,
            "100,000 waiters on one key",
            "10,000 waiters",
        ),
        (
            OursFair,
            20_000,
            "20,000 fair waiters on one key",
            "2,000 waiters",
        ),
    ] {
        let entry = |waiters| Entry::new(&redis.url(), contender, Work::Queue { waiters });
        let results = race.run([many, many / 10].map(entry))?;
        let [time, less_time] = results
            .each_ref()
            .map(|r| Micros(r.median_of(|s| micros(s.elapsed))));
        let [bytes, fewer_bytes] =
            results.map(|rounds| Bytes(rounds.median_of(|s| s.bytes as f64)));
        report.ratio(
            &format!("{work}: time to serve all"),
            time,
            (tenth, less_time),
            TENFOLD,
        );
        report.ratio("The same: memory", bytes, (tenth, fewer_bytes), TENFOLD);
    }
    Ok(())
}

fn nested(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let [rounds] = race.run([Entry::new(&redis.url(), Ours, Work::Nest)])?;
    let ours = Micros(rounds.median_of(|sample| micros(sample.elapsed) / sample.cycles[0] as f64));
    let mutex =
        Micros(rounds.median_of(|sample| micros(sample.baseline) / sample.cycles[0] as f64));
    report.ratio(
        "A nested call on a held key",
        ours,
        ("`tokio::sync::Mutex`", mutex),
        AtMost(10.0),
    );
    Ok(())
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}

fn redlock(race: &Race, report: &mut Report) -> Result<()> {
    let [healthy, degraded] = [(); 2].map(|()| Deployment::start_with(Form::Redlock, &[]));
    degraded.servers()[3..].iter().for_each(|node| node.pause());
    let entry = |nodes: &Deployment| Entry::new(&nodes.url("lock:"), Ours, Work::Cycles(ALONE));
    let results = race.run([entry(&degraded), entry(&healthy)])?;
    let [degraded, healthy] = results.map(|rounds| Micros(rounds.median(|round| round.wait(0.5))));
    let work = "Redlock, two of five nodes silent: median acquire";
    report.ratio(work, degraded, ("all healthy", healthy), AtMost(2.0));
    Ok(())
}

fn stores(race: &Race, report: &mut Report) -> Result<()> {
    for (form, name) in race.stores() {
        let deployment = Deployment::start_with(form, &[]);
        let entry = |contender, cycles| {
            Entry::new(&deployment.url("lock:"), contender, Work::Cycles(cycles))
        };
        // On SQL a key stays marked as having a queue for two seconds, which would slow the next round.
        let contended_url = deployment.url("contended:");
        let ping_pong = Cycles {
            body: 10 * MILLISECOND,
            ..PING_PONG
        };
        let [alone, many, passed] = race.run([
            entry(Ours, ALONE),
            entry(Ours, Cycles { tasks: 64, ..ALONE }),
            Entry::new(&contended_url, Ours, Work::Cycles(ping_pong)).in_processes(2),
        ])?;
        let (acquire, hand_off) = (
            alone.median(|round| round.wait(0.5)),
            passed.median(Round::hand_off),
        );
        report.store(
            name,
            [rate(alone), Micros(acquire), rate(many), Micros(hand_off)],
        );
        let work = format!("{name}: one task");
        match form {
            Form::MySql | Form::MySqlRow | Form::Postgres => {
                let entries = [Ours, BareLeaseTable, Bare].map(|contender| entry(contender, ALONE));
                let [ours, same, simplest] = race.run(entries)?.map(rate);
                report.ratio(&work, ours, ("the same recipe, bare", same), AtLeast(0.5));
                let target = match form {
                    Form::MySqlRow => Target::None,
                    _ => AtLeast(0.45),
                };
                report.ratio(
                    &work,
                    ours,
                    ("prepared insert and delete", simplest),
                    target,
                );
            }
            Form::ZooKeeper | Form::Etcd => {
                let [ours, bare] = race
                    .run([entry(Ours, ALONE), entry(Bare, ALONE)])?
                    .map(rate);
                report.ratio(&work, ours, ("the same recipe, bare", bare), AtLeast(0.5));
            }
            _ => {}
        }
    }
    Ok(())
}
