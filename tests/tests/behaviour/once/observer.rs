//! What an observer makes of a store that has gone back in time, and of a paused clock.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::server::Redis;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use crate::stage::soon;

#[tokio::test]
async fn an_older_term_that_comes_back_is_a_vacancy() {
    let redis = Redis::start(&[]);
    let client = LockClient::connect(redis.url()).await.unwrap();
    let first = client.lock("k").await.unwrap();
    let older: String = redis.command(&["GET", "lock:k"]);
    first.release().await.unwrap();

    let (second, mut observer) = (client.lock("k").await.unwrap(), client.observe("k"));
    let leader = observer.next().await.unwrap().unwrap();
    assert_eq!(leader.fencing_token(), second.fencing_token());
    let () = redis.command(&["SET", "lock:k", &older, "PX", "60000"]);
    assert_eq!(soon(observer.next()).await.unwrap(), None);
    assert!(client.observe("k").next().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn on_a_paused_clock_a_change_comes_within_a_second_and_no_task_is_left() {
    let client = LockClient::connect("memory://").await.unwrap();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let (at_rest, mut observer) = (tasks(), client.observe("k"));
    assert_eq!(observer.next().await.unwrap(), None);

    let (began, pause) = (Instant::now(), Duration::from_millis(60_001));
    let lead = async {
        sleep(pause).await;
        client.lock("k").await.unwrap()
    };
    let (leader, guard) = tokio::join!(observer.next(), lead);
    let term = leader.unwrap().unwrap().fencing_token();
    assert_eq!(term, guard.fencing_token());
    assert!(began.elapsed() <= pause + Duration::from_secs(1));

    let moment = Duration::from_millis(10);
    assert!(timeout(moment, observer.next()).await.is_err());
    sleep(moment).await;
    assert_eq!(tasks(), at_rest);
}
