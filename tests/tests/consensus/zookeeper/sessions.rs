//! Sessions, and what they must not keep alive.

use std::time::Duration;

use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::{Server, ZooKeeper};
use lock_tests::wait::{PATIENCE, eventually};

use super::STORE;
use crate::scenarios;
use crate::steps::{connect, loss_of, permit, queue_up, secs};

#[tokio::test]
async fn many_ttls_share_few_sessions_and_idle_ones_close() {
    let proxy = STORE.proxy();
    let client = connect(&STORE.url_through(&proxy, "ttls:")).await;
    let mut guards = Vec::new();
    // From 5 s to nearly three hours. The server allows a minute.
    for number in 0..100 {
        let ttl = secs(5) + Duration::from_millis(number * number * number * 10);
        guards.push(client.lock(number.to_string()).ttl(ttl).await.unwrap());
    }
    let sessions = ["5 s", "10 s", "15 s", "20 s", "30 s", "60 s"].len() as u64;
    eventually("a session a step", async || {
        proxy.traffic().open == sessions
    })
    .await;

    drop(guards);
    eventually("one session", async || proxy.traffic().open == 1).await;
    drop(client);
    eventually("no session", async || proxy.traffic().open == 0).await;
}

#[tokio::test]
async fn outages_in_a_row_add_one_session_in_all() {
    let proxy = STORE.proxy();
    let client = connect(&STORE.url_through(&proxy, "spare:")).await;
    let mut guards = vec![client.lock("first").await.unwrap()];
    // To resume a session takes more round trips than to open one, so a new one would win each time.
    proxy.set(Direction::Replies, Flow::Delay(Duration::from_millis(200)));
    for outage in 0..3 {
        let before = proxy.traffic().connections;
        proxy.reset();
        let has_noticed = async || proxy.traffic().connections > before;
        eventually("the client to reconnect", has_noticed).await;
        let request = client.lock(outage.to_string()).wait(PATIENCE);
        guards.push(request.await.unwrap());
        for guard in &guards {
            guard.refresh().await.unwrap();
        }
    }
    eventually("two sessions at most", async || proxy.traffic().open <= 2).await;
}

#[tokio::test]
async fn a_lease_that_ran_out_is_deleted_though_its_session_lives() {
    let client = connect(&STORE.url("forgotten:")).await;
    let rival = connect(&STORE.url("forgotten:")).await;
    let renewed = client.lock("renewed").ttl(secs(3)).await.unwrap();
    let guard = client
        .lock("order")
        .ttl(secs(3))
        .watchdog(false)
        .await
        .unwrap();

    let _next = rival.lock("order").await.unwrap();
    assert!(guard.check().is_err(), "the holder is told first");
    renewed.refresh().await.expect("the session lives");
}

#[tokio::test]
async fn the_lease_is_the_time_out_that_the_server_chose() {
    let _permit = permit().await;
    let server = ZooKeeper::start(1, &["maxSessionTimeout=2000"]);
    let client = connect(&server.url()).await;
    let guard = client.lock("order").ttl(secs(3600)).await.unwrap();
    server.nodes[0].pause();
    loss_of(&guard).await;
}

/// The watched paths that start with `prefix`, each as often as there are sessions that watch it.
fn watched(server: &Server, prefix: &str) -> Vec<String> {
    let report = ZooKeeper::ask(server, "wchp").unwrap_or_default();
    let (mut path, mut paths) = ("", Vec::new());
    for line in report.lines() {
        if line.starts_with('/') {
            path = line;
        } else if line.starts_with('\t') && path.starts_with(prefix) {
            paths.push(path.to_owned());
        }
    }
    paths
}

