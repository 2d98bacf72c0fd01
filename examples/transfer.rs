//! Transfers in every direction at once, each under the locks of both of its accounts, and
//! fenced by their tokens.
//!
//! ```sh
//! cargo run --example transfer   # LOCK_URL names a store
//! ```

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use lock_runtime::{LockHandle, distributed_lock};
use tokio::task::JoinSet;

struct Row {
    balance: i64,
    /// The highest token that has been used on this row.
    fence: u64,
}

/// Stands for a database: reading and writing a balance are separate statements.
static ROWS: [Mutex<Row>; 3] = [const {
    Mutex::new(Row {
        balance: 1000,
        fence: 0,
    })
}; 3];

/// One statement, which is refused if a newer holder has used the row.
async fn fenced<T>(
    account: usize,
    lock: &LockHandle,
    apply: impl FnOnce(&mut Row) -> T,
) -> Result<T> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    let (mut row, token) = (ROWS[account].lock().unwrap(), lock.fencing_token());
    ensure!(token >= row.fence, "a newer holder has account {account}");
    row.fence = token;
    Ok(apply(&mut row))
}

async fn add(account: usize, lock: &LockHandle, amount: i64) -> Result<()> {
    let balance = fenced(account, lock, |row| row.balance).await? + amount;
    ensure!(balance >= 0, "account {account} has too little");
    fenced(account, lock, |row| row.balance = balance).await
}

/// A list is taken in sorted order and without repeats. So 0 to 1 can't deadlock with 1 to 0, nor
/// 2 to 2 with itself.
#[distributed_lock(key = ["example:account:<from>", "example:account:<to>"])]
async fn transfer(from: usize, to: usize, amount: i64) -> Result<()> {
    // Tokens of different keys can't be compared, so each row is fenced by its own key's token.
    let locks = lock_runtime::handles();
    // With a real database, do both in one transaction, and commit it here.
    add(from, &locks[0], -amount).await?;
    add(to, &locks[1], amount).await
}

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("LOCK_URL").unwrap_or_else(|_| "memory://".to_owned());
    lock_runtime::init(url).await?;

    let orders = [(0, 1, 30), (1, 0, 10), (1, 2, 5), (2, 2, 7)].repeat(10);
    let transfers = orders
        .into_iter()
        .map(|(from, to, amount)| transfer(from, to, amount));
    let transfers: JoinSet<_> = transfers.collect();
    for outcome in transfers.join_all().await {
        outcome?;
    }

    let balances = ROWS.each_ref().map(|row| row.lock().unwrap().balance);
    let total: i64 = balances.iter().sum();
    println!("balances {balances:?}, total {total}");
    ensure!(total == 3000, "money was made or lost");
    Ok(())
}
