//! Running contenders against each other, each in processes of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use lock_tests::{Form, Process};

use crate::job::{Contender, Job, Sample, Work};
use crate::statistics::{Round, Rounds};

/// The forms of store that are measured, with their names in the tables.
const STORES: [(Form, &str); 9] = [
    (Form::Redis, "One Redis"),
    (Form::RedisReplicas, "Redis, `?replicas=1`"),
    (Form::Cluster, "Redis Cluster, three shards"),
    (Form::Redlock, "Redlock, five nodes"),
    (Form::MySql, "MariaDB"),
    (Form::MySqlRow, "MariaDB, `?mode=row`"),
    (Form::Postgres, "PostgreSQL"),
    (Form::ZooKeeper, "ZooKeeper, one node"),
    (Form::Etcd, "etcd, one node"),
];

/// Parses the name of a store that is measured.
pub fn store(name: &str) -> Result<Form, String> {
    let forms = STORES.map(|(form, _)| form);
    let found = forms.into_iter().find(|form| form.name() == name);
    found.ok_or_else(|| format!("choose from {}", forms.map(Form::name).join(", ")))
}

pub struct Race {
    pub rounds: u16,
    /// The stores to measure, or none for all.
    pub only: Vec<Form>,
    /// What [`shrink`](Self::shrink) divides by.
    pub divisor: u16,
}

/// One contender's part in a race.
#[derive(Clone)]
pub struct Entry {
    job: Job,
    processes: usize,
    runs: usize,
}

impl Entry {
    pub fn new(url: &str, contender: Contender, work: Work) -> Self {
        let url = url.to_owned();
        let job = Job {
            url,
            contender,
            work,
        };
        Self {
            job,
            processes: 1,
            runs: 1,
        }
    }

    pub fn in_processes(self, processes: usize) -> Self {
        Self { processes, ..self }
    }

    /// Has each round run it this many times in a row.
    pub fn repeated(self, runs: usize) -> Self {
        Self { runs, ..self }
    }

    pub fn run(&self) -> Result<Round> {
        let mut samples = Vec::new();
        for _ in 0..self.runs {
            samples.extend(self.run_once()?);
        }
        Ok(Round(samples))
    }

    /// Starts the workers, and tells them all to begin once all have connected.
    fn run_once(&self) -> Result<Vec<Sample>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("--job").arg(serde_json::to_string(&self.job)?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut workers = Vec::new();
        for _ in 0..self.processes {
            let mut process = Process::spawn(&mut command);
            let (input, output) = process.pipes();
            let mut lines = BufReader::new(output).lines();
            lines.next().context("a worker failed to start")??;
            workers.push((process, input, lines));
        }
        for (_, input, _) in &mut workers {
            writeln!(input, "go")?;
        }
        let mut samples = Vec::new();
        for (_, _, lines) in &mut workers {
            samples.push(serde_json::from_str(
                &lines.next().context("a worker failed")??,
            )?);
        }
        Ok(samples)
    }
}

impl Race {
    pub fn stores(&self) -> impl Iterator<Item = (Form, &'static str)> {
        let chosen = |(form, _): &(Form, _)| self.only.is_empty() || self.only.contains(form);
        STORES.into_iter().filter(chosen)
    }

    /// The size to use in place of `size`. It is a multiple of ten.
    pub fn shrink(&self, size: usize) -> usize {
        let smaller = size / usize::from(self.divisor);
        smaller.next_multiple_of(10)
    }

    /// Runs every entry once a round, in a new order each time.
    pub fn run<const N: usize>(&self, entries: [Entry; N]) -> Result<[Rounds; N]> {
        let mut results = [(); N].map(|()| Rounds(Vec::new()));
        let mut order: [usize; N] = std::array::from_fn(|index| index);
        for _ in 0..self.rounds {
            fastrand::shuffle(&mut order);
            for index in order {
                let round = entries[index].run();
                results[index]
                    .0
                    .push(round.with_context(|| format!("{:?}", entries[index].job))?);
            }
        }
        Ok(results)
    }
}
