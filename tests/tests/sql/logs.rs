//! What reaches the application's log.

use std::fs::{self, File};
use std::sync::LazyLock;

use lock_tests::Folder;
use lock_tests::wait::eventually;

/// The folder of a file that gets this process's warnings, from the first use on.
static LOG: LazyLock<Folder> = LazyLock::new(|| {
    let folder = Folder::create();
    let file = File::create(folder.entry("log")).unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    subscriber.with_writer(file).init();
    folder
});

pub fn start_recording() {
    LazyLock::force(&LOG);
}

/// How many warnings have all these parts.
pub fn count_warnings(parts: &[&str]) -> usize {
    let matches = |line: &&str| parts.iter().all(|part| line.contains(part));
    let log = fs::read_to_string(LOG.entry("log")).unwrap();
    log.lines().filter(matches).count()
}

/// Waits for a warning that has all these parts.
pub async fn await_warning(parts: &[&str]) {
    eventually("a warning", async || count_warnings(parts) > 0).await;
}
