//! What an observer makes of a store that has gone back in time.

use lock_runtime::LockClient;
use lock_tests::server::Redis;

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
