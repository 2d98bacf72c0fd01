//! Bad keys and options get the right kind of error, which names the cause.

use std::time::Duration;

use lock_runtime::{Campaign, ErrorKind, LockClient, LockError, Retry, distributed_lock};

use crate::stage::{assert_free, failure, soon};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MS: Duration = Duration::from_millis(1);

async fn client() -> LockClient {
    LockClient::connect("memory://").await.unwrap()
}

#[track_caller]
pub fn assert_config<T>(result: Result<T, LockError>, cause: &str) {
    let error = result
        .err()
        .unwrap_or_else(|| panic!("a bad {cause} was accepted"));
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert!(
        error.to_string().contains(cause),
        "`{error}` does not name {cause}"
    );
}

#[tokio::test]
async fn a_key_has_1_to_1024_bytes() {
    let client = client().await;
    let invalid = Some(ErrorKind::InvalidKey);
    for key in [
        String::new(),
        "x".repeat(1025),
        "é".repeat(513),
        "x".repeat(1 << 20),
    ] {
        let error = client
            .lock(&key)
            .run(async { panic!("it started") })
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        assert!(
            error.to_string().len() < 1000,
            "the message is of a readable length"
        );
        assert_eq!(failure(client.try_lock(&key).await), invalid);
        assert_eq!(failure(client.lock_all(["fine", &key]).await), invalid);
        assert_eq!(failure(client.inspect(&key).await), invalid);
        assert_eq!(failure(client.force_release(&key).await), invalid);
    }
    assert_free(&client, "fine").await;
}

#[tokio::test]
async fn no_error_or_request_keeps_a_copy_of_a_huge_key() {
    #[distributed_lock(key = "<key>", client = client)]
    async fn locked(client: &LockClient, key: &str) -> Result<(), LockError> {
        Ok(())
    }

    let (client, huge) = (client().await, "é".repeat(1 << 20));
    let (campaign, mut observer) = (client.leader(&huge), client.observe(&huge));
    let (request, mut pages) = (client.lock(&huge), client.list(&huge));
    let kept = format!("{campaign:?} {observer:?} {request:?} {pages:?}").len();
    assert!(kept < 10_000, "they show {kept} bytes");
    let errors = [
        request.await.err(),
        client.lock_all(["fine", &huge]).await.err(),
        locked(&client, &huge).await.err(),
        campaign.run(async |_| ()).await.err(),
        observer.next().await.err(),
        client.inspect(&huge).await.err(),
        client.force_release(&huge).await.err(),
        pages.next_page().await.err(),
    ];
    for error in errors.map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::InvalidKey);
        let start = error.key().unwrap();
        assert!(start.len() <= 1024 && huge.starts_with(start), "{error}");
        assert!(error.to_string().contains("2097152 bytes"), "{error}");
    }
}

#[tokio::test]
async fn a_list_has_1_to_1024_keys() {
    let client = client().await;
    let list = |count: usize| client.lock_all((0..count).map(|number| number.to_string()));
    assert_eq!(failure(list(0).await), Some(ErrorKind::InvalidKey));
    assert_eq!(failure(list(1025).await), Some(ErrorKind::InvalidKey));
    list(1024).await.unwrap().release().await.unwrap();
}

#[tokio::test]
async fn a_duration_out_of_range_is_config() {
    let client = client().await;
    let lock = || client.lock("k");
    for long in [DAY + MS, Duration::MAX] {
        assert_config(lock().ttl(long).await, "ttl");
        assert_config(lock().wait(long).await, "wait");
        assert_config(lock().max_hold(long).await, "max_hold");
        assert_config(lock().min_hold(long).await, "min_hold");
        assert_config(lock().cancel_delay(long).await, "cancel_delay");
        assert_config(lock().renew_every(long).await, "renew_every");
        assert_config(
            LockClient::builder("memory://")
                .timeout(long)
                .connect()
                .await,
            "timeout",
        );
    }
    let zero = Duration::ZERO;
    assert_config(lock().ttl(zero).await, "ttl");
    assert_config(lock().ttl(99 * MS).await, "ttl");
    assert_config(lock().max_hold(zero).await, "max_hold");
    assert_config(lock().min_hold(zero).await, "min_hold");
    assert_config(lock().renew_every(9 * MS).await, "renew_every");
    assert_config(
        LockClient::builder("memory://")
            .timeout(zero)
            .connect()
            .await,
        "timeout",
    );
    assert_free(&client, "k").await;
}

