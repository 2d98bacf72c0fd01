//! What must hold between two versions when one or both have readers, permits or leaders.

use std::time::Duration;

use lock_tests::witness::assert_rising;

use crate::fleet::Fleet;
use crate::peer::Peer;
use crate::protocol::Version::{Current, Released};
use crate::protocol::{Command, Mode, Reply, Version};
use crate::scenarios::LEASE;

/// Long enough for a waiter to have queued, or to have entered if it wrongly could.
const MOMENT: Duration = Duration::from_millis(700);

/// Processes that each hold the key, and the highest of their tokens.
async fn holders(fleet: &Fleet, key: &str, mode: Mode, count: usize) -> (Vec<Peer>, u64) {
    let (mut peers, mut highest) = (Vec::new(), 0);
    for _ in 0..count {
        let mut peer = fleet.peer(Current).await;
        peer.request_with_ttl(key, mode, LEASE);
        highest = highest.max(peer.granted().await);
        peers.push(peer);
    }
    (peers, highest)
}

/// Has an old process wait for the plain lock, and returns once it has a place in the queue.
async fn old_writer_queues(fleet: &Fleet, key: &str, onlooker: &mut Peer) -> Peer {
    let mut writer = fleet.peer(Released).await;
    writer.assert_kept_out(key, Mode::Plain).await;
    writer.request(key, Mode::Plain);
    if fleet.facts.shows_waiters {
        onlooker.await_waiters(key, 1).await
    } else {
        writer.assert_waits_for(MOMENT).await
    }
    writer
}

/// A newcomer that would fit beside the holders must wait behind the old writer, or it could starve.
pub async fn an_old_writer_waits_for_every_holder_and_for_no_later_one(
    fleet: &Fleet,
    mode: Mode,
    count: usize,
) {
    let key = &format!("wait:{mode:?}:{count}");
    let (holders, highest) = holders(fleet, key, mode, count).await;
    let mut newcomer = fleet.peer(Current).await;
    let mut writer = old_writer_queues(fleet, key, &mut newcomer).await;
    newcomer.assert_kept_out(key, mode).await;
    newcomer.request(key, mode);
    writer.assert_waits_for(LEASE).await;
    for mut holder in holders {
        writer.assert_waits_for(MOMENT).await;
        holder.release().await;
    }
    let written = writer.granted().await;
    newcomer.assert_waits_for(MOMENT).await;
    writer.release().await;
    assert_rising(&[highest, written, newcomer.granted().await]);
    newcomer.release().await;
}

pub async fn killed_holders_do_not_block_an_old_writer_for_good(fleet: &Fleet, mode: Mode) {
    let key = &format!("kill:{mode:?}");
    let (holders, highest) = holders(fleet, key, mode, 2).await;
    let mut writer = fleet.peer(Released).await;
    writer.assert_kept_out(key, Mode::Plain).await;
    assert!(
        writer.inspect(key).await.is_some(),
        "the release sees that {key} is held"
    );
    drop(holders);
    assert_rising(&[highest, writer.lock(key, Mode::Plain).await]);
    writer.release().await;
}

/// The old version hands over to the first waiter alone, and that must let the others in.
pub async fn waiters_enter_together_after_an_old_writer(fleet: &Fleet, mode: Mode) {
    let key = &format!("together:{mode:?}");
    let mut writer = fleet.peer(Released).await;
    let written = writer.lock(key, Mode::Plain).await;
    let mut waiters = <[_; 2]>::from(tokio::join!(fleet.peer(Current), fleet.peer(Current)));
    for waiter in &mut waiters {
        waiter.request(key, mode);
        waiter.assert_waits_for(MOMENT).await;
    }
    writer.release().await;
    for waiter in &mut waiters {
        assert_rising(&[written, waiter.granted().await]);
    }
    for waiter in &mut waiters {
        writer.assert_kept_out(key, Mode::Plain).await;
        waiter.release().await;
    }
}

pub async fn a_downgrade_keeps_a_queued_old_writer_out(fleet: &Fleet) {
    if !fleet.facts.shared {
        return;
    }
    let key = "downgrade";
    let (mut holders, token) = holders(fleet, key, Mode::Plain, 1).await;
    let mut writer = old_writer_queues(fleet, key, &mut holders[0]).await;
    assert_eq!(holders[0].ask(Command::Downgrade).await, Reply::Done);
    writer.assert_waits_for(LEASE + MOMENT).await;
    holders[0].release().await;
    assert_rising(&[token, writer.granted().await]);
    writer.release().await;
}

/// Two holders of the release and one of today's use up a limit of three.
pub async fn holders_of_both_versions_share_a_key(fleet: &Fleet, mode: Mode) {
    let key = &format!("both:{mode:?}");
    let (mut holders, mut highest) = (Vec::new(), 0);
    for version in [Released, Current, Released] {
        let mut holder = fleet.peer(version).await;
        holder.request_with_ttl(key, mode, LEASE);
        highest = highest.max(holder.granted().await);
        holders.push(holder);
    }
    let (mut old, mut writer) = tokio::join!(fleet.peer(Released), fleet.peer(Current));
    if mode != Mode::Shared {
        old.assert_kept_out(key, mode).await;
        writer.assert_kept_out(key, mode).await;
    }
    writer.request(key, Mode::Plain);
    writer.assert_waits_for(LEASE).await;
    for mut holder in holders {
        writer.assert_waits_for(MOMENT).await;
        holder.release().await;
    }
    assert_rising(&[highest, writer.granted().await]);
    old.assert_kept_out(key, mode).await;
    writer.release().await;
}

pub async fn a_leader_and_a_holder_exclude_each_other(
    fleet: &Fleet,
    leader: Version,
    holder: Version,
) {
    let key = &format!("leader:{leader:?}");
    let (mut holder, mut leader) = tokio::join!(fleet.peer(holder), fleet.peer(leader));
    let first = holder.lock(key, Mode::Plain).await;
    leader.send(Command::Lead {
        key: key.to_owned(),
        ttl: LEASE,
    });
    leader.assert_waits_for(MOMENT).await;
    holder.release().await;
    let term = leader.granted().await;
    let seen = holder.inspect(key).await.map(|lock| (lock.pid, lock.token));
    assert_eq!(seen, Some((Some(leader.pid()), Some(term))));

    holder.request(key, Mode::Plain);
    holder.assert_waits_for(LEASE + MOMENT).await;
    drop(leader);
    assert_rising(&[first, term, holder.granted().await]);
    holder.release().await;
}
