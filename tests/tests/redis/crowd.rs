//! A holder and waiters that live through something that happens to the servers.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{LockClient, LockError, LockGuard};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::witness::{Witness, assert_rising};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::connect;

const WAITERS: usize = 3;

pub struct Crowd {
    witness: Witness,
    observer: LockClient,
    key: Arc<str>,
    /// On a key of their own, since several holders are stored in another form.
    readers: Vec<LockGuard>,
    leave: oneshot::Sender<()>,
    calls: Vec<JoinHandle<Result<(), LockError>>>,
}

impl Crowd {
    /// Returns when one client holds `key` with this ttl, and three others queue for it. Two
    /// readers hold `<key>:readers`.
    pub async fn gather(url: &str, key: &str, ttl: Duration) -> Self {
        let (witness, key) = (Witness::default(), Arc::<str>::from(key));
        let (leave, left) = oneshot::channel();
        let (enter, entered) = oneshot::channel();
        let (seen, held) = (witness.clone(), key.clone());
        let stay = async move {
            enter.send(()).unwrap();
            seen.stay(&held, left).await;
        };
        let mut calls = vec![tokio::spawn(
            connect(url).await.lock(&key).ttl(ttl).run(stay),
        )];
        entered.await.unwrap();

        for client in join_all([url; WAITERS].map(connect)).await {
            let (seen, held) = (witness.clone(), key.clone());
            let request = client.lock(&key).ttl(ttl).wait(2 * PATIENCE);
            calls.push(tokio::spawn(
                request.run(async move { seen.visit(&held).await }),
            ));
        }
        let observer = connect(url).await;
        let read = |_| {
            observer
                .lock(format!("{key}:readers"))
                .shared(true)
                .ttl(ttl)
                .into_future()
        };
        let readers = try_join_all((0..2).map(read)).await.unwrap();
        let waiters = async || observer.inspect(&key).await.unwrap().unwrap().waiters();
        eventually("the waiters to queue", async || {
            waiters().await == Some(WAITERS)
        })
        .await;
        Self {
            witness,
            observer,
            key,
            readers,
            leave,
            calls,
        }
    }

    /// Waits until a client from before the event finds the key still held by the first holder.
    pub async fn assert_still_held(&self) {
        let token = self.witness.tokens().first().copied();
        eventually("the store to answer again", async || {
            let info = self.observer.inspect(&self.key).await;
            info.map(|info| assert_eq!(info.unwrap().fencing_token(), token))
                .is_ok()
        })
        .await;
        assert!(self.calls.iter().all(|call| !call.is_finished()));
    }

    /// Lets the holder go. It never lost the lock, and each waiter then has its turn alone.
    pub async fn disperse(self) {
        for reader in self.readers {
            reader.check().unwrap();
        }
        self.leave.send(()).expect("the holder still runs");
        for outcome in try_join_all(self.calls).await.unwrap() {
            outcome.unwrap();
        }
        assert_eq!(self.witness.tokens().len(), 1 + WAITERS);
        assert_rising(&self.witness.tokens());
    }
}

/// Takes the lock in turns from several clients, with no overlap and rising tokens.
pub async fn take_turns(url: &str, key: &str, clients: usize, turns: usize) {
    let witness = Witness::default();
    let contend = async |_| {
        let client = connect(url).await;
        for _ in 0..turns {
            client.lock(key).run(witness.visit(key)).await.unwrap();
        }
    };
    join_all((0..clients).map(contend)).await;
    assert_eq!(witness.tokens().len(), clients * turns);
    assert_rising(&witness.tokens());
}

/// Holds keys of many slots past their ttl.
pub async fn hold_many(client: &LockClient) {
    let lock = |id| {
        client
            .lock(format!("order:{id}"))
            .ttl(crate::LEASE)
            .into_future()
    };
    let guards = try_join_all((0..200).map(lock)).await.unwrap();
    tokio::time::sleep(crate::LEASE + Duration::from_millis(500)).await;
    try_join_all(guards.into_iter().map(|guard| guard.release()))
        .await
        .unwrap();
}
