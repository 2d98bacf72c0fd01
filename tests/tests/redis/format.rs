//! What is stored, byte for byte. Later releases must read all of it.

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError, distributed_lock};
use lock_tests::server::Redis;
use lock_tests::wait::eventually;

use crate::{COUNTER, RECORDS, assert_fails, connect};

/// The tag has the slot of `lock:order:7`.
pub const QUEUE: &[u8] = b"lock:\xff{69566}q1:order:7";
const OTHER_CLIENT: &str = "0123456789abcdef0123456789abcdef";

fn query<T: redis::FromRedisValue>(redis: &Redis, command: &mut redis::Cmd) -> T {
    command.query(&mut redis.connection()).unwrap()
}

fn value(redis: &Redis) -> String {
    redis.command(&["GET", "lock:order:7"])
}

#[distributed_lock(key = "order:<id>", wait = "0s")]
async fn pay(id: u64, body: impl FnOnce()) -> Result<(), LockError> {
    body();
    Ok(())
}

#[tokio::test]
async fn a_hand_written_set_nx_px_and_the_attribute_exclude_each_other() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let set = || redis.command::<bool>(&["SET", "lock:order:7", "x", "NX", "PX", "30000"]);

    client.scope(pay(7, || assert!(!set()))).await.unwrap();
    assert!(set());
    assert_fails(
        client.scope(pay(7, || unreachable!())).await,
        ErrorKind::Busy,
        "someone else",
    );
    assert_eq!(value(&redis), "x");
}

#[tokio::test]
async fn a_value_that_is_not_ours_counts_as_held_and_is_never_altered() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    for foreign in [
        &["SET", "lock:order:7", "x"][..],
        &["SET", "lock:order:7", ""],
        &["SET", "lock:order:7", "dl2:h:owner:1:1@host"],
        &["SET", "lock:order:7", "dl1:s:owner:1:1@host"],
        &["HSET", "lock:order:7", "owner", "1"],
        &[
            "ZADD",
            "lock:order:7",
            "0",
            "dl3 0=1",
            "1",
            "h:owner:1@host",
        ],
    ] {
        redis.command::<()>(foreign);
        let dump = || redis.command::<Vec<u8>>(&["DUMP", "lock:order:7"]);
        let before = dump();

        let waiter = tokio::spawn(client.lock("order:7").run(async {}));
        let info = async || client.inspect("order:7").await.unwrap().unwrap();
        eventually("the waiter to queue", async || {
            info().await.waiters() == Some(1)
        })
        .await;
        assert_eq!(info().await.holder(), None);
        assert_fails(
            client.force_release("order:7").await,
            ErrorKind::Config,
            "never altered",
        );
        assert_eq!(dump(), before, "after {foreign:?}");
        assert_eq!(redis.command::<i64>(&["PTTL", "lock:order:7"]), -1);

        // Nothing is published: the poll finds it free.
        redis.command::<()>(&["DEL", "lock:order:7"]);
        waiter.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn version_1_is_written() {
    let redis = Redis::start(&[]);
    let (holder, rival) = (connect(redis.url()).await, connect(redis.url()).await);
    let guard = holder
        .lock("order:7")
        .min_hold(Duration::from_secs(60))
        .await
        .unwrap();
    let (token, held) = (guard.fencing_token(), value(&redis));
    let ["dl1", "h", owner, stored_token, process] = held.split(':').collect::<Vec<_>>()[..] else {
        panic!("{held}");
    };
    let (client, number) = owner.split_once('-').unwrap();
    assert!(
        client.len() == 32 && u128::from_str_radix(client, 16).is_ok(),
        "{held}"
    );
    assert!(number.parse::<u64>().is_ok(), "{held}");
    assert_eq!(stored_token, token.to_string());
    assert!(
        process.starts_with(&format!("{}@", std::process::id())),
        "{held}"
    );
    assert_eq!(query::<u64>(&redis, redis::cmd("GET").arg(COUNTER)), token);

    let _waiter = tokio::spawn(rival.lock("order:7").into_future());
    eventually("a waiter", async || {
        value(&redis) == held.replace(":h:", ":w:")
    })
    .await;
    assert_eq!(redis.keys(""), [b"lock:order:7", COUNTER, QUEUE]);
    let mut range = redis::cmd("ZRANGE")
        .arg(QUEUE)
        .arg((0, -1, "WITHSCORES"))
        .take();
    let queue: Vec<(String, f64)> = query(&redis, &mut range);
    let [(client, alive_until), (owner, 1.0)] = &queue[..] else {
        panic!("{queue:?}");
    };
    assert!(
        owner.starts_with(&format!("{client}-")) && *alive_until < -1e12,
        "{queue:?}"
    );
    let channels: Vec<String> = redis.command(&["PUBSUB", "CHANNELS"]);
    assert!(
        channels.contains(&format!("lock:wake:{client}")),
        "{channels:?}"
    );

    guard.release().await.unwrap();
    assert_eq!(value(&redis), held.replace(":h:", ":m:"));
}

#[tokio::test]
async fn version_1_is_read() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let (owner, token) = (format!("{OTHER_CLIENT}-1"), 1 << 52);
    query::<()>(&redis, redis::cmd("SET").arg((COUNTER, token)));
    redis.command::<()>(&[
        "SET",
        "lock:order:7",
        &format!("dl1:h:{owner}:{token}:42@db-1"),
    ]);
    assert_fails(
        client.try_lock("order:7").await,
        ErrorKind::Busy,
        "process 42 on db-1",
    );
    assert!(client.force_release("order:7").await.unwrap());
    let guard = client.try_lock("order:7").await.unwrap();
    assert!(guard.fencing_token() > token);

    // The other client queues, as the manual says to, and is handed the lock.
    let mut connection = redis.connection();
    let mut wakeups = connection.as_pubsub();
    wakeups
        .subscribe(format!("lock:wake:{OTHER_CLIENT}"))
        .unwrap();
    let places = (1, &owner, -(1i64 << 50), OTHER_CLIENT);
    query::<()>(&redis, redis::cmd("ZADD").arg(QUEUE).arg(places));
    redis.command::<()>(&["SETRANGE", "lock:order:7", "4", "w"]);
    redis.command::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    guard.release().await.unwrap();
    assert_eq!(
        wakeups
            .get_message()
            .unwrap()
            .get_payload::<String>()
            .unwrap(),
        owner
    );
    // The reservation is short, so it is read from the log of commands.
    let log = format!(
        "{:?}",
        redis.command::<redis::Value>(&["SLOWLOG", "GET", "100"])
    );
    assert!(log.contains(&format!("dl1:r:{owner}:0:")), "{log}");
}

