//! `memory://`: locks with real leases, within one process.

mod lock;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};

pub(crate) use self::table::Table;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{
    Abilities, Acquire, Admin, Calls, Connector, Context, Page, Release, Renew, Request, Store,
    StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::process::PerProcess;

const PAGE: usize = 500;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// The tables of `memory://name`. They last as long as the process, as a server outlasts clients.
/// Only clients on one runtime can share a table, as its leases are on that runtime's clock.
static NAMED: PerProcess<Mutex<HashMap<(String, runtime::Id), SharedTable>>> = PerProcess::new();

type SharedTable = Arc<Mutex<Table>>;

struct MemoryStore {
    table: SharedTable,
    context: Arc<Context>,
}

pub(super) struct MemoryConnector {
    name: Option<String>,
    context: Arc<Context>,
}

impl MemoryConnector {
    pub(super) fn new(url: &StoreUrl, context: Context) -> Result<Self, UrlError> {
        url.allow_only(&[&["clock"]])?;
        let plain = url.user.is_none() && url.password.is_none() && url.path.is_empty();
        let name = match &*url.hosts {
            [] if plain => None,
            [host] if plain && host.port.is_none() => Some(host.name.clone()),
            _ => {
                return Err(UrlError::new(
                    "write memory:// or memory://name, and no more",
                ));
            }
        };
        let context = Arc::new(context);
        Ok(Self { name, context })
    }
}

#[async_trait]
impl Connector for MemoryConnector {
    fn abilities(&self) -> Abilities {
        Abilities {
            fair: true,
            min_hold: true,
            shared: true,
            limit: true,
            check: false,
            most_held: None,
            batch: 256,
            window: 4096,
            polls: 4096,
            renewals: 4096,
            ordered: true,
            inline: false,
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Store>, StoreError> {
        let table = match self.name.clone() {
            None => new_table(),
            Some(name) => {
                let (mut tables, runtime) = (NAMED.get().lock(), Handle::current().id());
                tables
                    .entry((name, runtime))
                    .or_insert_with(new_table)
                    .clone()
            }
        };
        let context = self.context.clone();
        let store = Arc::new(MemoryStore { table, context });
        tokio::spawn(sweep(Arc::downgrade(&store)));
        Ok(store)
    }
}

fn new_table() -> SharedTable {
    // Starting from the clock keeps tokens rising for a resource that outlives the process.
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let last_token = since_1970.as_micros().try_into().unwrap_or_default();
    Arc::new(Mutex::new(Table::new(last_token)))
}

async fn sweep(store: Weak<MemoryStore>) {
    while store
        .upgrade()
        .map(|store| store.table.lock().sweep())
        .is_some()
    {
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

impl MemoryStore {
    fn carry_out<R: Request>(&self, calls: &Calls<R>, apply: impl Fn(&mut Table, &R) -> R::Answer) {
        let mut table = self.table.lock();
        let answers: Vec<_> = calls
            .iter()
            .map(|request| Ok(apply(&mut table, request)))
            .collect();
        drop(table);
        calls.answer(answers.into_iter().enumerate());
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        self.carry_out(releases, |table, request| {
            table.release(&self.context, request)
        });
        self.carry_out(acquires, |table, request| {
            table.acquire(&self.context, request)
        });
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        self.carry_out(renewals, |table, request| {
            table.renew(&self.context, request)
        });
    }
}

#[async_trait]
impl Admin for MemoryStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.table.lock().inspect(&self.context, key))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let table = self.table.lock();
        let locks: Vec<_> = table
            .list(&self.context, prefix, cursor)
            .take(PAGE)
            .collect();
        let next = locks.get(PAGE - 1).map(|last| last.key.clone());
        Ok(Page { locks, next })
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        Ok(self.table.lock().force_release(&self.context, key))
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let finding = "memory:// excludes no other process: use it for tests only";
        Ok(vec![finding.to_owned()])
    }
}
