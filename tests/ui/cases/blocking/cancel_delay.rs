use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "order", blocking = true, cancel_delay = "1s")]
fn pay(id: u64) -> Result<u64, LockError> {
    Ok(id)
}

fn main() {
    let _ = pay(7);
}
