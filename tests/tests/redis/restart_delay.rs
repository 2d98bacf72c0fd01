//! A server that has lost its locks grants none until their holders have been told.

use std::fs;
use std::time::{Duration, Instant};

use lock_runtime::ErrorKind::{Config, Lost, Unavailable};
use lock_runtime::{LockClient, Retry};
use lock_tests::proxy::Flow;
use lock_tests::server::{Redis, RedisCluster, RedisReplicated, RedisSentinel};
use lock_tests::wait::{PATIENCE, eventually, until};
use lock_tests::{Port, Proxy};

use crate::restricted::{smallest_acl, url_for};
use crate::rivals::{self, KEY, assert_told_first};
use crate::{assert_fails, redlock};

const DELAY: Duration = Duration::from_secs(2);
/// No renewal falls due while a test lasts.
const HOUR: Duration = Duration::from_secs(3600);

async fn connect(url: impl AsRef<str>) -> LockClient {
    LockClient::connect(url).await.unwrap()
}

/// The setting for a user with the smallest ACL, who may not call `INFO`, and that user's URL.
fn start_restricted(settings: &[&str]) -> (Redis, String) {
    let user = format!("user app {}", smallest_acl().join(" "));
    let redis = Redis::start(&[settings, &[&*user]].concat());
    let url = url_for(&redis, &smallest_acl());
    (redis, url)
}

/// The `mishap` drops the lock. One rival has been waiting, or a new one starts afterwards.
async fn assert_holder_is_told_first(url: &str, mishap: impl Fn()) {
    let mut holder = rivals::holder(url).await;
    let mut waiting = rivals::call(url);
    let onlooker = connect(url).await;
    eventually("the rival to queue", async || {
        let lock = onlooker.inspect("job:7").await.unwrap();
        lock.unwrap().waiters() == Some(1)
    })
    .await;
    mishap();
    assert_told_first(&mut holder, &mut waiting).await;
    mishap();
    assert_told_first(&mut waiting, &mut rivals::call(url)).await;
}

#[tokio::test]
async fn a_stock_server_is_killed_and_comes_back_empty() {
    let redis = Redis::start(&[]);
    assert_holder_is_told_first(&redis.url(), || redis.restart()).await;
}

#[tokio::test]
async fn a_server_comes_back_empty_for_a_user_without_info() {
    let (redis, url) = start_restricted(&[]);
    assert_holder_is_told_first(&url, || redis.restart()).await;
}

/// As with `appendfsync everysec` on a slow disk: the file has everything but the last writes.
async fn assert_a_lost_write_is_safe(redis: &Redis, url: &str) {
    connect(url).await.lock("a").run(async {}).await.unwrap();
    redis.command::<()>(&["SAVE"]);
    let mut holder = rivals::holder(url).await;
    redis.restart();
    assert!(!redis.keys("lock:").is_empty());
    assert_told_first(&mut holder, &mut rivals::call(url)).await;
}

#[tokio::test]
async fn a_server_comes_back_with_older_data() {
    let redis = Redis::start(&[]);
    assert_a_lost_write_is_safe(&redis, &redis.url()).await;
    let (redis, url) = start_restricted(&[]);
    assert_a_lost_write_is_safe(&redis, &url).await;
}

#[tokio::test]
async fn the_append_only_file_lacks_the_last_grant() {
    let redis = Redis::start(&[Redis::PERSISTENT, "appendfilename log.aof"]);
    connect(redis.url()).await;
    // Before Redis 7 the file has no folder of its own.
    let names = ["appendonlydir/log.aof.1.incr.aof", "log.aof"];
    let mut files = names.iter().map(|name| redis.folder().path().join(name));
    let file = files.find(|file| file.exists()).unwrap();
    let written = fs::read(&file).unwrap();
    let mut holder = rivals::holder(&redis.url()).await;
    redis.kill();
    fs::write(file, written).unwrap();
    redis.restart();
    assert_told_first(&mut holder, &mut rivals::call(&redis.url())).await;
}

/// Nobody can renew while a server loads or is behind a readiness probe, so its uptime says nothing.
#[tokio::test]
async fn the_delay_counts_from_when_a_server_is_first_seen() {
    let (restricted, url) = start_restricted(&[]);
    let (with_data, empty) = (Redis::start(&[]), Redis::start(&[]));
    let comes_back = async |redis: &Redis, url: String, last_command| {
        drop(connect(&url).await);
        redis.command::<()>(&[last_command]);
        redis.restart();
        tokio::time::sleep(2 * DELAY).await;
        let first_seen = Instant::now();
        connect(&url).await;
        assert!(first_seen.elapsed() >= DELAY, "{url} after {last_command}");
    };
    tokio::join!(
        comes_back(&restricted, url, "SAVE"),
        comes_back(&with_data, with_data.url(), "SAVE"),
        comes_back(&empty, empty.url(), "PING"),
    );
}

