//! What the log says when the store dies under a service.

use lock_tests::server::Redis;
use lock_tests::wait::eventually;

use crate::{connect, journal};

#[tokio::test]
async fn an_outage_is_one_warning_and_a_line_when_it_ends() {
    // The other tests have plain Redis, so the store's name tells these lines from theirs.
    let nodes = Redis::start_many(3, &[]);
    let ports = nodes.iter().map(|node| node.port());
    let hosts: Vec<_> = ports.map(|port| format!("127.0.0.1:{port}")).collect();
    let client = connect(format!("redlock://{}", hosts.join(",")))
        .await
        .unwrap();
    let warnings =
        || journal::lines(r#"WARN lock_runtime: lock store unavailable store="redlock""#);
    let ends =
        || journal::lines(r#"INFO lock_runtime: lock store available again store="redlock""#);

    nodes.iter().for_each(|node| node.kill());
    let call = |n| tokio::spawn(client.lock(format!("outage:{n}")).run(async {}));
    let calls: Vec<_> = (0..20).map(call).collect();
    eventually("the warning", async || !warnings().is_empty()).await;
    assert!(warnings()[0].contains("refused"), "{:?}", warnings());
    assert_eq!(ends(), [""; 0]);

    nodes.iter().for_each(|node| node.launch());
    for call in calls {
        call.await.unwrap().unwrap();
    }
    eventually("the end", async || !ends().is_empty()).await;
    assert_eq!((warnings().len(), ends().len()), (1, 1));
}
