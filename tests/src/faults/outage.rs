//! Calls that keep arriving while the store is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use lock_runtime::{ErrorKind, LockClient, LockError, distributed_lock};
use tokio::task::JoinSet;

use crate::Deployment;
use crate::server::Server;
use crate::wait::{PATIENCE, eventually};

/// How a store that is down looks to its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    /// The servers are dead, so connections are refused.
    Refusing,
    /// The servers are frozen, so nothing is answered, and soon no connection is even accepted.
    BlackHoled,
}

/// Many callers, each of which calls again as soon as its last call has failed.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    /// What the client sees.
    pub symptom: Symptom,
    /// How many calls arrive in all.
    pub calls: usize,
    /// How many of them wait at once.
    pub callers: usize,
}

/// What the timing of an outage was. Everything else is asserted as it runs.
#[derive(Clone, Copy, Debug)]
pub struct OutageReport {
    /// The longest that a call outlasted its `wait`, or the client's `timeout` if that is longer.
    pub latest_failure: Duration,
    /// From the store's return until a call that had waited all along ran.
    pub resumed_after: Duration,
}

const PREFIX: &str = "outage:";
const TIMEOUT: Duration = Duration::from_millis(300);
const WAITS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(100),
    Duration::from_millis(400),
];

#[distributed_lock(key = "order:<id>", ttl = "2s", wait = wait, client = client)]
async fn serve(client: &LockClient, id: usize, wait: Duration) -> Result<(), LockError> {
    Ok(())
}

impl Outage {
    /// Takes the store away, makes the calls, and brings it back. `sample` is called after each
    /// tenth of the calls. Panics if a call fails early or wrongly, or if service does not resume.
    pub async fn run(self, deployment: &Deployment, mut sample: impl FnMut()) -> OutageReport {
        let url = deployment.url(PREFIX);
        let mut client = None;
        eventually("a connection", async || {
            let connected = LockClient::builder(&url).timeout(TIMEOUT).connect().await;
            client = connected.ok();
            client.is_some()
        })
        .await;
        let client = client.expect("it has connected");
        match self.symptom {
            Symptom::Refusing => deployment.kill(),
            Symptom::BlackHoled => deployment.servers().into_iter().for_each(Server::pause),
        }

        let own = client.clone();
        let patient = tokio::spawn(async move { serve(&own, 0, PATIENCE * 60).await });
        let failed = Arc::new(AtomicUsize::new(0));
        let mut callers = JoinSet::new();
        for first in 0..self.callers {
            let calls = (first..self.calls).step_by(self.callers);
            callers.spawn(keep_failing(client.clone(), calls, Arc::clone(&failed)));
        }
        let mut latest_failure = Duration::ZERO;
        for tenth in 1..=10 {
            eventually("calls to fail", async || {
                while let Some(ended) = callers.try_join_next() {
                    latest_failure = latest_failure.max(ended.expect("each call fails rightly"));
                }
                failed.load(Ordering::Relaxed) * 10 >= self.calls * tenth
            })
            .await;
            sample();
        }
        let failures = callers.join_all().await;
        let latest_failure = failures.into_iter().fold(latest_failure, Ord::max);
        assert!(!patient.is_finished(), "a call ended before its wait");

        deployment.servers().into_iter().for_each(Server::resume);
        deployment.revive();
        let healed = Instant::now();
        let served = tokio::time::timeout(PATIENCE, patient).await;
        let resumed_after = healed.elapsed();
        assert!(matches!(served, Ok(Ok(Ok(())))), "no service: {served:?}");
        for id in [0, 1, self.calls] {
            serve(&client, id, PATIENCE).await.expect("a new call runs");
        }
        eventually("nothing to be left", async || {
            deployment.stored(PREFIX).is_empty()
        })
        .await;
        OutageReport {
            latest_failure,
            resumed_after,
        }
    }
}

/// Gives the longest that one of its calls was overdue.
async fn keep_failing(
    client: LockClient,
    calls: impl Iterator<Item = usize>,
    failed: Arc<AtomicUsize>,
) -> Duration {
    let mut latest = Duration::ZERO;
    for call in calls {
        // A quarter of the calls share a few keys, and the rest have one each.
        let id = if call % 4 == 0 { call % 64 } else { call };
        let (wait, start) = (WAITS[call % WAITS.len()], Instant::now());
        let error = serve(&client, id, wait)
            .await
            .expect_err("the store is down");
        let took = start.elapsed();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(took >= wait, "gave up after {took:?} of {wait:?}: {error}");
        latest = latest.max(took.saturating_sub(wait.max(TIMEOUT)));
        failed.fetch_add(1, Ordering::Relaxed);
    }
    latest
}
