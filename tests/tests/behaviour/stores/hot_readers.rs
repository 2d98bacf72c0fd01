//! Many readers of one key in one client, which share their grants.

use std::cell::Cell;

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{ErrorKind, LockClient, LockGuard};
use lock_tests::Mode::Shared;
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::witness::Witness;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::stage::{LEASE, Stage, assert_free, assert_held, failure, soon};

const READERS: usize = 24;

async fn read_together(client: &LockClient) -> Vec<LockGuard> {
    let read = |_| client.lock("k").shared(true).ttl(LEASE).into_future();
    try_join_all((0..READERS).map(read)).await.unwrap()
}

async fn holders_in_store(client: &LockClient) -> usize {
    client.inspect("k").await.unwrap().unwrap().holders().len()
}

/// Reads until the key is hot, and gives readers that all have one grant.
async fn readers_of_one_grant(client: &LockClient) -> Vec<LockGuard> {
    let until_shared = async {
        loop {
            let readers = read_together(client).await;
            if holders_in_store(client).await == 1 {
                return readers;
            }
            let releases = readers.into_iter().map(LockGuard::release);
            try_join_all(releases).await.unwrap();
        }
    };
    soon(until_shared).await
}

pub async fn readers_that_stay_are_shown_one_by_one(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let client = stage.client().await;
    let _readers = read_together(&client).await;
    assert_eq!(holders_in_store(&client).await, READERS);
}

pub async fn a_shared_grant_is_renewed_until_its_last_reader_leaves(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, writer] = stage.clients().await;
    let mut readers = readers_of_one_grant(&client).await;
    let last = readers.swap_remove(READERS / 2);
    let first = readers.remove(0);
    let handle = first.handle("k").unwrap();
    first.release().await.unwrap();
    assert_eq!(failure(handle.check()), Some(ErrorKind::Lost));

    sleep(LEASE + stage.facts.expiry_lag).await;
    for reader in readers {
        reader.check().unwrap();
        reader.release().await.unwrap();
    }
    assert_held(&writer, "k").await;
    last.refresh().await.unwrap();
    last.release().await.unwrap();
    assert_free(&writer, "k").await;
    stage.assert_nothing_left().await;
}

pub async fn every_reader_of_a_shared_grant_is_told_of_its_loss(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, operator] = stage.clients().await;
    let readers = readers_of_one_grant(&client).await;
    assert!(operator.force_release("k").await.unwrap());
    for reader in &readers {
        soon(reader.lost()).await;
        assert_eq!(failure(reader.check()), Some(ErrorKind::Lost));
    }
}

pub async fn a_reader_that_is_cut_off_delays_the_release_of_a_shared_grant(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    const DELAY: Duration = Duration::from_secs(1);
    let [client, writer] = stage.clients().await;
    let (others, hung) = loop {
        drop(readers_of_one_grant(&client).await);
        let call = client.lock("k").shared(true).ttl(LEASE).cancel_delay(DELAY);
        let (entered, has_entered) = tokio::sync::oneshot::channel();
        let mut hung = Box::pin(call.run(async move {
            let handle = lock_runtime::current().unwrap();
            entered.send(handle.fencing_token()).unwrap();
            std::future::pending::<()>().await;
        }));
        let (token, others) = tokio::select! {
            _ = &mut hung => unreachable!(),
            both = async { tokio::join!(has_entered, read_together(&client)) } => both,
        };
        if token == Ok(others[0].fencing_token()) {
            break (others, hung);
        }
    };
    let cut_off = Instant::now();
    drop(hung);
    let releases = others.into_iter().map(LockGuard::release);
    try_join_all(releases).await.unwrap();
    let entered = soon(writer.lock("k").run(async { Instant::now() })).await;
    assert!(entered.unwrap() >= cut_off + DELAY);
}

pub async fn hot_readers_let_the_writers_of_any_client_in(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, rival] = stage.clients().await;
    let (witness, reads) = (Witness::default(), Cell::new(0));

    let read = async |_| loop {
        let body = async {
            reads.set(reads.get() + 1);
            yield_now().await;
        };
        let call = client.lock("k").shared(true).wait(PATIENCE);
        call.run(witness.stay_as(Shared, "k", body)).await.unwrap();
    };
    let writes = async {
        for writer in [&rival, &client, &rival, &client] {
            let goal = reads.get() + 20 * READERS;
            eventually("a stream of readers", async || reads.get() > goal).await;
            let write = writer.lock("k").run(witness.visit("k"));
            soon(write).await.unwrap();
        }
    };
    tokio::select! {
        _ = join_all((0..READERS).map(read)) => {}
        () = writes => {}
    }
    witness.assert_tokens_fence();
}
