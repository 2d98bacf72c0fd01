//! The client that the attribute uses when it is given none.

use std::sync::Arc;

use parking_lot::RwLock;

use super::LockClient;
use crate::connect::url::StoreUrl;
use crate::error::{ErrorKind, LockError};
use crate::process::PerProcess;

static INSTALLED: PerProcess<RwLock<Option<LockClient>>> = PerProcess::new();

tokio::task_local! {
    static SCOPED: LockClient;
}

/// Connects to the store at `url`, and makes that the default client.
///
/// Calling it again with the same URL, also concurrently, returns the same client, so each test
/// can call it. Once the default client has been shut down, and in a child of `fork`, this
/// connects anew.
///
/// # Errors
///
/// `Config` if the default client has another URL. Otherwise as for
/// [`ClientBuilder::connect`](crate::ClientBuilder::connect).
pub async fn init(url: impl AsRef<str>) -> Result<LockClient, LockError> {
    let parsed: StoreUrl = url.as_ref().parse()?;
    let installed = live(&INSTALLED.get().read());
    let client = match installed {
        Some(client) => client,
        None => install_first(&LockClient::connect(url).await?),
    };
    if client.0.url == parsed {
        Ok(client)
    } else {
        Err(already_set())
    }
}

/// The client of the enclosing [`LockClient::scope`], or else the installed one.
///
/// # Errors
///
/// `NotInitialized` if there is neither. There is never a fall-back to a local lock.
pub fn default_client() -> Result<LockClient, LockError> {
    let client = scoped().or_else(|| INSTALLED.get().read().clone());
    client.ok_or_else(|| ErrorKind::NotInitialized.into())
}

pub(super) fn install(client: &LockClient) -> Result<(), LockError> {
    if Arc::ptr_eq(&install_first(client).0, &client.0) {
        Ok(())
    } else {
        Err(already_set())
    }
}

pub(super) fn scope<F: Future>(client: LockClient, future: F) -> impl Future<Output = F::Output> {
    SCOPED.scope(client, future)
}

pub(super) fn run_with<T>(client: LockClient, work: impl FnOnce() -> T) -> T {
    SCOPED.sync_scope(client, work)
}

pub(super) fn scoped() -> Option<LockClient> {
    SCOPED.try_with(LockClient::clone).ok()
}

/// Installs `client` unless a live one is there, and returns whichever is the default.
fn install_first(client: &LockClient) -> LockClient {
    let mut installed = INSTALLED.get().write();
    live(&installed).unwrap_or_else(|| installed.insert(client.clone()).clone())
}

fn live(installed: &Option<LockClient>) -> Option<LockClient> {
    installed
        .clone()
        .filter(|client| !client.0.engine.is_closed())
}

fn already_set() -> LockError {
    LockError::config(
        "another client is already the default; to use a second one, connect it with \
         `LockClient::connect` and pass it as `client = …`, or use `client.scope`",
    )
}
