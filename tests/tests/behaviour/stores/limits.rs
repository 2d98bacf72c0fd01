//! Limits and weights.

use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::Mode::{self, Limited};
use lock_tests::witness::Witness;
use tokio::time::sleep;

use crate::stage::{
    MOMENT, Stage, assert_free, assert_held, assert_kept_out, entered, failure, spawn_as,
};

pub async fn a_limit_admits_that_many_or_is_refused(stage: Stage) {
    let [a, b] = stage.clients().await;
    let plain = a.lock("k").limit(1).await.unwrap();
    assert_held(&b, "k").await;
    plain.release().await.unwrap();
    if !stage.facts.limit {
        let error = a.lock("k").limit(3).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("limit"), "{error}");
        return assert_free(&b, "k").await;
    }
    let (mode, mut guards) = (Limited(3, 1), Vec::new());
    for client in [&a, &b, &a] {
        guards.push(mode.ask(client.try_lock("k")).await.unwrap());
    }
    for client in [&a, &b, &b] {
        assert_kept_out(mode, client, "k").await;
        let waits = spawn_as(mode, client, "k");
        stage.await_waiters(&a, "k", 1).await;
        guards.remove(0).release().await.unwrap();
        guards.push(entered(waits).await);
    }
    drop(guards);
    stage.assert_nothing_left().await;
}

pub async fn callers_that_differ_in_their_limits_keep_to_the_smallest(stage: Stage) {
    if !stage.facts.limit {
        return;
    }
    let [old, new] = stage.clients().await;
    let strict = old.lock("k").limit(2).await.unwrap();
    let _first = new.try_lock("k").limit(4).await.unwrap();
    assert_kept_out(Limited(4, 1), &new, "k").await;
    assert_kept_out(Mode::Shared, &new, "k").await;
    strict.release().await.unwrap();
    let _second = new.try_lock("k").limit(4).await.unwrap();
    assert_kept_out(Limited(2, 1), &old, "k").await;
    let _heavy = new.try_lock("k").limit(4).weight(2).await.unwrap();
    assert_kept_out(Limited(65_536, 1), &old, "k").await;
}

pub async fn single_attempts_that_start_together_never_exceed_the_limit(stage: Stage) {
    if !stage.facts.limit {
        return;
    }
    let clients: [_; 4] = stage.clients().await;
    let mut admitted = 0;
    for round in 0..8 {
        let key = &round.to_string();
        let attempt = |client: &LockClient| client.try_lock(key).limit(3).into_future();
        let outcomes = join_all(clients.iter().cycle().take(12).map(attempt)).await;
        let (guards, refusals): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
        assert!(guards.len() <= 3, "{} holders", guards.len());
        admitted += guards.len();
        for refusal in refusals {
            assert_eq!(failure(refusal), Some(ErrorKind::Busy));
        }
    }
    assert_eq!(admitted, 8 * 3);
    stage.assert_nothing_left().await;
}

pub async fn a_heavy_waiter_enters_once_enough_is_free_and_light_ones_wait_behind_it(stage: Stage) {
    if !stage.facts.limit {
        return;
    }
    let [holder, heavy, light] = stage.clients().await;
    let mut guards = Vec::new();
    for _ in 0..3 {
        guards.push(holder.lock("k").limit(4).await.unwrap());
    }
    let needs_three = spawn_as(Limited(4, 3), &heavy, "k");
    stage.await_waiters(&holder, "k", 1).await;
    let needs_one = [&light, &heavy].map(|client| spawn_as(Limited(4, 1), client, "k"));
    stage.await_waiters(&holder, "k", 3).await;

    guards.pop().unwrap().release().await.unwrap();
    sleep(MOMENT).await;
    assert_kept_out(Limited(4, 1), &light, "k").await;
    assert!(!needs_three.is_finished());
    guards.pop().unwrap().release().await.unwrap();
    let guard = entered(needs_three).await;
    sleep(MOMENT).await;
    assert!(!needs_one.iter().any(|waiter| waiter.is_finished()));
    guard.release().await.unwrap();
    join_all(needs_one.map(entered)).await;
}

pub async fn all_modes_and_weights_contend_within_the_rule(stage: Stage) {
    let clients: [_; 3] = stage.clients().await;
    let mut modes = vec![Mode::Exclusive];
    modes.extend(stage.facts.modes_for_several());
    if stage.facts.limit {
        modes.extend([Limited(5, 2), Limited(5, 1), Limited(2, 2)]);
    }
    let witness = Witness::default();
    let task = async |(number, client): (usize, &LockClient)| {
        let mut random = fastrand::Rng::with_seed(number as u64);
        for _ in 0..8 {
            let mode = *random.choice(&modes).unwrap();
            let call = mode.ask(client.lock("k")).run(witness.visit_as(mode, "k"));
            call.await.unwrap();
        }
    };
    join_all(clients.iter().cycle().take(9).enumerate().map(task)).await;
    witness.assert_tokens_fence();
    stage.assert_nothing_left().await;
}

pub async fn a_nested_call_takes_no_second_permit_and_may_not_ask_for_more(stage: Stage) {
    if !stage.facts.limit {
        return;
    }
    let [client, rival] = stage.clients().await;
    let body = async {
        let nested = client.try_lock("k").limit(2).await.unwrap();
        let _other = rival.try_lock("k").limit(2).await.unwrap();
        drop(nested);
        for more in [Limited(2, 2), Mode::Exclusive] {
            let outcome = failure(more.ask(client.lock("k")).await);
            assert_eq!(outcome, Some(ErrorKind::Deadlock), "{more:?}");
        }
    };
    client.lock("k").limit(2).run(body).await.unwrap();
}
