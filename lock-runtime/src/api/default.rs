//! The client that the attribute uses when it is given none.

use std::sync::Arc;

use parking_lot::RwLock;

use super::LockClient;
use crate::connect::url::StoreUrl;
use crate::error::{ErrorKind, LockError};
use crate::process::PerProcess;

static INSTALLED: PerProcess<RwLock<Option<LockClient>>> = PerProcess::new();

tokio::task_local! {
    pub(super) static SCOPED: LockClient;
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
///
/// # Cancel safety
///
/// If this future is dropped, it installs no client. An attempt to connect ends in the background.
pub async fn init(url: impl AsRef<str>) -> Result<LockClient, LockError> {
    let parsed: StoreUrl = url.as_ref().parse()?;
    let installed = live(&INSTALLED.get().read());
    let client = match installed {
        Some(client) => client,
        None => install_first(&LockClient::connect(url).await?),
    };
    let is_same = client.0.url == parsed;
    is_same.then_some(client).ok_or_else(already_set)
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

impl LockClient {
    /// Makes this the default client, which `#[distributed_lock]` uses.
    ///
    /// # Errors
    ///
    /// `Config` if another client is the default and has not been shut down.
    pub fn install(&self) -> Result<(), LockError> {
        let is_default = Arc::ptr_eq(&install_first(self).0, &self.0);
        is_default.then_some(()).ok_or_else(already_set)
    }

    /// Makes this the default client within `future`, such as one test. Tasks that `future` spawns
    /// don't inherit it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the returned future drops `future`, and does nothing else.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(self.clone(), future)
    }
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
    let is_open = |client: &LockClient| !client.0.engine.is_closed();
    installed.clone().filter(is_open)
}

fn already_set() -> LockError {
    LockError::config(
        "another client is already the default; to use a second one, connect it with \
         `LockClient::connect` and pass it as `client = …`, or use `client.scope`",
    )
}
