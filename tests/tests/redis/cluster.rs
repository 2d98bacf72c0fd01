//! Slots, and what happens when they move.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_runtime::ErrorKind::Config;
use lock_runtime::{LockClient, Retry};
use lock_tests::Proxy;
use lock_tests::server::{Redis, RedisCluster};
use lock_tests::wait::{PATIENCE, eventually, until};
use tokio::time::sleep;

use crate::crowd::{Crowd, hold_many, take_turns};
use crate::{LEASE, assert_fails, connect};

#[tokio::test]
async fn keys_of_every_slot_and_shape_lock_queue_and_renew() {
    let cluster = RedisCluster::start(3, 0, PATIENCE, &[]);
    // One seed is enough to find the others.
    let url = format!("redis+cluster://127.0.0.1:{}", cluster.nodes[0].port());
    hold_many(&connect(&url).await).await;
    for key in ["a{b}", "{}", "{", "}{"] {
        Crowd::gather(&url, key, LEASE).await.disperse().await;
    }
    take_turns(&format!("{url}?prefix={{shop}}:"), "a{b}", 3, 5).await;

    assert_fails(
        LockClient::connect(cluster.nodes[0].url()).await,
        Config,
        "use redis+cluster://",
    );
    assert_fails(
        LockClient::connect(format!("{url}?prefix={{}}")).await,
        Config,
        "whole hash tag",
    );
}

#[tokio::test]
async fn a_silent_shard_holds_up_no_other() {
    let cluster = RedisCluster::start(3, 0, 10 * PATIENCE, &[]);
    let silent = cluster.primary_of("lock:a");
    let is_elsewhere =
        |key: &String| cluster.primary_of(&format!("lock:{key}")).port() != silent.port();
    let key = (0..).map(|id| format!("b{id}")).find(is_elsewhere).unwrap();
    silent.pause();

    let client = LockClient::builder(cluster.url())
        .timeout(10 * PATIENCE)
        .connect();
    let client = tokio::time::timeout(PATIENCE, client)
        .await
        .unwrap()
        .unwrap();
    // Both are in one batch, and the first has no answer for as long as the test lasts.
    tokio::select! {
        biased;
        _ = client.lock("a").wait_forever().into_future() => panic!("a silent shard answered"),
        other = client.lock(&key).run(async {}) => other.unwrap(),
    }
}

fn migrate(from: &Redis, to: &Redis, keys: &[Vec<u8>]) {
    let mut command = redis::cmd("MIGRATE");
    command
        .arg(("127.0.0.1", to.port(), "", 0, 5000, "KEYS"))
        .arg(keys);
    command.exec(&mut from.connection()).unwrap();
}

/// Begins to move the slot of `{a}` to another primary. Gives the slot, its node and that other.
fn begin_move(cluster: &RedisCluster) -> (String, &Redis, &Redis) {
    let slot = cluster.slot_of("lock:{a}").to_string();
    let from = cluster.primary_of("lock:{a}");
    let mut primaries = cluster.primaries().into_iter();
    let to = primaries.find(|node| node.port() != from.port()).unwrap();
    let (from_id, to_id) = (RedisCluster::id_of(from), RedisCluster::id_of(to));
    to.command::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
    from.command::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
    (slot, from, to)
}

#[tokio::test]
async fn a_silent_connection_to_the_node_that_a_lock_has_moved_to_is_replaced() {
    let cluster = RedisCluster::start(2, 0, PATIENCE, &[]);
    let ports: Vec<_> = cluster.nodes.iter().map(|node| node.port()).collect();
    let proxy = Proxy::start_many(&ports, true);
    let client = LockClient::builder(format!("redis+cluster://127.0.0.1:{}", proxy.port()));
    let client = client.timeout(10 * PATIENCE).connect().await.unwrap();
    let request = client.lock("{a}").ttl(Duration::from_secs(20));
    let guard = request.renew_every(Duration::from_secs(1)).await.unwrap();
    let (_, from, to) = begin_move(&cluster);
    migrate(from, to, &[b"lock:{a}".into()]);
    guard.refresh().await.unwrap();

    proxy.silence();
    guard.refresh().await.unwrap();
}

/// A release that left the records behind would keep the key taken for the rest of the ttl.
#[tokio::test]
async fn on_a_cluster_that_evicts_a_release_waits_for_the_move_of_its_slot() {
    let cluster = RedisCluster::start(2, 0, PATIENCE, &["maxmemory-policy volatile-lru"]);
    let client = connect(cluster.url()).await;
    let guard = client.lock("{a}").ttl(60 * PATIENCE).await.unwrap();
    let (slot, from, to) = begin_move(&cluster);
    migrate(from, to, &[b"lock:{a}".into()]);
    let mut release = Box::pin(guard.release());
    let _ = tokio::time::timeout(Duration::from_millis(500), &mut release).await;

    let rest: Vec<Vec<u8>> = from.command(&["CLUSTER", "GETKEYSINSLOT", &slot, "10"]);
    migrate(from, to, &rest);
    for node in [to, from] {
        node.command::<()>(&[
            "CLUSTER",
            "SETSLOT",
            &slot,
            "NODE",
            &RedisCluster::id_of(to),
        ]);
    }
    client.lock("{a}").run(async {}).await.unwrap();
}

