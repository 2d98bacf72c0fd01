//! The keys, as another client sees and makes them.

use std::time::Instant;

use etcd_client::{Client, GetOptions, KeyValue};
use lock_runtime::ErrorKind;
use lock_tests::server::Etcd;

use super::{STORE, raw};
use crate::scenarios;
use crate::steps::{after_client, assert_busy, assert_names_us, connect, permit, secs};

async fn only_entry(raw: &mut Client, queue: &str) -> KeyValue {
    let mut read = raw
        .get(queue, Some(GetOptions::new().with_prefix()))
        .await
        .unwrap();
    let [entry] = <[KeyValue; 1]>::try_from(read.take_kvs()).unwrap();
    entry
}

#[tokio::test]
async fn the_stored_format_is_the_documented_one() {
    let (mut raw, client) = (
        raw(STORE.ports()[0]).await,
        connect(&STORE.url("/format/")).await,
    );
    let key = "order:7/é 100%";
    let guard = client.lock(key).ttl(secs(59) / 2).await.unwrap();

    let queue = "/format/order:7%2F%C3%A9%20100%25/";
    let entry = only_entry(&mut raw, queue).await;
    let name = entry.key_str().unwrap().strip_prefix(queue).unwrap();
    assert!(after_client(name).parse::<u64>().is_ok(), "{name}");
    assert_names_us(entry.value(), &client, key).await;
    assert_eq!(guard.fencing_token(), entry.create_revision() as u64);
    let lease = raw.lease_time_to_live(entry.lease(), None).await.unwrap();
    assert_eq!(lease.granted_ttl(), 30);
}

#[tokio::test]
async fn min_hold_moves_the_key_to_another_lease() {
    let (mut raw, client) = (
        raw(STORE.ports()[0]).await,
        connect(&STORE.url("kept:")).await,
    );
    let guard = client
        .lock("job")
        .ttl(secs(600))
        .min_hold(secs(100))
        .await
        .unwrap();
    let held = only_entry(&mut raw, "kept:job/").await;
    guard.release().await.unwrap();

    let kept = only_entry(&mut raw, "kept:job/").await;
    assert_eq!(kept.create_revision(), held.create_revision());
    let lease = raw.lease_time_to_live(kept.lease(), None).await.unwrap();
    assert!((40..=100).contains(&lease.granted_ttl()), "{lease:?}");
    assert_eq!(
        raw.lease_time_to_live(held.lease(), None)
            .await
            .unwrap()
            .ttl(),
        -1
    );
}

/// With these time-outs, etcd's shortest lease is 8 s.
#[tokio::test]
async fn a_short_min_hold_ends_before_the_shortest_lease_would() {
    let _permit = permit().await;
    let server = Etcd::start(1, &["--heartbeat-interval=100", "--election-timeout=5000"]);
    let (holder, rival) = (connect(&server.url()).await, connect(&server.url()).await);
    let began = Instant::now();
    let guard = holder.lock("job").min_hold(secs(1)).await.unwrap();
    guard.release().await.unwrap();

    let _next = rival.lock("job").wait(secs(6)).await.unwrap();
    assert!(began.elapsed() >= secs(1));
}

#[tokio::test]
async fn etcds_own_lock_holds_ours_and_waits_for_it() {
    let (mut raw, client) = (
        raw(STORE.ports()[0]).await,
        connect(&STORE.url("own:")).await,
    );
    let theirs = raw.lock("own:order", None).await.unwrap();
    let remove = async {
        raw.unlock(theirs.key()).await.unwrap();
    };
    scenarios::foreign_entry_holds(&client, "order", remove).await;

    let guard = client.lock("order").await.unwrap();
    let theirs = tokio::spawn(async move { raw.lock("own:order", None).await.unwrap() });
    let waiters = async || client.inspect("order").await.unwrap().unwrap().waiters();
    lock_tests::wait::eventually("their place", async || waiters().await == Some(1)).await;
    assert!(!theirs.is_finished());
    guard.release().await.unwrap();
    theirs.await.unwrap();
    assert_busy(&client, "order").await;
}

#[tokio::test]
async fn a_waiter_whose_key_was_deleted_queues_again() {
    let delete = async |key: &str| {
        raw(STORE.ports()[0]).await.delete(key, None).await.unwrap();
    };
    scenarios::younger_waiter_loses_its_entry(&STORE, delete).await;
}

#[tokio::test]
async fn a_listed_waiter_whose_key_was_deleted_queues_again() {
    let delete = async |key: &str| {
        raw(STORE.ports()[0]).await.delete(key, None).await.unwrap();
    };
    scenarios::listed_waiter_loses_its_entry(&STORE, delete).await;
}

#[tokio::test]
async fn a_key_that_was_deleted_and_made_again_is_lost() {
    let (mut raw, client) = (
        raw(STORE.ports()[0]).await,
        connect(&STORE.url("again:")).await,
    );
    let guard = client.lock("order").await.unwrap();
    let entry = only_entry(&mut raw, "again:order/").await;
    raw.delete(entry.key(), None).await.unwrap();
    let same_lease = etcd_client::PutOptions::new().with_lease(entry.lease());
    raw.put(entry.key(), entry.value(), Some(same_lease))
        .await
        .unwrap();

    assert_eq!(guard.refresh().await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn modes_and_values_are_stored_as_documented() {
    let client = connect(&STORE.url("modes:")).await;
    let read = async |key: &str| {
        let queue = format!("modes:{key}/");
        let entry = only_entry(&mut raw(STORE.ports()[0]).await, &queue).await;
        let name = entry.key_str().unwrap().strip_prefix(&queue).unwrap();
        (name.to_owned(), entry.value_str().unwrap().to_owned())
    };
    scenarios::modes_and_values_are_stored(&client, read).await;
}
