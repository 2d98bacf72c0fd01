use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "order", limit = 5, weight = 6)]
async fn pay() -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _ = pay();
}
