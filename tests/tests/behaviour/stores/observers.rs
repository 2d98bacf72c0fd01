//! Observers of many keys, and of a key that has readers.

use futures_util::future::{join, join_all, try_join_all};
use lock_runtime::Observer;
use lock_tests::Mode;

use crate::stage::{Stage, soon, spawn_as};

/// The term that each observer gives next.
pub async fn next_terms(observers: &mut [Observer]) -> Vec<Option<u64>> {
    let next = async |observer: &mut Observer| {
        let leader = observer.next().await.unwrap();
        leader.map(|leader| leader.fencing_token())
    };
    soon(join_all(observers.iter_mut().map(next))).await
}

pub async fn each_of_many_observers_follows_its_own_key(stage: Stage) {
    let [client, watcher] = stage.clients().await;
    // There are more observers than one request serves, and two for each key.
    let key = |number: usize| format!("k{}", number % 300);
    let mut observers: Vec<_> = (0..600).map(|n| watcher.observe(key(n))).collect();
    let mut expected = vec![None; observers.len()];
    let mut guards = Vec::new();
    for number in (0..300).step_by(59) {
        let guard = client.lock(key(number)).await.unwrap();
        expected[number] = Some(guard.fencing_token());
        expected[number + 300] = expected[number];
        guards.push(guard);
    }
    assert_eq!(next_terms(&mut observers).await, expected);

    let led = observers.into_iter().zip(expected);
    let mut led: Vec<_> = led
        .filter_map(|(observer, term)| term.map(|_| observer))
        .collect();
    let releases = try_join_all(guards.into_iter().map(|guard| guard.release()));
    let (terms, released) = join(next_terms(&mut led), releases).await;
    released.unwrap();
    assert!(terms.iter().all(Option::is_none), "{terms:?}");
}

pub async fn a_downgrade_is_a_vacancy_until_the_writer_behind_the_readers_leads(stage: Stage) {
    if !stage.facts.shared {
        return;
    }
    let [client, rival, watcher] = stage.clients().await;
    let observer = &mut [watcher.observe("k")];
    let writer = client.lock("k").await.unwrap();
    assert_eq!(next_terms(observer).await, [Some(writer.fencing_token())]);

    let first = writer.downgrade().await.unwrap();
    assert_eq!(next_terms(observer).await, [None]);
    let second = rival.lock("k").shared(true).await.unwrap();
    let next = spawn_as(Mode::Exclusive, &client, "k");
    first.release().await.unwrap();
    assert_eq!(next_terms(&mut [watcher.observe("k")]).await, [None]);

    let (terms, released) = join(next_terms(observer), second.release()).await;
    released.unwrap();
    assert_eq!(terms, [Some(next.await.unwrap().unwrap().fencing_token())]);
}
