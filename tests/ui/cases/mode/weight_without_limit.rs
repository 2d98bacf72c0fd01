use lock_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "order", weight = 2)]
async fn pay() -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _ = pay();
}
