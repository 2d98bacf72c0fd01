//! The row locks that one client holds, and how they are renewed and released with their leases.

use std::collections::HashMap;
use std::sync::{Arc, Once};

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::blocked::BlockedOwners;
use super::quota::ConnectionQuota;
use super::row_lock::RowLock;
use crate::contract::{Calls, Owner, Release, Released, Renew, Renewed};
use crate::key::Key;
use crate::stores::sql::lease::LeaseTable;
use crate::stores::sql::wire::{BATCH, Pool, Size};

pub(crate) struct RowLocks {
    pub leases: Arc<LeaseTable>,
    /// The connections that lock rows. `quota` limits their number.
    pub pool: Pool,
    pub(super) quota: Mutex<ConnectionQuota>,
    pub(super) held: Mutex<HashMap<Owner, RowLock>>,
    pub(super) blocked: BlockedOwners,
    pub warn_of_limit: Once,
}

impl RowLocks {
    pub(crate) fn new(leases: Arc<LeaseTable>, limit: usize) -> Self {
        let (endpoint, timeout) = (leases.pool.endpoint.clone(), leases.context.timeout);
        Self {
            blocked: BlockedOwners::new(&leases.context),
            leases,
            pool: Pool::new(endpoint, Size::rows(limit), timeout),
            quota: Mutex::new(ConnectionQuota::new(limit)),
            held: Mutex::default(),
            warn_of_limit: Once::new(),
        }
    }

    /// Takes back the owner's permit for a connection, and wakes the owner that gets it.
    pub(super) fn return_permit(&self, owner: Owner) {
        let next = self.quota.lock().leave(owner);
        if let Some(next) = next {
            self.leases.context.wake(next);
        }
    }

    pub(crate) async fn release(&self, releases: &Calls<Release>) {
        let unlock = async |release: &Release| {
            // The permit goes back also if the release times out.
            scopeguard::defer! { self.return_permit(release.owner) }
            self.blocked.remove(&release.key, release.owner);
            let row_lock = self.held.lock().remove(&release.owner);
            match row_lock {
                Some(row_lock) => row_lock.unlock().await,
                None => true,
            }
        };
        let unlocked = join_all(releases.iter().map(unlock));
        let (released, mut answers) = mpsc::unbounded_channel();
        let answer = async {
            let unlocked = unlocked.await;
            // A holder whose row was no longer locked has lost its lock, even if it had the lease.
            let both = |(index, released): (usize, Result<_, _>)| match released {
                Ok(_) if !unlocked[index] => (index, Ok(Released::NotOwner)),
                released => (index, released),
            };
            while let Some(answers) = answers.recv().await {
                releases.answer(Vec::into_iter(answers).map(both));
            }
        };
        let pass_on = move |answers| drop(released.send(answers));
        tokio::join!(answer, self.leases.release(releases, pass_on));
    }

    pub(crate) async fn renew(&self, renewals: &Calls<Renew>) {
        let pings = FuturesUnordered::new();
        for (index, renewal) in renewals.iter().enumerate() {
            let ping = self.held.lock().get(&renewal.owner).map(RowLock::ping);
            match ping {
                Some(ping) => pings.push(async move { (index, ping.await) }),
                None => renewals.answer([(index, Ok(Renewed::NotOwner))]),
            }
        }
        // The leases of the rows that have answered are renewed together, without waiting for a
        // connection that is silent.
        let renew = |pinged: Vec<(usize, bool)>| async move {
            let (mut indexes, mut batch) = (Vec::new(), Vec::new());
            for (index, is_locked) in pinged {
                if is_locked {
                    indexes.push(index);
                    batch.push(renewals[index].clone());
                } else {
                    renewals.answer([(index, Ok(Renewed::NotOwner))]);
                }
            }
            let in_request = |(at, answer): (usize, _)| (indexes[at], answer);
            let answer = |answers: Vec<_>| renewals.answer(answers.into_iter().map(in_request));
            self.leases.renew(&batch, answer).await;
        };
        let batches = pings.ready_chunks(BATCH);
        batches.for_each_concurrent(None, renew).boxed().await;
    }

    /// Closes the owner's connection, which unlocks its row.
    pub(crate) fn forget(&self, key: &Key, owner: Owner) {
        self.held.lock().remove(&owner);
        self.return_permit(owner);
        self.blocked.remove(key, owner);
    }
}
