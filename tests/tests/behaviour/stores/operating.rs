//! What an operator can see and do.

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::ErrorKind;

use crate::stage::{Stage, failure, list, soon, spawn_waiter};

pub async fn inspect_describes_the_hold(stage: Stage) {
    let [client, waiter, operator] = stage.clients().await;
    assert_eq!(operator.store_name(), stage.facts.name);
    assert_eq!(operator.inspect("k").await.unwrap(), None);
    let ttl = Duration::from_secs(50);
    let guard = client.lock("k").ttl(ttl).await.unwrap();
    let waits = spawn_waiter(&waiter, "k");
    stage.await_waiters(&operator, "k", 1).await;

    let info = operator.inspect("k").await.unwrap().unwrap();
    assert_eq!(info.key(), "k");
    let shown = stage.facts.shows_holder;
    assert_eq!(
        info.holder().map(|holder| holder.pid()),
        shown.then(std::process::id)
    );
    assert_eq!(info.fencing_token(), shown.then(|| guard.fencing_token()));
    let plausible = info.lease_left().map(|left| ttl / 3 < left && left <= ttl);
    assert_eq!(
        plausible,
        stage.facts.shows_lease.then_some(true),
        "{info:?}"
    );

    guard.release().await.unwrap();
    waits.await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(operator.inspect("k").await.unwrap(), None);
}

pub async fn busy_knows_another_client_of_this_process_where_it_names_a_holder(stage: Stage) {
    let [holder, rival] = stage.clients().await;
    let _guard = holder.lock("k").await.unwrap();
    let message = rival.try_lock("k").await.unwrap_err().to_string();
    let expected = if stage.facts.names_holder_in_refusal {
        "held by this very process"
    } else {
        "someone else holds it"
    };
    assert!(message.contains(expected), "{message}");
}

pub async fn list_gives_the_held_keys_under_a_literal_prefix(stage: Stage) {
    let [client, waiter, operator] = stage.clients().await;
    let keys = ["a%1", "a*1", "a/1", "a1", "a2", "a_1", "b"];
    let _guard = client.lock_all(keys).await.unwrap();
    client.lock("a3").run(async {}).await.unwrap();
    let _waits = spawn_waiter(&waiter, "a1");
    stage.await_waiters(&operator, "a1", 1).await;

    let cases: [(&str, &[&str]); 8] = [
        ("", &keys),
        ("a", &keys[..6]),
        ("a1", &["a1"]),
        ("a%", &["a%1"]),
        ("a*", &["a*1"]),
        ("a_", &["a_1"]),
        ("a/", &["a/1"]),
        ("A", &[]),
    ];
    for (prefix, expected) in cases {
        let listed = list(&operator, prefix).await;
        assert_eq!(listed, expected, "under {prefix:?}");
    }
}

pub async fn list_refuses_a_prefix_that_is_longer_than_any_key(stage: Stage) {
    let (client, longest) = (stage.client().await, "x".repeat(1024));
    let _guard = client.lock(&longest).await.unwrap();
    assert_eq!(list(&client, &longest).await, [longest]);
    let refused = client.list("x".repeat(1025)).next_page().await;
    assert_eq!(failure(refused), Some(ErrorKind::InvalidKey));
}

pub async fn a_long_listing_misses_nothing(stage: Stage) {
    let [client, operator] = stage.clients().await;
    let count = if stage.facts.connection_per_hold {
        8
    } else {
        stage.facts.churn.min(1_500)
    };
    let keys: Vec<_> = (0..count).map(|number| format!("{number:04}")).collect();
    let _guards = try_join_all(keys.iter().map(|key| client.lock(key).into_future()))
        .await
        .unwrap();
    assert_eq!(list(&operator, "").await, keys);
}

pub async fn force_release_lets_the_next_waiter_in(stage: Stage) {
    let [client, waiter, operator] = stage.clients().await;
    assert!(!operator.force_release("k").await.unwrap());
    let guard = client.lock("k").await.unwrap();
    let bystander = client.lock("other").await.unwrap();
    let waits = spawn_waiter(&waiter, "k");
    stage.await_waiters(&operator, "k", 1).await;
    assert!(operator.force_release("k").await.unwrap());
    let next = soon(waits).await.unwrap().unwrap();
    assert!(next.fencing_token() > guard.fencing_token());
    bystander.release().await.unwrap();
}
