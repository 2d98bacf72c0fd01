//! Work in which clients play different parts. The store can't tell that they share a process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lock_runtime::{LockClient, default_client};
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::job::{Handover, Sample};

const KEY: &str = "order:0";
const TURNS: usize = 25;

pub async fn write_among_readers(url: &str, body: Duration) -> Result<Sample> {
    let (reader, writer) = (default_client()?, LockClient::connect(url).await?);
    let mut readers = JoinSet::new();
    for _ in 0..16 {
        let reader = reader.clone();
        readers.spawn(async move {
            // The pause keeps them out of step, so that one has always just begun.
            while reader
                .lock(KEY)
                .shared(true)
                .run(async { sleep(body).await })
                .await
                .is_ok()
            {
                sleep(body.mul_f64(fastrand::f64())).await;
            }
        });
    }
    let mut sample = Sample::default();
    for _ in 0..TURNS {
        sleep(body.mul_f64(1.0 + fastrand::f64())).await;
        let called = Instant::now();
        let waited = writer.lock(KEY).run(async { called.elapsed() }).await?;
        sample.waits.push(waited.as_nanos() as u64);
    }
    ensure!(readers.try_join_next().is_none(), "a reader failed");
    Ok(sample)
}

/// A client that waits for the key, and then keeps it until it is told to give way.
struct Candidate {
    client: LockClient,
    stop: Arc<Notify>,
}

impl Candidate {
    async fn start(
        url: &str,
        handover: Handover,
        entries: UnboundedSender<Instant>,
    ) -> Result<Self> {
        let (client, stop) = (LockClient::connect(url).await?, Arc::new(Notify::new()));
        let stopped = stop.clone();
        let body = move || {
            let (entries, stopped) = (entries.clone(), stopped.clone());
            async move {
                let _ = entries.send(Instant::now());
                stopped.notified().await;
            }
        };
        match handover {
            Handover::Return => tokio::spawn(client.lock(KEY).run(body())),
            Handover::Shutdown => {
                let campaign = client.leader(KEY).value("10.0.0.7:8080");
                // A leader that did not return at `stopping` would add its `cancel_delay`.
                tokio::spawn(campaign.run(move |term| {
                    let (body, stopping) = (body(), term.stopping());
                    async {
                        tokio::select! {
                            () = body => {}
                            () = stopping => {}
                        }
                    }
                }))
            }
        };
        Ok(Self { client, stop })
    }
}

pub async fn succession(url: &str, handover: Handover) -> Result<Sample> {
    let (entered, mut entries) = mpsc::unbounded_channel();
    let mut holder = Candidate::start(url, handover, entered.clone()).await?;
    entries.recv().await;
    let mut sample = Sample::default();
    for _ in 0..TURNS {
        let next = Candidate::start(url, handover, entered.clone()).await?;
        sleep(Duration::from_millis(20)).await;
        let told = Instant::now();
        match handover {
            Handover::Return => holder.stop.notify_one(),
            Handover::Shutdown => holder.client.shutdown(Duration::from_secs(10)).await,
        }
        let entry = entries.recv().await.context("nobody entered")?;
        sample.waits.push((entry - told).as_nanos() as u64);
        holder = next;
    }
    holder.stop.notify_one();
    holder.client.shutdown(Duration::from_secs(10)).await;
    Ok(sample)
}
