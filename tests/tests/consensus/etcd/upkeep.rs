//! Compaction, alarms, and what is left at rest.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::Proxy;
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::Etcd;
use lock_tests::wait::{PATIENCE, eventually};

use super::tap::Tap;
use super::{assert_kept, calls, hold_many, raw, url_of, watches};
use crate::log::assert_warns_at_connect;
use crate::scenarios;
use crate::steps::{connect, loss_of, permit, queue_up, refused, secs, take_and_free};

async fn compact(raw: &mut Client) {
    let revision = raw
        .put("noise", "", None)
        .await
        .unwrap()
        .header()
        .unwrap()
        .revision();
    raw.compact(revision, Some(CompactionOptions::new().with_physical()))
        .await
        .unwrap();
}

async fn assert_finds(client: &LockClient, finding: &str) {
    let findings = client.diagnose().await.unwrap();
    assert!(
        findings.len() == 1 && findings[0].contains(finding),
        "{findings:?}"
    );
}

#[tokio::test]
async fn a_waiter_enters_though_the_release_was_compacted_away() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let port = server.nodes[0].port();
    let (mut raw, proxy) = (raw(port).await, Proxy::start(port));
    let holder = connect(&server.url()).await;
    let client = connect(&format!("etcd://127.0.0.1:{}", proxy.port())).await;
    let guard = holder.lock("order").await.unwrap();
    let waiter = queue_up(&client, "order", secs(30)).await;

    compact(&mut raw).await;
    guard.refresh().await.unwrap();
    assert!(!waiter.is_finished());
    let token = guard.fencing_token();
    proxy.set_both(Flow::Drop);
    guard.release().await.unwrap();
    compact(&mut raw).await;
    proxy.heal();
    assert_eq!(
        waiter.await.unwrap().unwrap().fencing_token(),
        token + 1,
        "it kept its place"
    );
}

#[tokio::test]
async fn an_observer_names_the_leader_whose_election_was_compacted_away() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let port = server.nodes[0].port();
    let (mut raw, proxy) = (raw(port).await, Proxy::start(port));
    let candidate = connect(&server.url()).await;
    let client = connect(&format!("etcd://127.0.0.1:{}", proxy.port())).await;
    let mut observer = client.observe("order");
    let first = candidate.lock("order").await.unwrap();
    assert!(observer.next().await.unwrap().is_some());

    proxy.set_both(Flow::Drop);
    let next = tokio::spawn(async move { observer.next().await });
    first.release().await.unwrap();
    let second = candidate.lock("order").await.unwrap();
    compact(&mut raw).await;
    proxy.heal();
    let leader = next.await.unwrap().unwrap().unwrap();
    assert_eq!(leader.fencing_token(), second.fencing_token());
}

#[tokio::test]
async fn waiters_share_a_connection_and_leave_no_lease_or_watch() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let (mut raw, proxy) = (raw(node.port()).await, Proxy::start(node.port()));
    let holder = connect(&server.url()).await;
    let client = connect(&format!("etcd://127.0.0.1:{}", proxy.port())).await;
    let guard = holder.lock("order").ttl(secs(600)).await.unwrap();
    let error = client.try_lock("order").ttl(secs(600)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    let mut waiters = Vec::new();
    for _ in 0..20 {
        waiters.push(queue_up(&client, "order", secs(600)).await);
    }
    eventually("the first waiter's watch, and the holder's", async || {
        watches(node) == 2
    })
    .await;
    assert_eq!(calls(node, "Watch/Watch"), 2, "a stream for each client");
    eventually("one connection", async || proxy.traffic().open == 1).await;

    waiters
        .split_off(10)
        .iter()
        .for_each(|waiter| waiter.abort());
    guard.release().await.unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
    eventually("no watch", async || watches(node) == 0).await;
    eventually("no lease", async || {
        raw.leases().await.unwrap().leases().is_empty()
    })
    .await;
    drop(client);
    eventually("no connection", async || proxy.traffic().open == 0).await;
}

#[tokio::test]
async fn every_waiter_watches_again_after_a_broken_connection() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let of_waiters = || watches(node).saturating_sub(1);
    scenarios::watches_return("etcd", node, of_waiters).await;
}

/// A refused try revokes its lease. If the next caller took over that owner and its lease, the
/// revocation could arrive when that caller holds the lock.
#[tokio::test]
async fn the_late_undo_of_a_refused_try_costs_the_next_caller_nothing() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let proxy = Proxy::start(node.port());
    let rival = connect(&server.url()).await;
    let client = connect(&format!("etcd://127.0.0.1:{}", proxy.port())).await;
    let held = rival.lock("order").await.unwrap();
    let transactions = || calls(node, "KV/Txn");

    let before = transactions();
    proxy.set(Direction::Replies, Flow::Delay(secs(2)));
    let refused = tokio::spawn(client.try_lock("order").into_future());
    eventually("the try", async || transactions() > before).await;
    let next = tokio::spawn(client.lock("order").wait(PATIENCE).into_future());
    proxy.set(Direction::Requests, Flow::Hold);
    // The revocation is longer than this, and HTTP/2's own messages are shorter.
    let sent = proxy.traffic().request_bytes + 40;
    eventually("the undo", async || proxy.traffic().request_bytes > sent).await;
    let undo = proxy.strand();
    proxy.heal();
    refused.await.unwrap().unwrap_err();
    held.release().await.unwrap();
    let guard = next.await.unwrap().unwrap();

    undo.deliver();
    guard.refresh().await.expect("the lock is still held");
}

