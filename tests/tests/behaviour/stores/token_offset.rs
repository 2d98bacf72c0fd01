//! `?token_offset=N`.

use futures_util::future::try_join_all;
use lock_runtime::{ErrorKind, LockClient, current};
use lock_tests::wait::PATIENCE;
use lock_tests::witness::assert_rising;

use crate::stage::{Stage, assert_freed_soon, failure};

const OFFSET: u64 = 1 << 52;

async fn client_with(offset: u64, stage: &Stage) -> LockClient {
    let builder = LockClient::builder(format!("{}&token_offset={offset}", stage.url()));
    builder.timeout(PATIENCE).connect().await.unwrap()
}

pub async fn the_offset_is_in_every_token_that_the_client_reports(stage: Stage) {
    let (client, plain) = (client_with(OFFSET, &stage).await, stage.client().await);
    let guard = client.lock("k").await.unwrap();
    let stored = plain.inspect("k").await.unwrap().unwrap().fencing_token();
    let token = stored.unwrap() + OFFSET;
    assert_eq!(guard.fencing_token(), token);

    let inspected = client.inspect("k").await.unwrap().unwrap();
    assert_eq!(inspected.holders()[0].fencing_token(), Some(token));
    let listed = client.list("").next_page().await.unwrap().unwrap();
    assert_eq!(listed[0].fencing_token(), Some(token));
    let leader = client.observe("k").next().await.unwrap().unwrap();
    assert_eq!(leader.fencing_token(), token);
    // A renewal must name the token as the store has it.
    guard.refresh().await.unwrap();
    guard.release().await.unwrap();

    let own_token = || async { current().unwrap().fencing_token() };
    let calls = (0..4).map(|_| client.lock("k").run(own_token()));
    assert_rising(&[vec![token], try_join_all(calls).await.unwrap()].concat());
}

pub async fn a_sum_beyond_53_bits_is_config_and_leaves_the_key_free(stage: Stage) {
    let (client, plain) = (
        client_with((1 << 53) - 2, &stage).await,
        stage.client().await,
    );
    plain.lock("k").run(async {}).await.unwrap();
    let call = client.lock("k").run(async { panic!("it started") });
    let error = call.await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("token_offset"), "{error}");
    assert_freed_soon(&plain, "k").await;

    let _guard = plain.lock("k").await.unwrap();
    let config = Some(ErrorKind::Config);
    assert_eq!(failure(client.inspect("k").await), config);
    assert_eq!(failure(client.list("").next_page().await), config);
}
