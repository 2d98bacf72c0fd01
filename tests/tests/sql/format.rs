//! The stored format, as the manual gives it. Other versions and other clients rely on it.

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient};

use crate::database::{Database, assert_busy, cycle, spawn_waiter};

on! { [mysql, mysql_row, postgres]:
    a_lease_and_a_place_are_stored_as_documented,
    another_clients_lease_keeps_us_out,
    another_clients_place_keeps_its_turn,
    an_unknown_format_is_held_and_never_altered,
}
on! { [mysql, postgres]:
    min_hold_is_a_lease_without_an_owner,
    several_holders_are_stored_as_documented,
    a_leaders_value_is_stored_as_documented,
}

const HOUR: u64 = 3_600_000_000;

fn assert_is_owner(owner: &str) {
    let (client, number) = owner.split_once('-').unwrap();
    assert!(
        client.len() == 32 && u128::from_str_radix(client, 16).is_ok(),
        "{owner}"
    );
    assert!(number.parse::<u64>().is_ok(), "{owner}");
}

/// A client whose leases keep their first expiry. On PostgreSQL, a lock that is taken while the
/// listener starts is renewed once it listens, and `diagnose` waits for that start.
async fn settled_client(db: &Database) -> LockClient {
    let client = db.client().await;
    client.diagnose().await.unwrap();
    client
}

async fn a_lease_and_a_place_are_stored_as_documented(db: Database) {
    let (client, rival) = (settled_client(&db).await, db.client().await);
    let now = || db.number(&format!("SELECT {}", db.now()));
    let before = now();
    let guard = client
        .lock("é")
        .ttl(Duration::from_secs(3600))
        .await
        .unwrap();
    let token = guard.fencing_token();
    assert!((before..now()).contains(&token));
    let lease = db
        .query("SELECT * FROM lock_leases WHERE name='lock:é'")
        .concat();
    assert_is_owner(&lease[2]);
    assert!(lease[3].starts_with(&format!("{}@", std::process::id())));
    let numbers = [1, 4, 5, 6, 7].map(|column| lease[column].parse::<u64>().unwrap());
    assert_eq!(numbers, [1, token, 1, token + HOUR, 0]);

    let waiter = spawn_waiter(&rival, "é");
    db.await_count("lock_leases WHERE queued_until>0", 1).await;
    let place = db
        .query("SELECT * FROM lock_waiters WHERE name='lock:é'")
        .concat();
    assert_is_owner(&place[1]);
    let [format, joined_at, expires_at] = [2, 3, 4].map(|c| place[c].parse::<u64>().unwrap());
    assert_eq!(format, 1);
    assert!((token..now()).contains(&joined_at));
    assert!((joined_at..now()).contains(&(expires_at - 2_350_000)));

    // The mark of a queue keeps the sweep away.
    waiter.abort();
    db.await_count("lock_waiters", 0).await;
    db.query(&format!(
        "UPDATE lock_leases SET queued_until={}+{HOUR}",
        db.now()
    ));
    guard.release().await.unwrap();
    let freed = db.query("SELECT owner,token,expires_at FROM lock_leases");
    assert_eq!(freed, [["", &token.to_string(), "0"]]);
    db.query("UPDATE lock_leases SET queued_until=0");
    db.await_count("lock_leases", 0).await;
    assert_eq!(
        db.number("SELECT token_floor FROM lock_sweeps WHERE format=1"),
        token
    );
}

async fn min_hold_is_a_lease_without_an_owner(db: Database) {
    let client = db.client().await;
    let kept = client.lock("k").min_hold(Duration::from_secs(3600));
    kept.run(async {}).await.unwrap();
    let kept = format!(
        "lock_leases WHERE owner='' AND expires_at>{}+{HOUR}/2",
        db.now()
    );
    assert_eq!(db.count(&kept), 1);
    assert_busy(&client, "k").await;
}

async fn another_clients_lease_keeps_us_out(db: Database) {
    let client = db.client().await;
    let now = db.now();
    db.query(&format!(
        "INSERT INTO lock_leases VALUES ('lock:k',1,'x','7@far',5,1,{now}+{HOUR},0)"
    ));
    assert_busy(&client, "k").await;
    let info = client.inspect("k").await.unwrap().unwrap();
    assert_eq!(info.holder().unwrap().to_string(), "7@far");
    assert_eq!((info.fencing_token(), info.waiters()), (Some(5), Some(0)));

    let waiter = spawn_waiter(&client, "k");
    db.await_count("lock_waiters", 1).await;
    db.query("UPDATE lock_leases SET owner='',expires_at=0");
    let _guard = waiter.await.unwrap();
    assert_eq!(db.count("lock_waiters"), 0);
}