#[tokio::test]
async fn a_token_offset_that_no_token_could_have_is_config() {
    for offset in ["-1", "1e6", "", "9007199254740992", "18446744073709551616"] {
        let url = format!("memory://?token_offset={offset}");
        assert_config(LockClient::connect(url).await, "token_offset");
    }
}

#[tokio::test]
async fn the_longest_durations_are_accepted() {
    let client = LockClient::builder("memory://")
        .timeout(DAY)
        .connect()
        .await
        .unwrap();
    let request = client.lock("k").ttl(DAY).wait(DAY).renew_every(DAY / 2);
    request
        .max_hold(DAY)
        .min_hold(DAY)
        .run(async {})
        .await
        .unwrap();
    soon(client.shutdown(Duration::MAX)).await;
}

#[tokio::test]
async fn options_that_contradict_each_other_are_config() {
    let client = client().await;
    let lock = || client.lock("k").ttl(1000 * MS);
    assert_config(lock().min_hold(2 * MS).max_hold(MS).await, "min_hold");
    assert_config(lock().renew_every(501 * MS).await, "renew_every");
    assert_config(
        lock().renew_every(100 * MS).watchdog(false).await,
        "watchdog",
    );
    assert_config(lock().max_hold(1001 * MS).watchdog(false).await, "max_hold");
}

#[tokio::test]
async fn an_absurd_retry_neither_panics_nor_hangs() {
    let client = client().await;
    let _guard = client.lock("k").await.unwrap();
    let (zero, most) = (Duration::ZERO, Duration::MAX);
    for retry in [
        Retry::fixed(zero),
        Retry::fixed(most),
        Retry::exponential(most, zero),
        Retry::exponential(most, most),
        Retry::fixed(MS).max_attempts(0),
    ] {
        let outcome = failure(soon(client.lock("k").wait(20 * MS).retry(retry)).await);
        assert!(
            matches!(outcome, Some(ErrorKind::Config | ErrorKind::Busy)),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_message_escapes_the_control_characters_of_a_key() {
    let client = client().await;
    let _guard = client.lock("a\n\u{1b}[2J").await.unwrap();
    let error = client.try_lock("a\n\u{1b}[2J").await.unwrap_err();
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
    assert_eq!(
        std::io::Error::from(error).kind(),
        std::io::ErrorKind::ResourceBusy
    );
}

#[tokio::test]
async fn a_mode_that_makes_no_sense_is_config() {
    let client = client().await;
    let lock = || client.lock("k");
    assert_config(lock().limit(0).await, "`limit` is 0");
    assert_config(lock().limit(65_537).await, "`limit` is 65537");
    assert_config(lock().limit(5).weight(0).await, "`weight` is 0");
    assert_config(lock().weight(6).limit(5).await, "`weight` is 6");
    assert_config(lock().weight(1).await, "needs a `limit`");
    assert_config(lock().limit(5).shared(true).await, "`shared`");
    assert_config(lock().limit(5).await.unwrap().downgrade().await, "limit");
    soon(lock().run(async {})).await.unwrap();
}

#[tokio::test]
async fn a_campaign_ends_at_once_on_what_no_retry_can_mend() {
    let client = client().await;
    let run = async |campaign: Campaign| soon(campaign.run(async |_| ())).await;
    assert_config(
        run(client.leader("k").value("x".repeat(1025))).await,
        "value",
    );
    assert_config(run(client.leader("k").ttl(MS)).await, "ttl");
    assert_eq!(
        failure(run(client.leader("")).await),
        Some(ErrorKind::InvalidKey)
    );
    assert_eq!(
        failure(client.observe("").next().await),
        Some(ErrorKind::InvalidKey)
    );
    let nested = client.lock("k").run(run(client.leader("k"))).await.unwrap();
    assert_eq!(failure(nested), Some(ErrorKind::Deadlock));

    let mut observer = client.observe("k");
    observer.next().await.unwrap();
    let (closed, ()) = tokio::join!(soon(observer.next()), client.shutdown(Duration::ZERO));
    assert_eq!(failure(closed), Some(ErrorKind::Closed));
    assert_eq!(
        failure(run(client.leader("k")).await),
        Some(ErrorKind::Closed)
    );
}
