//! What is particular to Redis: its stored format, its forms of deployment, and servers that are
//! restricted or misconfigured.

mod admission;
mod cluster;
mod credentials;
mod crowd;
mod damage;
mod eviction;
mod format;
mod primary;
mod redlock;
mod refusals;
mod replicas;
mod restart_delay;
mod restarts;
mod restricted;
mod rivals;
mod sentinel;
mod server;
mod short_way;
mod tls;
mod urls;
mod waiters;

use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockError};

/// A ttl that a test can outlast, and that a busy machine can still renew in time.
const LEASE: Duration = Duration::from_secs(3);

/// The key of the token counter, under the default prefix.
const COUNTER: &[u8] = b"lock:\xfft1";
/// That of the holders' records, on a server that may evict.
const RECORDS: &[u8] = b"lock:\xffr1";

/// Connects without the restart delay, which has tests of its own.
async fn connect(url: impl AsRef<str>) -> LockClient {
    let mut url = url.as_ref().to_owned();
    if !url.starts_with("redlock") && !url.contains('#') {
        url.push(if url.contains('?') { '&' } else { '?' });
        url.push_str("restart_delay=0s");
    }
    LockClient::connect(url).await.unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T, LockError>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it fails");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}
