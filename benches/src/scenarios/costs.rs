//! The scenario `costs`: what held locks and nested calls cost their process.

use anyhow::Result;
use lock_tests::server::Redis;

use crate::figure::Figure::{Bytes, Count, Micros, Percent};
use crate::job::Contender::Ours;
use crate::job::{Sample, Work};
use crate::race::{Entry, Race};
use crate::report::Report;
use crate::report::Target::AtMost;

const LOCKS: usize = 100_000;

pub fn run(redis: &Redis, race: &Race, report: &mut Report) -> Result<()> {
    let entry = |work| Entry::new(&redis.url(), Ours, work);
    let [held, nested] = race.run([Work::Hold { locks: LOCKS }, Work::Nest].map(entry))?;

    let cpu = held.median_of(|sample| 100.0 * sample.cpu.div_duration_f64(sample.elapsed));
    let each = held.median_of(|sample| sample.bytes as f64 / LOCKS as f64);
    let lost: usize = held.0.iter().map(|round| round.0[0].lost).sum();
    report.figure(
        "100,000 locks held, ttl 3 s: share of a core",
        Percent(cpu),
        AtMost(7.7),
    );
    report.figure(
        "The same: memory for each, with its guard",
        Bytes(each),
        AtMost(550.0),
    );
    report.figure(
        "The same: lost in all rounds",
        Count((lost as f64).into()),
        AtMost(0.0),
    );

    let micros_each = |total: fn(&Sample) -> f64| {
        Micros(nested.median_of(|sample| total(sample) * 1e6 / sample.cycles[0] as f64))
    };
    let ours = micros_each(|sample| sample.elapsed.as_secs_f64());
    let mutex = micros_each(|sample| sample.baseline.as_secs_f64());
    report.ratio(
        "A nested call on a held key",
        ours,
        ("`tokio::sync::Mutex`", mutex),
        AtMost(10.0),
    );
    Ok(())
}
