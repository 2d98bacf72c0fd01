//! A worker process: it connects, prints `ready`, waits for a line, works, and prints a [`Sample`].

mod features;
mod fleet;
mod locker;
mod recipes;
mod rivals;
mod scale;
mod usage;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use lock_runtime::{Leader, LockError, default_client, distributed_lock};

use tokio::task::JoinSet;
use tokio::time::sleep;

use self::locker::Locker;
use crate::job::{Cycles, Job, Keys, Sample, Work};

pub fn run(job: Job) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()?;
    let locker = Arc::new(runtime.block_on(Locker::connect(&job.url, job.contender))?);
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    let work = async move {
        let sample = match job.work {
            Work::Cycles(cycles) => cycle(locker, cycles).await,
            Work::Hold { locks } => hold(locks).await,

            Work::Nest => nest(7).await,
            Work::WriteAmongReaders { body } => rivals::write_among_readers(&job.url, body).await,
            Work::Succession(handover) => rivals::succession(&job.url, handover).await,
            Work::Scale { load, size } => scale::run(&job.url, load, size).await,
            Work::Fleet { clients, limit } => fleet::contend(&job.url, clients, limit).await,
            Work::Idle { candidates } => fleet::idle(&job.url, candidates).await,
            Work::Features => features::run().await,
        };
        if let Ok(client) = default_client() {
            client.shutdown(Duration::from_secs(1)).await;
        }
        sample
    };
    let sample = runtime.block_on(runtime.spawn(work))??;
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

async fn cycle(locker: Arc<Locker>, work: Cycles) -> Result<Sample> {
    let _observers = observe(work.observers).await?;
    let end = Instant::now() + work.length;
    let task = |_| tokio::spawn(cycle_until(locker.clone(), work, end));
    let mut all = Sample {
        elapsed: work.length,
        ..Sample::default()
    };
    for sample in try_join_all((0..work.tasks).map(task)).await? {
        let sample = sample?;
        all.cycles.extend(sample.cycles);
        all.waits.extend(sample.waits);
        all.bodies.extend(sample.bodies);
    }
    Ok(all)
}

/// Starts observers of this many vacant keys, and returns once each waits for a leader.
async fn observe(keys: usize) -> Result<JoinSet<Result<Option<Leader>, LockError>>> {
    let start = async |number| {
        let mut observer = default_client()?.observe(format!("observed:{number}"));
        observer.next().await?;
        anyhow::Ok(async move { observer.next().await })
    };
    Ok(try_join_all((0..keys).map(start))
        .await?
        .into_iter()
        .collect())
}

/// The last call runs to its end, so a task that starved shows its whole wait.
async fn cycle_until(locker: Arc<Locker>, work: Cycles, end: Instant) -> Result<Sample> {
    let since_1970 = || {
        SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_nanos() as u64
    };
    let (mut sample, mut cycles) = (Sample::default(), 0);
    loop {
        let called = Instant::now();
        if called >= end {
            sample.cycles.push(cycles.max(1) - 1);
            return Ok(sample);
        }
        let body = async {
            if work.tasks == 1 || !work.body.is_zero() {
                sample.waits.push(called.elapsed().as_nanos() as u64);
            }
            if !work.body.is_zero() {
                let began = since_1970();
                sleep(work.body).await;
                sample.bodies.push((began, since_1970()));
            }
        };
        let id = match work.keys {
            Keys::Shared => 0,
            Keys::Fresh => fastrand::usize(..1_000_000_000_000),
        };
        locker.with_lock(id, body).await?;
        cycles += 1;
        if !work.gap.is_zero() {
            sleep(work.gap).await;
        }
    }
}

async fn hold(locks: usize) -> Result<Sample> {
    const TTL: Duration = Duration::from_secs(3);
    let client = default_client()?;
    let lock = |id| client.lock(format!("order:{id}")).ttl(TTL).into_future();
    // The first batch pays for buffers and tables that don't grow with the locks.
    drop(try_join_all((locks..locks + 250).map(lock)).await?);
    let before = usage::resident_bytes()?;
    let mut guards = Vec::with_capacity(locks);
    for first in (0..locks).step_by(250) {
        guards.extend(try_join_all((first..first + 250).map(lock)).await?);
    }
    let (cpu, began) = (usage::cpu_time()?, Instant::now());
    sleep(2 * TTL).await;
    let sample = Sample {
        cpu: usage::cpu_time()? - cpu,
        elapsed: began.elapsed(),
        bytes: usage::resident_bytes()? - before,
        lost: guards.iter().filter(|guard| guard.check().is_err()).count(),
        ..Sample::default()
    };
    Ok(sample)
}

#[distributed_lock(key = "order:<id>")]
async fn nest(id: usize) -> Result<Sample> {
    const CALLS: u64 = 1_000_000;

    #[distributed_lock(key = "order:<id>")]
    async fn inner(id: usize, count: &mut u64) -> Result<(), LockError> {
        *count += 1;
        Ok(())
    }

    let (mut count, began) = (0, Instant::now());
    for _ in 0..CALLS {
        inner(black_box(id), &mut count).await?;
    }
    let elapsed = began.elapsed();

    let (mutex, began) = (tokio::sync::Mutex::new(0), Instant::now());
    for _ in 0..CALLS {
        *black_box(&mutex).lock().await += 1;
    }
    let baseline = began.elapsed();
    ensure!(count == mutex.into_inner(), "a nested body did not run");
    Ok(Sample {
        cycles: vec![CALLS],
        elapsed,
        baseline,
        ..Sample::default()
    })
}
