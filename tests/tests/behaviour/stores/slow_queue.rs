//! Many fair callers of one client, on a slow network.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::proxy::{Direction, Flow};
use lock_tests::wait::PATIENCE;
use parking_lot::Mutex;

use crate::stage::{Stage, failure};

pub async fn a_later_fair_caller_overtakes_none_of_another_clients_hundred(stage: Stage) {
    const CALLERS: usize = 100;
    const ROUND_TRIP: Duration = Duration::from_millis(200);
    let ([holder, late], (proxy, early)) = (stage.clients().await, stage.proxied(PATIENCE).await);
    if !stage.facts.fair {
        let refused = early.lock("k").fair(true).await;
        return assert_eq!(failure(refused), Some(ErrorKind::Config));
    }
    let order = Arc::new(Mutex::new(Vec::new()));
    let call = |client: &LockClient, number| {
        let (request, order) = (client.lock("k").fair(true).wait_forever(), order.clone());
        tokio::spawn(request.run(async move { order.lock().push(number) }))
    };
    let guard = holder.lock("k").await.unwrap();
    proxy.set(Direction::Replies, Flow::Delay(ROUND_TRIP));
    let mut calls: Vec<_> = (0..CALLERS).map(|number| call(&early, number)).collect();
    tokio::time::sleep(ROUND_TRIP * 28).await;
    calls.push(call(&late, CALLERS));
    proxy.heal();
    stage.await_waiters(&holder, "k", CALLERS + 1).await;

    guard.release().await.unwrap();
    for call in try_join_all(calls).await.unwrap() {
        call.unwrap();
    }
    assert_eq!(*order.lock(), (0..=CALLERS).collect::<Vec<_>>());
}
