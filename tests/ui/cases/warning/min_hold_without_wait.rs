#![deny(deprecated)]

#[lock_runtime::distributed_lock(key = "report", min_hold = "2s", on_busy = Ok(()))]
async fn report() -> std::io::Result<()> {
    Ok(())
}

fn main() {
    let _ = report();
}
