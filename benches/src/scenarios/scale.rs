//! The scenario `scale`: on every store, what ten times the locks or waiters cost.

use anyhow::Result;
use lock_tests::{Deployment, Form};

use crate::figure::Figure::{Bytes, Count, Micros};
use crate::job::Contender::Ours;
use crate::job::{Load, Sample, Work};
use crate::race::{Entry, Race};
use crate::report::{Report, Target};
use crate::statistics::Rounds;

/// How many calls wait on distinct keys while `try_lock` is timed.
const WAITERS_BESIDE: usize = 10_000;

/// A round has this many runs of the smaller size. One is too short to meet the machine's slow spells
/// as the larger does.
const SMALL_RUNS: usize = 4;

/// The larger numbers of held locks, of waiters on one key and of waiters on distinct keys. Each
/// should take a second or a few, so that a tenth of it is still well above the noise.
fn sizes(form: Form) -> [usize; 3] {
    match form {
        Form::Redis => [50_000, 5_000, 20_000],
        Form::RedisReplicas => [50_000, 3_000, 10_000],
        Form::Cluster => [20_000, 3_000, 10_000],
        Form::Redlock => [10_000, 50_000, 5_000],
        Form::MySqlRow => [500, 1_000, 2_000],
        // A lock gets a watch once it has been held for 100 ms, so the smaller size must outlast that.
        Form::ZooKeeper => [30_000, 1_000, 5_000],
        Form::Etcd => [3_000, 1_000, 2_000],
        _ => [10_000, 1_000, 5_000],
    }
}

/// Adds a row for the load at this size and at a tenth of it.
fn compare_sizes(
    race: &Race,
    report: &mut Report,
    names: [&str; 2],
    url: &str,
    load: Load,
    size: usize,
) -> Result<()> {
    let sizes = [size / 10, size];
    let [small, large] = sizes.map(|size| Entry::new(url, Ours, Work::Scale { load, size }));
    let results = race.run([small.repeated(SMALL_RUNS), large])?;
    let mean =
        |rounds: &Rounds, figure: fn(&Sample) -> f64| rounds.median(|sample| sample.mean(figure));
    let time = |rounds| Micros(mean(rounds, |sample| sample.elapsed.as_micros() as f64));
    let memory = |rounds| Bytes(mean(rounds, |sample| sample.bytes as f64));
    let figures = [results.each_ref().map(time), results.each_ref().map(memory)];
    report.growth(names, sizes, figures);
    Ok(())
}

pub fn run(race: &Race, report: &mut Report) -> Result<()> {
    for (form, name) in race.stores() {
        eprintln!("running Scale on {form}");
        let deployment = Deployment::start_with(form, &[]);
        let url = deployment.url("lock:");
        let [locks, on_one_key, on_distinct_keys] = sizes(form).map(|size| race.shrink(size));
        // In row mode each lock needs a connection, and a quarter of them is kept in reserve.
        let roomy_url = match form {
            Form::MySqlRow => format!("{url}&connections={}", 2 * locks),
            _ => url.clone(),
        };
        let (fair, queue) = match form {
            Form::Redlock => (false, "Waiters on one key"),
            _ => (true, "Fair waiters on one key"),
        };
        let entry = |url: &str, load, size| Entry::new(url, Ours, Work::Scale { load, size });

        // A cold server, and above all a cold JVM, would slow whichever size happened to run first.
        entry(&url, Load::DistinctKeys, on_distinct_keys / 5).run()?;
        for (work, url, load, size) in [
            ("Held locks", &roomy_url, Load::Held, locks),
            (queue, &url, Load::OneKey { fair }, on_one_key),
            (
                "Waiters on distinct keys",
                &url,
                Load::DistinctKeys,
                on_distinct_keys,
            ),
        ] {
            compare_sizes(race, report, [name, work], url, load, size)?;
        }

        if form == Form::Redis {
            for (work, load, size) in [
                ("Waiters on one key", Load::OneKey { fair: false }, 100_000),
                ("Readers of one key", Load::Readers, 10_000),
            ] {
                compare_sizes(race, report, [name, work], &url, load, race.shrink(size))?;
            }
        }

        let waiters = race.shrink(WAITERS_BESIDE);
        let beside = entry(&url, Load::TryBeside, waiters).run()?;
        let alone = entry(&url, Load::TryBeside, 0).run()?;
        let failed = Count((beside.0[0].failed as f64).into());
        let [beside, alone] = [beside, alone].map(|round| Micros(round.wait(0.9).into()));
        let work = format!("{name}: p90 of `try_lock` beside {waiters} waiters on distinct keys");
        report.ratio(&work, beside, ("with none", alone), Target::None);
        report.figure("The same: calls that failed", failed, Target::AtMost(0.0));
    }
    Ok(())
}
