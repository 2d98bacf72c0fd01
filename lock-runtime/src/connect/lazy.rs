//! The first connection to a store: awaited, or made in the background.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use super::dial::SharedDial;
use super::task::Task;
use crate::contract::timeouts::request_limit;
use crate::contract::{
    Acquire, Admin, Calls, Connector, Failure, Owner, Page, Release, Renew, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::report;
use crate::retry::{Retry, Streak};

/// Tries to connect for up to `limit`, which rides out an election or a quick restart.
pub(crate) async fn connect_within(
    connector: &dyn Connector,
    limit: Duration,
) -> Result<Arc<dyn Store>, StoreError> {
    let deadline = Instant::now() + limit;
    let (mut failures, mut cause) = (Streak::default(), StoreError::timed_out(limit));
    // An attempt that the limit cuts short has no cause to name, so the last failure stands.
    while let Ok(outcome) = tokio::time::timeout_at(deadline, connect_once(connector)).await {
        match outcome {
            Err(error) if error.failure != Failure::Config => cause = error,
            Err(error) => return Err(error),
            Ok(store) => {
                if let Some(moment) = store.grants_from() {
                    tokio::time::sleep_until(moment).await;
                }
                return Ok(store);
            }
        }
        let pause = Retry::AFTER_ERRORS.pause(failures.extend());
        if Instant::now() + pause >= deadline {
            break;
        }
        sleep(pause).await;
    }
    Err(cause)
}

async fn connect_once(connector: &dyn Connector) -> Result<Arc<dyn Store>, StoreError> {
    let store = connector.connect().await;
    store.map_err(StoreError::at_first_connection)
}

/// A store that connects in the background. Until then its requests fail as in any outage.
pub(crate) struct LazyStore {
    link: Arc<Link>,
    _connecting: Task,
}

struct Link {
    connector: Box<dyn Connector>,
    timeout: Duration,
    dial: SharedDial,
    store: OnceLock<Arc<dyn Store>>,
}

impl LazyStore {
    pub(crate) fn new(connector: Box<dyn Connector>, timeout: Duration, runtime: &Handle) -> Self {
        let link = Arc::new(Link {
            connector,
            timeout,
            dial: SharedDial::default(),
            store: OnceLock::new(),
        });
        let _runtime = runtime.enter();
        let _connecting = Task::spawn(link.clone().keep_trying());
        Self { link, _connecting }
    }

    async fn store(&self) -> Result<&Arc<dyn Store>, StoreError> {
        if let Some(store) = self.link.store.get() {
            return Ok(store);
        }
        // The engine must hear that nothing was sent, or it would have requests to undo.
        let limit = request_limit(self.link.timeout);
        let store = timeout(limit, self.link.connected()).await;
        (store.unwrap_or_else(|_| Err(StoreError::timed_out(limit)))).map_err(unsent)
    }
}

impl Link {
    async fn connected(self: &Arc<Self>) -> Result<&Arc<dyn Store>, StoreError> {
        let connect = |link: Arc<Self>| async move {
            let store = timeout(link.timeout, connect_once(&*link.connector)).await;
            let store = store.unwrap_or_else(|_| Err(StoreError::timed_out(link.timeout)))?;
            link.store.get_or_init(|| store);
            Ok(())
        };
        let (current, dial) = (|| self.store.get(), || connect(self.clone()));
        self.dial.get(current, dial).await
    }

    /// After a `Config` error it leaves further attempts to the calls, which each get that error.
    async fn keep_trying(self: Arc<Self>) {
        let mut failures = Streak::default();
        while let Err(error) = self.connected().await {
            if error.failure == Failure::Config {
                return report::warning(format!("can't connect to the lock store: {error}"));
            }
            sleep(Retry::AFTER_ERRORS.pause(failures.extend())).await;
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
        if let Some(store) = self.link.store.get() {
            store.forget(key, owner);
        }
    }
}

#[async_trait]
impl Admin for LazyStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.store().await?.inspect(key).await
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
