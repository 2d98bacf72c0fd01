//! The benchmark. It starts its own servers, runs each contender in shuffled rounds, and reports
//! medians and ratios.
//!
//! ```text
//! cargo run --release -p lock-benches -- --chart docs/performance.svg
//! ```

mod chart;
mod figure;
mod job;

mod race;
mod relay;
mod report;

mod scenarios;
mod statistics;
mod worker;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use lock_tests::Form;

use crate::race::Race;
use crate::report::Report;
use crate::scenarios::Scenario;

#[derive(Parser)]
#[command(about = "Measures lock-runtime beside its peers, on servers that it starts on loopback")]
struct Arguments {
    /// The scenarios to run.
    scenarios: Vec<Scenario>,
    /// How many times to run each contender.
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..100))]
    rounds: u16,
    /// The stores for the scenarios that have several, separated by commas. All of them by default.
    #[arg(long, value_delimiter = ',', value_parser = race::store)]
    stores: Vec<Form>,
    /// Divides the sizes in `scale` by this, for a quick look.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=50))]
    shrink: u16,
    /// Where to write a chart, as SVG.
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Run one job, given as JSON, as a worker process.
    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(job) = &arguments.job {
        return worker::run(serde_json::from_str(job)?);
    }
    let scenarios = match &*arguments.scenarios {
        [] => Scenario::usual(),
        chosen => chosen.to_vec(),
    };
    let race = Race {
        rounds: arguments.rounds,
        only: arguments.stores,
        divisor: arguments.shrink,
    };
    let mut report = Report::default();
    for scenario in scenarios {
        eprintln!("running {scenario:?}");
        scenario.run(&race, &mut report)?;
    }
    print!("{report}");
    if let Some(path) = arguments.chart {
        std::fs::write(path, report.chart.draw())?;
    }
    Ok(())
}
