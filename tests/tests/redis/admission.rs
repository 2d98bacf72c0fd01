//! The Lua scripts decide each case of the admission rule as the rule does.
//!
//! Each test records a real script call of the client's, and sends it again in each case's state.

use std::collections::BTreeMap;
use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::Mode;
use lock_tests::admission::{Asks, CASES, Case, Outcome, Stored, Waiter, Who, other_owner};
use lock_tests::server::Redis;
use lock_tests::wait::until;
use redis::{Cmd, Value};

use crate::{connect, redlock};

const LOCK: &str = "lock:a";
const HOUR_MS: u64 = 3_600_000;
/// Far ahead of the clock, so that only the counter can lead to a higher token.
const LAST_TOKEN: u64 = 1 << 52;

/// The codes of `header.lua`.
const GRANTED: u8 = 1;
const TAKEN: u8 = 2;
const RESERVED: u8 = 3;
const JOINED: u8 = 4;

/// The script call of one acquire.
struct RecordedAcquire {
    command: Cmd,
    owner: String,
    process: String,
    queue: Vec<u8>,
    counter: Vec<u8>,
}

async fn record(redis: &Redis, client: &LockClient, mode: Mode, wait: Duration) -> RecordedAcquire {
    redis.command::<()>(&["FLUSHALL"]);
    redis.command::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    redis.command::<()>(&["SLOWLOG", "RESET"]);
    let guard = mode.ask(client.lock("a")).wait(wait).await.unwrap();
    let log: Vec<Vec<Value>> = redis.command(&["SLOWLOG", "GET", "128"]);
    let value: String = redis.command(&["GET", LOCK]);
    guard.release().await.unwrap();

    // The log has the latest command first. A call is EVALSHA, its hash, 3, three keys, and so on.
    let words =
        |entry: &Vec<Value>| redis::from_redis_value_ref::<Vec<Vec<u8>>>(&entry[3]).unwrap();
    let call = log
        .iter()
        .map(words)
        .rfind(|words| words[0] == b"EVALSHA" && words[3] == LOCK.as_bytes())
        .unwrap();
    RecordedAcquire {
        command: Cmd::new().arg(&call).take(),
        owner: value.split(':').nth(2).unwrap().to_owned(),
        process: value.split(':').nth(4).unwrap().to_owned(),
        queue: call[4].clone(),
        counter: call[5].clone(),
    }
}

/// One holder's part of a lock.
struct Entry {
    state: char,
    owner: String,
    mode: Mode,
    is_live: bool,
}

fn write_string(redis: &Redis, entry: &Entry, process: &str, is_awaited: bool) {
    let state = match entry.state {
        'h' if is_awaited => 'w',
        state => state,
    };
    let value = format!("dl1:{state}:{}:{LAST_TOKEN}:{process}", entry.owner);
    let lease = if entry.is_live { HOUR_MS } else { 1 };
    redis.command::<()>(&["SET", LOCK, &value, "PX", &lease.to_string()]);
    until("the lease to end", || {
        entry.is_live || !redis.command::<bool>(&["EXISTS", LOCK])
    });
}

fn write_set(redis: &Redis, entries: &[Entry], process: &str) {
    let add = |score: &str, member: &str| redis.command::<()>(&["ZADD", LOCK, score, member]);
    let (seconds, _): (u64, u64) = redis.command(&["TIME"]);
    let mut weights = BTreeMap::<_, u32>::new();
    for entry in entries {
        let member = format!("{}:{}:{process}", entry.state, entry.owner);
        let ends = if entry.is_live {
            seconds * 1000 + HOUR_MS
        } else {
            1
        };
        add(&ends.to_string(), &member);
        add(&format!("-{LAST_TOKEN}"), &format!("token {member}"));
        *weights.entry(entry.mode.limit().unwrap_or(0)).or_default() += entry.mode.weight();
    }
    let weights = weights.iter().map(|(limit, sum)| format!(" {limit}={sum}"));
    add("0", &format!("dl2{}", weights.collect::<String>()));
}

