//! What a fleet of clients costs the store while they all wait.

use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use lock_runtime::LockClient;
use lock_tests::wait::PATIENCE;
use lock_tests::{Mode, Proxy};
use tokio::time::sleep;

use crate::stage::{Stage, entered, spawn_as};

/// Clients behind one proxy.
pub struct Fleet {
    pub proxy: Proxy,
    pub clients: Vec<LockClient>,
}

impl Fleet {
    pub async fn connect(stage: &Stage, size: usize) -> Self {
        let proxy = stage.deployment.proxy();
        let url = stage.deployment.url_through(&proxy, &stage.prefix);
        let mut clients = Vec::new();
        for _ in 0..size {
            let builder = LockClient::builder(&url).timeout(PATIENCE);
            clients.push(builder.connect().await.unwrap());
        }
        Self { proxy, clients }
    }

    /// The bytes that pass in either direction during `work`.
    pub async fn bytes_during(&self, work: impl Future) -> u64 {
        let bytes = || {
            let traffic = self.proxy.traffic();
            traffic.request_bytes + traffic.reply_bytes
        };
        let before = bytes();
        work.await;
        bytes() - before
    }

    /// Asserts that it comes to cost at most 1.3 times as much for each client as `other` does.
    ///
    /// Both are counted over the same time, so a busy machine slows both. The first counts may
    /// include the cost of arriving.
    pub async fn assert_costs_each_client_like(&self, other: &Self) {
        let mut counts = Vec::new();
        for _ in 0..8 {
            let each = async |fleet: &Self| {
                let bytes = fleet.bytes_during(sleep(Duration::from_secs(2))).await;
                bytes / fleet.clients.len() as u64
            };
            let (ours, theirs) = join(each(self), each(other)).await;
            if ours > 0 && ours * 10 <= theirs * 13 {
                return;
            }
            counts.push((ours, theirs));
        }
        panic!("bytes for each client, here and in the other fleet: {counts:?}");
    }
}

pub async fn ten_times_the_waiting_readers_cost_at_most_thirteen_times_the_bytes(stage: Stage) {
    if stage.facts.shared {
        assert_cost_is_linear(&stage, &[Mode::Exclusive], Mode::Shared).await;
    }
}

pub async fn ten_times_the_waiters_with_a_limit_cost_at_most_thirteen_times_the_bytes(
    stage: Stage,
) {
    if stage.facts.limit {
        let permit = Mode::Limited(2, 1);
        assert_cost_is_linear(&stage, &[permit; 2], permit).await;
    }
}

/// Has each client of a small and a large fleet wait in `mode`, behind holders in these modes.
async fn assert_cost_is_linear(stage: &Stage, holders: &[Mode], mode: Mode) {
    let holder = stage.client().await;
    let (few, many) = join(Fleet::connect(stage, 3), Fleet::connect(stage, 30)).await;
    let (mut guards, mut waiters) = (Vec::new(), Vec::new());
    for (fleet, key) in [(&few, "few"), (&many, "many")] {
        guards.extend(
            join_all(
                holders
                    .iter()
                    .map(|mode| entered(spawn_as(*mode, &holder, key))),
            )
            .await,
        );
        for client in &fleet.clients {
            let request = mode.ask(client.lock(key)).wait_forever();
            waiters.push(tokio::spawn(request.run(async {})));
        }
        stage.await_waiters(&holder, key, fleet.clients.len()).await;
    }
    many.assert_costs_each_client_like(&few).await;

    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
    drop(guards);
    for outcome in try_join_all(waiters).await.unwrap() {
        outcome.unwrap();
    }
}