/// The replica has the primary's stamp and knows the script, so only its process gives it away.
#[tokio::test]
async fn a_new_client_without_info_notices_a_promotion() {
    let ((primary, old_url), (replica, new_url)) = (start_restricted(&[]), start_restricted(&[]));
    tokio::join!(connect(old_url), connect(&new_url));
    replica.command::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    until("the replica to sync", || replica.is_in_sync());
    let promoted = Instant::now();
    replica.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    connect(new_url).await;
    assert!(promoted.elapsed() >= DELAY);
}

#[test]
fn a_new_prefix_on_a_server_that_has_run_for_ten_minutes_need_not_wait() {
    let survey = include_str!("../../../lock-runtime/src/stores/redis/lua/survey.lua");
    let script = redis::Script::new(&format!(
        "local real = redis
         local redis = {{call = real.call, sha1hex = real.sha1hex}}
         function redis.pcall(...)
           return (string.gsub(real.pcall(...), 'uptime_in_seconds:%d+', 'uptime_in_seconds:' .. ARGV[5]))
         end\n{survey}"
    ));
    let redis = Redis::start(&[]);
    let known_for = |uptime: u32, is_replacement: bool| {
        let mut call = script.key(format!("stamp {uptime} {is_replacement}"));
        call.arg(("", is_replacement, true, true, uptime));
        let (_, millis, _, _, _): (String, u64, String, String, String) =
            call.invoke(&mut redis.connection()).unwrap();
        millis
    };
    assert_eq!(known_for(600, false), 599_000);
    assert_eq!([known_for(599, false), known_for(600, true)], [0, 0]);
}

#[tokio::test]
async fn a_slow_retry_strategy_does_not_delay_the_news() {
    let redis = Redis::start(&["user app on >secret ~* &* +@all"]);
    let client = connect(redis.url().replace("://", "://app:secret@")).await;
    let guard = client
        .lock("a")
        .ttl(HOUR)
        .retry(Retry::fixed(HOUR))
        .await
        .unwrap();
    // The renewal that follows the promotion fails, for want of the right to its key.
    redis.command::<()>(&["ACL", "SETUSER", "app", "resetkeys", "~lock:[^a]*"]);
    redis.command::<()>(&["DEL", "lock:a"]);
    redis.command::<()>(&["REPLICAOF", "127.0.0.1", &Port::claim().to_string()]);
    redis.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    let refusals = || redis.command::<Vec<redis::Value>>(&["ACL", "LOG"]);
    eventually("a renewal to fail", async || !refusals().is_empty()).await;
    redis.command::<()>(&["ACL", "SETUSER", "app", "allkeys"]);
    tokio::time::timeout(PATIENCE / 2, guard.lost())
        .await
        .unwrap();
}

/// Removes the lock from a replica, as if the write had not reached it.
fn lag(replica: &Redis) {
    until("the replica to have the lock", || {
        !replica.keys(KEY).is_empty()
    });
    replica.command::<()>(&["CONFIG", "SET", "replica-read-only", "no"]);
    let delete = ["DEL", KEY];
    if replica.try_command::<()>(&delete).is_err() {
        // A cluster's replica redirects every command that names a key.
        replica.command::<()>(&["FLUSHALL"]);
    }
}

#[tokio::test]
async fn sentinel_promotes_a_replica_that_lacks_the_lock() {
    let servers = RedisSentinel::start(1, Duration::from_secs(3), &[], &[]);
    let mut holder = rivals::holder(&servers.url()).await;
    lag(&servers.data.nodes[1]);
    servers.data.nodes[0].kill();
    servers.primary();
    assert_told_first(&mut holder, &mut rivals::call(&servers.url())).await;
}

/// The old primary is frozen, so the holder's connection stays open and only goes silent.
#[tokio::test]
async fn a_cluster_promotes_a_replica_that_lacks_the_lock() {
    let cluster = RedisCluster::start(3, 1, PATIENCE, &[]);
    let mut holder = rivals::holder(&cluster.url()).await;
    let primary = cluster.primary_of(KEY);
    let replica = cluster.replicas_of(primary)[0];
    lag(replica);
    primary.pause();
    replica.command::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    let url = format!("redis+cluster://127.0.0.1:{}", replica.port());
    assert_told_first(&mut holder, &mut rivals::call(&url)).await;
}

#[tokio::test]
async fn an_address_moves_to_a_promoted_replica_and_the_old_connection_goes_silent() {
    let servers = RedisReplicated::start(1, &[]);
    let [primary, replica] = &servers.nodes[..] else {
        unreachable!()
    };
    let address = Proxy::start(primary.port());
    let url = format!("redis://127.0.0.1:{}", address.port());
    let mut holder = rivals::holder(&url).await;
    lag(replica);
    replica.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    address.reroute(replica.port());
    address.silence();
    assert_told_first(&mut holder, &mut rivals::call(&url)).await;
}

