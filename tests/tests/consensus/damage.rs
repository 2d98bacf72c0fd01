//! What both stores must do when their data has been changed behind a client's back.

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{ErrorKind, LockClient, LockError, LockGuard};
use lock_tests::wait::{PATIENCE, eventually};

use crate::steps::{connect, loss_of, secs, take_and_free};

#[track_caller]
fn assert_config(outcome: Result<LockGuard, LockError>, cause: &str) {
    let error = outcome.map(|guard| guard.fencing_token()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

/// `restore` takes the store back to a time before the call.
pub async fn restore_is_refused(url: &str, restore: impl AsyncFnOnce()) {
    let client = connect(url).await;
    for _ in 0..20 {
        take_and_free(&client).await;
    }
    let guard = client.lock("order").ttl(secs(30)).await.unwrap();
    restore().await;
    loss_of(&guard).await;
    drop(guard);

    // These are enough writes to take the store past all that the client has seen. It can't know
    // what others saw, so it must go on refusing.
    let newcomer = connect(url).await;
    for round in 0..30 {
        let request = client.lock("order").shared(round % 2 == 0);
        assert_config(request.wait(PATIENCE).await, "token_offset");
        take_and_free(&newcomer).await;
    }
    let findings = client.diagnose().await.unwrap();
    assert!(findings.concat().contains("gone back"), "{findings:?}");
    assert_left_free(&client, "order").await;
}

/// The store's history has passed 2^53.
pub async fn huge_token_is_refused(url: &str) {
    let client = connect(url).await;
    for shared in [false, true] {
        assert_config(client.lock("order").shared(shared).await, "53 bits");
        assert_left_free(&client, "order").await;
    }
}

async fn assert_left_free(client: &LockClient, key: &str) {
    let is_free = async || client.inspect(key).await.unwrap().is_none();
    eventually("the refused entry to go", is_free).await;
}

/// `damage` spoils these keys, so that nobody can take them. The first is held at that time.
pub async fn damaged_keys_fail_alone(
    client: &LockClient,
    keys: &[&str],
    damage: impl AsyncFnOnce(),
) {
    let take = |key: String| client.lock(key).into_future();
    let victim = take(keys[0].to_owned()).await.unwrap();
    let held = try_join_all((0..20).map(|number| take(format!("held:{number}"))));
    let held = held.await.unwrap();
    damage().await;

    // All at once, so that they share their requests where they can.
    let damaged = keys.iter().map(|key| client.lock(key).wait(secs(2)));
    let (_, renewed, damaged, sound) = tokio::join!(
        victim.refresh(),
        try_join_all(held.iter().map(|guard| guard.refresh())),
        join_all(damaged.map(IntoFuture::into_future)),
        try_join_all((0..20).map(|number| take(format!("new:{number}")))),
    );
    renewed.expect("other locks are renewed");
    let sound = sound.expect("other locks are granted");
    for (key, outcome) in keys.iter().zip(damaged) {
        let error = outcome.expect_err(key).to_string();
        assert!(error.contains(key), "{error}");
    }

    let (mut pages, mut listed) = (client.list(""), Vec::new());
    while let Some(page) = pages.next_page().await.expect("other locks are listed") {
        listed.extend(page.iter().map(|lock| lock.key().to_owned()));
    }
    let others = held.iter().chain(&sound).map(|guard| guard.key());
    for key in others.chain([keys[0]]) {
        assert!(listed.iter().any(|other| other == key), "{key}: {listed:?}");
    }
}
