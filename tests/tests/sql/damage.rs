//! One key's rows hold values that no client writes. Only that key may suffer.

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient, LockError};

use crate::database::{Database, cycle};

on! { [mysql, postgres]:
    a_damaged_holder_fails_its_key_alone,
    a_holder_with_a_huge_token_fails_its_key_alone,
    a_lease_of_readers_with_too_many_tokens_holds_up_no_other,
}
on! { [mysql, mysql_row, postgres]:
    a_lease_whose_token_overflows_fails_its_key_alone,
    a_huge_token_is_not_swept_into_the_floor,
    an_owner_that_is_no_id_holds_up_no_other_key,
}

const BAD: usize = 20;
const MAX: i64 = i64::MAX;
const FOR_AN_HOUR: &str = "3600000000";

/// Takes, renews and frees 45 keys at once, so that they share batches. Gives the error of the
/// damaged key, `k20`, and checks that no other has one.
async fn use_all_keys(client: &LockClient, shared: bool) -> Option<LockError> {
    let take = |key| client.try_lock(format!("k{key}")).shared(shared);
    let mut guards = join_all((0..45).map(|key| take(key).into_future())).await;
    let mut failed = None;
    if guards[BAD].is_err() {
        failed = guards.remove(BAD).err();
    }
    let guards: Vec<_> = guards.into_iter().map(Result::unwrap).collect();
    let renewed = join_all(guards.iter().map(|guard| guard.refresh())).await;
    let listed = client.list("").next_page().await.unwrap().unwrap();
    assert!(listed.len() >= guards.len());
    let released = join_all(guards.into_iter().map(|guard| guard.release())).await;
    renewed.into_iter().chain(released).for_each(Result::unwrap);
    failed
}

#[track_caller]
fn assert_named(error: Option<LockError>, part: &str) {
    let error = error.expect("the damaged key fails");
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    let message = error.to_string();
    assert!(
        message.contains("k20") && message.contains(part),
        "{message}"
    );
}

/// Gives `k20` a reader, and then makes these changes to its row.
async fn damage_a_reader(db: &Database, client: &LockClient, changes: &str) {
    let reader = client.lock("first").shared(true).await.unwrap();
    reader.release().await.unwrap();
    let end = format!("{}+{FOR_AN_HOUR}", db.now());
    db.query(&format!(
        "DELETE FROM lock_holders; DELETE FROM lock_leases;\
         INSERT INTO lock_leases VALUES ('lock:k20',1,'several','',5,1,{end},0);\
         INSERT INTO lock_holders VALUES ('lock:k20','x.s',1,'',5,1,100,0,{end},'');\
         UPDATE lock_holders SET {changes}"
    ));
}

async fn a_damaged_holder_fails_its_key_alone(db: Database) {
    let client = db.client().await;
    for changes in ["weight=-5", "weight=-1", "weight=0", "weight_limit=-1"] {
        damage_a_reader(&db, &client, changes).await;
        assert_named(use_all_keys(&client, true).await, "lock_holders");
        assert_eq!(db.count("lock_holders"), 1, "{changes}");
    }

    // Three of these weigh more than 64 bits can count.
    damage_a_reader(&db, &client, &format!("weight={MAX}")).await;
    for owner in ["y.s", "z.s"] {
        db.query(&format!(
            "INSERT INTO lock_holders VALUES ('lock:k20','{owner}',1,'',5,{MAX},100,0,{MAX},'')"
        ));
    }
    assert_named(use_all_keys(&client, true).await, "lock_holders");
}

async fn a_holder_with_a_huge_token_fails_its_key_alone(db: Database) {
    let client = db.client().await;
    damage_a_reader(&db, &client, &format!("token={MAX}")).await;
    // The first reader's transaction makes the lease cover that token.
    use_all_keys(&client, true).await;
    assert_named(use_all_keys(&client, true).await, "53 bits");
}

async fn a_lease_of_readers_with_too_many_tokens_holds_up_no_other(db: Database) {
    let client = db.client().await;
    let read = |key| client.lock(format!("k{key}")).shared(true).into_future();
    let readers = join_all((0..45).map(read)).await;
    db.query(&format!(
        "UPDATE lock_leases SET tokens={MAX} WHERE name='lock:k20'"
    ));
    let renew = readers.iter().flatten().map(|reader| reader.refresh());
    join_all(renew).await.into_iter().for_each(Result::unwrap);
    let release = readers.into_iter().map(|reader| reader.unwrap().release());
    join_all(release).await.into_iter().for_each(Result::unwrap);
    assert_named(use_all_keys(&client, true).await, "53 bits");
}

async fn a_lease_whose_token_overflows_fails_its_key_alone(db: Database) {
    let client = db.client().await;
    for shared in [false, db.form.has_shared()] {
        db.query(&format!(
            "DELETE FROM lock_leases;\
             INSERT INTO lock_leases VALUES ('lock:k20',1,'','',{MAX},{MAX},0,0)"
        ));
        assert_named(use_all_keys(&client, shared).await, "53 bits");
    }
}

async fn a_huge_token_is_not_swept_into_the_floor(db: Database) {
    let client = db.client().await;
    let rows = [(20, 1 << 60), (50, (1 << 53) - 2), (51, MAX), (52, -MAX)];
    for (key, token) in rows {
        let tokens = 2 * token.signum();
        db.query(&format!(
            "INSERT INTO lock_leases VALUES ('lock:k{key}',1,'','',{token},{tokens},0,0)"
        ));
    }
    cycle(&client, "swept").await;
    db.await_count("lock_leases WHERE name='lock:swept'", 0)
        .await;
    assert_named(use_all_keys(&client, false).await, "lock_leases");
    assert!(cycle(&client, "other").await < db.number(&format!("SELECT {}", db.now())));
}

async fn an_owner_that_is_no_id_holds_up_no_other_key(db: Database) {
    let client = db.client().await;
    // MySQL's column takes bytes that are no text, and PostgreSQL's more than a notification does.
    let owner = db.pick("X'fffe'", "repeat('x',9000)");
    db.query(&format!(
        "INSERT INTO lock_waiters VALUES ('lock:k20',{owner},1,0,{MAX});\
         INSERT INTO lock_leases VALUES ('lock:k20',1,{owner},{owner},5,1,{MAX},0)"
    ));
    let error = use_all_keys(&client, false).await.unwrap();
    assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
    // This notifies the first waiter, as a batch of releases does for all its keys in one statement.
    assert!(client.force_release("k20").await.unwrap());
}
