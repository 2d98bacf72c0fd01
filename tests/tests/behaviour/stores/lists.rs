//! Several keys in one call.

use std::future::pending;

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient, LockHandle, current, handles, held};

use crate::stage::{
    LEASE, MOMENT, Stage, assert_free, assert_freed_soon, assert_held, failure, soon,
};
use lock_tests::witness::{Witness, assert_rising};

pub async fn a_list_holds_each_key_once_and_frees_them_all(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let guard = client.lock_all(["b", "a", "b"]).await.unwrap();
    assert_eq!(guard.key(), "b", "the first as written");
    assert!(guard.handle("c").is_none());
    for key in ["a", "b"] {
        assert_eq!(guard.handle(key).unwrap().key(), key);
        assert_held(&rival, key).await;
    }
    guard.release().await.unwrap();
    for key in ["a", "b"] {
        assert_free(&rival, key).await;
    }
}

pub async fn handles_line_up_with_the_innermost_list_and_have_their_own_tokens(stage: Stage) {
    let client = stage.client().await;
    let keys = |handles: &[LockHandle]| handles.iter().map(LockHandle::key).collect::<String>();
    assert_eq!(keys(&handles()), "");
    // On a store that counts for each key, this makes the tokens differ.
    client.lock("c").run(async {}).await.unwrap();
    let guard = client.lock_all(["c", "a", "c", "b"]).await.unwrap();
    assert_eq!(keys(&guard.handles()), "cacb");
    for handle in guard.handles() {
        let stored = client.inspect(handle.key()).await.unwrap().unwrap();
        assert_eq!(Some(handle.fencing_token()), stored.fencing_token());
    }
    for written in [&["d", "b"][..], &["b", "b"], &["b"]] {
        let nested = client.lock_all(written).run(async { keys(&handles()) });
        assert_eq!(guard.scope(nested).await.unwrap(), written.concat());
    }
}

pub async fn a_list_is_taken_whole_or_not_at_all(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let _middle = rival.lock("b").await.unwrap();
    let error = client
        .lock_all(["c", "b", "a"])
        .wait(LEASE)
        .await
        .unwrap_err();
    assert_eq!((error.kind(), error.key()), (ErrorKind::Busy, Some("b")));
    assert_freed_soon(&rival, "a").await;

    let cancelled = tokio::time::timeout(MOMENT, client.lock_all(["c", "b", "a"]));
    assert!(cancelled.await.is_err());
    assert_freed_soon(&rival, "a").await;
    assert_freed_soon(&rival, "c").await;
}

pub async fn transfers_in_opposite_orders_do_not_deadlock(stage: Stage) {
    let clients: [_; 3] = stage.clients().await;
    let witness = Witness::default();
    let transfers = async |(client, keys): (&LockClient, [&str; 2])| {
        for _ in 0..4 {
            client.lock_all(keys).run(witness.visit("a")).await.unwrap();
        }
    };
    let pairs = [["a", "b"], ["b", "a"], ["a", "a"]];
    join_all(
        clients
            .iter()
            .flat_map(|client| pairs.map(|keys| (client, keys)))
            .map(transfers),
    )
    .await;
    assert_eq!(witness.tokens().len(), 36);
    assert_rising(&witness.tokens());
}

pub async fn losing_one_key_loses_the_list(stage: Stage) {
    let [client, operator] = stage.clients().await;
    let call = client.lock_all(["a", "b"]).ttl(LEASE).run(async {
        assert!(operator.force_release("b").await.unwrap());
        pending::<()>().await;
    });
    assert_eq!(failure(soon(call).await), Some(ErrorKind::Lost));
    assert_freed_soon(&operator, "a").await;
}

pub async fn a_nested_list_takes_only_the_keys_that_it_lacks(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let outer = client.lock("b").run(async {
        let token = current().unwrap().fencing_token();
        let inner = client.lock_all(["c", "b", "a"]).run(async {
            assert_eq!(current().unwrap().key(), "c");
            assert_eq!(held("b").unwrap().fencing_token(), token);
            assert_held(&rival, "a").await;
        });
        inner.await.unwrap();
        assert_free(&rival, "a").await;
        assert_held(&rival, "b").await;
    });
    outer.await.unwrap();
}

pub async fn max_hold_counts_from_the_last_grant_of_a_list(stage: Stage) {
    let [client, rival] = stage.clients().await;
    let last = rival.lock("b").await.unwrap();
    let list = client.lock_all(["a", "b"]).max_hold(LEASE / 2);
    let waits_longer_than_max_hold = async {
        stage.await_waiters(&rival, "b", 1).await;
        tokio::time::sleep(LEASE).await;
        let first_grant = rival.inspect("a").await.unwrap().unwrap().fencing_token();
        assert_held(&client, "a").await;
        last.release().await.unwrap();
        first_grant
    };
    let (guard, first_grant) = tokio::join!(list, waits_longer_than_max_hold);
    let guard = guard.unwrap();
    assert_eq!(Some(guard.fencing_token()), first_grant);
    soon(guard.lost()).await;
}
