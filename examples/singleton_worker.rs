//! Three replicas run a worker of which only one may be active. The first leader is shut down, as in
//! a deploy, and finishes its batch. The second loses its lock. Each time, a candidate takes over.
//!
//! ```sh
//! cargo run --example singleton_worker   # LOCK_URL names a store
//! ```

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use lock_runtime::{ErrorKind, Leader, LockClient, LockHandle, Observer};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

const KEY: &str = "example:outbox-relay";

/// The latest term in which a batch has started. Only this demonstration needs to know it.
static LATEST_TERM: AtomicU64 = AtomicU64::new(0);

/// It returns when its replica shuts down. If it loses its lock, it is dropped at an await.
async fn relay_messages(name: &'static str, term: LockHandle) {
    // Dropping this body would not stop a batch on another thread. Once it has called `stopping`,
    // a shutdown waits for it to return, so the next leader can't overlap the batch.
    let mut stopping = pin!(term.stopping());
    loop {
        // Send the term with each write, so that the database can refuse a deposed leader's.
        let token = term.fencing_token();
        let batch = spawn_blocking(move || relay_batch(name, token));
        batch.await.expect("a batch does not panic");
        tokio::select! {
            () = &mut stopping => return,
            () = sleep(Duration::from_secs(1)) => {}
        }
    }
}

fn relay_batch(name: &str, term: u64) {
    println!("{name} starts a batch in term {term}");
    LATEST_TERM.fetch_max(term, Ordering::Relaxed);
    std::thread::sleep(Duration::from_millis(600));
    println!("{name} finishes its batch");
}

async fn run_replica(locks: LockClient, name: &'static str) -> Result<()> {
    // After a crash, the others wait for the ttl.
    let campaign = locks.leader(KEY).value(name).ttl(Duration::from_secs(5));
    match campaign.run(|term| relay_messages(name, term)).await {
        // It was not the leader at its shutdown.
        Err(error) if error.kind() == ErrorKind::Closed => {}
        outcome => outcome?,
    }
    println!("{name} has shut down");
    Ok(())
}

/// Any client can follow who leads, as a router would.
async fn next_leader(leaders: &mut Observer) -> Result<Leader> {
    loop {
        if let Some(leader) = leaders.next().await? {
            println!("the observer sees that {} leads", leader.value());
            // An observer can hear of a term before the leader does. Let its work begin.
            while LATEST_TERM.load(Ordering::Relaxed) < leader.fencing_token() {
                sleep(Duration::from_millis(10)).await;
            }
            return Ok(leader);
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    // Clients that connect to `memory://` with one name share a store.
    let url = std::env::var("LOCK_URL").unwrap_or_else(|_| "memory://workers".to_owned());
    let (mut clients, mut replicas) = (HashMap::new(), JoinSet::new());
    for name in ["replica-1", "replica-2", "replica-3"] {
        let locks = LockClient::connect(&url).await?;
        clients.insert(name, locks.clone());
        replicas.spawn(run_replica(locks, name));
    }
    let operator = LockClient::connect(&url).await?;
    let mut leaders = operator.observe(KEY);
    let grace = Duration::from_secs(10);

    let first = next_leader(&mut leaders).await?;
    println!("-- a deploy stops {}", first.value());
    clients[first.value()].shutdown(grace).await;

    let second = next_leader(&mut leaders).await?;
    println!("-- {} loses its lock", second.value());
    operator.force_release(KEY).await?;

    next_leader(&mut leaders).await?;
    println!("-- all replicas stop");
    for locks in clients.values() {
        locks.shutdown(grace).await;
    }
    replicas.join_all().await.into_iter().collect()
}
