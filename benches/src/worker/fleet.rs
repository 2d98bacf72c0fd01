//! Many clients of one key. The store can't tell that they share a process.

use std::future::pending;
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_runtime::{LockClient, LockError, default_client};
use sqlx::{Connection, MySqlConnection, PgConnection, query_scalar};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::job::Sample;

const BODY: Duration = Duration::from_millis(5);
/// The time for each client to have a first turn, and then the time in which calls are counted.
const WARM_UP_EACH: Duration = Duration::from_millis(15);
const LENGTH: Duration = Duration::from_millis(1500);
/// The time for candidates to become idle, and then the time in which their statements are counted.
const IDLE_AFTER: Duration = Duration::from_secs(3);
const IDLE_LENGTH: Duration = Duration::from_secs(10);

async fn connect(url: &str, count: usize) -> Result<Vec<LockClient>, LockError> {
    let clients = stream::iter(0..count).map(|_| LockClient::connect(url.to_owned()));
    clients.buffer_unordered(8).try_collect().await
}

async fn shut_down(clients: &[LockClient]) {
    join_all(
        clients
            .iter()
            .map(|client| client.shutdown(Duration::from_secs(1))),
    )
    .await;
}

fn key() -> String {
    format!("fleet:{}", process::id())
}

/// Each client has one task, which takes the key over and over.
pub async fn contend(url: &str, count: usize, limit: u32) -> Result<Sample> {
    let (clients, calls) = (connect(url, count).await?, Arc::new(AtomicU64::new(0)));
    let mut tasks = JoinSet::new();
    for client in &clients {
        let (client, calls) = (client.clone(), calls.clone());
        tasks.spawn(async move {
            loop {
                let call = client.lock(key()).limit(limit);
                if let Err(error) = call.run(async { sleep(BODY).await }).await {
                    return error;
                }
                calls.fetch_add(1, Ordering::Relaxed);
            }
        });
    }
    sleep(WARM_UP_EACH * (count as u32 + 10)).await;
    let (before, began) = (calls.load(Ordering::Relaxed), Instant::now());
    sleep(LENGTH).await;
    let sample = Sample {
        cycles: vec![calls.load(Ordering::Relaxed) - before],
        elapsed: began.elapsed(),
        ..Sample::default()
    };
    if let Some(error) = tasks.try_join_next() {
        bail!(error?);
    }
    shut_down(&clients).await;
    Ok(sample)
}

/// Counts what candidates for leader cost an SQL server, beyond what their leader alone does.
pub async fn idle(url: &str, count: usize) -> Result<Sample> {
    let _leader = default_client()?.lock(key()).await?;
    sleep(IDLE_AFTER).await;
    let (_, without) = server_counts(url).await?;
    let clients = connect(url, count).await?;
    let mut campaigns = JoinSet::new();
    for client in &clients {
        campaigns.spawn(client.leader(key()).run(|_| pending::<()>()));
    }
    sleep(IDLE_AFTER).await;
    let ((before, _), began) = (server_counts(url).await?, Instant::now());
    sleep(IDLE_LENGTH).await;
    let ((after, with), elapsed) = (server_counts(url).await?, began.elapsed());
    if let Some(ended) = campaigns.try_join_next() {
        bail!("a campaign ended: {ended:?}");
    }
    shut_down(&clients).await;
    Ok(Sample {
        statements: after - before,
        connections: with - without,
        elapsed,
        ..Sample::default()
    })
}

/// How many statements the server has run so far, and how many connections it has.
async fn server_counts(url: &str) -> Result<(i64, i64)> {
    let plain = url.split('?').next().unwrap_or_default();
    if url.starts_with("postgres") {
        let server = &mut PgConnection::connect(plain).await?;
        let statements = query_scalar("SELECT SUM(calls)::int8 FROM pg_stat_statements");
        let connections = query_scalar(
            "SELECT COUNT(*) FROM pg_stat_activity WHERE backend_type='client backend'",
        );
        return Ok((
            statements.fetch_one(&mut *server).await?,
            connections.fetch_one(server).await?,
        ));
    }
    let server = &mut MySqlConnection::connect(plain).await?;
    let status = |name| {
        query_scalar("SELECT CAST(variable_value AS SIGNED) FROM information_schema.global_status WHERE variable_name=?").bind(name)
    };
    Ok((
        status("QUESTIONS").fetch_one(&mut *server).await?,
        status("THREADS_CONNECTED").fetch_one(server).await?,
    ))
}
