//! Majorities of independent servers.

use std::time::Duration;

use lock_runtime::ErrorKind::{Busy, Config, Lost, Unavailable};
use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::witness::{Witness, assert_rising};
use redis::Value;

use crate::crowd::{Crowd, take_turns};
use crate::restarts::await_everywhere;
use crate::{COUNTER, LEASE, assert_fails, connect};

pub fn url<'a>(nodes: impl IntoIterator<Item = &'a Redis>) -> String {
    let hosts: Vec<_> = nodes
        .into_iter()
        .map(|node| format!("127.0.0.1:{}", node.port()))
        .collect();
    format!("redlock://{}", hosts.join(","))
}

pub fn has_lock(node: &Redis) -> bool {
    node.command(&["EXISTS", "lock:a"])
}

#[tokio::test]
async fn too_few_or_repeated_nodes_are_config() {
    let nodes = Redis::start_many(2, &[]);
    assert_fails(
        LockClient::connect(url(&nodes)).await,
        Config,
        "at least three",
    );
    let repeated = url([&nodes[0], &nodes[1], &nodes[0]]);
    assert_fails(LockClient::connect(repeated).await, Config, "named twice");
    // With the third node down, the majority that connects is the one server under its two names.
    nodes[1].kill();
    let aliased = format!("{},localhost:{}", url(&nodes), nodes[0].port());
    assert_fails(
        LockClient::connect(aliased).await,
        Config,
        "the same server",
    );
}

#[tokio::test]
async fn it_connects_and_works_with_one_node_down_and_one_silent() {
    let nodes = Redis::start_many(5, &[]);
    nodes[0].kill();
    nodes[1].pause();
    Crowd::gather(&url(&nodes), "a", LEASE)
        .await
        .disperse()
        .await;
    take_turns(&url(&nodes), "a", 3, 10).await;

    nodes[2].kill();
    assert_fails(
        LockClient::connect(url(&nodes)).await,
        Unavailable,
        "no majority",
    );
}

