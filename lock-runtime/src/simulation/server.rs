//! The server that all the clients of a schedule share.

use std::time::Duration;

use parking_lot::Mutex;

use super::ledger::Ledger;
use super::network::Network;
use super::setup::Setup;
use crate::contract::Context;
use crate::info::LockInfo;
use crate::stores::Table;

pub(super) struct Server {
    pub setup: Setup,
    pub network: Network,
    pub table: Mutex<Table>,
    pub ledger: Mutex<Ledger>,
    /// Reads the table, and never locks.
    observer: Context,
}

impl Server {
    pub(super) fn new(setup: Setup) -> Self {
        Self {
            setup,
            network: Network::default(),
            table: Mutex::new(Table::new(0)),
            ledger: Mutex::new(Ledger::new(setup.calm_from)),
            observer: Context::new("", setup.timeout).0,
        }
    }

    pub(super) fn clamp(&self, lease: Duration) -> Duration {
        let (shortest, longest) = self.setup.leases;
        lease.clamp(shortest, longest)
    }

    /// The lease on `key`. Unlike `inspect`, looking changes nothing.
    pub(super) fn lease(&self, key: &str) -> Option<LockInfo> {
        let table = self.table.lock();
        let first = table.list(&self.observer, key, None).next();
        first.filter(|lock| lock.key == key)
    }
}
