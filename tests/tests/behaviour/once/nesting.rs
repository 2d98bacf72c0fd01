//! Which calls on a holder's thread are part of the holder's own work.

use futures_util::StreamExt;
use futures_util::future::Either;
use futures_util::stream::FuturesUnordered;
use lock_runtime::{ErrorKind, LockClient, LockError, current, distributed_lock, held};
use pollster::block_on;
use rayon::prelude::*;
use tokio::runtime::Handle;
use tokio::task::{LocalSet, block_in_place, spawn_blocking, yield_now};

use crate::stage::{assert_free, failure, runtime};

fn client() -> LockClient {
    block_on(LockClient::connect("memory://")).unwrap()
}

fn token() -> u64 {
    current().unwrap().fencing_token()
}

/// Tries the key `k` once, and gives the token that the body had.
async fn attempt(client: LockClient) -> Result<u64, LockError> {
    client.try_lock("k").run(async { token() }).await
}

/// Runs `body` under the key `k` on a pool of one thread, which must therefore steal every job.
fn hold_on_rayon(body: impl AsyncFnOnce(&LockClient) + Send) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1);
    let client = client();
    let hold = || block_on(client.lock("k").run(body(&client)));
    pool.build().unwrap().install(hold).unwrap();
}

#[tokio::test]
async fn a_local_task_that_the_body_drives_waits_like_any_other_caller() {
    let (client, tasks) = (client(), LocalSet::new());
    let stranger = tasks.spawn_local(attempt(client.clone()));
    let onlooker = tasks.spawn_local(async { (current().is_some(), held("k").is_some()) });
    let body = tasks.run_until(async {
        assert_eq!(failure(stranger.await.unwrap()), Some(ErrorKind::Busy));
        assert_eq!(onlooker.await.unwrap(), (false, false));
        assert_eq!(attempt(client.clone()).await.unwrap(), token());
        let scoped = tasks.spawn_local(current().unwrap().scope(attempt(client.clone())));
        assert_eq!(scoped.await.unwrap().unwrap(), token());
    });
    client.lock("k").run(body).await.unwrap();
}