#[tokio::test]
async fn each_waiter_watches_its_predecessor_until_it_leaves() {
    let watches_are = async |expected: &[u32]| {
        let number = |path: &String| path.rsplit('-').next().unwrap().parse().unwrap();
        let paths = watched(STORE.servers()[0], "/locks/watched:");
        let mut numbers: Vec<u32> = paths.iter().map(number).collect();
        numbers.sort_unstable();
        numbers == expected
    };
    let client = connect(&STORE.url("watched:")).await;
    let rival = connect(&STORE.url("watched:")).await;
    let guard = client.lock("order").await.unwrap();
    let first = queue_up(&rival, "order", secs(30)).await;
    let third_client = connect(&STORE.url("watched:")).await;
    let second = queue_up(&third_client, "order", secs(30)).await;

    // The holder watches its own node.
    eventually("a watch each", async || watches_are(&[0, 0, 1]).await).await;
    first.abort();
    second.abort();
    eventually("the holder's watch", async || watches_are(&[0]).await).await;
    guard.release().await.unwrap();
    eventually("no watch", async || watches_are(&[]).await).await;
}

#[tokio::test]
async fn every_waiter_watches_again_after_a_broken_connection() {
    let _permit = permit().await;
    let server = ZooKeeper::start(1, &[]);
    let node = &server.nodes[0];
    let besides_the_holders = || watched(node, "/").len().saturating_sub(1);
    scenarios::watches_return("zookeeper", node, besides_the_holders).await;
}

#[tokio::test]
async fn a_forced_release_tells_the_holder_before_its_next_renewal() {
    let proxy = STORE.proxy();
    let client = connect(&STORE.url_through(&proxy, "forced:")).await;
    let operator = connect(&STORE.url("forced:")).await;
    for reconnects in [false, true] {
        let request = client.lock("order").ttl(secs(60));
        let guard = request.renew_every(secs(29)).await.unwrap();
        if reconnects {
            let has_watch = async || watched(STORE.servers()[0], "/locks/forced:").len() == 1;
            eventually("the holder's watch", has_watch).await;
            proxy.reset();
        }
        assert!(operator.force_release("order").await.unwrap());
        let told = tokio::time::timeout(secs(20), guard.lost()).await;
        told.expect("the holder is told");
    }
}

#[tokio::test]
async fn a_single_try_outlasts_a_broken_connection() {
    let proxy = STORE.proxy();
    let client = connect(&STORE.url_through(&proxy, "single:")).await;
    proxy.set(Direction::Replies, Flow::Hold);
    let caller = tokio::spawn(client.try_lock("order").into_future());
    eventually("the node", async || !STORE.stored("single:").is_empty()).await;
    proxy.reset();
    proxy.heal();
    caller.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test]
async fn long_keys_spread_over_sessions_that_the_server_can_close() {
    let _permit = permit().await;
    let server = ZooKeeper::start(1, &[]);
    let proxy = Proxy::start(server.nodes[0].port());
    let client = connect(&format!("zookeeper://127.0.0.1:{}", proxy.port())).await;
    // Each path has a little over 3,000 bytes, so 200 are too many for one session.
    let lock = |number: u32| client.lock(format!("{number}{}", "é".repeat(500)));
    for number in 0..200 {
        lock(number).await.unwrap().release().await.unwrap();
    }
    assert_eq!(proxy.traffic().open, 1, "freed paths don't count");

    let mut guards = Vec::new();
    for number in 0..400 {
        guards.push(lock(number).await.unwrap());
    }
    assert_eq!(proxy.traffic().open, 3);
}

#[tokio::test]
async fn a_waiter_polls_without_listing_the_queue() {
    let _permit = permit().await;
    let proxy = STORE.proxy();
    let client = connect(&STORE.url("polled:")).await;
    let last = connect(&STORE.url_through(&proxy, "polled:")).await;
    let _guard = client.lock("order").await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..60 {
        waiters.push(queue_up(&client, "order", secs(30)).await);
    }
    // The names of the nodes are longer than this.
    let listing = 60 * 48;
    let received = || proxy.traffic().reply_bytes;
    let before = received();
    waiters.push(tokio::spawn(
        last.lock("order").fair(true).wait_forever().into_future(),
    ));
    eventually("one listing", async || received() > before + listing).await;

    let (before, asked) = (received(), proxy.traffic().request_bytes);
    eventually("some polls", async || {
        proxy.traffic().request_bytes > asked + 600
    })
    .await;
    assert!(received() < before + listing);
    waiters.iter().for_each(|waiter| waiter.abort());
}
