//! The long fault run: `cargo run --config tests/profile.toml -p lock-tests --bin faults`.

use std::env;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand};
use lock_tests::Form;
use lock_tests::faults::{Outcome, Part, ServerFault, Trial, Wave, check, worker};
use lock_tests::table::{self, Row};

/// Injects seeded faults into workers on real servers, checks each history, and prints a table.
#[derive(Parser)]
struct Arguments {
    /// The stores to test, separated by commas [default: all that have a server]
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Form>,
    /// Fixes the faults and the calls [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Faults for each store's workers; its servers get a tenth as many [default: 500 on `redis`, else 100]
    #[arg(long)]
    faults: Option<usize>,
    /// No fault begins after this time, and a store that has not had all of its own fails
    #[arg(long, default_value = "12m", value_parser = humantime::parse_duration)]
    limit: Duration,
    /// How many stores run at once
    #[arg(long, default_value = "4", value_parser = clap::value_parser!(u8).range(1..))]
    at_once: u8,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Worker { orders: String },
}

const HEADER: &str = "\
| Store | Writers | Readers | Permits | Of those two, on shared grants | Leaders | \
Faults injected | Calls cancelled or panicked | Locks lost | \
Updates lost without fencing | Updates lost with fencing | Violations |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

fn main() -> ExitCode {
    let mut arguments = Arguments::parse();
    if let Some(Role::Worker { orders }) = &arguments.role {
        worker::run(orders);
    }
    if arguments.stores.contains(&Form::Memory) {
        eprintln!("`memory` lives in one process, so it has no workers or network to fail");
        return ExitCode::FAILURE;
    }
    if arguments.stores.is_empty() {
        let served = Form::ALL.into_iter().filter(|form| *form != Form::Memory);
        arguments.stores = served.collect();
    }
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    eprintln!("seed {seed}");

    let deadline = Instant::now() + arguments.limit;
    table::print(HEADER, &arguments.stores, arguments.at_once, |form| {
        let usual = if form == Form::Redis { 500 } else { 100 };
        test(form, seed, arguments.faults.unwrap_or(usual), deadline)
    })
}

fn test(form: Form, seed: u64, count: usize, deadline: Instant) -> Row {
    let deployment = ServerFault::deploy(form, ServerFault::of(form));
    let program = env::current_exe().expect("find this program");
    let waves = Wave::draw(seed, count, ServerFault::of(form));
    let mut trial = Trial::start(&deployment, &program, seed);
    let in_time = waves.iter().take_while(|_| Instant::now() < deadline);
    in_time.for_each(|wave| trial.inject(wave));
    let history = trial.finish();

    let violations = check(&history);
    for violation in violations.iter().take(10) {
        eprintln!("{form}: {violation}");
    }
    let complete = history.faults() == waves.iter().map(Wave::faults).sum::<usize>();
    if !complete {
        eprintln!("{form}: the time ran out before the faults did; raise --limit");
    }
    let cells = [
        history.sections_of(|part| part == Part::Writer),
        history.sections_of(|part| part == Part::Reader),
        history.sections_of(|part| matches!(part, Part::Permit { .. })),
        history.sections_on_shared_grants(),
        history.sections_of(|part| part == Part::Leader),
        history.faults(),
        history.ended(&Outcome::Cancelled) + history.ended(&Outcome::Panicked),
        history.locks_lost(),
        history.unfenced.updates_lost(),
        history.fenced.updates_lost(),
        violations.len(),
    ];
    let cells = cells.map(|cell| cell.to_string()).join(" | ");
    Row {
        text: format!("| `{form}` | {cells} |"),
        passed: complete && violations.is_empty(),
    }
}
