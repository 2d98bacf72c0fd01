//! Three servers.

use std::sync::LazyLock;

use lock_runtime::{ErrorKind, LockClient};
use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::{Server, ZooKeeper, start_all};
use lock_tests::wait::{PATIENCE, eventually};
use tokio::time::{Instant, sleep};

use crate::scenarios;
use crate::steps::{assert_busy, connect, loss_of, permit, refused, secs};

/// For the tests that leave the servers alone.
static ENSEMBLE: LazyLock<ZooKeeper> = LazyLock::new(|| ZooKeeper::start(3, &[]));

/// Starts [`ENSEMBLE`] when there is room. Its tests mostly sleep, so they need no permit after that.
async fn start_ensemble() {
    let _permit = permit().await;
    LazyLock::force(&ENSEMBLE);
}

#[tokio::test]
async fn a_lock_outlives_the_leader() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    scenarios::leader_is_killed("zookeeper", &ensemble.nodes, ensemble.leader()).await;
}

#[tokio::test]
async fn a_client_rides_out_an_election_and_a_frozen_member() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    let holder = LockClient::connect(ensemble.url()).await.unwrap();
    let guard = holder.lock("order").ttl(secs(60)).await.unwrap();

    // The first server runs, but closes each connection until a second one joins it.
    let (alone, others) = ensemble.nodes.split_first().unwrap();
    others.iter().for_each(Server::kill);
    let serves = || ZooKeeper::ask(alone, "srvr").is_some_and(|reply| reply.contains("Mode: "));
    eventually("the election", async || !serves()).await;
    let proxy = Proxy::start(alone.port());
    let url = format!("zookeeper://127.0.0.1:{}", proxy.port());
    let newcomer = tokio::spawn(LockClient::builder(url).timeout(PATIENCE).connect());
    eventually("a refusal", async || proxy.traffic().connections > 1).await;
    start_all(others);
    assert_busy(&newcomer.await.unwrap().unwrap(), "order").await;

    // One of the three is the holder's, and one the leader.
    for node in &ensemble.nodes {
        ensemble.nodes.iter().for_each(Server::await_ready);
        node.pause();
        eventually("a renewal without that member", async || {
            guard.check().expect("the lock is kept");
            guard.refresh().await.is_ok()
        })
        .await;
        node.resume();
    }
}

#[tokio::test]
async fn a_session_that_is_resumed_has_its_whole_time_out() {
    start_ensemble().await;
    let proxy = Proxy::start(ENSEMBLE.nodes[0].port());
    let url = format!("zookeeper://127.0.0.1:{}?prefix=resumed:", proxy.port());
    let (client, ttl) = (connect(&url).await, secs(20));
    let guard = client.lock("order").ttl(ttl).watchdog(false).await.unwrap();

    proxy.refuse();
    sleep(ttl / 2).await;
    proxy.heal();
    let healed = Instant::now();
    guard.refresh().await.unwrap();
    loss_of(&guard).await;
    assert!(healed.elapsed() > ttl * 9 / 10, "{:?}", healed.elapsed());
}

#[tokio::test]
async fn a_follower_that_is_cut_off_renews_nothing() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    let follower = scenarios::follower(&ensemble.nodes, ensemble.leader());
    scenarios::majority_freezes("zookeeper", &ensemble.nodes, follower).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_renews_nothing() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    scenarios::majority_freezes("zookeeper", &ensemble.nodes, ensemble.leader()).await;
}

async fn admits_no_waiter(ensemble: &ZooKeeper, kept: &Server) {
    let has_release = async || {
        let counts = ZooKeeper::ask(kept, "mntr");
        counts.is_some_and(|counts| counts.contains("zk_ephemerals_count\t1\n"))
    };
    scenarios::turn_comes_without_a_majority("zookeeper", &ensemble.nodes, kept, has_release).await;
}

#[tokio::test]
async fn a_leader_that_is_cut_off_admits_no_waiter() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    admits_no_waiter(&ensemble, ensemble.leader()).await;
}

#[tokio::test]
async fn a_follower_that_is_cut_off_admits_no_waiter() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &[]);
    let follower = scenarios::follower(&ensemble.nodes, ensemble.leader());
    admits_no_waiter(&ensemble, follower).await;
}

