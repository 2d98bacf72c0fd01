#![deny(deprecated)]

struct Transaction;

#[lock_runtime::distributed_lock(key = "account:<id>")]
async fn deposit(_open: &mut Transaction, id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    let _ = deposit(&mut Transaction, 7);
}