#[tokio::test]
async fn renewals_that_hang_on_a_silent_connection_keep_none_from_a_new_one() {
    let cluster = RedisCluster::start(1, 0, PATIENCE, &[]);
    let proxy = Proxy::start_many(&[cluster.nodes[0].port()], true);
    let client = LockClient::builder(format!("redis+cluster://127.0.0.1:{}", proxy.port()));
    let client = client.timeout(10 * PATIENCE).connect().await.unwrap();
    // They are more than a node is sent at once, and their renewals are not repeated for minutes.
    let many = client.lock_all((0..1000).map(|id| format!("{{a}}{id}")));
    let many = many.ttl(60 * PATIENCE).await.unwrap();
    let one = client.lock("{a}one").ttl(60 * PATIENCE).await.unwrap();

    proxy.silence();
    let _ = tokio::time::timeout(Duration::from_secs(1), many.refresh()).await;
    let renews = async || one.refresh().await.is_ok();
    let renewed = tokio::time::timeout(PATIENCE, eventually("a renewal", renews));
    renewed.await.unwrap();
}

#[tokio::test]
async fn a_holder_and_waiters_live_through_a_slow_move_of_their_slot() {
    // A renewal takes up to four round trips during the move, each of which waits for the replica.
    const LEASE: Duration = Duration::from_secs(10);
    let cluster = RedisCluster::start(3, 1, PATIENCE, &[]);
    let url = format!("{}?replicas=1", cluster.url());
    let crowd = Crowd::gather(&url, "{a}", LEASE).await;
    let client = connect(&url).await;
    let [moved, left] =
        ["{a}moved", "{a}left"].map(|key| client.lock(key).ttl(LEASE).into_future());
    let (moved, left) = tokio::try_join!(moved, left).unwrap();

    let (slot, from, to) = begin_move(&cluster);
    let first = ["lock:{a}", "lock:{a}moved", "lock:{a}:readers"];
    migrate(from, to, &first.map(Vec::from));

    // The keys of one batch of renewals now lie on two nodes, for longer than their ttl.
    sleep(LEASE + Duration::from_millis(500)).await;
    crowd.assert_still_held().await;
    tokio::try_join!(moved.release(), left.release()).unwrap();

    let rest = || from.command::<Vec<Vec<u8>>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]);
    migrate(from, to, &rest());
    for node in [to, from] {
        node.command::<()>(&[
            "CLUSTER",
            "SETSLOT",
            &slot,
            "NODE",
            &RedisCluster::id_of(to),
        ]);
    }
    crowd.disperse().await;
}

/// A node aborts a script at any command on a key that it lacks, even one that the script has just
/// deleted, if the key's slot is moving.
#[tokio::test]
async fn a_slot_that_has_begun_to_move_cuts_no_script_short() {
    let cluster = RedisCluster::start(2, 0, PATIENCE, &[]);
    let (client, rival) = (connect(cluster.url()).await, connect(cluster.url()).await);
    let mut writers = Vec::new();
    let mut waiters = Vec::new();
    for key in ["{a}downgraded", "{a}released"] {
        writers.push(client.lock(key).await.unwrap());
        waiters.push(tokio::spawn(rival.lock(key).shared(true).into_future()));
        let queued = async || client.inspect(key).await.unwrap().unwrap().waiters() == Some(1);
        eventually("the reader to queue", queued).await;
    }

    let (slot, from, _) = begin_move(&cluster);
    writers.pop().unwrap().release().await.unwrap();
    let downgraded = writers.pop().unwrap().downgrade().await.unwrap();
    downgraded.refresh().await.unwrap();
    from.command::<()>(&["CLUSTER", "SETSLOT", &slot, "STABLE"]);
    for waiter in waiters {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
    downgraded.release().await.unwrap();
}

#[tokio::test]
async fn a_holder_and_waiters_live_through_the_death_of_their_primary() {
    const TTL: Duration = Duration::from_secs(45);
    // One replica is promoted, and the other goes on confirming.
    let cluster = RedisCluster::start(3, 2, Duration::from_secs(3), &[]);
    let url = format!("{}?replicas=1", cluster.url());
    let crowd = Crowd::gather(&url, "{a}", TTL).await;
    let renewed = connect(&url).await.lock("{a}b").ttl(TTL).await.unwrap();
    // Whichever replica is promoted has confirmed.
    let primary = cluster.primary_of("lock:{a}");
    let has_both = |replica: &&Redis| !replica.keys("lock:{a}b").is_empty();
    until("both replicas to have the locks", || {
        cluster.replicas_of(primary).iter().all(has_both)
    });

    primary.kill();
    crowd.assert_still_held().await;
    eventually("a renewal on the new primary", async || {
        renewed.refresh().await.is_ok()
    })
    .await;
    crowd.disperse().await;
}

#[tokio::test]
async fn a_flood_of_calls_to_a_silent_shard_holds_up_no_other() {
    let cluster = RedisCluster::start(2, 0, 10 * PATIENCE, &[]);
    let silent = cluster.primary_of("lock:{a}");
    assert_ne!(cluster.primary_of("lock:{b}").port(), silent.port());
    let client = LockClient::builder(cluster.url()).timeout(10 * PATIENCE);
    let client = client.connect().await.unwrap();
    let held = client.lock("{b}held").await.unwrap();
    silent.pause();

    // They are more than the client keeps in flight, and none is answered while the test lasts.
    // Their retries would only take time from the other tests of this process.
    let stuck = |id| {
        let request = client.lock(format!("{{a}}{id}")).wait_forever();
        request.retry(Retry::fixed(PATIENCE)).into_future()
    };
    let mut flood: FuturesUnordered<_> = (0..4500).map(stuck).collect();
    let others = async {
        sleep(Duration::from_secs(1)).await;
        held.refresh().await.unwrap();
        let call = client.lock("{b}new").wait_forever().run(async {});
        tokio::time::timeout(PATIENCE, call).await.unwrap()
    };
    tokio::select! {
        biased;
        _ = flood.next() => panic!("a silent shard answered"),
        other = others => other.unwrap(),
    }
    held.release().await.unwrap();
    silent.resume();
    drop(flood);
    client.shutdown(PATIENCE).await;
}