/// Nothing waits for the silent nodes: if anything did, it would wait for longer than the test.
#[tokio::test]
async fn nodes_that_go_silent_delay_nothing() {
    let nodes = Redis::start_many(5, &[]);
    let client = LockClient::builder(url(&nodes))
        .timeout(30 * PATIENCE)
        .connect()
        .await
        .unwrap();
    nodes[..2].iter().for_each(|node| node.pause());
    let cycle = async {
        let guard = client.lock("a").await?;
        guard.refresh().await?;
        guard.release().await
    };
    tokio::time::timeout(PATIENCE, cycle)
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_lock_outlives_a_minority_but_not_a_majority() {
    let nodes = Redis::start_many(5, &[]);
    let guard = connect(url(&nodes)).await.lock("a").await.unwrap();
    await_everywhere(&nodes).await;
    let lose_two = || {
        nodes[..2]
            .iter()
            .for_each(|node| node.command(&["DEL", "lock:a"]))
    };
    lose_two();
    guard.refresh().await.unwrap();
    eventually("the renewal to restore it", async || {
        nodes.iter().all(has_lock)
    })
    .await;
    lose_two();
    assert_fails(
        connect(url(&nodes)).await.try_lock("a").await,
        Busy,
        "held by",
    );

    nodes[2].pause();
    assert_fails(guard.refresh().await, Unavailable, "no majority");
    // That node stays silent: its answer to a retried renewal would restore the lock everywhere.
    nodes[3].command::<()>(&["DEL", "lock:a"]);
    assert_fails(guard.refresh().await, Lost, "no longer has it");
}

#[tokio::test]
async fn a_failed_attempt_is_undone_on_every_node() {
    let nodes = Redis::start_many(5, &["slowlog-log-slower-than 0"]);
    nodes[..3]
        .iter()
        .for_each(|node| node.command(&["SET", "lock:a", "x"]));
    assert_fails(
        connect(url(&nodes)).await.try_lock("a").await,
        Busy,
        "someone else",
    );

    // The log tells an undo from the expiry of a reservation.
    let was_undone = |node: &Redis| {
        let log: Vec<Vec<redis::Value>> = node.command(&["SLOWLOG", "GET", "100"]);
        let words =
            |entry: &Vec<redis::Value>| redis::from_redis_value_ref::<Vec<String>>(&entry[3]);
        log.iter()
            .filter_map(|entry| words(entry).ok())
            .any(|words| words == ["DEL", "lock:a"])
    };
    eventually("the undo", async || nodes[3..].iter().all(was_undone)).await;
    assert!(nodes[..3].iter().all(has_lock) && !nodes[3..].iter().any(has_lock));
}

#[tokio::test]
async fn tokens_rise_when_the_majority_changes() {
    let nodes = Redis::start_many(5, &[Redis::PERSISTENT]);
    // As if the first node's clock were decades ahead.
    redis::cmd("SET")
        .arg((COUNTER, 1u64 << 52))
        .exec(&mut nodes[0].connection())
        .unwrap();
    let mut last = 1 << 52;
    for down in [[3, 4], [0, 1], [0, 2], [3, 4]] {
        down.iter().for_each(|node| nodes[*node].kill());
        let guard = connect(url(&nodes)).await.lock("a").await.unwrap();
        assert!(guard.fencing_token() > last, "with {down:?} down");
        last = guard.fencing_token();
        guard.release().await.unwrap();
        down.iter().for_each(|node| nodes[*node].restart());
    }
}

/// Each client is near a different minority, so that their first votes split.
#[tokio::test]
async fn split_votes_do_not_livelock() {
    let nodes = Redis::start_many(5, &[]);
    let far: Vec<_> = nodes.iter().map(|node| Proxy::start(node.port())).collect();
    let delay = Flow::Delay(std::time::Duration::from_millis(10));
    far.iter()
        .for_each(|proxy| proxy.set(Direction::Requests, delay));
    let connect_near = async |near: &[usize]| {
        let port = |node| {
            if near.contains(&node) {
                nodes[node].port()
            } else {
                far[node].port()
            }
        };
        let hosts: Vec<_> = (0..5)
            .map(|node| format!("127.0.0.1:{}", port(node)))
            .collect();
        connect(format!("redlock://{}", hosts.join(","))).await
    };
    let clients = [
        connect_near(&[0, 1]).await,
        connect_near(&[2, 3]).await,
        connect_near(&[4]).await,
    ];

    let witness = Witness::default();
    for _ in 0..15 {
        let calls = clients
            .iter()
            .map(|client| client.lock("a").run(witness.visit("a")));
        futures_util::future::try_join_all(calls).await.unwrap();
    }
    assert_eq!(witness.tokens().len(), 45);
    assert_rising(&witness.tokens());

    // Nor do they leave a free lock to nobody, when no caller will wait.
    for round in 0..10 {
        let tries = clients
            .iter()
            .map(|client| client.try_lock(round.to_string()).into_future());
        let tries = futures_util::future::join_all(tries).await;
        assert_eq!(tries.iter().flatten().count(), 1, "{tries:?}");
    }
}

#[tokio::test]
async fn an_open_vote_holds_up_no_other_renewal() {
    let nodes = Redis::start_many(3, &[]);
    let client = LockClient::builder(url(&nodes))
        .timeout(30 * PATIENCE)
        .connect()
        .await
        .unwrap();
    let (open, sound) = (
        client.lock("a").await.unwrap(),
        client.lock("b").await.unwrap(),
    );
    let has_both = |node: &Redis| node.command::<u8>(&["EXISTS", "lock:a", "lock:b"]) == 2;
    eventually("every node to have the locks", async || {
        nodes.iter().all(has_both)
    })
    .await;
    nodes[0].command::<()>(&["DEL", "lock:a"]);
    nodes[1].pause();
    tokio::select! {
        biased;
        _ = open.refresh() => panic!("one node of three decided"),
        renewed = tokio::time::timeout(PATIENCE, sound.refresh()) => renewed.unwrap().unwrap(),
    }
}

#[tokio::test]
async fn a_release_that_breaks_off_on_one_node_is_repeated() {
    let nodes = Redis::start_many(3, &[]);
    let proxy = Proxy::start(nodes[2].port());
    let client = connect(format!("{},127.0.0.1:{}", url(&nodes[..2]), proxy.port())).await;
    let guard = client.lock("a").ttl(10 * PATIENCE).await.unwrap();
    await_everywhere(&nodes).await;
    let before = proxy.traffic().request_bytes;
    proxy.set(Direction::Requests, Flow::Drop);
    guard.release().await.unwrap();
    eventually("the release to be lost", async || {
        proxy.traffic().request_bytes > before + 100
    })
    .await;
    proxy.heal();
    eventually("the third node to free it", async || !has_lock(&nodes[2])).await;
}

/// Its offer is above the token, so it does not vote for the grant. But it takes the lock.
#[tokio::test]
async fn a_slow_node_is_not_sent_a_lock_that_it_has() {
    let nodes = Redis::start_many(3, &["slowlog-log-slower-than 0", "slowlog-max-len 100000"]);
    let proxy = Proxy::start(nodes[2].port());
    let client = connect(format!("{},127.0.0.1:{}", url(&nodes[..2]), proxy.port())).await;
    proxy.set(Direction::Requests, Flow::Delay(Duration::from_millis(50)));
    for _ in 0..3 {
        let guard = client.lock("a").ttl(10 * PATIENCE).await.unwrap();
        await_everywhere(&nodes).await;
        guard.release().await.unwrap();
        eventually("the third node to free it", async || !has_lock(&nodes[2])).await;
    }

    let log: Vec<Vec<Value>> = nodes[2].command(&["SLOWLOG", "GET", "100000"]);
    let words = log.iter().flat_map(|entry| entry[3].as_sequence().unwrap());
    let count = |phase: &str| {
        let phase = Value::BulkString(phase.into());
        words.clone().filter(|word| **word == phase).count()
    };
    assert!(count("confirm") >= 3);
    assert_eq!(count("restore"), 0);
}
