//! Redlock's nodes, restarted or frozen one at a time.

use std::time::Duration;

use lock_runtime::ErrorKind::{Busy, Lost};
use lock_runtime::LockClient;
use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, eventually};

use crate::redlock::{has_lock, url};
use crate::{COUNTER, assert_fails, connect};

/// No lease ends, and no renewal falls due, while a test lasts.
const TTL: Duration = Duration::from_secs(3600);

/// Waits until every node has the lock, and not just a reservation.
pub async fn await_everywhere(nodes: &[Redis]) {
    let holds = |node: &Redis| {
        let value = node.try_command::<String>(&["GET", "lock:a"]);
        value.is_ok_and(|value| !value.starts_with("dl1:r:"))
    };
    let everywhere = async || nodes.iter().all(holds);
    eventually("every node to have the lock", everywhere).await;
}

#[tokio::test]
async fn a_node_that_reloads_a_lock_gets_the_release_that_it_missed() {
    let nodes = Redis::start_many(3, &[Redis::PERSISTENT]);
    let client = connect(url(&nodes)).await;
    for node in &nodes {
        let guard = client.lock("a").ttl(TTL).await.unwrap();
        await_everywhere(&nodes).await;
        node.kill();
        guard.release().await.unwrap();
        for _ in 0..10 {
            client.lock("a").ttl(TTL).run(async {}).await.unwrap();
        }
        node.restart();
        eventually("the release to arrive", async || !has_lock(node)).await;
    }
}

#[tokio::test]
async fn the_next_grant_clears_a_reloaded_lock_whose_client_has_gone() {
    let nodes = Redis::start_many(3, &[Redis::PERSISTENT]);
    let gone = connect(url(&nodes)).await;
    let guard = gone.lock("a").ttl(TTL).await.unwrap();
    await_everywhere(&nodes).await;
    let value: String = nodes[0].command(&["GET", "lock:a"]);
    guard.release().await.unwrap();
    eventually("the release", async || !nodes.iter().any(has_lock)).await;
    nodes[0].command::<()>(&["SET", "lock:a", &value]);

    let client = connect(url(&nodes)).await;
    client.lock("a").run(async {}).await.unwrap();
    eventually("the old value to go", async || !has_lock(&nodes[0])).await;
}

#[tokio::test]
async fn a_slow_node_that_lacks_the_script_of_a_grant_is_not_left_with_the_lock() {
    let nodes = Redis::start_many(3, &[]);
    let (slow, proxy) = (&nodes[2], Proxy::start(nodes[2].port()));
    let url = format!("{},127.0.0.1:{}", url(&nodes[..2]), proxy.port());
    let client = LockClient::builder(url).timeout(PATIENCE).connect();
    let client = client.await.unwrap();
    // As after a restart, the first script that the node gets is that of a release.
    let guard = client.lock("a").ttl(TTL).await.unwrap();
    await_everywhere(&nodes).await;
    slow.command::<()>(&["SCRIPT", "FLUSH"]);
    guard.release().await.unwrap();
    eventually("the first release", async || !has_lock(slow)).await;

    // The node runs the release, and only then does the client learn that it must repeat the grant.
    proxy.set(Direction::Replies, Flow::Hold);
    let guard = client.lock("a").ttl(TTL).await.unwrap();
    let token = guard.fencing_token();
    guard.release().await.unwrap();
    proxy.heal();
    let counter = redis::cmd("GET").arg(COUNTER).take();
    let has_seen_the_grant =
        async || counter.query::<u64>(&mut slow.connection()).unwrap() >= token;
    eventually("the grant to be repeated", has_seen_the_grant).await;
    eventually("the second release", async || !has_lock(slow)).await;
}

#[tokio::test]
async fn a_long_hold_outlives_a_rolling_restart_without_persistence() {
    let nodes = Redis::start_many(3, &[]);
    // As if the clocks had been decades ahead, so that only the counters can keep tokens rising.
    for node in &nodes {
        let set = redis::cmd("SET").arg((COUNTER, 1u64 << 52)).take();
        set.exec(&mut node.connection()).unwrap();
    }
    let (holder, rival) = (connect(url(&nodes)).await, connect(url(&nodes)).await);
    let guard = holder.lock("a").ttl(TTL).await.unwrap();
    let token = guard.fencing_token();
    let waiter = tokio::spawn(rival.lock("a").wait_forever().into_future());
    await_everywhere(&nodes).await;

    for node in &nodes {
        node.restart();
        let is_ours = |value: String| value.contains(&format!(":{token}:"));
        let is_restored = async || node.try_command(&["GET", "lock:a"]).is_ok_and(is_ours);
        eventually("the lock to be restored", is_restored).await;
    }
    guard.refresh().await.unwrap();
    assert!(!waiter.is_finished());
    guard.release().await.unwrap();
    assert!(waiter.await.unwrap().unwrap().fencing_token() > token);
}

