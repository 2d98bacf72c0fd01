//! A machine that has been suspended, so that the clock of `std::time::Instant` has stood still.

use lock_runtime::LockClient;
use lock_tests::server::faketime;
use lock_tests::{Deployment, Form, Worker};

/// `faketime` all but stops that clock, and the timers that follow it. It does not reach the time
/// since boot, which the library reads without the C library.
#[tokio::test]
async fn a_body_is_not_polled_once_its_lease_has_ended_during_a_suspension() {
    let redis = Deployment::start(Form::Redis);
    let mut command = faketime("+0 x0.01", env!("CARGO_BIN_EXE_lock-worker"));
    let url = redis.url("lock:") + "&timeout=50s";
    let mut holder = Worker::spawn(command.args([&url, "hold", "1", "3s", "50s"]));
    assert!(holder.line().await.unwrap().starts_with("entered"));

    let rival = LockClient::connect(url).await.unwrap();
    let _guard = rival.lock("job:1").wait_forever().await.unwrap();
    holder.tell("go on");
    // Waiting for the end also lets `faketime` remove its shared memory before it is dropped.
    assert_eq!(holder.rest().await, ["Lost"]);
}