async fn another_clients_place_keeps_its_turn(db: Database) {
    let client = db.client().await;
    let until = format!("{}+{HOUR}", db.now());
    db.query(&format!(
        "INSERT INTO lock_waiters VALUES ('lock:k','x',1,0,{until})"
    ));
    db.query(&format!(
        "INSERT INTO lock_leases VALUES ('lock:k',1,'','',5,1,0,{until})"
    ));
    assert_busy(&client, "k").await;
    db.query("UPDATE lock_waiters SET expires_at=0");
    let _guard = client.try_lock("k").await.unwrap();
    db.await_count("lock_waiters", 0).await;
}

async fn an_unknown_format_is_held_and_never_altered(db: Database) {
    let client = db.client().await;
    db.query("INSERT INTO lock_leases VALUES ('lock:k',2,'x','y',-1,-1,0,0)");
    db.query("INSERT INTO lock_waiters VALUES ('lock:k','x',2,0,0)");
    let stored =
        || ["lock_leases", "lock_waiters"].map(|t| db.query(&format!("SELECT * FROM {t}")));
    let before = stored();

    assert_busy(&client, "k").await;
    let waiter = spawn_waiter(&client, "k");
    db.await_count("lock_waiters", 2).await;
    waiter.abort();
    assert_eq!(
        client.inspect("k").await.unwrap().unwrap().fencing_token(),
        None
    );
    assert_eq!(
        client.force_release("k").await.unwrap_err().kind(),
        ErrorKind::Config
    );

    // Both tables are swept once these have gone.
    cycle(&client, "other").await;
    db.query("INSERT INTO lock_waiters VALUES ('lock:k','dead',1,0,0)");
    db.await_count("lock_leases", 1).await;
    db.await_count("lock_waiters", 1).await;
    assert_eq!(stored(), before);
}

async fn several_holders_are_stored_as_documented(db: Database) {
    let client = settled_client(&db).await;
    let reader = client.lock("k").shared(true).await.unwrap();
    let request = client.lock("k").limit(5).weight(2);
    let permit = request.ttl(Duration::from_secs(3600)).await.unwrap();
    let rows = db.query(
        "SELECT owner,holder,format,token,weight,weight_limit,kept,expires_at FROM lock_holders \
         WHERE name='lock:k' AND leader_value='' ORDER BY token",
    );
    let expected = [
        (".s", [1, reader.fencing_token(), 1, (1 << 53) - 1, 0]),
        (".l5w2", [1, permit.fencing_token(), 2, 5, 0]),
    ];
    assert_eq!(rows.len(), 2);
    for (row, (suffix, numbers)) in rows.iter().zip(expected) {
        assert_is_owner(row[0].strip_suffix(suffix).unwrap());
        assert!(row[1].starts_with(&format!("{}@", std::process::id())));
        assert_eq!(row[2..7], numbers.map(|number| number.to_string()));
    }
    let covers_both = format!(
        "lock_leases WHERE name='lock:k' AND owner='several' AND format=1 AND token<={} \
         AND token+tokens>{} AND expires_at={}",
        reader.fencing_token(),
        permit.fencing_token(),
        rows[1][7]
    );
    assert_eq!(db.count(&covers_both), 1);

    // What a forced release leaves is swept once it has expired.
    assert!(client.force_release("k").await.unwrap());
    db.query("UPDATE lock_holders SET expires_at=1");
    db.await_count("lock_holders", 0).await;
}

async fn a_leaders_value_is_stored_as_documented(db: Database) {
    let client = db.client().await;
    let lead = async |_| {
        let owner = db
            .query("SELECT owner FROM lock_leases WHERE name='lock:k'")
            .concat();
        assert_is_owner(owner[0].strip_suffix(".v").unwrap());
        let row = "name='lock:k' AND token=0 AND leader_value='é 1'";
        db.count(&format!(
            "lock_holders WHERE {row} AND owner='{}'",
            owner[0]
        ))
    };
    assert_eq!(client.leader("k").value("é 1").run(lead).await.unwrap(), 1);
    db.await_count("lock_holders", 0).await;
}