#[test]
fn a_task_of_a_runtime_that_the_body_blocks_on_waits_like_any_other_caller() {
    let (client, runtime) = (client(), runtime());
    let stranger = runtime.spawn(attempt(client.clone()));
    let body = async {
        let outcome = runtime.block_on(stranger).unwrap();
        assert_eq!(failure(outcome), Some(ErrorKind::Busy));
        assert_eq!(runtime.block_on(attempt(client.clone())).unwrap(), token());
    };
    block_on(client.lock("k").run(body)).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_call_that_the_body_blocks_on_re_enters() {
    let client = client();
    let call = client.lock("k").run(async move {
        assert_eq!(block_on(attempt(client.clone())).unwrap(), token());
        let in_place = block_in_place(|| Handle::current().block_on(attempt(client)));
        assert_eq!(in_place.unwrap(), token());
    });
    tokio::spawn(call).await.unwrap().unwrap();
}

#[test]
fn a_job_that_rayon_steals_is_refused_and_told_the_fix() {
    hold_on_rayon(async |client| {
        let (outcome, stolen) = std::sync::mpsc::channel();
        let theirs = client.clone();
        rayon::spawn(move || {
            let direct = block_on(attempt(theirs.clone()));
            let in_its_own_lock = theirs.lock("other").run(attempt(theirs.clone()));
            let in_a_list = theirs.lock_all(["a", "k"]).run(async { 0 });
            let others = [block_on(in_its_own_lock).unwrap(), block_on(in_a_list)];
            outcome.send((direct, others)).unwrap();
        });
        rayon::yield_now();
        let (direct, others) = stolen.try_recv().unwrap();
        let error = direct.unwrap_err();
        assert_eq!(
            (error.kind(), error.key()),
            (ErrorKind::Deadlock, Some("k"))
        );
        assert!(error.to_string().contains("handle.enter"), "{error}");
        assert_eq!(others.map(failure), [Some(ErrorKind::Deadlock); 2]);
    });
}

#[test]
fn calls_that_are_awaited_on_a_rayon_thread_re_enter() {
    hold_on_rayon(async |client| {
        let call = || {
            client.lock("k").run(async {
                yield_now().await;
                attempt(client.clone()).await.unwrap()
            })
        };
        let mut tokens = vec![call().await];
        tokens.extend(<[_; 2]>::from(tokio::join!(call(), call())));
        tokens.push(tokio::select! { token = call() => token });
        tokens.push(client.lock("other").run(call()).await.unwrap());
        let many: FuturesUnordered<_> = (0..500).map(|_| call()).collect();
        tokens.extend(many.collect::<Vec<_>>().await);

        let tokens: Vec<_> = tokens.into_iter().map(Result::unwrap).collect();
        assert_eq!(tokens, [token(); 505]);
    });
}

#[test]
fn a_handle_lets_blocking_code_on_a_rayon_thread_re_enter() {
    hold_on_rayon(async |client| {
        let handle = current().unwrap();
        let entered = |_| handle.enter(|| block_on(attempt(client.clone())).unwrap());
        let tokens: Vec<_> = (0..3).into_par_iter().map(entered).collect();
        assert_eq!(tokens, [token(); 3]);
        let scoped = block_on(handle.scope(attempt(client.clone())));
        assert_eq!(scoped.unwrap(), token());
    });
}

#[tokio::test]
async fn a_handle_lets_blocking_code_on_another_thread_re_enter_with_the_scoped_client() {
    #[distributed_lock(key = "k", wait = "0s")]
    async fn inner() -> Result<u64, LockError> {
        Ok(token())
    }

    let client = client();
    let call = client.lock("k").run(async {
        let handle = current().unwrap();
        let entered = spawn_blocking(move || handle.enter(|| block_on(inner())));
        assert_eq!(entered.await.unwrap().unwrap(), token());
    });
    client.scope(call).await.unwrap();
}

#[tokio::test]
async fn a_call_that_must_not_re_enter_is_a_deadlock() {
    #[distributed_lock(key = "k", wait = "forever", reentrant = false, client = client)]
    async fn inner(client: &LockClient) -> Result<(), LockError> {
        Ok(())
    }

    let client = client();
    let outer = client.lock("k").run(async {
        let error = inner(&client).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.key()),
            (ErrorKind::Deadlock, Some("k"))
        );
        assert!(error.to_string().contains("reentrant"), "{error}");
        let list = client.lock_all(["a", "k"]).reentrant(false).await;
        assert_eq!(failure(list), Some(ErrorKind::Deadlock));
        assert_free(&client, "a").await;
        drop(client.lock("other").reentrant(false).await.unwrap());
        current().unwrap()
    });
    let ended = outer.await.unwrap();
    inner(&client).await.unwrap();
    ended.scope(inner(&client)).await.unwrap();
}

#[test]
fn a_call_on_a_rayon_thread_re_enters_beside_a_sibling_that_keeps_waking_itself() {
    hold_on_rayon(async |client| {
        let yields = async {
            for _ in 0..1000 {
                yield_now().await;
            }
            Ok(token())
        };
        let call = client.lock("k").run(async { token() });
        let both: FuturesUnordered<_> = [Either::Left(yields), Either::Right(call)]
            .into_iter()
            .collect();
        assert_eq!(
            both.map(Result::unwrap).collect::<Vec<_>>().await,
            [token(); 2]
        );
    });
}

#[tokio::test]
async fn a_chain_of_50_000_nested_guards_ends_without_overflowing_the_stack() {
    let client = client();
    let chain = async || {
        let mut guard = client.lock_all(["a", "k"]).await.unwrap();
        for _ in 0..50_000 {
            let nested = client.lock_all(["a", "k"]).into_future();
            guard = guard.scope(nested).await.unwrap();
        }
        guard
    };
    drop(chain().await);
    chain().await.release().await.unwrap();
    assert_free(&client, "k").await;
}
