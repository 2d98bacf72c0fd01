//! `blocking = true` and `run_blocking`.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use lock_runtime::{ErrorKind, LockClient, current, distributed_lock};
use lock_tests::wait::{PATIENCE, until};
use pollster::block_on;
use rayon::prelude::*;

use crate::probe::{Locked, failure, is_held, new_store};

fn token() -> u64 {
    current().expect("not under a lock").fencing_token()
}

#[distributed_lock(key = "k", blocking = true, client = client, wait = "forever")]
fn hold<T>(client: &LockClient, work: impl FnOnce() -> T) -> Locked<T> {
    Ok(work())
}

#[distributed_lock(key = "k", blocking = true, client = client, wait = "0s")]
fn attempt(client: &LockClient) -> Locked<u64> {
    Ok(token())
}

/// A pool of one thread, which must therefore steal every job.
fn on_rayon(test: impl FnOnce(&LockClient) + Send) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
    pool.build()
        .unwrap()
        .install(|| test(&block_on(new_store())));
}

/// The outcome of a call that rayon runs on this thread, in the middle of the caller's work.
fn stolen_attempt(client: &LockClient) -> Locked<u64> {
    let ((outcome, stolen), client) = (mpsc::channel(), client.clone());
    rayon::spawn(move || outcome.send(attempt(&client)).unwrap());
    rayon::yield_now();
    stolen.try_recv().unwrap()
}

#[test]
fn threads_with_no_runtime_take_turns_with_rising_tokens() {
    let (client, tokens) = (block_on(new_store()), std::sync::Mutex::new(Vec::new()));
    let inside = AtomicBool::new(false);
    let work = || {
        assert!(!inside.swap(true, SeqCst), "two bodies overlap");
        thread::yield_now();
        tokens.lock().unwrap().push(token());
        inside.store(false, SeqCst);
    };
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..25).for_each(|_| hold(&client, work).unwrap()));
        }
    });
    let tokens = tokens.into_inner().unwrap();
    assert_eq!(tokens.len(), 100);
    assert!(tokens.is_sorted_by(|a, b| a < b), "{tokens:?}");
}

#[test]
fn the_watchdog_renews_while_the_body_blocks() {
    let (client, ttl) = (block_on(new_store()), Duration::from_secs(2));
    let body = || {
        let start = Instant::now();
        until("the first lease to pass", || start.elapsed() > ttl * 3 / 2);
        (
            current().unwrap().check().is_ok(),
            block_on(is_held(&client, "k")),
        )
    };
    let outcome = client.lock("k").ttl(ttl).run_blocking(body);
    assert_eq!(outcome.unwrap(), (true, true));
}

#[test]
fn a_loss_reaches_the_handle_and_leaves_the_body_its_result() {
    let client = block_on(new_store());
    let outcome = hold(&client, || {
        let handle = current().unwrap();
        block_on(client.force_release("k")).unwrap();
        until("the holder to be told", || handle.check().is_err());
        failure(attempt(&client))
    });
    assert_eq!(outcome.unwrap(), Some(ErrorKind::Lost));
}

#[test]
fn a_panic_releases_the_lock_and_keeps_its_payload() {
    let client = block_on(new_store());
    let call = || hold(&client, || panic::resume_unwind(Box::new("payload")));
    let payload = panic::catch_unwind::<_, Locked>(AssertUnwindSafe(call)).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"payload"));
    assert!(!block_on(is_held(&client, "k")));
}

#[test]
fn the_other_options_and_templates_apply() {
    #[distributed_lock(
        key = "sku:<..skus>",
        blocking = true,
        client = client,
        when = !skus.is_empty(),
        wait = "0s",
        on_busy = Ok(None),
    )]
    fn first<'a>(client: &LockClient, skus: &'a mut [u8]) -> Locked<Option<(bool, &'a mut [u8])>> {
        Ok(Some((current().is_some(), skus)))
    }
    let client = block_on(new_store());
    let _rival = block_on(client.lock("sku:3")).unwrap();
    let is_locked = |skus: &mut [u8]| first(&client, skus).unwrap().map(|found| found.0);
    assert_eq!(is_locked(&mut [1, 2]), Some(true));
    assert_eq!(is_locked(&mut []), Some(false));
    assert_eq!(is_locked(&mut [2, 3]), None);
}

