//! Several waiters of one client on one key. Only the oldest polls, and it speaks for the others.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::{LockClient, LockError};
use lock_tests::Proxy;
use lock_tests::proxy::Flow;
use lock_tests::server::Redis;
use lock_tests::wait::{PATIENCE, eventually};
use tokio::task::JoinHandle;

use crate::connect;
use crate::restricted::{smallest_acl, url_for};

const WAITERS: usize = 20;
const HOUR: Duration = Duration::from_secs(3600);

async fn await_waiters(observer: &LockClient, count: usize) {
    let waiters = async || observer.inspect("a").await.unwrap().unwrap().waiters();
    eventually("the places", async || waiters().await == Some(count)).await;
}

fn queue(redis: &Redis) -> Vec<u8> {
    let is_queue = |name: &Vec<u8>| name.ends_with(b"q1:a");
    redis.keys("lock:").into_iter().find(is_queue).unwrap()
}

fn spawn_waiters(client: &LockClient) -> Vec<JoinHandle<Result<(), LockError>>> {
    let request = || client.lock("a").fair(true).wait(PATIENCE);
    let wait = |_| tokio::spawn(request().run(async {}));
    (0..WAITERS).map(wait).collect()
}

async fn assert_all_enter(waiters: Vec<JoinHandle<Result<(), LockError>>>) {
    for outcome in try_join_all(waiters).await.unwrap() {
        outcome.unwrap();
    }
}

/// The oldest waiter misses its turn, and goes to the back. No message tells the others of theirs.
#[tokio::test]
async fn without_channels_a_pause_across_a_release_costs_one_turn() {
    let redis = Redis::start(&[]);
    let proxy = Proxy::start(redis.port());
    let url = url_for(&redis, &smallest_acl());
    let holder = connect(&url).await;
    let guard = holder.lock("a").ttl(HOUR).await.unwrap();
    let client = connect(url.replace(&redis.port().to_string(), &proxy.port().to_string())).await;
    let waiters = spawn_waiters(&client);
    await_waiters(&holder, WAITERS).await;

    proxy.set_both(Flow::Hold);
    guard.release().await.unwrap();
    let is_reserved = || redis.command::<bool>(&["EXISTS", "lock:a"]);
    eventually("the reservation to expire", async || !is_reserved()).await;
    proxy.heal();
    assert_all_enter(waiters).await;

    // Each missed turn is a reservation that expired. A busy machine may miss a second or a third.
    let missed: usize = redis.info("expired_keys").unwrap().parse().unwrap();
    assert!(
        missed <= 3,
        "{missed} of {WAITERS} waiters missed their turn"
    );
}

/// Another client reserves the lock for a waiter that does not poll, and can't tell it so.
#[tokio::test]
async fn without_channels_the_oldest_waiters_poll_wakes_the_one_whose_turn_it_is() {
    let redis = Redis::start(&[]);
    let url = url_for(&redis, &smallest_acl());
    let holder = connect(&url).await;
    let guard = holder.lock("a").ttl(HOUR).await.unwrap();
    let waiters = spawn_waiters(&connect(&url).await);
    await_waiters(&holder, WAITERS).await;

    let oldest_to_the_back = "local first = redis.call('ZRANGEBYSCORE', KEYS[1], '(0', '+inf')[1] \
                              redis.call('ZINCRBY', KEYS[1], 1000, first)";
    redis::cmd("EVAL")
        .arg((oldest_to_the_back, 1, queue(&redis)))
        .exec(&mut redis.connection())
        .unwrap();
    guard.release().await.unwrap();
    // The reservation now outlasts the waiters' patience.
    redis.command::<()>(&["EXPIRE", "lock:a", "3600"]);
    assert_all_enter(waiters).await;
}

/// Polls alone, at two a second, would not serve so many within their wait.
#[tokio::test]
async fn a_client_wakes_its_own_waiters_without_a_message() {
    const MANY: usize = 400;
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let guard = client.lock("a").ttl(HOUR).await.unwrap();
    let waiters: Vec<_> = (0..MANY / WAITERS)
        .flat_map(|_| spawn_waiters(&client))
        .collect();
    await_waiters(&client, MANY).await;

    redis.command::<()>(&["CONFIG", "RESETSTAT"]);
    guard.release().await.unwrap();
    assert_all_enter(waiters).await;
    let commands: String = redis.command(&["INFO", "commandstats"]);
    assert!(!commands.contains("cmdstat_publish"), "{commands}");
}

#[tokio::test]
async fn waiters_whose_queue_is_lost_all_queue_again() {
    let redis = Redis::start(&[]);
    let holder = connect(redis.url()).await;
    let guard = holder.lock("a").ttl(HOUR).await.unwrap();
    let waiters = spawn_waiters(&connect(redis.url()).await);
    await_waiters(&holder, WAITERS).await;

    redis::cmd("DEL")
        .arg(queue(&redis))
        .exec(&mut redis.connection())
        .unwrap();
    await_waiters(&holder, WAITERS).await;
    guard.release().await.unwrap();
    assert_all_enter(waiters).await;
}

/// A younger waiter's place goes while the client is cut off, and the oldest waiter's stays.
#[tokio::test]
async fn after_a_pause_each_waiter_checks_its_place() {
    let redis = Redis::start(&[]);
    let proxy = Proxy::start(redis.port());
    let holder = connect(redis.url()).await;
    let guard = holder.lock("a").ttl(HOUR).await.unwrap();
    let waiters = spawn_waiters(&connect(format!("redis://127.0.0.1:{}", proxy.port())).await);
    await_waiters(&holder, WAITERS).await;

    proxy.set_both(Flow::Hold);
    let mut connection = redis.connection();
    redis::cmd("ZPOPMAX")
        .arg(queue(&redis))
        .exec(&mut connection)
        .unwrap();
    // As long as a reservation lasts.
    tokio::time::sleep(Duration::from_secs(1)).await;
    proxy.heal();
    await_waiters(&holder, WAITERS).await;
    guard.release().await.unwrap();
    assert_all_enter(waiters).await;
}
