//! The first connection to a store: awaited, or made in the background.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::backoff::Backoff;
use super::dial::SharedDial;
use super::task::Task;
use crate::contract::timeouts::{request_limit, within};
use crate::contract::{
    Acquire, Admin, Calls, Connector, Failure, Observe, Owner, Page, Release, Renew, Store,
    StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::report;

/// Tries to connect for up to `limit`, which rides out an election or a quick restart.
pub(crate) async fn connect_within(
    connector: &dyn Connector,
    limit: Duration,
) -> Result<Arc<dyn Store>, StoreError> {
    let deadline = Instant::now() + limit;
    let (backoff, mut cause) = (Backoff::default(), StoreError::timed_out(limit));
    // An attempt that the limit cuts short has no cause to name, so the last failure stands.
    while let Ok(outcome) = timeout_at(deadline, backoff.run(connect_once(connector))).await {
        match outcome {
            Err(error) if error.failure != Failure::Config => cause = error,
            Err(error) => return Err(error),
            Ok(store) => {
                if let Some(moment) = store.grants_from() {
                    sleep_until(moment).await;
                }
                return Ok(store);
            }
        }
    }
    Err(cause)
}

async fn connect_once(connector: &dyn Connector) -> Result<Arc<dyn Store>, StoreError> {
    let store = connector.connect().await;
    store.map_err(StoreError::at_first_connection)
}

/// A store that connects in the background. Until then its requests fail as in any outage.
pub(crate) struct LazyStore {
    first: Arc<FirstConnection>,
    _connecting: Task,
}

struct FirstConnection {
    connector: Box<dyn Connector>,
    timeout: Duration,
    dial: SharedDial,
    store: OnceLock<Arc<dyn Store>>,
}

impl LazyStore {
    pub(crate) fn new(connector: Box<dyn Connector>, timeout: Duration, runtime: &Handle) -> Self {
        let first = Arc::new(FirstConnection {
            connector,
            timeout,
            dial: SharedDial::default(),
            store: OnceLock::new(),
        });
        let _runtime = runtime.enter();
        let _connecting = Task::spawn(first.clone().keep_trying());
        Self { first, _connecting }
    }

    async fn store(&self) -> Result<&Arc<dyn Store>, StoreError> {
        if let Some(store) = self.first.store.get() {
            return Ok(store);
        }
        // The engine must hear that nothing was sent, or it would have requests to undo.
        let limit = request_limit(self.first.timeout);
        within(limit, self.first.connected()).await.map_err(unsent)
    }
}

impl FirstConnection {
    async fn connected(self: &Arc<Self>) -> Result<&Arc<dyn Store>, StoreError> {
        let connect = |first: Arc<Self>| async move {
            let store = within(first.timeout, connect_once(&*first.connector)).await?;
            first.store.get_or_init(|| store);
            Ok(())
        };
        let (current, dial) = (|| self.store.get(), || connect(self.clone()));
        self.dial.get(current, dial).await
    }

    /// After a `Config` error it leaves further attempts to the calls, which each get that error.
    async fn keep_trying(self: Arc<Self>) {
        let backoff = Backoff::default();
        while let Err(error) = backoff.run(self.connected()).await {
            if error.failure == Failure::Config {
                return report::warning(format!("can't connect to the lock store: {error}"));
            }
        }
    }
}

fn unsent(mut error: StoreError) -> StoreError {
    if error.failure != Failure::Config {
        error.failure = Failure::NotApplied;
    }
    error
}

#[async_trait]
impl Store for LazyStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        match self.store().await {
            Ok(store) => store.exchange(releases, acquires).await,
            Err(error) => {
                releases.fail_rest(|| error.clone());
                acquires.fail_rest(|| error.clone());
            }
        }
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        match self.store().await {
            Ok(store) => store.renew(renewals).await,
            Err(error) => renewals.fail_rest(|| error.clone()),
        }
    }

    fn forget(&self, key: &Key, owner: Owner) {
        if let Some(store) = self.first.store.get() {
            store.forget(key, owner);
        }
    }
}

#[async_trait]
impl Admin for LazyStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.store().await?.inspect(key).await
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        self.store().await?.observe(calls).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        self.store().await?.list(prefix, cursor).await
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        self.store().await?.force_release(key).await
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        self.store().await?.diagnose().await
    }
}
