//! Keys that someone has overwritten. Each fails alone, with a message that names it.

use futures_util::future::join_all;
use lock_runtime::ErrorKind::Config;
use lock_runtime::LockClient;
use lock_tests::server::Redis;

use crate::format::QUEUE;
use crate::{COUNTER, assert_fails, connect, redlock};

fn run_on_all(nodes: &[Redis], command: &redis::Cmd) {
    for node in nodes {
        command.exec(&mut node.connection()).unwrap();
    }
}

/// The calls on `order:7` go in the same batches as those on other keys.
async fn assert_fails_alone(client: &LockClient) {
    for _ in 0..5 {
        let call = |id| client.try_lock(format!("order:{id}")).run(async {});
        for (id, outcome) in join_all((0..40).map(call)).await.into_iter().enumerate() {
            match id {
                7 => assert_fails(outcome, Config, "`lock:order:7`"),
                _ => outcome.unwrap(),
            }
        }
    }
}

#[tokio::test]
async fn a_queue_that_is_a_string_fails_its_own_key_alone() {
    let nodes = Redis::start_many(3, &[]);
    run_on_all(&nodes, redis::cmd("SET").arg((QUEUE, "x")));
    for url in [nodes[0].url(), redlock::url(&nodes)] {
        assert_fails_alone(&connect(url).await).await;
    }
}

#[tokio::test]
async fn a_set_of_holders_that_makes_no_sense_fails_its_own_key_alone() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let _other = client.lock("order:70").await.unwrap();
    // The summary has weights, but there are no entries.
    redis.command::<()>(&["ZADD", "lock:order:7", "0", "dl2 0=2"]);
    assert_fails_alone(&client).await;
    redis.command::<()>(&["ZADD", "lock:order:7", "9e15", "nonsense"]);
    let listed = client.list("order:7").next_page().await.unwrap().unwrap();
    assert_eq!(listed.len(), 2);
}

#[tokio::test]
async fn a_damaged_key_costs_no_other_its_renewal_or_release() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let read = |key| client.lock(key).shared(true).into_future();
    let (damaged, sound) = tokio::try_join!(read("order:7"), read("other")).unwrap();
    redis.command::<()>(&["DEL", "lock:order:7"]);
    // Each request drops one ended member before it fails on it.
    let mut damage = redis::cmd("ZADD")
        .arg(("lock:order:7", 0, "dl2 0=2"))
        .take();
    damage.arg((0..1000).map(|member| (1, member)).collect::<Vec<_>>());
    damage.exec(&mut redis.connection()).unwrap();
    for _ in 0..20 {
        let (failed, renewed) = tokio::join!(damaged.refresh(), sound.refresh());
        assert_fails(failed, Config, "`lock:order:7`");
        renewed.unwrap();
    }
    tokio::join!(damaged.release(), sound.release()).1.unwrap();
}

#[tokio::test]
async fn a_token_counter_beyond_53_bits_is_config() {
    const LAST: u64 = (1 << 53) - 1;
    let nodes = Redis::start_many(3, &[]);
    for url in [nodes[0].url(), redlock::url(&nodes)] {
        let client = connect(url).await;
        run_on_all(&nodes, redis::cmd("SET").arg((COUNTER, LAST - 1)));
        // With several callers, a grant would cover more than one token.
        let call = |_| {
            client
                .lock("a")
                .run(async { lock_runtime::current().unwrap().fencing_token() })
        };
        let tokens = join_all((0..4).map(call)).await;
        assert_eq!(tokens.iter().flatten().collect::<Vec<_>>(), [&LAST]);
        for counter in ["9007199254740992", "1e300", "nan"] {
            run_on_all(&nodes, redis::cmd("SET").arg((COUNTER, counter)));
            assert_fails(client.lock("a").await, Config, "token counter");
        }
    }
}
