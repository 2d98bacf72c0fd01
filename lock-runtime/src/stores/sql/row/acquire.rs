//! Taking the lease, then a connection, then the row.

use std::sync::OnceLock;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc;

use super::locks::RowLocks;
use super::row_lock::RowLock;
use crate::contract::{Acquire, Acquired, Calls, Failure, Grant, Release, StoreError, Taken};
use crate::stores::sql::lease::POLL;
use crate::stores::sql::wire::{SendOptions, after_sending};

/// Why an owner that has the lease can't lock the row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Obstacle {
    NoConnection,
    RowLocked,
}

impl RowLocks {
    pub(crate) async fn acquire(&self, acquires: &Calls<Acquire>) {
        let options = self.leases.options();
        // A list `[a, b]` asks for both leases at once, and `b` may get its lease first. But `a` gets
        // a permit only while one is left for `b` too. So the earlier keys ask for theirs up front.
        let asks_first = |request: &Acquire| !request.queue && request.priority.to_come > 0;
        for request in acquires.iter().filter(|request| asks_first(request)) {
            self.quota.lock().ask(request.owner, request.priority);
        }
        let (leased, mut grants) = mpsc::unbounded_channel();
        let sort = move |answers| {
            for (index, answer) in answers {
                let request: &Acquire = &acquires[index];
                match answer {
                    Ok(Acquired::Granted(grant)) => drop(leased.send((index, grant))),
                    Ok(Acquired::Taken(mut taken)) => {
                        // It may have had the lease before, and let it lapse.
                        self.held.lock().remove(&request.owner);
                        self.return_permit(request.owner);
                        self.blocked
                            .refused(&request.key, request.owner, &mut taken);
                        acquires.answer([(index, Ok(Acquired::Taken(taken)))]);
                    }
                    Err(_) => {
                        if asks_first(request) {
                            self.return_permit(request.owner);
                        }
                        acquires.answer([(index, answer)]);
                    }
                }
            }
        };
        let finish = |(index, grant): (usize, Grant)| async move {
            let request = &acquires[index];
            let answer = match self.lock_row(request, grant.token, options).await {
                Ok(None) => {
                    self.blocked.remove(&request.key, request.owner);
                    Ok(Acquired::Granted(grant))
                }
                Ok(Some(obstacle)) => self.refuse(request, obstacle).await,
                Err(error) => Err(error),
            };
            // The lease was granted, so there is something to undo.
            acquires.answer([(index, answer.map_err(after_sending))]);
        };
        // Each row is locked as soon as its lease is granted, however long the other leases take.
        let grants = stream::poll_fn(|context| grants.poll_recv(context));
        tokio::join!(
            self.leases.acquire(acquires, sort),
            grants.for_each_concurrent(None, finish).boxed()
        );
    }

    /// Locks the row for an owner that has the lease, or says what prevents that.
    async fn lock_row(
        &self,
        request: &Acquire,
        token: u64,
        options: SendOptions,
    ) -> Result<Option<Obstacle>, StoreError> {
        let Acquire { key, owner, .. } = request;
        let earlier = self.held.lock().get(owner).map(RowLock::ping);
        if let Some(ping) = earlier
            && ping.await
        {
            return Ok(None);
        }
        if !self.quota.lock().ask(*owner, request.priority) {
            return Ok(Some(Obstacle::NoConnection));
        }
        let id = self
            .leases
            .row_id(key, *owner, request.mode, &request.value);
        let taken = RowLock::take(&self.pool, options, &id, token, request.lease);
        let Some(row_lock) = taken.await? else {
            self.return_permit(*owner);
            return Ok(Some(Obstacle::RowLocked));
        };
        self.held.lock().insert(*owner, row_lock);
        Ok(None)
    }

    /// Answers an owner that has the lease but not the row. If it will wait, it keeps the lease, so
    /// that nobody overtakes it.
    async fn refuse(&self, request: &Acquire, obstacle: Obstacle) -> Result<Acquired, StoreError> {
        let Acquire { key, owner, .. } = request;
        if obstacle == Obstacle::NoConnection {
            let limit = self.quota.lock().limit;
            let problem = format!(
                "row mode needs a connection for each lock, and has none of its {limit} to spare; \
                 raise `connections` in the URL"
            );
            if !request.queue {
                self.return_permit(*owner);
                return Err(StoreError::new(Failure::Void, problem));
            }
            self.warn_of_limit
                .call_once(|| crate::report::warning(problem));
        }
        let refusal = Taken {
            holder: None,
            pushed: obstacle == Obstacle::NoConnection,
            ask_after: Duration::ZERO,
            ask_within: (request.lease / 3).clamp(Duration::from_millis(1), POLL),
        };
        if request.queue {
            self.blocked.insert(key, *owner, &refusal);
        } else {
            let undo = Release {
                key: key.clone(),
                owner: *owner,
                mode: request.mode,
                value: request.value.clone(),
                keep: None,
            };
            let outcome = OnceLock::new();
            let note = |mut answers: Vec<_>| drop(outcome.set(answers.pop()));
            self.leases.release(&[undo], note).await;
            if let Some(Some((_, Err(error)))) = outcome.into_inner() {
                return Err(error);
            }
        }
        Ok(Acquired::Taken(refusal))
    }
}
