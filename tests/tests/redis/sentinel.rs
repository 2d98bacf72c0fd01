//! Following the primary that sentinels name.

use std::time::Duration;

use lock_runtime::ErrorKind::Config;
use lock_runtime::LockClient;
use lock_tests::server::{Redis, RedisSentinel};
use lock_tests::wait::{eventually, until};

use crate::crowd::{Crowd, take_turns};
use crate::{assert_fails, connect};

const DOWN_AFTER: Duration = Duration::from_secs(2);
/// Outlasts a fail-over, also one whose first election fails.
const TTL: Duration = Duration::from_secs(45);

#[tokio::test]
async fn a_holder_and_waiters_live_through_the_death_of_the_primary() {
    // One replica is promoted, and the other goes on confirming.
    let servers = RedisSentinel::start(2, DOWN_AFTER, &[], &[]);
    let url = format!("{}?replicas=1", servers.url());
    let crowd = Crowd::gather(&url, "a", TTL).await;
    let renewed = connect(&url).await.lock("b").ttl(TTL).await.unwrap();
    // Whichever replica is promoted has confirmed.
    let has_both = |node: &Redis| node.command(&["EXISTS", "lock:b"]);
    until("both replicas to have the locks", || {
        servers.data.nodes.iter().all(has_both)
    });

    servers.primary().kill();
    crowd.assert_still_held().await;
    eventually("a renewal on the new primary", async || {
        renewed.refresh().await.is_ok()
    })
    .await;
    crowd.disperse().await;
}

#[tokio::test]
async fn a_manual_fail_over_is_followed_with_one_sentinel_dead_and_one_silent() {
    let servers = RedisSentinel::start(1, 30 * DOWN_AFTER, &[], &[]);
    let [old, new] = &servers.data.nodes[..] else {
        unreachable!()
    };
    servers.sentinels[0].kill();
    servers.sentinels[1].pause();
    let client = connect(servers.url()).await;
    let fail_over = ["SENTINEL", "FAILOVER", RedisSentinel::NAME];
    until("a fail-over", || {
        servers.sentinels[2].try_command::<()>(&fail_over).is_ok()
    });

    // No request to the old primary fails: it goes on taking writes for some ten seconds.
    eventually("a lock on the new primary alone", async || {
        let key = format!("key-{}", fastrand::u64(..));
        let _guard = client.lock(&key).await.unwrap();
        // A sentinel ends every connection to a server whose role it changes, this one too.
        let has_lock = |node: &Redis| node.try_command(&["EXISTS", &format!("lock:{key}")]).ok();
        has_lock(new) == Some(true) && has_lock(old) == Some(false)
    })
    .await;
}

#[tokio::test]
async fn sentinels_have_their_own_password_and_locks_outlive_them_all() {
    let servers =
        RedisSentinel::start(1, DOWN_AFTER, &["requirepass data"], &["requirepass watch"]);
    let anonymous = servers.url().replace("://", "://:data@");
    let url = format!("{anonymous}?sentinel_password=watch");
    assert_fails(
        LockClient::connect(anonymous).await,
        Config,
        "`sentinel_password`",
    );
    let misnamed = url.replace(RedisSentinel::NAME, "other");
    assert_fails(
        LockClient::connect(misnamed).await,
        Config,
        "knows no primary named \"other\"",
    );
    take_turns(&url, "a", 2, 5).await;

    let crowd = Crowd::gather(&url, "a", TTL).await;
    servers
        .sentinels
        .iter()
        .for_each(|sentinel| sentinel.kill());
    crowd.disperse().await;
}