#[tokio::test]
async fn a_server_in_read_only_mode_grants_and_renews_nothing() {
    let _permit = permit().await;
    let ensemble = ZooKeeper::start(3, &["-Dreadonlymode.enabled=true"]);
    let (kept, others) = ensemble.nodes.split_first().unwrap();
    let url = format!("zookeeper://127.0.0.1:{}", kept.port());
    let client = LockClient::builder(&url).timeout(secs(4));
    let client = client.connect().await.unwrap();
    let guard = client.lock("order").ttl(secs(10)).await.unwrap();

    others.iter().for_each(Server::kill);
    eventually("read-only mode", async || {
        ZooKeeper::ask(kept, "isro").is_some_and(|mode| mode == "ro")
    })
    .await;
    guard.refresh().await.expect_err("it can't confirm a lease");
    let error = client.try_lock("another").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    refused(&url, ErrorKind::Unavailable, "can't connect").await;
    loss_of(&guard).await;

    start_all(others);
    let token = guard.fencing_token();
    drop(guard);
    let next = client.lock("order").wait(PATIENCE).await.unwrap();
    assert!(next.fencing_token() > token);
}

#[tokio::test]
async fn the_holder_does_not_count_on_the_whole_time_out() {
    let _permit = permit().await;
    let client = connect(&format!("{}?prefix=margin:", ENSEMBLE.url())).await;
    let _opens_the_session = client.lock("first").ttl(secs(3)).await.unwrap();
    sleep(secs(1)).await;

    let guard = client
        .lock("order")
        .ttl(secs(3))
        .watchdog(false)
        .await
        .unwrap();
    sleep(secs(3) * 3 / 4).await;
    assert!(guard.check().is_err());
}

#[tokio::test]
async fn a_create_that_arrives_late_at_another_server_leaves_no_orphan() {
    start_ensemble().await;
    let [first, second] = [0, 1].map(|index| Proxy::start(ENSEMBLE.nodes[index].port()));
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", first.port(), second.port());
    second.refuse();
    let client = connect(&format!("zookeeper://{hosts}?prefix=late:")).await;

    first.set(Direction::Requests, Flow::Hold);
    let (key, before) = ("k".repeat(1000), first.traffic().request_bytes);
    let caller = tokio::spawn(client.lock(&key).into_future());
    eventually("the create", async || {
        first.traffic().request_bytes > before + 1000
    })
    .await;
    let create = first.strand();
    first.refuse();
    second.heal();
    let guard = caller.await.unwrap().unwrap();
    let _keeps_the_session = client.lock("another").await.unwrap();
    guard.release().await.unwrap();

    create.deliver();
    assert_eq!(client.inspect(&key).await.unwrap(), None);
}

#[tokio::test]
async fn no_short_lease_is_granted_after_a_long_silence() {
    start_ensemble().await;
    let proxy = Proxy::start(ENSEMBLE.nodes[0].port());
    let client = connect(&format!(
        "zookeeper://127.0.0.1:{}?prefix=scrap:",
        proxy.port()
    ))
    .await;
    let rival = connect(&format!("{}?prefix=scrap:", ENSEMBLE.url())).await;
    let ttl = secs(15);
    let lock = |key| client.lock(key).ttl(ttl).watchdog(false).wait(PATIENCE);
    let held = rival.lock("queued").await.unwrap();
    let waiter = tokio::spawn(lock("queued").into_future());
    eventually("a place in the queue", async || {
        rival.inspect("queued").await.unwrap().unwrap().waiters() == Some(1)
    })
    .await;

    // The server still hears the client, so the session lives.
    proxy.set(Direction::Replies, Flow::Hold);
    sleep(ttl * 2 / 3).await;
    held.release().await.unwrap();
    let healed = Instant::now();
    proxy.heal();

    let lasts = async |guard| {
        loss_of(&guard).await;
        healed.elapsed()
    };
    let (old, new) = tokio::join!(
        async { lasts(waiter.await.unwrap().unwrap()).await },
        async {
            // Long enough for the old session to be connected again.
            sleep(ttl / 10).await;
            lasts(lock("new").await.unwrap()).await
        }
    );
    assert!(old.min(new) > ttl * 9 / 20, "{old:?} and {new:?}");
}