#[tokio::test]
async fn blocking_and_async_calls_re_enter_each_other() {
    let client = new_store().await;
    let nested_async = || block_on(client.try_lock("k").run(async { token() }));
    let outer = client.lock("k").run(async {
        let inner = hold(&client, || [attempt(&client), nested_async()]);
        assert_eq!(inner.unwrap().map(Result::unwrap), [token(); 2]);
    });
    outer.await.unwrap();
}

#[tokio::test]
async fn in_spawn_blocking_a_call_is_a_stranger_unless_it_has_the_handle() {
    let client = new_store().await;
    let outer = client.lock("k").run(async {
        let (handle, client) = (current().unwrap(), client.clone());
        let both = move || (attempt(&client), handle.enter(|| attempt(&client)));
        let (stranger, entered) = tokio::task::spawn_blocking(both).await.unwrap();
        assert_eq!(failure(stranger), Some(ErrorKind::Busy));
        assert_eq!(entered.unwrap(), token());
    });
    outer.await.unwrap();
    let alone = tokio::task::spawn_blocking(move || attempt(&client));
    assert_eq!(failure(alone.await.unwrap()), None);
}

#[test]
fn a_task_that_never_yields_does_not_hang_on_tokios_budget() {
    let (finished, done) = mpsc::channel();
    thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().build();
        runtime.unwrap().block_on(async {
            let client = new_store().await;
            let calls = (0..300).filter(|_| hold(&client, token).is_ok());
            finished.send(calls.count()).unwrap();
        });
    });
    assert_eq!(done.recv_timeout(PATIENCE), Ok(300));
}

#[test]
fn on_rayon_a_nested_call_is_a_deadlock_unless_it_has_the_handle() {
    on_rayon(|client| {
        let body = || {
            let error = attempt(client).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Deadlock);
            assert!(error.to_string().contains("handle.enter"), "{error}");
            assert_eq!(failure(stolen_attempt(client)), Some(ErrorKind::Deadlock));
            let entered = current().unwrap().enter(|| attempt(client));
            assert_eq!(entered.unwrap(), token());
        };
        hold(client, body).unwrap();
    });
}

#[test]
fn a_job_stolen_in_a_locked_body_does_not_inherit_an_outer_handle() {
    on_rayon(|client| {
        let steal_under = |key| client.lock(key).run_blocking(|| stolen_attempt(client));
        let body = || current().unwrap().enter(|| ["k", "other"].map(steal_under));
        let outcomes = hold(client, body)
            .unwrap()
            .map(|outcome| failure(outcome.unwrap()));
        assert_eq!(outcomes, [Some(ErrorKind::Deadlock); 2]);
    });
}

#[test]
fn parallel_items_whose_bodies_use_rayon_never_overlap() {
    let (client, inside) = (block_on(new_store()), AtomicU32::new(0));
    let body = || {
        assert_eq!(inside.fetch_add(1, SeqCst), 0, "two bodies overlap");
        (0..16).into_par_iter().for_each(|_| _ = rayon::yield_now());
        inside.fetch_sub(1, SeqCst);
    };
    // A thread can steal an item while it does part of the holder's work, so the wait has a limit.
    let wait = Duration::from_millis(20);
    let call = |_| failure(client.lock("k").wait(wait).run_blocking(body));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build();
    let items = || (0..100).into_par_iter().with_max_len(1).map(call).collect();
    let failures: Vec<_> = pool.unwrap().install(items);
    assert!(failures.contains(&None), "{failures:?}");
    let mut kinds = failures.iter().flatten();
    let is_refusal = |kind: &_| matches!(kind, ErrorKind::Deadlock | ErrorKind::Busy);
    assert!(kinds.all(is_refusal), "{failures:?}");
}
