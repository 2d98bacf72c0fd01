//! Separate processes that call annotated functions, and are killed or paused.

use std::time::{Duration, UNIX_EPOCH};

use humantime::format_duration;
use lock_tests::{Folder, Worker};

use crate::stage::{LEASE, SCHEDULING, Stage, WORKER, soon, spawn_waiter};
use lock_tests::witness::assert_rising;

pub const KEY: &str = "job:1";

/// What dead waiters may cost, all together.
const DEAD_WAITERS: Duration = Duration::from_secs(3);

pub fn lease() -> String {
    format_duration(LEASE).to_string()
}

/// Waits until a worker's body has started. Gives its token, and the time on its clock.
pub async fn entry(worker: &mut Worker) -> (u64, u64) {
    let line = worker.line().await.expect("the worker enters");
    let numbers = line
        .strip_prefix("entered ")
        .and_then(|rest| rest.split_once(' '));
    let (token, time) = numbers.unwrap_or_else(|| panic!("the worker says {line}"));
    (token.parse().unwrap(), time.parse().unwrap())
}

pub async fn processes_lose_no_update(stage: Stage) {
    let folder = Folder::create();
    let file = folder.write("tokens", "");
    let mut workers =
        [(); 3].map(|()| stage.worker(&["append", &folder.entry("tokens"), "3", "5"]));
    for worker in &mut workers {
        assert_eq!(worker.line().await.unwrap(), "ready");
    }
    workers.iter_mut().for_each(|worker| worker.tell("go"));
    for worker in &mut workers {
        assert_eq!(worker.rest().await, ["done"]);
    }
    let written = std::fs::read_to_string(file).unwrap();
    let tokens: Vec<u64> = written.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(tokens.len(), 3 * 3 * 5);
    assert_rising(&tokens);
}

pub async fn a_killed_holder_blocks_the_key_for_its_ttl_at_most(stage: Stage) {
    let client = stage.client().await;
    let mut holder = stage.worker(&["hold", "1", &lease(), "60s"]);
    let (token, _) = entry(&mut holder).await;
    let info = client.inspect(KEY).await.unwrap().unwrap();
    let pid = info.holder().map(|holder| holder.pid());
    assert_eq!(pid, stage.facts.shows_holder.then(|| holder.id()));
    let waits = spawn_waiter(&client, KEY);
    stage.await_waiters(&client, KEY, 1).await;
    assert!(!waits.is_finished());

    holder.kill();
    let limit = LEASE + stage.facts.expiry_lag + Duration::from_secs(1) + SCHEDULING;
    let guard = tokio::time::timeout(limit, waits)
        .await
        .unwrap()
        .unwrap()
        .unwrap();
    assert_rising(&[token, guard.fencing_token()]);
    guard.release().await.unwrap();
    stage.assert_nothing_left().await;
}

pub async fn a_holder_paused_past_its_lease_does_not_run_on(stage: Stage) {
    let client = stage.client().await;
    let mut holder = stage.worker(&["hold", "1", &lease(), "60s"]);
    let (token, _) = entry(&mut holder).await;
    holder.pause();
    let guard = soon(client.lock(KEY)).await.unwrap();
    assert_rising(&[token, guard.fencing_token()]);
    holder.tell("go on");
    holder.resume();
    assert_eq!(holder.rest().await, ["Lost"]);
    guard.release().await.unwrap();
}

pub async fn fifty_killed_waiters_hold_up_a_live_one_briefly(stage: Stage) {
    let [holder, live] = stage.clients().await;
    let guard = holder.lock(KEY).await.unwrap();
    // A fair caller has a place of its own. Otherwise the callers of a client share one.
    let (lease, places) = (lease(), if stage.facts.fair { 50 } else { 5 });
    let ttl = if stage.facts.dead_waiters_last_a_lease {
        &lease
    } else {
        "30s"
    };
    let job = ["wait", KEY, ttl, "5", "10", "--fair"];
    let mut doomed = stage.worker(&job[..5 + usize::from(stage.facts.fair)]);
    assert_eq!(doomed.line().await.unwrap(), "waiting");
    stage.await_waiters(&holder, KEY, places).await;
    let waits = spawn_waiter(&live, KEY);
    stage.await_waiters(&holder, KEY, places + 1).await;

    doomed.kill();
    guard.release().await.unwrap();
    let limit = if stage.facts.dead_waiters_last_a_lease {
        LEASE + stage.facts.expiry_lag
    } else {
        DEAD_WAITERS
    };
    let entered = tokio::time::timeout(limit + SCHEDULING, waits).await;
    entered.unwrap().unwrap().unwrap().release().await.unwrap();
    stage.assert_nothing_left().await;
}

/// A worker whose wall clock is off by `offset`, in the notation of `faketime`.
fn skewed(stage: &Stage, offset: &str, wait: &str) -> Worker {
    let mut command = lock_tests::server::faketime(offset, WORKER);
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Worker::spawn(command.arg(stage.url()).args(["hold", "1", &lease(), wait]))
}

pub async fn client_clocks_minutes_apart_have_no_effect(stage: Stage) {
    let mut tokens = Vec::new();
    for (offset, rivals_offset) in [("+3m", "-3m"), ("-3m", "+3m")] {
        let mut holder = skewed(&stage, offset, "15s");
        let (token, time) = entry(&mut holder).await;
        let skew = time.abs_diff(UNIX_EPOCH.elapsed().unwrap().as_secs());
        assert!(skew > 100, "the worker's clock is off by only {skew} s");
        tokens.push(token);
        assert_eq!(
            skewed(&stage, rivals_offset, "1500ms").rest().await,
            ["Busy"]
        );
        holder.tell("go on");
        assert_eq!(holder.rest().await, ["ran on", "done"]);
    }
    assert_rising(&tokens);
}
