//! Merging the requests of one kind that wait for a connection into one round trip.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::fault::Fault;
use super::pool::{Lane, Permit, Pool, SendOptions};
use crate::contract::{Failure, StoreError};

/// The most items in one round trip.
pub(crate) const BATCH: usize = 128;

/// Gathers items while they wait for a connection. Otherwise hundreds of single polls would each
/// wait for the pool, and every grant and release would wait behind them.
///
/// Only items of the same kind `K` share a batch. `O` is what its round trip gives.
pub(crate) struct Batcher<K, I, O> {
    open: Mutex<BTreeMap<K, Weak<Batch<I, O>>>>,
}

struct Batch<I, O> {
    /// `None` once it takes no more.
    items: Mutex<Option<Vec<I>>>,
    outcome: OnceCell<Result<Arc<O>, Fault>>,
}

impl<K: Ord, I, O> Batcher<K, I, O> {
    pub(crate) fn new() -> Self {
        let open = Mutex::default();
        Self { open }
    }

    /// Gives the outcome of the batch that `items` went into. The batch's oldest caller waits for
    /// a connection, and runs its `send` for all. The items of a caller that is dropped may still
    /// be sent.
    pub(crate) async fn submit<F: Future<Output = Result<O, Fault>>>(
        &self,
        pool: &Pool,
        options: SendOptions,
        (kind, items): (K, Vec<I>),
        send: impl FnOnce(Permit, Vec<I>) -> F,
    ) -> Result<Arc<O>, Fault> {
        // A key whose row is locked would fail the other keys of a batch, so it goes alone.
        if options.lane == Lane::LockedKey {
            return send(pool.permit(options).await?, items).await.map(Arc::new);
        }
        let batch = self.join(kind, items);
        let lead = || async {
            let permit = pool.permit(options).await;
            let Some(items) = batch.items.lock().take() else {
                // An earlier caller has sent the batch, and was dropped before the answer.
                let message = "no answer from the database within the time-out";
                return Err(StoreError::new(Failure::Unknown, message).into());
            };
            send(permit?, items).await.map(Arc::new)
        };
        batch.outcome.get_or_init(lead).await.clone()
    }

    fn join(&self, kind: K, items: Vec<I>) -> Arc<Batch<I, O>> {
        let mut open = self.open.lock();
        if let Some(batch) = open.get(&kind).and_then(Weak::upgrade)
            && let Some(earlier) = &mut *batch.items.lock()
            && earlier.len() + items.len() <= BATCH
        {
            earlier.extend(items);
            return batch.clone();
        }
        let batch = Arc::new(Batch {
            items: Mutex::new(Some(items)),
            outcome: OnceCell::new(),
        });
        open.insert(kind, Arc::downgrade(&batch));
        batch
    }
}
