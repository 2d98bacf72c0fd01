//! Two processes that each run the README's first program, with a plain URL.

use std::process::Command;
use std::time::Duration;

use lock_tests::Worker;

/// A process that calls a locked function with a ttl of 30 s, whose body lasts until it is told to end.
pub fn call(url: &str) -> Worker {
    let mut program = Command::new(env!("CARGO_BIN_EXE_lock-worker"));
    Worker::spawn(program.args([url, "hold", "7", "30s", "50s"]))
}

/// The key that those processes lock.
pub const KEY: &str = "lock:job:7";

pub async fn await_entry(process: &mut Worker) {
    let line = process.line().await.unwrap();
    assert!(line.starts_with("entered"), "{line}");
}

pub async fn holder(url: &str) -> Worker {
    let mut process = call(url);
    await_entry(&mut process).await;
    process
}

/// Panics unless the holder's body has been cancelled by the time that the rival's begins.
pub async fn assert_told_first(holder: &mut Worker, rival: &mut Worker) {
    tokio::select! {
        biased;
        line = holder.line() => assert_eq!(line.unwrap(), "Lost"),
        line = rival.line() => panic!("two bodies overlap: the rival says {line:?}"),
    }
    await_entry(rival).await;
}

pub async fn assert_kept_out_for(rival: &mut Worker, time: Duration) {
    if let Ok(line) = tokio::time::timeout(time, rival.line()).await {
        panic!("two bodies overlap: the rival says {line:?}");
    }
}
