//! Shared holders, and the writers that they keep out.

use std::cell::Cell;

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::Mode::Shared;
use lock_tests::wait::eventually;
use lock_tests::witness::{Witness, assert_rising};
use tokio::time::sleep;

use crate::stage::{
    LEASE, MOMENT, Stage, assert_free, assert_freed_soon, assert_held, assert_kept_out, entered,
    failure, soon, spawn_as, spawn_waiter,
};

pub async fn readers_hold_together_and_keep_a_writer_out_or_are_refused(stage: Stage) {
    let [a, b, writer] = stage.clients().await;
    if !stage.facts.shared {
        let refused = a.lock("k").shared(true).await.unwrap_err();
        let kept = a.lock("k").await.unwrap().downgrade().await.unwrap_err();
        for error in [refused, kept] {
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains("shared"), "{error}");
        }
        return assert_freed_soon(&b, "k").await;
    }
    let before = writer.lock("k").await.unwrap();
    let first_token = before.fencing_token();
    assert_kept_out(Shared, &a, "k").await;
    before.release().await.unwrap();

    let (mut readers, mut highest) = (Vec::new(), 0);
    for client in [&a, &b, &a] {
        readers.push(client.try_lock("k").shared(true).await.unwrap());
    }
    for reader in readers {
        assert_held(&writer, "k").await;
        assert_held(&a, "k").await;
        assert_rising(&[first_token, reader.fencing_token()]);
        highest = highest.max(reader.fencing_token());
        reader.release().await.unwrap();
    }
    let after = writer.try_lock("k").await.unwrap();
    assert_rising(&[highest, after.fencing_token()]);
    after.release().await.unwrap();
    stage.assert_nothing_left().await;
}

pub async fn overlapping_readers_do_not_starve_a_writer_nor_writers_a_reader(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [a, b, modest] = stage.clients().await;
    // Each reader stays until another has entered, if one can, so the key is never free by itself.
    let (witness, entries) = (Witness::default(), Cell::new(0));
    let read = async |client: &LockClient| loop {
        let relay = async {
            let own = entries.replace(entries.get() + 1) + 1;
            let relieved = eventually("the next reader", async || entries.get() > own);
            drop(tokio::time::timeout(MOMENT, relieved).await);
        };
        let call = client.lock("reads").shared(true);
        call.run(witness.stay_as(Shared, "reads", relay))
            .await
            .unwrap();
    };
    let written = Witness::default();
    let write = async |client: &LockClient| loop {
        client
            .lock("writes")
            .run(written.visit("writes"))
            .await
            .unwrap();
    };
    let gets_turns = async {
        for _ in 0..2 {
            let goal = entries.get() + 6;
            eventually("a stream of readers", async || entries.get() > goal).await;
            soon(modest.lock("reads").run(witness.visit("reads")))
                .await
                .unwrap();
            let reads = modest.lock("writes").shared(true);
            soon(reads.run(written.visit_as(Shared, "writes")))
                .await
                .unwrap();
        }
    };
    tokio::select! {
        _ = join_all([read(&a), read(&b), read(&a)]) => {}
        _ = join_all([write(&a), write(&a), write(&modest)]) => {}
        () = gets_turns => {}
    }
    assert!(witness.most_inside() > 1);
    witness.assert_tokens_fence();
    written.assert_tokens_fence();
}

pub async fn the_readers_next_in_the_queue_enter_together_and_no_later_one(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [holder, a, b] = stage.clients().await;
    let guard = holder.lock("k").await.unwrap();
    let early = [&a, &b, &a, &holder].map(|client| spawn_as(Shared, client, "k"));
    stage.await_waiters(&holder, "k", 4).await;
    let writes = spawn_waiter(&b, "k");
    stage.await_waiters(&holder, "k", 5).await;
    let late = spawn_as(Shared, &a, "k");
    stage.await_waiters(&holder, "k", 6).await;

    guard.release().await.unwrap();
    let readers = join_all(early.map(entered)).await;
    assert_kept_out(Shared, &holder, "k").await;
    sleep(MOMENT).await;
    assert!(!writes.is_finished() && !late.is_finished());
    drop(readers);
    let writer = entered(writes).await;
    sleep(MOMENT).await;
    assert!(!late.is_finished());
    drop(writer);
    drop(entered(late).await);
    stage.assert_nothing_left().await;
}

