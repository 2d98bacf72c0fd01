//! Three replicas run a worker of which only one may be active. The first leader is shut down, as in
//! a deploy, and the second loses its lock. Each time, a candidate takes over by itself.
//!
//! ```sh
//! cargo run --example singleton_worker   # LOCK_URL names a store
//! ```

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use lock_runtime::{ErrorKind, Leader, LockClient, LockHandle, Observer};
use tokio::task::JoinSet;
use tokio::time::sleep;

const KEY: &str = "example:outbox-relay";

/// It never returns. It is dropped at an await when its replica stops leading.
async fn relay_messages(name: &str, term: LockHandle) {
    loop {
        // Send the term with each write, so that the database can refuse a deposed leader's.
        println!("{name} relays messages in term {}", term.fencing_token());
        sleep(Duration::from_secs(1)).await;
    }
}

async fn run_replica(locks: LockClient, name: &str) -> Result<()> {
    // After a crash, the others wait for the ttl.
    let campaign = locks.leader(KEY).value(name).ttl(Duration::from_secs(5));
    match campaign.run(|term| relay_messages(name, term)).await {
        Err(error) if error.kind() == ErrorKind::Closed => println!("{name} has shut down"),
        outcome => outcome?,
    }
    Ok(())
}

/// Any client can follow who leads, as a router would.
async fn next_leader(leaders: &mut Observer) -> Result<Leader> {
    loop {
        if let Some(leader) = leaders.next().await? {
            println!("the observer sees that {} leads", leader.value());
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
