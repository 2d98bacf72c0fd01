//! Several holders of a key, in separate processes and behind failing networks.

use std::sync::Mutex;

use futures_util::future::try_join_all;
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::proxy::{Direction, Flow};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::witness::Witness;
use lock_tests::{Folder, Mode};
use serde_json::json;
use tokio::time::sleep;

use super::holders::{count_holders, in_each_mode};
use super::network::{TIMEOUT, intercept};
use super::processes::{KEY, entry, lease};
use crate::stage::{
    LEASE, MOMENT, Stage, assert_free, assert_held, assert_kept_out, entered, failure, soon,
    spawn_as,
};

pub async fn processes_share_a_key_within_the_rule(stage: Stage) {
    for mode in stage.facts.modes_for_several() {
        let folder = Folder::create();
        let journal = folder.write("journal", "");
        let job = [
            "share",
            &folder.entry("journal"),
            &json!(mode).to_string(),
            "3",
            "4",
        ];
        let mut workers = [(); 3].map(|()| stage.worker(&job));
        for worker in &mut workers {
            assert_eq!(worker.line().await.unwrap(), "ready");
        }
        workers.iter_mut().for_each(|worker| worker.tell("go"));
        for worker in &mut workers {
            assert_eq!(worker.rest().await, ["done"]);
        }
        let witness = Witness::default();
        for line in std::fs::read_to_string(journal).unwrap().lines() {
            match serde_json::from_str(line).unwrap() {
                (mode, Some(token)) => witness.enter(mode, token),
                (mode, None) => witness.leave(mode),
            }
        }
        assert_eq!(witness.tokens().len(), 3 * 3 * 4);
        assert!(witness.most_inside() > 1, "{mode:?}");
        witness.assert_tokens_fence();
    }
}

pub async fn a_killed_holders_permit_returns_and_a_slow_one_keeps_its_own(stage: Stage) {
    if !stage.facts.limit {
        return;
    }
    let (client, mode) = (stage.client().await, Mode::Limited(2, 1));
    let job = ["hold", "1", &lease(), "60s", "--limit", "2"];
    let [mut slow, mut doomed] = [(); 2].map(|()| stage.worker(&job));
    tokio::join!(entry(&mut slow), entry(&mut doomed));
    let waits = spawn_as(mode, &client, KEY);
    stage.await_waiters(&client, KEY, 1).await;
    assert!(!waits.is_finished());

    doomed.kill();
    let _guard = entered(waits).await;
    sleep(LEASE / 2).await;
    assert_kept_out(mode, &client, KEY).await;
    slow.tell("go on");
    assert_eq!(slow.rest().await, ["ran on", "done"]);
    drop(mode.ask(client.try_lock(KEY)).await.unwrap());
}

pub async fn an_acquire_whose_reply_is_lost_takes_one_part_and_its_release_no_other(stage: Stage) {
    let (rival, proxies) = (stage.client().await, Mutex::new(Vec::new()));
    in_each_mode(&stage, async |mode, key| {
        let (proxy, client) = stage.proxied(TIMEOUT).await;
        let other = mode.ask(client.lock(key)).await.unwrap();
        proxy.set(Direction::Replies, Flow::Drop);
        let waits = spawn_as(mode, &client, key);
        sleep(MOMENT).await;
        proxy.reset();
        proxy.heal();
        let guard = entered(waits).await;
        assert_eq!(count_holders(&rival, key).await, 2);

        // The release arrives twice: in a retry, and then from the connection that was lost.
        intercept(&proxy, Flow::Hold, || drop(guard)).await;
        // On Redlock the first thing held may be the grant, on its way to a slow node.
        sleep(MOMENT).await;
        let stranded = proxy.strand();
        proxy.heal();
        let released = eventually("the release", async || {
            count_holders(&rival, key).await == 1
        });
        soon(released).await;
        let next = mode.ask(client.lock(key)).await.unwrap();
        stranded.deliver();
        assert_eq!(count_holders(&rival, key).await, 2);
        tokio::try_join!(next.release(), other.release()).unwrap();
        // On Redlock the releases may still be on their way to a minority, through the proxy.
        proxies.lock().unwrap().push(proxy);
    })
    .await;
    stage.assert_nothing_left().await;
}

pub async fn a_waiter_whose_place_has_expired_is_not_admitted_by_it(stage: Stage) {
    let rival = stage.client().await;
    in_each_mode(&stage, async |mode, key| {
        let (proxy, client) = stage.proxied(PATIENCE).await;
        let first = rival.lock(key).await.unwrap();
        let waits = tokio::spawn(mode.ask(client.lock(key)).ttl(LEASE).into_future());
        stage.await_waiters(&rival, key, 1).await;

        // Its turn comes and goes while it hears nothing.
        proxy.set_both(Flow::Hold);
        first.release().await.unwrap();
        let second = soon(rival.lock(key)).await.unwrap();
        proxy.heal();
        sleep(LEASE / 3).await;
        assert!(!waits.is_finished(), "{mode:?} entered beside a writer");
        let token = second.fencing_token();
        second.release().await.unwrap();
        assert!(entered(waits).await.fencing_token() > token);
    })
    .await;
}

pub async fn a_downgrade_that_is_not_answered_still_keeps_writers_out(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let (proxy, client) = stage.proxied(TIMEOUT).await;
    let rival = stage.client().await;
    let guard = client.lock("k").await.unwrap();
    proxy.refuse();
    let guard = guard.downgrade().await.unwrap();
    assert_held(&rival, "k").await;
    proxy.heal();
    let renewed = async || failure(guard.refresh().await) != Some(ErrorKind::Unavailable);
    eventually("a renewal", renewed).await;
    let reader = soon(rival.lock("k").shared(true)).await.unwrap();
    tokio::try_join!(guard.release(), reader.release()).unwrap();
    assert_free(&rival, "k").await;
}

pub async fn renewals_stop_when_the_readers_have_left(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let (proxy, client) = stage.proxied(PATIENCE).await;
    let sent_in_a_second = async || {
        let before = proxy.traffic().request_bytes;
        sleep(LEASE / 3).await;
        proxy.traffic().request_bytes - before
    };
    let read = |client: &LockClient| client.lock("k").shared(true).renew_every(MOMENT / 6);
    let readers = try_join_all([&client; 5].map(|client| read(client).into_future()));
    let readers = readers.await.unwrap();
    let while_held = sent_in_a_second().await;
    drop(readers);
    let is_quiet = async || sent_in_a_second().await < while_held / 4;
    soon(eventually("the renewals to stop", is_quiet)).await;
}
