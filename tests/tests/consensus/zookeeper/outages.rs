//! Connections that break, and stay broken for a while.

use futures_util::future::join_all;
use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::wait::{PATIENCE, eventually};
use tokio::time::{Instant, sleep};

use super::STORE;
use crate::steps::{assert_busy, connect, queue_up, secs};

#[tokio::test]
async fn a_lock_outlives_an_outage_of_most_of_its_session() {
    let proxy = STORE.proxy();
    let counter = Proxy::start(proxy.port());
    let client = connect(&STORE.url_through(&counter, "down:")).await;
    let rival = connect(&STORE.url("down:")).await;
    let guard = client.lock("order").ttl(secs(20)).await.unwrap();

    proxy.refuse();
    sleep(secs(8)).await;
    let earlier = counter.traffic().connections;
    sleep(secs(6)).await;
    // With pauses that double there would be one at most, and the lock's fate would be luck.
    let attempts = counter.traffic().connections - earlier;
    assert!(attempts >= 4, "{attempts} attempts late in the outage");
    proxy.heal();
    guard.refresh().await.expect("the lock is kept");
    assert_busy(&rival, "order").await;
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_server_that_refuses_is_not_hammered() {
    let inner = STORE.proxy();
    let counter = Proxy::start(inner.port());
    let client = connect(&STORE.url_through(&counter, "hammer:")).await;
    let _guard = client.lock("order").await.unwrap();

    inner.refuse();
    let began = Instant::now();
    let is_reconnecting = async || counter.traffic().connections > 1;
    eventually("the client to notice", is_reconnecting).await;
    let caller = async |number: u32| {
        while began.elapsed() < secs(4) {
            client.try_lock(number.to_string()).await.unwrap_err();
        }
    };
    join_all((0..5).map(caller)).await;
    // The holder's session, and a new one, each try up to four times a second after a quick start.
    let most = 16 + 8 * began.elapsed().as_secs();
    let connections = counter.traffic().connections;
    assert!(connections <= most, "{connections} connections");
}

/// Each attempt to reconnect extends the session, also if its answer never arrives.
#[tokio::test]
async fn a_client_that_hears_nothing_lets_its_session_expire() {
    let proxy = STORE.proxy();
    let client = connect(&STORE.url_through(&proxy, "deaf:")).await;
    let rival = connect(&STORE.url("deaf:")).await;
    let guard = client.lock("order").ttl(secs(2)).await.unwrap();
    let waiter = queue_up(&rival, "order", secs(30)).await;

    proxy.set(Direction::Replies, Flow::Hold);
    let next = waiter.await.unwrap().unwrap();
    assert!(guard.check().is_err());
    drop((guard, next));
    proxy.heal();
    let _again = client.lock("order").wait(PATIENCE).await.unwrap();
}
