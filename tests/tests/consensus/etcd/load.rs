//! What many holders and many waiters cost the server.

use futures_util::future::try_join_all;
use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::server::Etcd;
use lock_tests::wait::{PATIENCE, eventually};
use tokio::time::sleep;

use super::tap::Tap;
use super::{STORE, assert_kept, calls, hold_many, url_of, watches};
use crate::steps::{connect, permit, queue_up, secs};

#[tokio::test]
async fn renewals_go_in_batches_and_do_not_pile_up_behind_a_frozen_server() {
    const HELD: usize = 1000;
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let proxy = Proxy::start(node.port());
    let client = LockClient::connect(url_of(proxy.port())).await.unwrap();
    let take = |number| {
        let request = client.lock(format!("held:{number}"));
        request.renew_every(secs(2)).into_future()
    };
    let guards = try_join_all((0..HELD).map(take)).await.unwrap();
    let requests = || -> usize {
        let methods = ["KV/Range", "KV/Txn", "Lease/LeaseKeepAlive"];
        methods.map(|method| calls(node, method)).iter().sum()
    };

    let (requests_before, connections_before) = (requests(), proxy.traffic().connections);
    node.pause();
    sleep(secs(3)).await;
    node.resume();
    assert_kept(&guards).await;

    let requests = requests() - requests_before;
    assert!(requests < HELD, "{requests} requests");
    let connections = proxy.traffic().connections - connections_before;
    assert!(connections <= 8, "{connections} connections");
    eventually("one connection", async || proxy.traffic().open == 1).await;
}

/// To find the oldest or the newest entries of a queue, etcd reads all of it.
#[tokio::test]
async fn a_long_queue_is_read_whole_only_a_few_times() {
    const WAITERS: usize = 160;
    let _permit = permit().await;
    let tap = Tap::start(STORE.ports()[0]).await;
    let holder = connect(&STORE.url("scans:")).await;
    let client = connect(&format!("{}?prefix=scans:", tap.url())).await;
    let guard = holder.lock("order").await.unwrap();
    let wait = |_| {
        let request = client.lock("order").fair(true).wait(PATIENCE);
        tokio::spawn(async move { request.await.unwrap().fencing_token() })
    };
    let waiters: Vec<_> = (0..WAITERS).map(wait).collect();
    let queued = async || holder.inspect("order").await.unwrap().unwrap().waiters();
    eventually("a place each", async || queued().await == Some(WAITERS)).await;

    guard.release().await.unwrap();
    let tokens = try_join_all(waiters).await.unwrap();
    assert!(tokens.is_sorted(), "{tokens:?}");
    // This is the end of the range of all keys that start with `scans:order/`.
    let scans = tap.count("scans:order0");
    assert!((1..WAITERS / 8).contains(&scans), "{scans} scans");
}

#[tokio::test]
async fn an_observer_has_the_queue_read_once_for_each_leader() {
    let tap = Tap::start(STORE.ports()[0]).await;
    let holder = connect(&STORE.url("looks:")).await;
    let client = connect(&format!("{}?prefix=looks:", tap.url())).await;
    let _guard = holder.lock("order").await.unwrap();
    let mut observer = client.observe("order");
    assert!(observer.next().await.unwrap().is_some());

    tokio::spawn(async move { observer.next().await });
    eventually("more looks", async || tap.count("looks:order/") > 4).await;
    // This is the end of the range of all keys that start with `looks:order/`.
    assert_eq!(tap.count("looks:order0"), 1);
}

#[tokio::test]
async fn waiters_on_many_keys_share_one_stream_of_watches() {
    const KEYS: usize = 200;
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let (holder, client) = (connect(&server.url()).await, connect(&server.url()).await);
    let guards = hold_many(&holder, KEYS, secs(600)).await;
    let waiters = tokio::spawn(async move { hold_many(&client, KEYS, secs(600)).await });
    eventually("the watches", async || watches(node) >= KEYS).await;
    let streams = calls(node, "Watch/Watch");
    assert!(streams <= 2, "{streams} streams");

    drop(guards);
    assert_eq!(waiters.await.unwrap().len(), KEYS);
}

/// Otherwise a fleet with one waiter in each process would be sent the square of their number.
#[tokio::test]
async fn a_lone_waiter_is_sent_only_the_end_of_a_long_queue_and_still_awaits_its_turn() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let (holder, others) = (connect(&server.url()).await, connect(&server.url()).await);
    let proxy = Proxy::start(node.port());
    let lone = connect(&url_of(proxy.port())).await;
    let guard = holder.lock("order").ttl(secs(600)).await.unwrap();
    let mut ahead = Vec::new();
    for _ in 0..200 {
        ahead.push(queue_up(&others, "order", secs(600)).await);
    }
    eventually("two watches", async || watches(node) == 2).await;

    let before = proxy.traffic().reply_bytes;
    let request = lone.lock("order").ttl(secs(600)).wait(PATIENCE);
    let waiter = tokio::spawn(request.into_future());
    eventually("the lone waiter's watch", async || watches(node) == 3).await;
    let bytes = proxy.traffic().reply_bytes - before;
    assert!(bytes < 5000, "{bytes} bytes");

    // All the entries that it knows of go, and the holder stays.
    ahead.iter().for_each(|waiter| waiter.abort());
    eventually("a queue of one", async || {
        let lock = holder.inspect("order").await.unwrap();
        lock.unwrap().waiters() == Some(1)
    })
    .await;
    sleep(secs(1)).await;
    assert!(!waiter.is_finished());
    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
}