#[tokio::test]
async fn a_lock_that_a_majority_has_lost_is_not_restored() {
    let nodes = Redis::start_many(3, &[]);
    let guard = connect(url(&nodes)).await.lock("a").ttl(TTL).await.unwrap();
    await_everywhere(&nodes).await;
    // A node that was too slow to vote for the grant is restored, maybe only after the deletion.
    let is_lost_with_the_majority = async || {
        for node in &nodes[..2] {
            node.command::<()>(&["DEL", "lock:a"]);
        }
        guard.refresh().await.is_err()
    };
    eventually("the loss", is_lost_with_the_majority).await;
    assert_fails(guard.refresh().await, Lost, "no longer has it");
    let rival = connect(url(&nodes)).await;
    rival.try_lock("a").run(async {}).await.unwrap();
}

#[tokio::test]
async fn restoring_leaves_a_later_grant_and_a_foreign_value_alone() {
    let nodes = Redis::start_many(7, &[]);
    let client = connect(url(&nodes)).await;
    let guard = client.lock("a").ttl(TTL).await.unwrap();
    await_everywhere(&nodes).await;
    let later = format!("dl1:h:{:032}-1:{}:1@host", 0, guard.fencing_token() + 1);
    nodes[0].command::<()>(&["SET", "lock:a", &later]);
    nodes[1].command::<()>(&["SET", "lock:a", "foreign"]);
    // The second round follows the first one's attempts to restore on every connection.
    for _ in 0..2 {
        nodes[2].command::<()>(&["DEL", "lock:a"]);
        guard.refresh().await.unwrap();
        await_everywhere(&nodes).await;
    }
    assert_eq!(nodes[0].command::<String>(&["GET", "lock:a"]), later);
    assert_eq!(nodes[1].command::<String>(&["GET", "lock:a"]), "foreign");
    let rival = connect(url(&nodes)).await;
    assert_fails(rival.try_lock("a").await, Busy, "held by");
}

#[tokio::test]
async fn requests_do_not_pile_up_for_a_silent_node() {
    const CYCLES: u64 = 800;
    let nodes = Redis::start_many(3, &[]);
    let proxy = Proxy::start(nodes[2].port());
    let url = format!("{},127.0.0.1:{}", url(&nodes[..2]), proxy.port());
    let client = LockClient::builder(url).timeout(30 * PATIENCE).connect();
    let client = client.await.unwrap();
    let cycles = async |count| {
        let before = proxy.traffic().request_bytes;
        // Small batches leave the background thread to the other tests of this process in between.
        for round in 0..count / 10 {
            let cycle = |id| client.lock(format!("{round}:{id}")).run(async {});
            futures_util::future::try_join_all((0..10).map(cycle))
                .await
                .unwrap();
        }
        proxy.traffic().request_bytes - before
    };
    proxy.set(Direction::Replies, Flow::Hold);
    let at_first = cycles(CYCLES).await;
    // After a second, a grant also needs a new survey of the node.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let later = cycles(CYCLES).await;
    assert!(later < at_first / 10, "{at_first} bytes, and then {later}");

    proxy.heal();
    let is_clean = async || nodes[2].keys("lock:").len() == 1;
    eventually("only the counter to be left on the node", is_clean).await;
}

#[tokio::test]
async fn readers_outlive_a_rolling_restart_without_persistence() {
    let nodes = Redis::start_many(3, &[]);
    let (a, b) = (connect(url(&nodes)).await, connect(url(&nodes)).await);
    let read = |client: &LockClient| client.lock("a").shared(true).ttl(TTL).into_future();
    let readers = <[_; 3]>::from(tokio::try_join!(read(&a), read(&a), read(&b)).unwrap());
    let has_all = |node: &Redis| {
        let members = node.try_command::<Vec<String>>(&["ZRANGE", "lock:a", "0", "-1"]);
        members.is_ok_and(|all| all.iter().filter(|member| member.starts_with("h:")).count() == 3)
    };
    for node in &nodes {
        eventually("every node to have them", async || {
            nodes.iter().all(has_all)
        })
        .await;
        node.restart();
    }
    for reader in readers {
        assert!(b.try_lock("a").await.is_err());
        reader.refresh().await.unwrap();
        reader.release().await.unwrap();
    }
    b.lock("a").run(async {}).await.unwrap();
}

#[tokio::test]
async fn inspect_shows_the_holders_that_a_majority_has_and_no_other() {
    let nodes = Redis::start_many(3, &[]);
    let client = connect(url(&nodes)).await;
    let guard = client.lock("a").ttl(TTL).await.unwrap();
    await_everywhere(&nodes).await;
    // A candidate died when one node had confirmed it, and that node's clock is ahead.
    let stray = format!("dl1:h:{:032x}-1:{}:7@far", 0, 1u64 << 52);
    nodes[2].command::<()>(&["SET", "lock:a", &stray]);
    for _ in 0..20 {
        let leader = client.observe("a").next().await.unwrap().unwrap();
        assert_eq!(leader.fencing_token(), guard.fencing_token());
    }
}
