//! What must hold between two versions. In a scenario that takes `a` and `b`, a process of version
//! `a` holds the lock first.

use std::time::{Duration, Instant};

use lock_tests::Folder;
use lock_tests::wait::eventually;
use lock_tests::witness::assert_rising;

use crate::fleet::Fleet;
use crate::journal::Journal;
use crate::protocol::Version::{Current, Released};
use crate::protocol::{Command, Mode, Reply, Version};

/// A ttl that a scenario can outlast, and that a busy machine can still renew in time.
pub const LEASE: Duration = Duration::from_secs(3);
/// How often each version must hand the lock to the other under contention.
const HANDOVERS: usize = 20;

/// Today's processes ask in this `mode`, and the release's for the plain lock.
pub async fn contenders_take_turns(fleet: &Fleet, mode: Mode) {
    let folder = Folder::create();
    let journal = folder.write("journal", "");
    let peers = [Released, Released, Current, Current].map(|version| fleet.peer(version));
    let mut peers = futures_util::future::join_all(peers).await;
    let key = format!("{mode:?}");
    for (peer, mode) in peers.iter_mut().zip([Mode::Plain, Mode::Plain, mode, mode]) {
        peer.send(Command::Contend {
            key: key.clone(),
            mode,
            journal: journal.clone(),
            stop: folder.path().join("stop"),
        });
    }
    eventually("each version to hand over to the other", async || {
        let journal = Journal::read(&journal);
        journal.handovers(Released, Current) >= HANDOVERS
            && journal.handovers(Current, Released) >= HANDOVERS
    })
    .await;
    folder.write("stop", "");
    for peer in &mut peers {
        assert_eq!(peer.reply().await, Reply::Done);
    }
    Journal::read(&journal).assert_within_the_rule();
}

/// The wait is longer than the holder's lease, so the waiter has to respect its renewals too.
pub async fn a_waiter_enters_after_the_holder(fleet: &Fleet, a: Version, b: Version) {
    let key = &format!("wait:{a:?}");
    let (mut holder, mut waiter) = tokio::join!(fleet.peer(a), fleet.peer(b));
    holder.request_with_ttl(key, Mode::Plain, LEASE);
    let first = holder.granted().await;
    waiter.assert_kept_out(key, Mode::Plain).await;
    waiter.request(key, Mode::Plain);
    waiter.assert_waits_for(LEASE + LEASE / 4).await;
    holder.release().await;
    assert_rising(&[first, waiter.granted().await]);
    holder.assert_kept_out(key, Mode::Plain).await;
    waiter.release().await;
}

/// The queue holds waiters of versions `b`, `a` and `b`, so each version is behind the other once.
pub async fn waiters_enter_in_order(fleet: &Fleet, a: Version, b: Version, mode: Mode) {
    // A store without `fair` promises no order.
    if !fleet.facts.fair {
        return;
    }
    let key = &format!("queue:{mode:?}:{a:?}");
    let mut holder = fleet.peer(a).await;
    let mut tokens = vec![holder.lock(key, mode).await];
    let mut waiters = Vec::new();
    for version in [b, a, b] {
        let mut waiter = fleet.peer(version).await;
        waiter.request(key, mode);
        waiters.push(waiter);
        holder.await_waiters(key, waiters.len()).await;
    }
    holder.release().await;
    // A waiter that jumped the queue would keep the lock, and the one whose turn it is would time out.
    for waiter in &mut waiters {
        tokens.push(waiter.granted().await);
        waiter.release().await;
    }
    assert_rising(&tokens);
}

pub async fn a_killed_holders_lock_passes_on(fleet: &Fleet, a: Version, b: Version) {
    let key = &format!("kill:{a:?}");
    let (mut holder, mut waiter) = tokio::join!(fleet.peer(a), fleet.peer(b));
    holder.request_with_ttl(key, Mode::Plain, LEASE);
    let first = holder.granted().await;
    waiter.assert_kept_out(key, Mode::Plain).await;
    drop(holder);
    assert_rising(&[first, waiter.lock(key, Mode::Plain).await]);
    waiter.release().await;
}

pub async fn min_hold_outlasts_the_release(fleet: &Fleet, a: Version, b: Version) {
    if !fleet.facts.min_hold {
        return;
    }
    let key = &format!("min_hold:{a:?}");
    let (mut holder, mut waiter) = tokio::join!(fleet.peer(a), fleet.peer(b));
    let start = Instant::now();
    let first = holder.lock(key, Mode::MinHold(LEASE)).await;
    holder.release().await;
    assert_rising(&[first, waiter.lock(key, Mode::Plain).await]);
    assert!(
        start.elapsed() >= LEASE,
        "{b:?} entered within the min_hold of {a:?}"
    );
    waiter.release().await;
}

pub async fn an_operator_sees_and_frees_the_lock(fleet: &Fleet, a: Version, b: Version) {
    let key = &format!("operate:{a:?}");
    let (mut holder, mut operator) = tokio::join!(fleet.peer(a), fleet.peer(b));
    holder.request_with_ttl(key, Mode::Plain, LEASE);
    let token = holder.granted().await;

    let facts = fleet.facts;
    let expected = (
        facts.shows_holder.then(|| holder.pid()),
        facts.shows_holder.then_some(token),
        facts.shows_lease,
    );
    let seen = operator.inspect(key).await;
    let seen = seen.map(|lock| (lock.pid, lock.token, lock.shows_lease));
    assert_eq!(seen, Some(expected), "{b:?} describes the lock of {a:?}");
    let listed = operator
        .ask(Command::List {
            prefix: key.clone(),
        })
        .await;
    let is_listed =
        matches!(&listed, Reply::Locks(locks) if locks.iter().any(|lock| lock.key == *key));
    assert!(is_listed, "{b:?} lists the lock of {a:?}: {listed:?}");

    let freed = operator
        .ask(Command::ForceRelease { key: key.clone() })
        .await;
    assert_eq!(freed, Reply::Freed(true), "{b:?} frees the lock of {a:?}");
    assert_rising(&[token, operator.lock(key, Mode::Plain).await]);
    assert_eq!(holder.ask(Command::AwaitLoss).await, Reply::Done);
    operator.release().await;
}
