//! Many locks or waiters in one client: the time to get through them, and the peak of memory.

use std::process;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_runtime::{LockClient, LockError, LockGuard, default_client};
use lock_tests::memory;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::job::{Load, Sample};

/// Locks are taken, renewed and released this many at a time.
const AT_ONCE: usize = 128;

pub async fn run(url: &str, load: Load, size: usize) -> Result<Sample> {
    let client = default_client()?;
    // A second client holds the keys, so that the waiters must wait in the store. It takes only
    // leases, since row mode could not hold so many.
    let lease_url = url.split("&connections=").next().unwrap_or(url);
    let rival = LockClient::connect(lease_url.replace("mode=row", "mode=lease")).await?;
    let keys = match load {
        Load::Held => 0,
        Load::OneKey { .. } | Load::Readers => 1,
        Load::DistinctKeys | Load::TryBeside => size,
    };
    let in_the_way = take(&rival, keys).await?;

    let (meter, mut sample) = (Meter::start(), Sample::default());
    if let Load::Held = load {
        let guards = take(&client, size).await?;
        renew(&guards).await?;
        release(guards).await?;
    } else if let Load::Readers = load {
        let read = |_| client.lock(key(0)).shared(true).into_future();
        let readers = queue_up(&client, (0..size).map(read)).await?;
        release(in_the_way).await?;
        let guards = readers.join_all().await.into_iter();
        let guards = guards.collect::<Result<Vec<_>, _>>()?;
        renew(&guards).await?;
        release(guards).await?;
    } else {
        let fair = matches!(load, Load::OneKey { fair: true });
        let call = |waiter| {
            let request = client.lock(key(waiter % keys));
            request.fair(fair).wait_forever().run(async {})
        };
        let mut waiters = queue_up(&client, (0..size).map(call)).await?;
        if let Load::TryBeside = load {
            try_free_keys(&client, &mut sample).await?;
        }
        release(in_the_way).await?;
        while let Some(served) = waiters.join_next().await {
            served??;
        }
    }
    (sample.elapsed, sample.bytes) = meter.stop()?;
    rival.shutdown(Duration::from_secs(1)).await;
    Ok(sample)
}

/// Each run has keys of its own. A small run would otherwise find the rows or nodes of all its keys
/// left by the run before, and a large run only a tenth of them.
fn key(number: usize) -> String {
    static PROCESS: LazyLock<u32> = LazyLock::new(process::id);
    format!("order:{}:{number}", *PROCESS)
}

async fn take(client: &LockClient, keys: usize) -> Result<Vec<LockGuard>, LockError> {
    let lock = |number| client.lock(key(number)).into_future();
    let requests = stream::iter(0..keys).map(lock);
    requests.buffer_unordered(AT_ONCE).try_collect().await
}

async fn renew(guards: &[LockGuard]) -> Result<(), LockError> {
    let renewals = stream::iter(0..guards.len()).map(|index| guards[index].refresh());
    renewals.buffer_unordered(AT_ONCE).try_collect().await
}

async fn release(guards: Vec<LockGuard>) -> Result<(), LockError> {
    let releases = stream::iter(guards).map(LockGuard::release);
    releases.buffer_unordered(AT_ONCE).try_collect().await
}

/// Spawns the calls, and returns once they have asked the store.
async fn queue_up<F>(
    client: &LockClient,
    calls: impl Iterator<Item = F>,
) -> Result<JoinSet<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (mut tasks, arrivals) = (JoinSet::new(), Arc::new(Semaphore::new(0)));
    for call in calls {
        let arrivals = arrivals.clone();
        tasks.spawn(async move {
            arrivals.add_permits(1);
            call.await
        });
    }
    drop(arrivals.acquire_many(tasks.len().try_into()?).await?);
    // New calls go to the store in order of arrival, so this one is answered after theirs.
    client.lock("last").wait_forever().run(async {}).await?;
    Ok(tasks)
}

/// The calls are spread over a second or more, in which each waiter is due to poll.
async fn try_free_keys(client: &LockClient, sample: &mut Sample) -> Result<()> {
    for key in 0..40 {
        sleep(Duration::from_millis(25)).await;
        let called = Instant::now();
        let tried = client.try_lock(format!("free:{key}")).await;
        sample.waits.push(called.elapsed().as_nanos() as u64);
        match tried {
            Ok(guard) => guard.release().await?,
            Err(_) => sample.failed += 1,
        }
    }
    Ok(())
}

/// A stopwatch, and a thread that watches this process's memory.
struct Meter {
    began: Instant,
    /// Dropping it ends the thread.
    running: mpsc::Sender<()>,
    growth: thread::JoinHandle<f64>,
}

impl Meter {
    fn start() -> Self {
        let (before, (running, stopped)) = (memory::own(), mpsc::channel());
        let growth = thread::spawn(move || {
            let mut peak = before;
            while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(memory::own());
            }
            peak.max(memory::own()) - before
        });
        Self {
            began: Instant::now(),
            running,
            growth,
        }
    }

    /// The time since the start, and the most bytes by which memory had grown.
    fn stop(self) -> Result<(Duration, u64)> {
        let elapsed = self.began.elapsed();
        drop(self.running);
        let mebibytes = self
            .growth
            .join()
            .map_err(|_| anyhow!("can't read the memory in use"))?;
        Ok((elapsed, (mebibytes * 1024.0 * 1024.0) as u64))
    }
}
