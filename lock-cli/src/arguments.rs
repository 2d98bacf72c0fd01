//! The command line.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, value_parser};

use crate::status::{self, Failure, Status};
use crate::{output, secrets};

/// See, free and take distributed locks.
#[derive(Parser)]
#[command(name = "dlock", version, after_help = status::HELP)]
pub struct Arguments {
    /// The store, as in redis://127.0.0.1:6379. Put one with a password in LOCK_URL: other users
    /// can read a command line
    #[arg(long, global = true, env = "LOCK_URL", hide_env_values = true)]
    url: Option<String>,

    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// List the locks that are held
    List {
        /// Only keys that start with this text, taken literally
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show who holds a lock; exit with 1 if it is free
    Show {
        /// The key, without the URL's prefix: order:7, not lock:order:7
        key: String,
        #[command(flatten)]
        format: Format,
    },
    /// Free a lock of all its holders; exit with 1 if it was free
    Release {
        /// Accept that a live holder runs on, beside the next one, until its next renewal
        #[arg(long, required = true)]
        force: bool,
        /// The key, without the URL's prefix
        key: String,
    },
    /// Run a command under a lock, like flock across machines
    #[command(after_help = status::HELP)]
    Run(RunArguments),
    /// Take and free a lock, and look for missing rights and risky settings; exit with 1 if any
    Check {
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct RunArguments {
    /// Run beside other shared holders, as a reader
    #[arg(long, conflicts_with = "limit")]
    pub shared: bool,

    /// Run beside others, up to this many in all
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536))]
    pub limit: Option<u32>,

    /// How much of the limit to take, if more than 1
    #[arg(long, value_name = "N", requires = "limit", conflicts_with = "shared")]
    #[arg(value_parser = value_parser!(u32).range(1..=65_536))]
    pub weight: Option<u32>,

    /// The lease, which is renewed: how long others stay out if dlock dies
    #[arg(long, value_name = "D", default_value = "30s", value_parser = duration)]
    pub ttl: Duration,

    /// How long to wait for the store and the lock: 0s tries once, and `forever` has no limit
    #[arg(long, value_name = "D", default_value = "60s", value_parser = wait)]
    pub wait: WaitLimit,

    /// Keep others out for this long after the grant, even if the command ends sooner
    #[arg(long, value_name = "D", value_parser = duration)]
    pub min_hold: Option<Duration>,

    /// End the command if it runs for this long, so that a hung one can't keep the lock
    #[arg(long, value_name = "D", value_parser = max_hold)]
    pub max_hold: Option<Duration>,

    /// After a loss or --max-hold, how long the command has between SIGTERM and SIGKILL
    #[arg(long, value_name = "D", default_value = "2s", value_parser = duration)]
    pub kill_after: Duration,

    /// The key, without the URL's prefix
    pub key: String,

    /// The program and its arguments. It finds the fencing token in LOCK_TOKEN
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy)]
pub enum WaitLimit {
    For(Duration),
    Forever,
}

impl Arguments {
    /// Clap also returns an error for `--help` and `--version`.
    pub fn read() -> Result<Self, clap::Error> {
        Self::try_parse().map_err(secrets::hide_refused)
    }

    pub fn url(&self) -> Result<&str, Failure> {
        let url = self.url.as_deref().filter(|url| !url.trim().is_empty());
        url.ok_or_else(|| {
            let message = "no store is named: set LOCK_URL or pass --url, as in redis://host:6379";
            Failure::new(Status::Config, message)
        })
    }
}

/// Prints the help, the version, or what is wrong with the command line.
pub fn explain(answer: &clap::Error) -> Result<Status, Failure> {
    if answer.use_stderr() {
        let _ = answer.print();
        return Ok(Status::Usage);
    }
    output::print(answer.to_string().trim_end())?;
    Ok(Status::Done)
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let hint = "write a number and a unit, as in 500ms, 30s, 5m or 2h";
    // `humantime` panics on a sum just past `Duration::MAX`, which takes more digits than this.
    if text.bytes().filter(u8::is_ascii_digit).count() > 15 {
        return Err("it has too many digits");
    }
    humantime::parse_duration(text).map_err(|_| hint)
}

fn max_hold(text: &str) -> Result<Duration, &'static str> {
    match duration(text)? {
        Duration::ZERO => Err("it must be above zero; for no limit, leave the option out"),
        limit => Ok(limit),
    }
}

fn wait(text: &str) -> Result<WaitLimit, &'static str> {
    match text {
        "forever" => Ok(WaitLimit::Forever),
        _ => duration(text).map(WaitLimit::For),
    }
}
