//! What observers cost the store.

use std::time::Duration;

use futures_util::future::join;
use lock_runtime::LockClient;
use lock_tests::Form;
use lock_tests::proxy::{Direction, Flow};

use super::observers::next_terms;
use super::waiting_cost::Fleet;
use crate::stage::Stage;

/// Has the client follow a key until the test ends.
fn follow(client: &LockClient, key: &str) {
    let mut observer = client.observe(key);
    tokio::spawn(async move { while observer.next().await.is_ok() {} });
}

pub async fn the_observers_of_a_client_share_their_requests(stage: Stage) {
    const KEYS: usize = 100;
    let fleet = Fleet::connect(&stage, 1).await;
    let observe = |number| fleet.clients[0].observe(format!("k{number}"));
    // The first look may load a script, or open a connection.
    next_terms(&mut [observe(0)]).await;
    let in_turn = async {
        for number in 0..KEYS {
            next_terms(&mut [observe(number)]).await;
        }
    };
    let apart = fleet.bytes_during(in_turn).await;

    // All have begun to wait by the time that the first has its answer.
    let round_trip = Flow::Delay(Duration::from_millis(50));
    fleet.proxy.set(Direction::Replies, round_trip);
    let mut of_one_key: Vec<_> = (0..KEYS).map(|_| observe(0)).collect();
    let together = fleet.bytes_during(next_terms(&mut of_one_key)).await;
    assert!(together < apart / 4, "{together} bytes against {apart}");

    // A cluster takes a call for each slot.
    if stage.deployment.form() != Form::Cluster {
        let mut of_each_key: Vec<_> = (0..KEYS).map(observe).collect();
        let together = fleet.bytes_during(next_terms(&mut of_each_key)).await;
        assert!(together < apart * 3 / 4, "{together} bytes against {apart}");
    }
}

pub async fn an_observer_costs_no_more_beside_many_waiters_or_readers(stage: Stage) {
    const OTHERS: usize = 30;
    if !stage.facts.shared {
        return;
    }
    let [client, rival] = stage.clients().await;
    let mut guards = Vec::new();
    for key in ["led:a", "led:b"] {
        guards.push(client.lock(key).await.unwrap());
    }
    for key in ["read:a"].into_iter().chain(["read:b"; OTHERS]) {
        guards.push(client.lock(key).shared(true).await.unwrap());
    }
    for _ in 0..OTHERS {
        tokio::spawn(
            rival
                .lock("led:b")
                .shared(true)
                .wait_forever()
                .into_future(),
        );
    }
    stage.await_waiters(&client, "led:b", OTHERS).await;

    for keys in [["led:a", "led:b"], ["read:a", "read:b"]] {
        let [quiet, crowded] = keys.map(async |key| {
            let fleet = Fleet::connect(&stage, 1).await;
            follow(&fleet.clients[0], key);
            fleet
        });
        let (quiet, crowded) = join(quiet, crowded).await;
        crowded.assert_costs_each_client_like(&quiet).await;
    }
}