#[tokio::test]
async fn a_promotion_is_noticed_on_a_connection_that_was_idle_throughout() {
    let (redis, nobody) = (Redis::start(&[]), Port::claim());
    let client = connect(redis.url()).await;
    redis.command::<()>(&["REPLICAOF", "127.0.0.1", &nobody.to_string()]);
    tokio::time::sleep(Duration::from_secs(1)).await;
    let promoted = Instant::now();
    redis.command::<()>(&["REPLICAOF", "NO", "ONE"]);
    client.lock("a").run(async {}).await.unwrap();
    assert!(promoted.elapsed() >= DELAY);
}

#[tokio::test]
async fn a_holder_without_the_watchdog_is_told_too_and_its_lease_does_not_grow() {
    let redis = Redis::start(&[Redis::PERSISTENT]);
    let client = connect(redis.url()).await;
    let take = |key| client.lock(key).ttl(HOUR).watchdog(false);
    let (kept, dropped) = (take("kept").await.unwrap(), take("gone").await.unwrap());
    redis.command::<()>(&["EXPIRE", "lock:kept", "1000"]);
    redis.command::<()>(&["DEL", "lock:gone"]);
    redis.restart();
    let rival = connect(redis.url()).await;
    rival.lock("gone").run(async {}).await.unwrap();
    assert_fails(dropped.check(), Lost, "no longer has it");
    kept.check().unwrap();
    assert!(redis.command::<u64>(&["TTL", "lock:kept"]) <= 1000);
    kept.refresh().await.unwrap();
    assert!(redis.command::<u64>(&["TTL", "lock:kept"]) > 3000);
}

#[tokio::test]
async fn a_renewal_that_hangs_on_the_old_connection_does_not_delay_the_news() {
    let (old, new) = (Redis::start(&[]), Redis::start(&[]));
    let address = Proxy::start(old.port());
    let url = format!("redis://127.0.0.1:{}?timeout=50s", address.port());
    let client = connect(&url).await;
    let request = client.lock("a").ttl(HOUR);
    let guard = request
        .renew_every(Duration::from_millis(50))
        .await
        .unwrap();
    address.set_both(Flow::Hold);
    let sent = address.traffic().request_bytes;
    eventually("a renewal", async || address.traffic().request_bytes > sent).await;
    address.reroute(new.port());
    address.silence();
    address.heal();
    let told = tokio::time::timeout(PATIENCE / 2, guard.lost()).await;
    told.expect("the holder is told before its renewal times out");
}

#[tokio::test]
async fn renewals_and_releases_are_not_delayed() {
    let redis = Redis::start(&[Redis::PERSISTENT]);
    let url = format!("{}?restart_delay=6s&timeout=1s", redis.url());
    let client = connect(url).await;
    let guard = client.lock("a").ttl(HOUR).await.unwrap();
    redis.restart();
    eventually("a renewal", async || guard.refresh().await.is_ok()).await;
    let (released, refused) = tokio::join!(guard.release(), client.try_lock("b").into_future());
    released.unwrap();
    assert!(!redis.command::<bool>(&["EXISTS", "lock:a"]));
    assert_fails(refused, Unavailable, "`restart_delay`");
}

#[tokio::test]
async fn connect_and_a_single_try_wait_the_delay_out() {
    let started = Instant::now();
    let redis = Redis::start(&[]);
    let hasty = connect(format!("{}?timeout=1s", redis.url())).await;
    assert!(started.elapsed() >= DELAY);
    hasty.try_lock("a").run(async {}).await.unwrap();

    let client = connect(format!("{}?timeout=30s", redis.url())).await;
    let restarted = Instant::now();
    redis.restart();
    // A single try fails if it goes out before the client has seen its connection close.
    eventually("both clients to subscribe again", async || {
        let channels: Vec<String> = redis.command(&["PUBSUB", "CHANNELS"]);
        channels.len() == 2
    })
    .await;
    client.try_lock("a").run(async {}).await.unwrap();
    assert!(restarted.elapsed() >= DELAY);
}

/// With a `timeout` below the delay, a single try fails whenever the client holds back.
#[tokio::test]
async fn a_server_that_has_not_changed_delays_nobody() {
    let redis = Redis::start(&[]);
    connect(redis.url()).await;
    let client = LockClient::builder(format!("{}?timeout=1900ms", redis.url()));
    let client = client.connect_lazy().unwrap();
    client.try_lock("a").run(async {}).await.unwrap();
    redis.command::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    redis.command::<()>(&["SCRIPT", "FLUSH"]);
    eventually("a new connection", async || {
        client.inspect("a").await.is_ok()
    })
    .await;
    client.try_lock("a").run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_delay_that_cannot_be_honoured_is_config() {
    let nodes = Redis::start_many(3, &[]);
    let one = nodes[0].url();
    for (url, cause) in [
        (format!("{one}?restart_delay=2"), "must have a unit"),
        (format!("{one}?restart_delay=25h"), "to 24 h"),
        (
            format!("{}?restart_delay=2s", redlock::url(&nodes)),
            "`restart_delay`",
        ),
    ] {
        assert_fails(LockClient::connect(url).await, Config, cause);
    }
}
