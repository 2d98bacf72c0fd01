//! The nodes, as another client sees and makes them.

use lock_runtime::ErrorKind;
use zookeeper_client::{Acls, CreateMode, CreateOptions};

use super::{STORE, raw};
use crate::scenarios;
use crate::steps::{after_client, assert_busy, assert_names_us, connect, queue_up, secs};

const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
const SEQUENTIAL: CreateOptions = CreateMode::EphemeralSequential.with_acls(Acls::anyone_all());

#[tokio::test]
async fn the_stored_format_is_the_documented_one() {
    let raw = raw().await;
    raw.mkdir("/format/locks", &PERSISTENT).await.unwrap();
    let client = connect(&format!(
        "zookeeper://127.0.0.1:{}/format/locks/",
        STORE.ports()[0]
    ))
    .await;
    let key = "order:7/é 100%";
    let guard = client.lock(key).await.unwrap();

    let queue = "/format/locks/lock:order:7%2F%C3%A9%20100%25.queue";
    let [name] = <[String; 1]>::try_from(raw.list_children(queue).await.unwrap()).unwrap();
    let (number, sequence) = after_client(&name).split_once('-').unwrap();
    assert!(number.parse::<u64>().is_ok(), "{name}");
    assert_eq!(sequence, "0000000000");
    let (data, stat) = raw.get_data(&format!("{queue}/{name}")).await.unwrap();
    assert_names_us(&data, &client, key).await;
    assert_ne!(stat.ephemeral_owner, 0);
    assert_eq!(guard.fencing_token(), stat.czxid as u64);

    guard.release().await.unwrap();
    assert_eq!(raw.list_children("/format/locks").await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_compatible_client_holds_the_lock() {
    let (raw, client) = (raw().await, connect(&STORE.url("compatible:")).await);
    raw.mkdir("/locks/compatible:order.queue", &PERSISTENT)
        .await
        .unwrap();
    let stem = format!("/locks/compatible:order.queue/x1-{}-1-", "0".repeat(32));
    let (stat, _) = raw
        .create(&stem, b"7@elsewhere", &SEQUENTIAL)
        .await
        .unwrap();

    assert_busy(&client, "order").await;
    let info = client.inspect("order").await.unwrap().unwrap();
    assert_eq!(info.holder().unwrap().to_string(), "7@elsewhere");
    assert_eq!(info.fencing_token(), Some(stat.czxid as u64));
    assert!(client.force_release("order").await.unwrap());
    let _next = client.try_lock("order").await.unwrap();
}

#[tokio::test]
async fn an_unknown_node_holds_the_lock_whatever_its_number() {
    let (raw, client) = (raw().await, connect(&STORE.url("foreign:")).await);
    for name in ["plain", "x2-later-0000000099"] {
        let path = format!("/locks/foreign:order.queue/{name}");
        raw.mkdir(&path, &PERSISTENT).await.unwrap();
        let remove = async { raw.delete(&path, Some(0)).await.unwrap() };
        scenarios::foreign_entry_holds(&client, "order", remove).await;
    }
}

#[tokio::test]
async fn an_unknown_node_that_came_later_waits_its_turn() {
    let (raw, client) = (raw().await, connect(&STORE.url("later:")).await);
    let rival = connect(&STORE.url("later:")).await;
    let guard = client.lock("order").await.unwrap();
    let waiter = queue_up(&rival, "order", secs(30)).await;
    raw.create("/locks/later:order.queue/s1-", b"", &SEQUENTIAL)
        .await
        .unwrap();

    guard.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
    assert_busy(&client, "order").await;
}

#[tokio::test]
async fn a_waiter_whose_node_was_deleted_queues_again() {
    let delete = async |path: &str| raw().await.delete(path, None).await.unwrap();
    scenarios::younger_waiter_loses_its_entry(&STORE, delete).await;
}

#[tokio::test]
async fn a_listed_waiter_whose_node_was_deleted_queues_again() {
    let delete = async |path: &str| raw().await.delete(path, None).await.unwrap();
    scenarios::listed_waiter_loses_its_entry(&STORE, delete).await;
}

/// The second waiter does not watch the unknown node, so it never sees that go.
#[tokio::test]
async fn an_unknown_node_that_was_made_again_goes_to_the_back() {
    let (raw, url) = (raw().await, STORE.url("back:"));
    let (one, other) = (connect(&url).await, connect(&url).await);
    let path = "/locks/back:order.queue/plain";
    raw.mkdir(path, &PERSISTENT).await.unwrap();
    let first = queue_up(&one, "order", secs(30)).await;
    let second = queue_up(&other, "order", secs(30)).await;
    // Time for both to list the queue, and for the first to set its watch.
    tokio::time::sleep(secs(1)).await;

    let mut swap = raw.new_multi_writer();
    swap.add_delete(path, None).unwrap();
    swap.add_create(path, b"", &PERSISTENT).unwrap();
    swap.commit().await.unwrap();
    for waiter in [first, second] {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

#[tokio::test]
async fn a_node_that_was_deleted_and_made_again_is_lost() {
    let (raw, client) = (raw().await, connect(&STORE.url("again:")).await);
    let guard = client.lock("order").await.unwrap();
    let name = raw
        .list_children("/locks/again:order.queue")
        .await
        .unwrap()
        .remove(0);
    let path = format!("/locks/again:order.queue/{name}");
    let mut swap = raw.new_multi_writer();
    swap.add_delete(&path, None).unwrap();
    swap.add_create(&path, b"", &PERSISTENT).unwrap();
    swap.commit().await.unwrap();

    assert_eq!(guard.refresh().await.unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test]
async fn modes_and_values_are_stored_as_documented() {
    let (raw, client) = (raw().await, connect(&STORE.url("modes:")).await);
    let read = async |key: &str| {
        let queue = format!("/locks/modes:{key}.queue");
        let name = raw.list_children(&queue).await.unwrap().remove(0);
        let (data, _) = raw.get_data(&format!("{queue}/{name}")).await.unwrap();
        let name = name.strip_suffix("-0000000000").unwrap();
        (name.to_owned(), String::from_utf8(data).unwrap())
    };
    scenarios::modes_and_values_are_stored(&client, read).await;
}
