//! Three replicas call a partner's API, which allows five requests at a time from all of them.
//!
//! ```sh
//! cargo run --example partner_api   # LOCK_URL names a store
//! ```

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use lock_runtime::{LockClient, distributed_lock};
use tokio::task::JoinSet;

/// Stand for the partner, who counts the requests that are open.
static OPEN: AtomicU32 = AtomicU32::new(0);
static MOST_OPEN: AtomicU32 = AtomicU32::new(0);

async fn send(requests: u32) -> Result<()> {
    let open = OPEN.fetch_add(requests, SeqCst) + requests;
    MOST_OPEN.fetch_max(open, SeqCst);
    tokio::time::sleep(Duration::from_millis(100)).await;
    OPEN.fetch_sub(requests, SeqCst);
    ensure!(open <= 5, "429 Too Many Requests");
    Ok(())
}

/// Nothing is set up beforehand. A replica that dies gives its permits back when its lease ends.
#[distributed_lock(key = "example:partner:<name>", limit = 5, client = locks)]
async fn get_quote(locks: LockClient, name: &str) -> Result<()> {
    send(1).await
}

/// This sends several requests at once, so it takes as many permits. Quotes can't starve it, since
/// callers enter in order of arrival.
#[distributed_lock(key = "example:partner:<name>", limit = 5, weight = pages, client = locks)]
async fn get_price_list(locks: LockClient, name: &str, pages: u32) -> Result<()> {
    send(pages).await
}

#[tokio::main]
async fn main() -> Result<()> {
    // Clients that connect to `memory://` with one name share a store.
    let url = std::env::var("LOCK_URL").unwrap_or_else(|_| "memory://partners".to_owned());

    let mut calls = JoinSet::new();
    for _replica in 0..3 {
        let locks = LockClient::connect(&url).await?;
        for _ in 0..9 {
            calls.spawn(get_quote(locks.clone(), "acme"));
        }
        calls.spawn(get_price_list(locks, "acme", 3));
    }
    let count = calls.len();
    for outcome in calls.join_all().await {
        outcome?;
    }
    let most = MOST_OPEN.load(SeqCst);
    println!("{count} calls succeeded, with at most {most} requests open at once");
    Ok(())
}
