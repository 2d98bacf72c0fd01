//! One server, and the things that operators do to it.

use futures_util::future::try_join_all;
use lock_runtime::ErrorKind;
use lock_tests::server::Redis;
use lock_tests::wait::eventually;

use crate::{COUNTER, assert_fails, connect};

#[tokio::test]
async fn renewal_and_release_work_after_script_flush() {
    let redis = Redis::start(&[]);
    let guard = connect(redis.url()).await.lock("a").await.unwrap();
    guard.refresh().await.unwrap();
    redis.command::<()>(&["SCRIPT", "FLUSH"]);
    guard.refresh().await.unwrap();
    redis.command::<()>(&["SCRIPT", "FLUSH"]);
    guard.release().await.unwrap();
    assert!(!redis.command::<bool>(&["EXISTS", "lock:a"]));
}

#[tokio::test]
async fn a_hundred_thousand_keys_leave_one_counter() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    for first in (0..100_000).step_by(1000) {
        let call = |id| client.lock(format!("order:{id}")).run(async {});
        try_join_all((first..first + 1000).map(call)).await.unwrap();
    }
    assert_eq!(redis.keys(""), [COUNTER]);
}

#[tokio::test]
async fn connections_do_not_grow_with_keys_or_waiters() {
    let redis = Redis::start(&[]);
    let proxy = lock_tests::Proxy::start(redis.port());
    let holder = connect(redis.url()).await;
    let client = connect(format!("redis://127.0.0.1:{}", proxy.port())).await;
    let keys: Vec<_> = (0..200).map(|id| format!("order:{id}")).collect();
    let guard = holder.lock_all(&keys).await.unwrap();
    let wait = |key| tokio::spawn(client.lock(key).fair(true).run(async {}));
    let waiters: Vec<_> = keys.iter().chain(&keys).map(wait).collect();
    let queued = async || {
        holder
            .inspect("order:199")
            .await
            .unwrap()
            .unwrap()
            .waiters()
            == Some(2)
    };
    eventually("the waiters to queue", queued).await;
    drop(guard);
    assert!(
        try_join_all(waiters)
            .await
            .unwrap()
            .iter()
            .all(Result::is_ok)
    );
    assert_eq!(proxy.traffic().connections, 2);

    drop(client);
    eventually("the connections to close", async || {
        proxy.traffic().open == 0
    })
    .await;
}

#[tokio::test]
async fn a_single_try_works_after_the_server_closed_an_idle_connection() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    redis.command::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    redis.command::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    let subscribed = async || {
        !redis
            .command::<Vec<String>>(&["PUBSUB", "CHANNELS"])
            .is_empty()
    };
    eventually("a new subscription", subscribed).await;
    client.try_lock("a").run(async {}).await.unwrap();
}

#[tokio::test]
async fn tokens_rise_across_a_restart_that_loses_everything() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let before = client.lock("a").await.unwrap();
    redis.restart();
    let after = connect(redis.url()).await.lock("a").await.unwrap();
    assert!(after.fencing_token() > before.fencing_token());
    let is_lost = async || {
        before
            .refresh()
            .await
            .is_err_and(|error| error.kind() == ErrorKind::Lost)
    };
    eventually("the first holder to learn of its loss", is_lost).await;
}

#[tokio::test]
async fn an_eviction_is_a_loss() {
    let redis = Redis::start(&["maxmemory-policy volatile-ttl"]);
    let client = connect(redis.url()).await;
    let findings = client.diagnose().await.unwrap();
    assert!(
        findings
            .iter()
            .any(|finding| finding.contains("volatile-ttl")),
        "{findings:?}"
    );
    let guard = client.lock("a").await.unwrap();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    eventually("the eviction", async || {
        !redis.command::<bool>(&["EXISTS", "lock:a"])
    })
    .await;
    assert_fails(guard.refresh().await, ErrorKind::Lost, "no longer has it");
}

#[tokio::test]
async fn a_risk_that_only_the_owner_can_weigh_gets_one_warning_at_connect() {
    let folder = lock_tests::Folder::create();
    let log = folder.entry("log");
    let file = std::fs::File::create(&log).unwrap();
    tracing_subscriber::fmt().with_writer(file).init();
    // No other test sets this policy.
    let nodes = Redis::start_many(3, &["maxmemory-policy allkeys-lfu"]);
    let warnings = || {
        std::fs::read_to_string(&log)
            .unwrap()
            .matches("allkeys-lfu")
            .count()
    };

    connect(nodes[0].url())
        .await
        .lock("a")
        .run(async {})
        .await
        .unwrap();
    eventually("the warning", async || warnings() > 0).await;
    assert_eq!(warnings(), 1);
    connect(crate::redlock::url(&nodes))
        .await
        .lock("a")
        .run(async {})
        .await
        .unwrap();
    eventually("the second warning", async || warnings() > 1).await;
    assert_eq!(warnings(), 2);

    let replicated = lock_tests::server::RedisReplicated::start(1, &[]);
    let client = connect(replicated.nodes[0].url()).await;
    let finding = client.diagnose().await.unwrap().pop().unwrap();
    let (_, risk) = finding.split_once(", ").unwrap();
    assert!(risk.contains("replicas=N"), "{risk}");
    assert!(std::fs::read_to_string(&log).unwrap().contains(risk));
}

#[tokio::test]
async fn a_full_server_grants_nothing_but_renews_and_releases() {
    let redis = Redis::start(&[]);
    let guard = connect(redis.url()).await.lock("a").await.unwrap();
    let keeper = connect(redis.url()).await;
    let kept = keeper.lock("kept").min_hold(crate::LEASE).await.unwrap();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    kept.release().await.unwrap();
    let client = connect(redis.url()).await;
    assert_fails(client.try_lock("b").await, ErrorKind::Unavailable, "OOM");
    let waiter = tokio::spawn(client.lock("a").run(async {}));
    guard.refresh().await.unwrap();
    guard.release().await.unwrap();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_full_server_renews_and_releases_each_of_several_holders() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let read = || client.lock("a").shared(true);
    let (first, last) = (read().await.unwrap(), read().await.unwrap());
    let kept = read().min_hold(crate::LEASE).await.unwrap();
    let writer = client.lock("b").await.unwrap();
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let newcomer = client.try_lock("a").shared(true).await;
    assert_fails(newcomer, ErrorKind::Unavailable, "OOM");
    kept.release().await.unwrap();
    for guard in [first, last, writer.downgrade().await.unwrap()] {
        guard.refresh().await.unwrap();
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn candidates_campaign_again_on_a_server_that_comes_back_empty() {
    let redis = Redis::start(&[]);
    let (elected, mut terms) = tokio::sync::mpsc::unbounded_channel();
    for _ in 0..2 {
        let (client, elected) = (connect(redis.url()).await, elected.clone());
        tokio::spawn(client.leader("a").ttl(crate::LEASE).run(move |term| {
            let _ = elected.send(term);
            std::future::pending::<()>()
        }));
    }
    let mut leader = terms.recv().await.unwrap();
    for _ in 0..2 {
        redis.restart();
        leader.lost().await;
        let next = terms.recv().await.unwrap();
        assert!(next.fencing_token() > leader.fencing_token());
        leader = next;
    }
}
