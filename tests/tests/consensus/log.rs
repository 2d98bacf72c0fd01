//! What the library logs. Only a global subscriber sees its warnings, so all tests share one.

use std::fs::{File, read_to_string};
use std::sync::LazyLock;

use lock_runtime::LockClient;
use lock_tests::Folder;
use lock_tests::wait::eventually;

use crate::steps::connect;

static FOLDER: LazyLock<Folder> = LazyLock::new(|| {
    let folder = Folder::create();
    let file = File::create(folder.entry("log")).unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(file);
    subscriber.with_max_level(tracing::Level::WARN).init();
    folder
});

/// How many lines have had this text, since the first call.
pub fn count(text: &str) -> usize {
    let log = read_to_string(FOLDER.entry("log")).unwrap();
    log.matches(text).count()
}

/// Connects, and asserts that the one finding of `diagnose` has this text, and is logged word for
/// word. Gives the client.
pub async fn assert_warns_at_connect(url: &str, text: &str) -> LockClient {
    let before = count(text);
    let client = connect(url).await;
    eventually("the warning", async || count(text) > before).await;
    let [finding] = <[String; 1]>::try_from(client.diagnose().await.unwrap()).unwrap();
    assert!(finding.contains(text) && count(&finding) > 0, "{finding}");
    client
}
