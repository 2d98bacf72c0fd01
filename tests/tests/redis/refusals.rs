//! Servers that accept connections, and refuse work.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_runtime::ErrorKind::Unavailable;
use lock_runtime::LockClient;
use lock_tests::server::{Redis, RedisCluster};
use lock_tests::wait::{PATIENCE, eventually, until};
use lock_tests::{Port, Proxy};

use crate::{assert_fails, connect};

const HIDDEN_ROLE: &str = "rename-command WAIT \"\"\nrename-command HELLO \"\"";

/// The most connections that one client may open in a second, its subscription's included.
const MOST_A_SECOND: f64 = 6.0;

/// Calls without a pause for this long. Every call must fail.
async fn keep_calling(client: &LockClient, period: Duration) {
    let began = Instant::now();
    let call = async |id: u8| {
        while began.elapsed() < period {
            assert!(client.try_lock(id.to_string()).await.is_err());
            tokio::task::yield_now().await;
        }
    };
    join_all((0..4).map(call)).await;
}

/// Checks the growth of the server's count, once the pauses have had a second to grow.
async fn assert_backs_off(case: &str, client: &LockClient, connections: impl Fn() -> u64) {
    keep_calling(client, Duration::from_secs(1)).await;
    let (before, began) = (connections(), Instant::now());
    keep_calling(client, Duration::from_secs(2)).await;
    let (opened, took) = (connections() - before, began.elapsed());
    println!("{case}: {opened} connections in {took:.1?}");
    let rate = opened as f64 / took.as_secs_f64();
    assert!(rate <= MOST_A_SECOND, "{case}: {opened} in {took:?}");
}

fn accepted(redis: &Redis) -> u64 {
    let count = redis.info("total_connections_received");
    count.unwrap().parse().unwrap()
}

async fn assert_resumes(client: &LockClient) {
    let takes = async || client.try_lock("free").run(async {}).await.is_ok();
    eventually("a grant", takes).await;
}

async fn demoted(settings: &str) {
    let (redis, nobody) = (Redis::start(&[settings]), Port::claim());
    let client = connect(redis.url()).await;
    redis.command::<()>(&["REPLICAOF", "127.0.0.1", &nobody.to_string()]);
    assert_backs_off(settings, &client, || accepted(&redis)).await;
    redis.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    assert_resumes(&client).await;
}

#[tokio::test]
async fn a_replica_is_not_flooded_with_connections() {
    demoted("replica-read-only yes").await;
}

#[tokio::test]
async fn a_replica_that_hides_its_role_is_not_flooded_with_connections() {
    demoted(HIDDEN_ROLE).await;
}

#[tokio::test]
async fn a_server_that_refuses_the_password_is_not_flooded_with_connections() {
    let redis = Redis::start(&["user app on >old ~* &* +@all"]);
    let client = connect(redis.url().replace("://", "://app:old@")).await;
    redis.command::<()>(&["ACL", "SETUSER", "app", "<old", ">new"]);
    redis.command::<()>(&["CLIENT", "KILL", "USER", "app"]);
    assert_backs_off("password", &client, || accepted(&redis)).await;
    redis.command::<()>(&["ACL", "SETUSER", "app", ">old"]);
    assert_resumes(&client).await;
    let subscribed = async || {
        !redis
            .command::<Vec<String>>(&["PUBSUB", "CHANNELS"])
            .is_empty()
    };
    let resubscribed = tokio::time::timeout(PATIENCE / 4, eventually("wake-ups", subscribed));
    resubscribed.await.unwrap();
}

#[tokio::test]
async fn a_loading_server_is_not_flooded_and_its_role_is_checked_afterwards() {
    let redis = Redis::start(&[
        "rename-command HELLO \"\"",
        Redis::PERSISTENT,
        // In microseconds, after each command of the log.
        "key-load-delay 50",
    ]);
    let client = connect(redis.url()).await;
    let fill = "for i = 1, 300000 do redis.call('INCR', 'n') end";
    redis.command::<()>(&["EVAL", fill, "0"]);
    redis.kill();
    redis.launch();
    until("loading", || {
        redis.info("loading").is_some_and(|flag| flag == "1")
    });
    assert_backs_off("loading", &client, || accepted(&redis)).await;
    assert_fails(client.try_lock("a").await, Unavailable, "LOADING");

    if redis
        .try_command::<()>(&["CONFIG", "SET", "key-load-delay", "0"])
        .is_err()
    {
        // Redis 6 takes no settings while it loads.
        std::fs::remove_file(redis.folder().entry("appendonly.aof")).unwrap();
        redis.restart();
    }
    assert_resumes(&client).await;
    let findings = client.diagnose().await.unwrap();
    assert!(
        !findings.iter().any(|finding| finding.contains("+wait")),
        "{findings:?}"
    );
}

#[tokio::test]
async fn a_cluster_that_refuses_writes_is_not_flooded_with_connections() {
    let cluster = RedisCluster::start(1, 0, PATIENCE, &[]);
    let (client, node) = (connect(cluster.url()).await, &cluster.nodes[0]);
    until("the client to subscribe", || {
        !(node.command::<Vec<String>>(&["PUBSUB", "CHANNELS"])).is_empty()
    });
    node.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let before = accepted(node);
    assert_backs_off("cluster", &client, || accepted(node)).await;
    // The test's own questions open three.
    assert_eq!(accepted(node) - before, 3);
}

/// Redis 6 words the refusal as `ERR Error running script … -READONLY`.
#[tokio::test]
async fn a_read_only_refusal_in_a_script_makes_the_client_reconnect() {
    let (redis, nobody) = (Redis::start(&[HIDDEN_ROLE]), Port::claim());
    let proxy = Proxy::start(redis.port());
    let client = connect(format!("redis://127.0.0.1:{}", proxy.port())).await;
    let guard = client.lock("a").await.unwrap();
    redis.command::<()>(&["REPLICAOF", "127.0.0.1", &nobody.to_string()]);
    let before = proxy.traffic().connections;
    for _ in 0..2 {
        assert_fails(guard.refresh().await, Unavailable, "refused: READONLY");
    }
    assert!(proxy.traffic().connections > before);
}