fn members(redis: &Redis) -> Vec<(String, f64)> {
    redis.command(&["ZRANGE", "lock:order:7", "0", "-1", "WITHSCORES"])
}

#[tokio::test]
async fn several_holders_and_a_leader_are_written_as_documented() {
    let redis = Redis::start(&[]);
    let client = connect(redis.url()).await;
    let reader = client.lock("order:7").shared(true).await.unwrap();
    let alone = value(&redis);
    let ["dl1", "h", owner, _, process] = alone.split(':').collect::<Vec<_>>()[..] else {
        panic!("{alone}");
    };
    let (id, number) = owner.strip_suffix(".s").unwrap().split_once('-').unwrap();
    let next_owner = |count: u64| format!("{id}-{}", number.parse::<u64>().unwrap() + count);

    let request = client.lock("order:7").limit(5).weight(2);
    let permit = request.ttl(Duration::from_secs(600)).await.unwrap();
    let first = format!("h:{owner}:{process}");
    let second = format!("h:{}.l5w2:{process}", next_owner(1));
    let (names, scores): (Vec<_>, Vec<_>) = members(&redis).into_iter().unzip();
    assert!(
        ["dl2 0=1 5=2", "dl2 5=2 0=1"].contains(&&*names[2]),
        "{names:?}"
    );
    assert_eq!(
        names[..2],
        [format!("token {second}"), format!("token {first}")]
    );
    assert_eq!(names[3..], [first, second]);
    let tokens = [&permit, &reader].map(|guard| -(guard.fencing_token() as f64));
    assert_eq!(scores[..3], [tokens[0], tokens[1], 0.0]);
    let (now, _): (f64, u64) = redis.command(&["TIME"]);
    let seconds_left = [3, 4].map(|index| scores[index] / 1000.0 - now);
    assert!((1.0..32.0).contains(&seconds_left[0]) && (500.0..602.0).contains(&seconds_left[1]));
    assert!((500..=600).contains(&redis.command::<i64>(&["TTL", "lock:order:7"])));
    assert_eq!(redis.keys(""), [b"lock:order:7", COUNTER]);
    tokio::try_join!(reader.release(), permit.release()).unwrap();

    let campaign = client.leader("order:7").value("é 1.a:b");
    let (stored, term) = campaign
        .run(async |term| (value(&redis), term.fencing_token()))
        .await
        .unwrap();
    let owner = format!("{}.v%C3%A9%201.a%3Ab", next_owner(2));
    assert_eq!(stored, format!("dl1:h:{owner}:{term}:{process}"));
}

#[tokio::test]
async fn the_stamp_and_the_records_are_written_as_documented() {
    const STAMP: &[u8] = b"lock:\xffs1";
    let redis = Redis::start(&["maxmemory-policy volatile-lru"]);
    let client = LockClient::connect(redis.url()).await.unwrap();
    let _guard = client.lock("order:7").shared(true).await.unwrap();
    assert_eq!(redis.keys(""), [b"lock:order:7", RECORDS, STAMP, COUNTER]);
    let (now, _): (f64, u64) = redis.command(&["TIME"]);
    let seconds_ahead = |millis: f64| millis / 1000.0 - now;

    let stamp: String = query(&redis, redis::cmd("GET").arg(STAMP));
    let [id, since, process] = stamp.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{stamp}");
    };
    assert_eq!(process.len(), 40);
    assert_eq!(id, redis.info("run_id").unwrap());
    assert!((-60.0..0.0).contains(&seconds_ahead(since.parse().unwrap())));

    let held = value(&redis);
    let owner = held.split([':', '.']).nth(2).unwrap();
    let mut range = redis::cmd("ZRANGE")
        .arg((RECORDS, 0, -1, "WITHSCORES"))
        .take();
    let records: Vec<(String, f64)> = query(&redis, &mut range);
    // The SHA-1 of `lock:order:7` begins with these 48 bits.
    let score = -1.0 - 0x928e_f658_94a9_u64 as f64;
    assert_eq!(records[0], (format!("of {owner}"), score));
    assert_eq!((records.len(), &*records[1].0), (2, owner));
    assert!((1.0..32.0).contains(&seconds_ahead(records[1].1)));

    redis.command::<()>(&["DEL", "lock:order:7"]);
    let rival = connect(redis.url()).await;
    assert_fails(
        rival.try_lock("order:7").await,
        ErrorKind::Busy,
        "someone else",
    );
    assert_eq!(value(&redis), "dl1:m:evicted:0:");
}
