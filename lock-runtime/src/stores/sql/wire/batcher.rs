//! Merging the requests of one kind that wait for a connection into one round trip.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::fault::Fault;
use super::pool::{Attempt, Permit, Pool};
use crate::contract::{Failure, StoreError};

/// The most items in one round trip.
pub(crate) const BATCH: usize = 128;

/// Gathers items while they wait for a connection. Otherwise hundreds of single polls would each
/// wait for the pool, and every grant and release would wait behind them.
pub(crate) struct Batcher<I, O> {
    open: Mutex<Weak<Batch<I, O>>>,
}

struct Batch<I, O> {
    /// `None` once it takes no more.
    items: Mutex<Option<Vec<I>>>,
    outcome: OnceCell<Result<Arc<O>, Fault>>,
}

impl<I, O> Default for Batcher<I, O> {
    fn default() -> Self {
        Self {
            open: Mutex::default(),
        }
    }
}

impl<I, O> Batcher<I, O> {
    /// Gives the outcome of the batch that `items` went into. The batch's oldest caller waits for
    /// a connection, and runs its `send` for all. The items of a caller that is dropped may still
    /// be sent.
    pub(crate) async fn submit<F: Future<Output = Result<O, Fault>>>(
        &self,
        pool: &Pool,
        attempt: Attempt,
        items: Vec<I>,
        send: impl FnOnce(Permit, Vec<I>) -> F,
    ) -> Result<Arc<O>, Fault> {
        let batch = self.join(items);
        let lead = || async {
            let permit = pool.permit(attempt).await;
            let Some(items) = batch.items.lock().take() else {
                // The caller that sent it was dropped.
                let message = "no answer from the database within the time-out";
                return Err(StoreError::new(Failure::Unknown, message).into());
            };
            send(permit?, items).await.map(Arc::new)
        };
        batch.outcome.get_or_init(lead).await.clone()
    }

    fn join(&self, items: Vec<I>) -> Arc<Batch<I, O>> {
        let mut open = self.open.lock();
        if let Some(batch) = open.upgrade()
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
        *open = Arc::downgrade(&batch);
        batch
    }
}
