//! A process that calls annotated functions for the behaviour suite, and reports in lines.

use std::error::Error;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use futures_util::future::{join, join_all, try_join_all};
use lock_runtime::{LockClient, LockError, distributed_lock};
use lock_tests::Mode;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

#[derive(Parser)]
struct Arguments {
    url: String,
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// Appends the fencing token to a file, by a slow read and write under the lock.
    Append {
        file: PathBuf,
        tasks: usize,
        rounds: usize,
    },
    /// Says `entered TOKEN UNIX_TIME`, holds `job:<id>` until a line comes, and says `ran on`.
    Hold {
        id: u32,
        ttl: humantime::Duration,
        wait: humantime::Duration,
        #[arg(long, default_value = "1")]
        limit: u32,
    },
    /// Takes turns as a writer and in the `mode` given as JSON. Each body appends its mode to the
    /// journal twice: with its token when it begins, and with `null` when it ends.
    Share {
        journal: PathBuf,
        mode: String,
        tasks: usize,
        rounds: usize,
    },
    /// Campaigns for `job:<id>`. In each term it says `entered TOKEN UNIX_TIME`, `ran on` once a
    /// line has come, and `deposed` when its body is dropped.
    Lead {
        id: u32,
        ttl: humantime::Duration,
        value: String,
    },
    /// Says `waiting`, and waits for a key with many callers on each of several clients.
    Wait {
        key: String,
        ttl: humantime::Duration,
        clients: usize,
        callers: usize,
        #[arg(long)]
        fair: bool,
    },
    /// Connects and locks, and prints every log line, message and `Debug` output on the way.
    Reveal,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { url, job } = Arguments::parse();
    match job {
        Job::Append {
            file,
            tasks,
            rounds,
        } => {
            lock_runtime::init(url).await?;
            println!("ready");
            next_line().await;
            let task = async || {
                for _ in 0..rounds {
                    append(7, &file).await?;
                }
                anyhow::Ok(())
            };
            try_join_all((0..tasks).map(|_| task())).await?;
            println!("done");
        }
        Job::Hold {
            id,
            ttl,
            wait,
            limit,
        } => {
            lock_runtime::init(url).await?;
            match hold(id, *ttl, *wait, limit).await {
                Ok(()) => println!("done"),
                Err(error) => println!("{:?}", error.kind()),
            }
        }
        Job::Share {
            journal,
            mode,
            tasks,
            rounds,
        } => {
            let (journal, mode) = (&journal, serde_json::from_str(&mode)?);
            lock_runtime::init(url).await?;
            println!("ready");
            next_line().await;
            let task = async |task: usize| {
                for round in 0..rounds {
                    match mode {
                        _ if (task + round) % 5 == 4 => write(journal).await?,
                        Mode::Exclusive => write(journal).await?,
                        Mode::Shared => read(journal).await?,
                        Mode::Limited(limit, weight) => take_part(journal, limit, weight).await?,
                    }
                }
                anyhow::Ok(())
            };
            try_join_all((0..tasks).map(task)).await?;
            println!("done");
        }
        Job::Lead { id, ttl, value } => {
            let client = LockClient::connect(url).await?;
            let campaign = client.leader(format!("job:{id}")).value(value).ttl(*ttl);
            campaign.run(|_| lead()).await?;
        }
        Job::Wait {
            key,
            ttl,
            clients,
            callers,
            fair,
        } => {
            let clients = try_join_all((0..clients).map(|_| LockClient::connect(&url))).await?;
            let callers = clients
                .iter()
                .flat_map(|client| std::iter::repeat_n(client, callers));
            println!("waiting");
            join_all(callers.map(|client| client.lock(&key).ttl(*ttl).fair(fair).run(async {})))
                .await;
        }
        Job::Reveal => {
            tracing_subscriber::fmt()
                .with_max_level(tracing::Level::TRACE)
                .init();
            match reveal(&url).await {
                Ok(()) => println!("done"),
                Err(error) => {
                    let first: &dyn Error = &error;
                    for cause in std::iter::successors(Some(first), |cause| (*cause).source()) {
                        println!("{cause} {cause:?}");
                    }
                    println!("{:?}", error.kind());
                }
            }
        }
    }
    // The runtime would wait for a read of the standard input that nobody needs any more.
    std::io::stdout().flush()?;
    std::process::exit(0)
}

#[distributed_lock(key = "order:<id>")]
async fn append(id: u64, file: &Path) -> Result<()> {
    let token = lock_runtime::current().context("no lock")?.fencing_token();
    let before = fs::read_to_string(file)?;
    tokio::time::sleep(Duration::from_millis(2)).await;
    Ok(fs::write(file, format!("{before}{token}\n"))?)
}

#[distributed_lock(key = "job:<id>", ttl = ttl, wait = wait, limit = limit)]
async fn hold(id: u32, ttl: Duration, wait: Duration, limit: u32) -> Result<(), LockError> {
    enter_and_await_line().await;
    Ok(())
}

async fn lead() {
    struct Term;
    impl Drop for Term {
        fn drop(&mut self) {
            println!("deposed");
        }
    }
    let _term = Term;
    enter_and_await_line().await;
}

/// Announces its entry only when it already waits for the line.
///
/// A test may pause this process as soon as it reads `entered`. If the read began after that, it
/// could find its line at once and run on within the same poll, which no lease can prevent.
async fn enter_and_await_line() {
    join(next_line(), async { announce_entry() }).await;
    println!("ran on");
}

fn announce_entry() {
    let token = lock_runtime::current().map_or(0, |handle| handle.fencing_token());
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    println!("entered {token} {now}");
}

#[distributed_lock(key = "catalogue")]
async fn write(journal: &Path) -> Result<()> {
    visit(journal, Mode::Exclusive).await
}

#[distributed_lock(key = "catalogue", shared = true)]
async fn read(journal: &Path) -> Result<()> {
    visit(journal, Mode::Shared).await
}

#[distributed_lock(key = "catalogue", limit = limit, weight = weight)]
async fn take_part(journal: &Path, limit: u32, weight: u32) -> Result<()> {
    visit(journal, Mode::Limited(limit, weight)).await
}

/// Each line is one write in append mode, so the journal has all processes' lines in their true order.
async fn visit(journal: &Path, mode: Mode) -> Result<()> {
    let token = lock_runtime::current().context("no lock")?.fencing_token();
    let mut file = fs::File::options().append(true).open(journal)?;
    file.write_all(format!("{}\n", json!((mode, token))).as_bytes())?;
    tokio::time::sleep(Duration::from_millis(30)).await;
    Ok(file.write_all(format!("{}\n", json!((mode, None::<u64>))).as_bytes())?)
}

async fn reveal(url: &str) -> Result<(), LockError> {
    let builder = LockClient::builder(url).timeout(Duration::from_secs(3));
    println!("{builder:?}");
    let client = builder.connect().await?;
    let request = client.lock("key");
    println!("{client:?} {request:?} {:?}", client.diagnose().await?);
    let guard = request.await?;
    println!("{guard:?} {:?}", client.inspect("key").await?);
    guard.release().await
}

async fn next_line() {
    let _ = BufReader::new(tokio::io::stdin()).lines().next_line().await;
}
