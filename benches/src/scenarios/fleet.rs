//! The scenario `fleet`: hundreds of clients on one key, on each form of store, on loopback.

use anyhow::Result;
use lock_tests::server::Postgres;
use lock_tests::{Deployment, Form};

use super::rate;
use crate::figure::Figure::Decimal;
use crate::job::Contender::Ours;
use crate::job::{PERMITS, Work};
use crate::race::{Entry, Race};
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{ABSENT, Report};

const HEADER: &[&str] = &[
    "Store",
    "10 clients",
    "200 clients",
    "With `limit = 5`: 10 clients",
    "200 clients",
];

pub fn run(race: &Race, report: &mut Report) -> Result<()> {
    for (form, name) in race.stores() {
        eprintln!("running Fleet on {form}");
        let deployment = Deployment::start_with(form, &[]);
        let url = &deployment.url("lock:");
        let mut cells = vec![name.to_owned()];
        for limit in [1, PERMITS] {
            if limit > 1 && !form.has_limit() {
                cells.extend([ABSENT; 2].map(str::to_owned));
                continue;
            }
            let entry = |clients| Entry::new(url, Ours, Work::Fleet { clients, limit });
            let [few, many] = race.run([10, 200].map(entry))?.map(rate);
            cells.extend([few.to_string(), AtLeast(0.6).mark(many / few)]);
        }
        report.row(HEADER, cells);

        match form {
            Form::MySql => idle_candidates(name, url, report)?,
            Form::Postgres => {
                let counting = Postgres::start(&["shared_preload_libraries=pg_stat_statements"]);
                counting.query("CREATE EXTENSION pg_stat_statements");
                idle_candidates(name, &counting.url(), report)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// These are counts, so one round is enough.
fn idle_candidates(name: &str, url: &str, report: &mut Report) -> Result<()> {
    const CANDIDATES: usize = 100;
    let round = Entry::new(
        url,
        Ours,
        Work::Idle {
            candidates: CANDIDATES,
        },
    )
    .run()?;
    let sample = &round.0[0];
    let each = sample.statements as f64 / sample.elapsed.as_secs_f64() / CANDIDATES as f64;
    let work = format!("{name}, one of {CANDIDATES} idle candidates: statements a second");
    report.figure(&work, Decimal(each.into()), AtMost(4.0));
    let each = sample.connections as f64 / CANDIDATES as f64;
    report.figure("The same: connections", Decimal(each.into()), AtMost(1.0));
    Ok(())
}
