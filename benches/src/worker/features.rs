//! Each feature of the library, timed through its own interface.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use lock_runtime::{
    ErrorKind, LockClient, LockError, LockRequest, default_client, distributed_lock,
};
use tokio::task::block_in_place;

use crate::job::{PERMITS, Sample};

/// Each feature is repeated for this long, and at least three times.
const LENGTH: Duration = Duration::from_millis(300);
const LARGE: usize = 1000;

#[derive(Default)]
struct Timings(Vec<(String, Option<Duration>)>);

impl Timings {
    /// Notes the median time of `work`, or none if the store lacks the feature.
    async fn time<T, F>(&mut self, name: impl Into<String>, work: impl Fn() -> F) -> Result<()>
    where
        F: IntoFuture<Output = Result<T, LockError>>,
    {
        let (end, mut times) = (Instant::now() + LENGTH, Vec::new());
        while Instant::now() < end || times.len() < 3 {
            let began = Instant::now();
            if supported(work().await)?.is_none() {
                break;
            }
            times.push(began.elapsed());
        }
        times.sort();
        self.0
            .push((name.into(), times.get(times.len() / 2).copied()));
        Ok(())
    }
}

fn supported<T>(outcome: Result<T, LockError>) -> Result<Option<T>, LockError> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Config => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn fresh_key() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("fresh:{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

#[distributed_lock(key = "attribute:<key>")]
async fn annotated(key: String) -> Result<(), LockError> {
    Ok(())
}

pub async fn run() -> Result<Sample> {
    let (client, mut timings) = (&default_client()?, Timings::default());
    single_calls(client, &mut timings).await?;
    for size in [2, LARGE] {
        lists(client, size, &mut timings).await?;
        operating(client, size, &mut timings).await?;
    }
    Ok(Sample {
        features: timings.0,
        ..Sample::default()
    })
}

async fn single_calls(client: &LockClient, timings: &mut Timings) -> Result<()> {
    let lock = || client.lock(fresh_key());
    timings
        .time("The attribute", || annotated(fresh_key()))
        .await?;
    timings
        .time("A guard", || async { lock().await?.release().await })
        .await?;
    timings
        .time("`run_blocking`", || async {
            block_in_place(|| lock().run_blocking(|| ()))
        })
        .await?;
    timings
        .time("A leader's term", || {
            client
                .leader(fresh_key())
                .value("10.0.0.7:8080")
                .run(|_| async {})
        })
        .await?;

    type Setter = fn(LockRequest) -> LockRequest;
    let modes: [(&str, Setter); 4] = [
        ("The plain lock", |request| request),
        ("`fair`", |request| request.fair(true)),
        ("`shared`", |request| request.shared(true)),
        ("`limit = 5`", |request| request.limit(PERMITS)),
    ];
    for (name, set) in modes {
        timings.time(name, || set(lock()).run(async {})).await?;
        let crowd = || {
            let key = fresh_key();
            try_join_all((0..LARGE).map(|_| set(client.lock(&key)).run(async {})))
        };
        timings
            .time(format!("The same, {LARGE} calls on one key"), crowd)
            .await?;
    }
    Ok(())
}

async fn lists(client: &LockClient, size: usize, timings: &mut Timings) -> Result<()> {
    let list = || client.lock_all((0..size).map(|_| fresh_key()));
    timings
        .time(format!("A list of {size} keys"), || list().run(async {}))
        .await?;
    timings
        .time("The same, `shared`", || list().shared(true).run(async {}))
        .await?;
    timings
        .time("The same, with a downgrade", || async {
            list().await?.downgrade().await?.release().await
        })
        .await
}

async fn operating(client: &LockClient, size: usize, timings: &mut Timings) -> Result<()> {
    let key = &fresh_key();
    let read = |_| client.lock(key).shared(true).into_future();
    let readers = supported(try_join_all((0..size).map(read)).await)?;
    let name = format!("`inspect`, with {size} readers");
    match readers {
        Some(_) => timings.time(name, || client.inspect(key)).await?,
        None => timings.0.push((name, None)),
    }
    try_join_all(readers.into_iter().flatten().map(|guard| guard.release())).await?;

    let prefix = &format!("{}:", fresh_key());
    let keys = (0..size).map(|number| format!("{prefix}{number}"));
    let name = format!("`list`, of {size} locks");
    let Some(guard) = supported(client.lock_all(keys).await)? else {
        timings.0.push((name, None));
        return Ok(());
    };
    let list = || async {
        let mut pages = client.list(prefix);
        while pages.next_page().await?.is_some() {}
        Ok(())
    };
    timings.time(name, list).await?;
    Ok(guard.release().await?)
}
