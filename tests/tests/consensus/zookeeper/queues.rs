//! Long queues, and what a client remembers of them.

use futures_util::future::try_join_all;
use lock_tests::wait::{PATIENCE, eventually};
use zookeeper_client::{Acls, CreateMode};

use super::{STORE, raw};
use crate::steps::{connect, permit, queue_up, secs};

/// The bytes that four clients receive while `count` fair waiters queue up and are served.
async fn bytes_to_serve(count: usize) -> u64 {
    let (proxy, prefix) = (STORE.proxy(), format!("linear{count}:"));
    let mut clients = Vec::new();
    for _ in 0..4 {
        clients.push(connect(&STORE.url_through(&proxy, &prefix)).await);
    }
    let (holder, raw) = (connect(&STORE.url(&prefix)).await, raw().await);
    let guard = holder.lock("order").await.unwrap();
    let queue = format!("/locks/{prefix}order.queue");
    let length = async || raw.check_stat(&queue).await.unwrap().unwrap().num_children as usize;

    let before = proxy.traffic().reply_bytes;
    let mut waiters = Vec::new();
    for client in clients.iter().cycle().take(count) {
        let request = client.lock("order").fair(true).wait(PATIENCE);
        waiters.push(tokio::spawn(request.run(async {})));
        if waiters.len() % clients.len() == 0 {
            eventually("their places", async || length().await > waiters.len()).await;
        }
    }
    guard.release().await.unwrap();
    for outcome in try_join_all(waiters).await.unwrap() {
        outcome.unwrap();
    }
    proxy.traffic().reply_bytes - before
}

#[tokio::test]
async fn the_cost_of_a_queue_grows_in_line_with_its_waiters() {
    let _permit = permit().await;
    let (few, many) = (bytes_to_serve(40).await, bytes_to_serve(400).await);
    assert!(many <= 13 * few, "{many} bytes against {few}");
}

/// Sequence numbers start again in a new queue, so what was known of the old one proves nothing.
#[tokio::test]
async fn a_queue_that_was_made_again_is_read_again() {
    let (client, raw) = (connect(&STORE.url("remade:")).await, raw().await);
    let holder = connect(&STORE.url("remade:")).await;
    let _guard = holder.lock("order").await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..4 {
        waiters.push(queue_up(&client, "order", secs(30)).await);
    }

    let queue = "/locks/remade:order.queue";
    let mut swap = raw.new_multi_writer();
    for name in raw.list_children(queue).await.unwrap() {
        swap.add_delete(&format!("{queue}/{name}"), None).unwrap();
    }
    swap.add_delete(queue, None).unwrap();
    let options = |mode: CreateMode| mode.with_acls(Acls::anyone_all());
    swap.add_create(queue, b"", &options(CreateMode::Container))
        .unwrap();
    let stem = format!("{queue}/x1-{}-1-", "0".repeat(32));
    swap.add_create(&stem, b"7@x", &options(CreateMode::EphemeralSequential))
        .unwrap();
    swap.commit().await.unwrap();

    let queued = async || holder.inspect("order").await.unwrap().unwrap().waiters();
    eventually("new places", async || queued().await == Some(4)).await;
    assert!(!waiters.iter().any(|waiter| waiter.is_finished()));
    assert!(holder.force_release("order").await.unwrap());
    let served = waiters
        .into_iter()
        .map(async |waiter| waiter.await.unwrap()?.release().await);
    try_join_all(served).await.unwrap();
}