pub async fn a_reader_enters_once_the_writer_ahead_of_it_gives_up(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [holder, writer, reader] = stage.clients().await;
    let _guard = holder.lock("k").shared(true).await.unwrap();
    let quits = spawn_waiter(&writer, "k");
    stage.await_waiters(&holder, "k", 1).await;
    let reads = spawn_as(Shared, &reader, "k");
    stage.await_waiters(&holder, "k", 2).await;
    assert!(!reads.is_finished());
    quits.abort();
    entered(reads).await.release().await.unwrap();
}

pub async fn a_downgrade_lets_the_next_readers_in_and_keeps_a_queued_writer_out(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [holder, reader, writer] = stage.clients().await;
    let guard = holder.lock("k").ttl(LEASE).await.unwrap();
    let token = guard.fencing_token();
    let reads = [&reader, &holder].map(|client| spawn_as(Shared, client, "k"));
    stage.await_waiters(&holder, "k", 2).await;
    let writes = spawn_waiter(&writer, "k");
    stage.await_waiters(&holder, "k", 3).await;

    let guard = guard.downgrade().await.unwrap();
    assert_eq!(guard.fencing_token(), token);
    for reader in join_all(reads.map(entered)).await {
        assert_rising(&[token, reader.fencing_token()]);
        reader.release().await.unwrap();
    }
    // By now it is alone again, and has had to renew as a reader.
    sleep(LEASE + MOMENT).await;
    assert!(!writes.is_finished());
    guard.downgrade().await.unwrap().release().await.unwrap();
    let next = entered(writes).await;
    assert_rising(&[token, next.fencing_token()]);

    // The writer that waits is first in the queue this time, and in the same client.
    let writes = spawn_waiter(&writer, "k");
    sleep(MOMENT).await;
    let next = next.downgrade().await.unwrap();
    sleep(MOMENT).await;
    assert!(!writes.is_finished());
    next.release().await.unwrap();
    drop(entered(writes).await);
    stage.assert_nothing_left().await;
}

pub async fn a_lost_lock_is_not_downgraded(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [holder, operator] = stage.clients().await;
    let guard = holder.lock("k").await.unwrap();
    assert!(operator.force_release("k").await.unwrap());
    let reader = operator.lock("k").shared(true).await.unwrap();
    assert_eq!(failure(guard.downgrade().await), Some(ErrorKind::Lost));
    reader.release().await.unwrap();
    assert_freed_soon(&operator, "k").await;
}

pub async fn while_a_writer_waits_a_nested_read_enters_and_a_nested_write_fails(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, writer] = stage.clients().await;
    let guard = client.lock("k").shared(true).await.unwrap();
    let writes = spawn_waiter(&writer, "k");
    stage.await_waiters(&client, "k", 1).await;
    let body = async {
        let nested = client.try_lock("k").shared(true).await.unwrap();
        assert_eq!(nested.fencing_token(), guard.fencing_token());
        let upgrade = soon(client.lock("k").wait_forever()).await;
        assert_eq!(failure(upgrade), Some(ErrorKind::Deadlock));
    };
    guard.scope(body).await;
    assert!(!writes.is_finished());
    guard.release().await.unwrap();
    drop(entered(writes).await);
}

pub async fn many_readers_outlast_their_ttl_and_leave_nothing(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [a, b, writer] = stage.clients().await;
    let read = |client: &LockClient| client.lock("k").shared(true).ttl(2 * LEASE).into_future();
    let readers = try_join_all([&a, &b].into_iter().cycle().take(40).map(read));
    let readers = readers.await.unwrap();
    sleep(2 * LEASE + MOMENT).await;
    assert_held(&writer, "k").await;
    let info = writer.inspect("k").await.unwrap().unwrap();
    assert_eq!(info.holders().len(), 40);
    let releases = readers.into_iter().map(|reader| reader.release());
    try_join_all(releases).await.unwrap();
    assert_free(&writer, "k").await;
    stage.assert_nothing_left().await;
}

pub async fn a_writer_behind_a_holder_of_its_own_client_keeps_a_later_reader_out(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, other] = stage.clients().await;
    let holder = client.lock("k").await.unwrap();
    let writes = spawn_waiter(&client, "k");
    stage.await_waiters(&other, "k", 1).await;
    let reads = spawn_as(Shared, &other, "k");
    stage.await_waiters(&other, "k", 2).await;
    holder.release().await.unwrap();
    let writer = entered(writes).await;
    assert!(!reads.is_finished(), "the reader overtook the writer");
    writer.release().await.unwrap();
    drop(entered(reads).await);
}
