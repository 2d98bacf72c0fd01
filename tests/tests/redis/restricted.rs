//! Users with few rights, and servers with few commands.

use lock_runtime::ErrorKind::Config;
use lock_runtime::LockClient;
use lock_tests::server::{Redis, RedisCluster};
use lock_tests::wait::PATIENCE;

use crate::crowd::{Crowd, hold_many, take_turns};
use crate::{LEASE, assert_fails, connect};

/// The rules of the smallest ACL, as the manual gives them.
pub fn smallest_acl() -> Vec<&'static str> {
    let manual = include_str!("../../../docs/redis.md");
    let (_, rules) = manual.split_once("ACL SETUSER app ").unwrap();
    rules
        .split("```")
        .next()
        .unwrap()
        .split_whitespace()
        .collect()
}

pub fn url_for(redis: &Redis, rules: &[&str]) -> String {
    // Redis 6 gives a new user every channel.
    let reset = ["ACL", "SETUSER", "app", "reset", "resetchannels"];
    redis.command::<()>(&[&reset, rules].concat());
    format!("redis://app:secret@127.0.0.1:{}", redis.port())
}

async fn assert_all_works(url: &str) {
    Crowd::gather(url, "a", LEASE).await.disperse().await;
    take_turns(url, "b", 3, 10).await;
    let client = connect(url).await;
    let guard = client.lock("c").await.unwrap();
    guard.refresh().await.unwrap();
    assert!(client.force_release("c").await.unwrap());

    let reader = client.lock("d").await.unwrap().downgrade().await.unwrap();
    let permit = client.lock("d").limit(2).min_hold(LEASE).await.unwrap();
    permit.refresh().await.unwrap();
    permit.release().await.unwrap();
    let info = client.inspect("d").await.unwrap().unwrap();
    assert_eq!(info.fencing_token(), Some(reader.fencing_token()));
    assert!(client.force_release("d").await.unwrap());
}

async fn polls(url: &str) -> bool {
    let findings = connect(url).await.diagnose().await.unwrap();
    findings
        .iter()
        .any(|finding| finding.contains("waiters poll"))
}

#[tokio::test]
async fn the_smallest_acl_works_by_polling() {
    let redis = Redis::start(&[]);
    let url = url_for(&redis, &smallest_acl());
    assert_all_works(&url).await;
    assert!(polls(&url).await);
}

#[tokio::test]
async fn each_right_of_the_smallest_acl_is_missed_at_connect() {
    let redis = Redis::start(&[]);
    let rules = smallest_acl();
    let rights: Vec<_> = rules
        .iter()
        .filter(|rule| rule.starts_with(['+', '~']))
        .collect();
    assert!(rights.contains(&&"+eval") && rights.contains(&&"~lock:*"));
    for right in rights {
        let rest: Vec<_> = rules
            .iter()
            .filter(|rule| *rule != right)
            .copied()
            .collect();
        let refused = LockClient::connect(url_for(&redis, &rest)).await;
        assert!(refused.is_err(), "{right} is not needed");
        assert_fails(refused, Config, "the ACL in the manual");
    }
    assert_eq!(redis.keys("lock:a"), [b""; 0]);
}

#[tokio::test]
async fn a_user_is_woken_only_with_the_channels() {
    let redis = Redis::start(&[]);
    let commands = [smallest_acl(), vec!["+subscribe", "+publish"]].concat();
    let url = url_for(&redis, &commands);
    assert_all_works(&url).await;
    assert!(polls(&url).await);

    let url = url_for(&redis, &[commands, vec!["&lock:wake:*"]].concat());
    assert_all_works(&url).await;
    assert!(!polls(&url).await);
}

#[tokio::test]
async fn a_server_without_pub_sub_or_info_works() {
    let gone = ["SUBSCRIBE", "PUBLISH", "INFO", "CONFIG"]
        .map(|name| format!("rename-command {name} \"\""));
    let redis = Redis::start(&gone.each_ref().map(String::as_str));
    assert_all_works(&redis.url()).await;
    assert!(polls(&redis.url()).await);
}

#[tokio::test]
async fn a_server_without_scripts_is_config_at_connect() {
    let redis = Redis::start(&["rename-command EVAL \"\"", "rename-command EVALSHA \"\""]);
    assert_fails(
        LockClient::connect(redis.url()).await,
        Config,
        "locks need scripts",
    );
    assert_eq!(redis.keys(""), [b""; 0]);
}

/// A cluster of one node looks like one server, and refuses keys of several slots, as proxies do.
#[tokio::test]
async fn a_server_that_refuses_scripts_across_slots_works() {
    let cluster = RedisCluster::start(1, 0, PATIENCE, &[]);
    let url = cluster.nodes[0].url();
    hold_many(&connect(&url).await).await;
    assert_all_works(&url).await;
}

#[tokio::test]
async fn a_forbidden_key_costs_no_other_key_in_its_batch() {
    let redis = Redis::start(&["user app on >secret ~* &* +@all"]);
    let client = connect(redis.url().replace("://", "://app:secret@")).await;
    let [ours, theirs] = ["ours", "theirs"].map(|key| client.lock(key).into_future());
    let (ours, theirs) = tokio::try_join!(ours, theirs).unwrap();
    redis.command::<()>(&["ACL", "SETUSER", "app", "resetkeys", "~lock:[^t]*"]);

    for _ in 0..20 {
        let (forbidden, allowed) = tokio::join!(theirs.refresh(), ours.refresh());
        assert_fails(forbidden, Config, "the ACL in the manual");
        allowed.unwrap();
        let [forbidden, allowed] = ["too", "other"].map(|key| client.lock(key).run(async {}));
        let (forbidden, allowed) = tokio::join!(forbidden, allowed);
        assert_fails(forbidden, Config, "the ACL in the manual");
        allowed.unwrap();
    }
}