#[tokio::test]
async fn connect_and_diagnose_name_a_long_history_and_an_alarm() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let mut raw = raw(server.nodes[0].port()).await;
    let client = connect(&server.url()).await;
    assert_eq!(client.diagnose().await.unwrap(), [""; 0]);

    let put = async |mut kv: etcd_client::KvClient| drop(kv.put("noise", "", None).await.unwrap());
    let writers = stream::repeat(raw.kv_client()).take(10_000);
    writers.for_each_concurrent(64, put).await;
    assert_finds(&client, "--auto-compaction-retention").await;
    assert_warns_at_connect(&server.url(), "--auto-compaction-retention").await;
    compact(&mut raw).await;

    let mut alarm = AlarmOptions::new();
    alarm.with_member(raw.status().await.unwrap().leader());
    raw.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(alarm))
        .await
        .unwrap();
    let operator = assert_warns_at_connect(&server.url(), "NOSPACE").await;
    let error = operator.try_lock("another").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("space exceeded"), "{error}");
}

#[tokio::test]
async fn a_downgrade_on_a_full_server_costs_no_lock_and_follows_later() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let mut raw = raw(server.nodes[0].port()).await;
    let (client, rival) = (connect(&server.url()).await, connect(&server.url()).await);
    let guard = client.lock("order").ttl(secs(4)).await.unwrap();
    let mut alarm = AlarmOptions::new();
    alarm.with_member(raw.status().await.unwrap().leader());
    let mut set = async |action| {
        raw.alarm(action, AlarmType::Nospace, Some(alarm.clone()))
            .await
    };

    set(AlarmAction::Activate).await.unwrap();
    let guard = guard.downgrade().await.unwrap();
    tokio::time::sleep(secs(5)).await;
    set(AlarmAction::Deactivate).await.unwrap();
    let _beside = rival.lock("order").shared(true).await.unwrap();
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_forced_release_tells_the_holder_long_before_its_next_renewal() {
    let _permit = permit().await;
    let server = Etcd::start(1, &[]);
    let node = &server.nodes[0];
    let proxy = Proxy::start(node.port());
    let operator = connect(&server.url()).await;
    let client = connect(&url_of(proxy.port())).await;
    let hold = async |key| client.lock(key).ttl(secs(3600)).await.unwrap();

    let fresh = hold("fresh").await;
    assert!(operator.force_release("fresh").await.unwrap());
    loss_of(&fresh).await;

    let (watched, cut_off, spared) = (hold("a").await, hold("b").await, hold("c").await);
    eventually("a watch each", async || watches(node) == 3).await;
    assert!(operator.force_release("a").await.unwrap());
    loss_of(&watched).await;

    proxy.refuse();
    assert!(operator.force_release("b").await.unwrap());
    proxy.heal();
    loss_of(&cut_off).await;
    spared.release().await.unwrap();
    eventually("no watch", async || watches(node) == 0).await;
}

/// A full etcd 3.4 refuses every transaction, even one that only reads.
#[tokio::test]
async fn a_full_cluster_keeps_its_holders_and_is_not_hammered() {
    let _permit = permit().await;
    let server = Etcd::start(1, &["--quota-backend-bytes=1000000"]);
    let node = &server.nodes[0];
    let (mut raw, client) = (raw(node.port()).await, connect(&server.url()).await);
    let guards = hold_many(&client, 20, secs(30)).await;
    let size = || Etcd::metric(node, "etcd_mvcc_db_total_size_in_bytes").unwrap();
    raw.put("ballast", vec![1; 600_000], None).await.unwrap();
    eventually("the ballast to be on disk", async || size() > 6e5).await;
    // etcd refuses a large write before it is full. A small one copies the page with the ballast.
    eventually("a full database", async || {
        drop(raw.put("ballast", "", None).await);
        size() > 1e6
    })
    .await;
    assert_kept(&guards).await;

    let grants_before = calls(node, "Lease/LeaseGrant");
    let call = |number| client.lock(format!("new:{number}")).wait(secs(5));
    for outcome in join_all((0..100).map(|number| call(number).into_future())).await {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains("space exceeded"), "{error}");
    }
    let grants = calls(node, "Lease/LeaseGrant") - grants_before;
    assert!(grants < 200, "100 callers asked {grants} times");
}

#[tokio::test]
async fn locks_are_kept_on_a_server_that_allows_only_small_transactions() {
    let _permit = permit().await;
    let server = Etcd::start(1, &["--max-txn-ops=4"]);
    let client = connect(&server.url()).await;
    assert_kept(&hold_many(&client, 20, secs(30)).await).await;
}

#[tokio::test]
async fn a_server_older_than_3_4_is_refused() {
    let port = super::STORE.ports()[0];
    let status = raw(port).await.status().await.unwrap();
    let posing_as = async |minor: &str| {
        let claimed = format!("{minor}{}", &status.version()[minor.len()..]);
        Tap::replacing(port, status.version(), &claimed).await
    };
    let old = posing_as("3.3").await;
    refused(&old.url(), ErrorKind::Config, "3.4 or later").await;
    let new = posing_as("4.0").await;
    take_and_free(&connect(&format!("{}?prefix=version:", new.url())).await).await;
}