/// Writes the case's state in the stored format of the manual.
fn arrange(redis: &Redis, acquire: &RecordedAcquire, case: &Case) {
    let run = |command: &mut Cmd| command.exec(&mut redis.connection()).unwrap();
    redis.command::<()>(&["FLUSHALL"]);
    run(redis::cmd("SET").arg((&acquire.counter, LAST_TOKEN)));

    let mut entries = Vec::new();
    for (number, stored) in case.stored.iter().enumerate() {
        let (state, who, asks, is_live) = match *stored {
            Stored::Held(who, asks) => ('h', who, asks, true),
            Stored::Expired(who, asks) => ('h', who, asks, false),
            Stored::Kept(who, asks) => ('m', who, asks, true),
            Stored::Foreign => {
                redis.command::<()>(&["SET", LOCK, "dl3:new"]);
                continue;
            }
        };
        let owner = match who {
            Who::Asker => acquire.owner.clone(),
            Who::Other => other_owner(100 + number, asks),
        };
        entries.push(Entry {
            state,
            owner,
            mode: asks.into(),
            is_live,
        });
    }
    match &entries[..] {
        [] => {}
        [only] => write_string(redis, only, &acquire.process, !case.queue.is_empty()),
        several => write_set(redis, several, &acquire.process),
    }

    // Redlock's recorded call brings no ticket, so the node gives the asker its time as one. The
    // places behind the asker must come after that too.
    let asker = case
        .queue
        .iter()
        .position(|waiter| *waiter == Waiter::Asker);
    for (position, waiter) in case.queue.iter().enumerate() {
        let is_behind = asker.is_some_and(|asker| position > asker);
        let ticket = 1 + position + if is_behind { 1 << 52 } else { 0 };
        let (owner, alive_until): (_, i64) = match waiter {
            Waiter::Asker => (acquire.owner.clone(), 1 << 50),
            Waiter::Live(asks) => (other_owner(ticket, *asks), 1 << 50),
            Waiter::Dead(asks) => (other_owner(ticket, *asks), 1),
        };
        let members = (ticket, &owner, -alive_until, &owner[..32]);
        run(redis::cmd("ZADD").arg(&acquire.queue).arg(members));
    }
}

fn ask(redis: &Redis, acquire: &RecordedAcquire) -> Outcome {
    let reply: Vec<Value> = acquire.command.query(&mut redis.connection()).unwrap();
    let entry = reply.get(2).map(|entry| {
        let (_, code, number, _): (u8, u8, i64, Vec<u8>) =
            redis::from_redis_value_ref(entry).unwrap();
        (code, number.cast_unsigned())
    });
    let new_token = match entry {
        None => redis::from_redis_value_ref(&reply[0]).unwrap(),
        Some((RESERVED, offer)) => offer,
        Some((GRANTED, LAST_TOKEN)) => return Outcome::SameGrant,
        Some((TAKEN | JOINED, _)) => return Outcome::Refused,
        Some(other) => panic!("the outcome {other:?}"),
    };
    assert!(new_token > LAST_TOKEN);
    let RecordedAcquire { owner, process, .. } = acquire;
    if redis.command::<String>(&["TYPE", LOCK]) == "string" {
        let value: String = redis.command(&["GET", LOCK]);
        assert!(value.contains(&format!(":{owner}:{new_token}:")), "{value}");
    } else {
        let members = [format!("h:{owner}:{process}"), format!("r:{owner}:")];
        let token = |member: &String| -> Option<f64> {
            redis.command(&["ZSCORE", LOCK, &format!("token {member}")])
        };
        assert_eq!(members.iter().find_map(token), Some(-(new_token as f64)));
    }
    Outcome::NewGrant
}

/// Checks the cases for a caller that will not wait, and for one that will.
async fn assert_each(cases: &[&Case], redis: &Redis, client: &LockClient) {
    for wait in [Duration::ZERO, Duration::from_secs(60)] {
        for case in cases {
            let acquire = record(redis, client, case.asks.into(), wait).await;
            arrange(redis, &acquire, case);
            assert_eq!(
                ask(redis, &acquire),
                case.outcome,
                "{case:?}, waiting {wait:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_exchange_script_decides_each_case() {
    let redis = Redis::start(&[]);
    let cases: Vec<_> = CASES.iter().collect();
    assert_each(&cases, &redis, &connect(redis.url()).await).await;
}

#[tokio::test]
async fn redlocks_vote_script_decides_each_case() {
    let nodes = Redis::start_many(3, &[]);
    // With one node down, each step of the recorded acquire needs the node that records it.
    nodes[2].kill();
    let has_no_limit = |case: &&Case| !matches!(case.asks, Asks::Limited(..));
    let cases: Vec<_> = CASES.iter().filter(has_no_limit).collect();
    assert_each(&cases, &nodes[0], &connect(redlock::url(&nodes)).await).await;
}
