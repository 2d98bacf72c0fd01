//! Servers that evict keys when they are full.

use std::time::Duration;

use lock_runtime::ErrorKind::{Busy, Config, Lost};
use lock_runtime::LockClient;
use lock_tests::server::{Redis, RedisCluster};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Deployment, Form};

use crate::restricted::{smallest_acl, url_for};
use crate::rivals::{self, KEY};
use crate::{COUNTER, LEASE, RECORDS, assert_fails, connect};

const VOLATILE: &str = "maxmemory-policy volatile-lru";
const HOUR: Duration = Duration::from_secs(3600);

/// Fills a server whose memory is limited, as a cache's writes would, until the lock has gone.
fn burst(redis: &Redis) {
    let (mut connection, value) = (redis.connection(), "x".repeat(10_000));
    lock_tests::wait::until("the lock to be evicted", || {
        for _ in 0..500 {
            let key = format!("cache:{}", fastrand::u64(..));
            let set = redis::cmd("SET").arg((key, &value, "EX", 600)).take();
            set.exec(&mut connection).unwrap();
        }
        redis.keys(KEY).is_empty()
    });
}

async fn assert_one_body_at_a_time(redis: &Redis, url: &str) {
    let mut holder = rivals::holder(url).await;
    burst(redis);
    let mut rival = rivals::call(url);
    rivals::assert_kept_out_for(&mut rival, Duration::from_secs(2)).await;
    holder.tell("end");
    assert_eq!(holder.rest().await, ["ran on", "done"]);
    // The holder's release lets the rival in, long before the lease would have ended.
    let entry = tokio::time::timeout(Duration::from_secs(15), rivals::await_entry(&mut rival));
    entry.await.unwrap();
}

#[tokio::test]
async fn a_burst_of_cache_writes_admits_no_second_holder() {
    let redis = Redis::start(&[VOLATILE, "maxmemory 3mb"]);
    assert_one_body_at_a_time(&redis, &redis.url()).await;
}

#[tokio::test]
async fn nor_for_a_user_who_cannot_read_the_policy() {
    let redis = Redis::start(&[VOLATILE, "maxmemory 3mb"]);
    assert_one_body_at_a_time(&redis, &url_for(&redis, &smallest_acl())).await;
}

async fn assert_every_mode_outlasts_an_eviction(form: Form) {
    let servers = Deployment::start_with(form, &[VOLATILE]);
    let connect = async || LockClient::connect(servers.url("lock:")).await.unwrap();
    let (client, rival) = (connect().await, connect().await);
    let take = |key| client.lock(key).ttl(HOUR);
    let writer = take("written").await.unwrap();
    let first_reader = take("read").await.unwrap().downgrade().await.unwrap();
    let last_reader = take("read").shared(true).await.unwrap();
    take("kept").min_hold(HOUR).run(async {}).await.unwrap();
    servers.evict();

    for key in ["written", "read", "kept"] {
        assert_fails(rival.try_lock(key).await, Busy, "someone else");
    }
    assert_fails(writer.refresh().await, Lost, "no longer has it");
    assert_fails(rival.try_lock("written").await, Busy, "someone else");
    drop(writer);
    let _ = first_reader.release().await;
    assert_fails(rival.try_lock("read").await, Busy, "someone else");
    drop(last_reader);
    servers.evict();
    assert!(rival.force_release("kept").await.unwrap());
    for key in ["written", "read", "kept"] {
        rival.lock(key).run(async {}).await.unwrap();
    }
    eventually("nothing to be left", async || {
        servers.stored("lock:").is_empty()
    })
    .await;
}

#[tokio::test]
async fn every_mode_outlasts_an_eviction_on_one_server() {
    assert_every_mode_outlasts_an_eviction(Form::Redis).await;
}

#[tokio::test]
async fn every_mode_outlasts_an_eviction_on_a_cluster() {
    assert_every_mode_outlasts_an_eviction(Form::Cluster).await;
}

#[tokio::test]
async fn every_mode_outlasts_an_eviction_on_redlock() {
    assert_every_mode_outlasts_an_eviction(Form::Redlock).await;
}

#[tokio::test]
async fn a_renewed_lock_is_protected_beyond_its_first_lease() {
    let servers = Deployment::start_with(Form::Redis, &[VOLATILE]);
    let connect = async || LockClient::connect(servers.url("lock:")).await.unwrap();
    let (client, rival) = (connect().await, connect().await);
    let guard = client.lock("a").ttl(LEASE).await.unwrap();
    tokio::time::sleep(LEASE).await;
    guard.refresh().await.unwrap();
    servers.evict();
    // The guard is never dropped, so the rival has to wait for the end of the lease.
    let _next = rival.lock("a").await.unwrap();
    assert!(guard.check().is_err());
}

#[tokio::test]
async fn a_policy_that_is_set_later_is_noticed() {
    let redis = Redis::start(&[]);
    let (client, rival) = (connect(redis.url()).await, connect(redis.url()).await);
    let _renewed = client.lock("a").ttl(HOUR).await.unwrap();
    let _unrenewed = client.lock("c").ttl(HOUR).watchdog(false).await.unwrap();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let count = redis::cmd("ZCOUNT").arg((RECORDS, 0, "+inf")).take();
    let are_recorded = async || count.query(&mut redis.connection()) == Ok(2);
    eventually("both holders to be recorded", are_recorded).await;
    redis.command::<()>(&["DEL", "lock:a"]);
    // What an idle client knows of its server is a second old at most.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_fails(rival.lock("a").wait(LEASE).await, Busy, "someone else");

    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1gb"]);
    redis.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    let is_refused = async || {
        let tried = client.try_lock("b").await;
        tried.is_err_and(|error| error.kind() == Config)
    };
    eventually("the new policy to be refused", is_refused).await;
}

#[tokio::test]
async fn a_server_that_may_evict_any_key_is_refused_unless_that_is_accepted() {
    let nodes = Redis::start_many(3, &["maxmemory-policy allkeys-lru", "maxmemory 1gb"]);
    for url in [nodes[0].url(), crate::redlock::url(&nodes)] {
        for cause in [
            "allkeys-lru",
            "maxmemory-policy noeviction",
            "accept=eviction",
        ] {
            assert_fails(LockClient::connect(&url).await, Config, cause);
        }
        let client = connect(format!("{url}?accept=eviction")).await;
        client.lock("a").run(async {}).await.unwrap();
        let mistaken = LockClient::connect(format!("{url}?accept=eviction,replica")).await;
        assert_fails(mistaken, Config, "knows only `eviction`");
    }
}

#[tokio::test]
async fn the_records_of_holders_that_never_release_are_trimmed() {
    let redis = Redis::start(&[VOLATILE]);
    let client = connect(redis.url()).await;
    for id in 0..100 {
        let request = client.lock(format!("job:{id}"));
        let request = request.min_hold(Duration::from_millis(200));
        request.run(async {}).await.unwrap();
    }
    eventually("only the counter to be left", async || {
        client.lock("other").run(async {}).await.unwrap();
        redis.keys("") == [COUNTER]
    })
    .await;
}

/// A client of the last release, or one that has read `noeviction`, removes no record but its own.
#[tokio::test]
async fn clients_that_keep_records_and_clients_that_do_not_hold_nobody_up() {
    let redis = Redis::start(&[]);
    let plain = connect(redis.url()).await;
    let recording = connect(url_for(&redis, &smallest_acl())).await;
    let read = |client: &LockClient| client.lock("a").shared(true).ttl(HOUR);
    let (first, last) = (read(&recording).await.unwrap(), read(&plain).await.unwrap());
    first.release().await.unwrap();
    last.release().await.unwrap();
    let _guard = recording.try_lock("a").ttl(HOUR).await.unwrap();
    assert!(plain.force_release("a").await.unwrap());
    let other = connect(url_for(&redis, &smallest_acl())).await;
    other.try_lock("a").run(async {}).await.unwrap();
}

#[tokio::test]
async fn a_holder_hears_of_a_forced_release_after_an_eviction() {
    let redis = Redis::start(&[VOLATILE]);
    let guard = connect(redis.url())
        .await
        .lock("a")
        .ttl(HOUR)
        .await
        .unwrap();
    redis.command::<()>(&["DEL", "lock:a"]);
    assert!(connect(redis.url()).await.force_release("a").await.unwrap());
    tokio::time::timeout(PATIENCE / 2, guard.lost())
        .await
        .unwrap();
}

#[tokio::test]
async fn records_that_have_been_overwritten_are_made_anew() {
    let redis = Redis::start(&[VOLATILE]);
    let guard = connect(redis.url()).await.lock("a").await.unwrap();
    redis::cmd("SET")
        .arg((RECORDS, "x"))
        .exec(&mut redis.connection())
        .unwrap();
    guard.refresh().await.unwrap();
    redis.command::<()>(&["DEL", "lock:a"]);
    assert_fails(
        connect(redis.url()).await.try_lock("a").await,
        Busy,
        "someone else",
    );
}

#[tokio::test]
async fn one_shard_that_may_evict_any_key_is_refused_at_connect() {
    let cluster = RedisCluster::start(3, 0, PATIENCE, &["maxmemory 1gb"]);
    for node in &cluster.nodes {
        node.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
        // On a busy machine the shard can be too slow to count at connect.
        let connect =
            async || LockClient::connect(format!("{}?restart_delay=0s", cluster.url())).await;
        eventually("a refusal", async || {
            connect().await.is_err_and(|error| error.kind() == Config)
        })
        .await;
        node.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    }
}
