//! Renewing a batch of leases, in lanes that nothing else uses.
//!
//! The batch passes over rows that are locked, so that it never waits for one key. Mostly such rows
//! are only being written by other clients, so a second batch then waits for them all. If a row stays
//! locked, that batch is halved until only the row's own key fails.

use std::collections::{HashMap, HashSet};
use std::iter::zip;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::Instant;

use super::batch::Answers;
use super::holders::read_holders;
use super::lease_row::{LeaseRow, StoredLease};
use super::statements::{Class, LockedRows, RowId, group_by, names_of};
use super::table::LeaseTable;
use crate::contract::{Failure, Renew, Renewed, StoreError};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{
    Durability, Fault, FaultKind, Lane, Script, SendOptions, after_sending,
};

struct PendingRenewal<'a> {
    index: usize,
    request: &'a Renew,
    id: RowId,
}

impl LeaseTable {
    /// Calls `answer` with the requests that have been decided, until all have.
    pub(crate) async fn renew<'a>(&self, requests: &'a [Renew], answer: impl Fn(Answers<Renewed>)) {
        // An answer that takes longer than the lease is of no use.
        let Some(longest) = requests.iter().map(|request| request.lease).max() else {
            return;
        };
        let limit = longest.min(self.context.timeout);
        let mut options = SendOptions::within(limit).in_lane(Lane::Renewal);
        if let Some(silence) = requests.iter().filter_map(|one| one.unanswered_for).min() {
            options = options.in_lane(Lane::SecondRenewal);
            options.max_silence = Some(silence);
        }
        let begin = |(index, request): (usize, &'a Renew)| PendingRenewal {
            index,
            request,
            id: self.row_id(&request.key, request.owner, request.mode, &request.value),
        };
        let all: Vec<_> = requests.iter().enumerate().map(begin).collect();
        let (downgrades, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|one| one.request.downgrade);
        let classes = group_by(others, |one| one.id.class()).into_values();
        // A row that stays locked would fail the other downgrades of a batch.
        let if_locked = |one: &&PendingRenewal| {
            let name = &one.id.name;
            self.locked.has(name).then(|| name.clone())
        };
        let downgrades = group_by(downgrades, if_locked).into_values();
        let renewing = join(
            join_all(classes.map(|group| self.renew_alike(group, options, &answer))),
            join_all(downgrades.map(|group| self.downgrade(group, options, &answer))),
        );
        if tokio::time::timeout(limit, renewing).await.is_err() {
            // Only the first answer to a request counts.
            let all: Vec<_> = all.iter().collect();
            answer(fail(&all, &StoreError::timed_out(limit)));
        }
    }

    async fn downgrade(
        &self,
        all: Vec<&PendingRenewal<'_>>,
        options: SendOptions,
        answer: &impl Fn(Answers<Renewed>),
    ) {
        let grants: Vec<_> = all.iter().map(|one| (&one.id, one.request.token)).collect();
        let names = all.iter().map(|one| &one.id.name).collect();
        let mut script = Script::new();
        script.transaction(Durability::Synced, |script| {
            self.sql.downgrade(script, &grants);
        });
        self.notify_heads(&mut script, &names);
        let write = async {
            self.prepare_holders().await?;
            let permit = self.pool.permit(self.options()).await?;
            self.write(permit, &script, &names).await
        };
        let fault = match write.await {
            // If a lease was no longer its owner's, the renewal says so.
            Ok(_) => return self.renew_alike(all, options, answer).await,
            Err(fault) => fault,
        };
        // The keys at fault are known by now, so the others are tried again without them.
        let is_at_fault = |one: &&PendingRenewal| {
            fault.kind != FaultKind::Locked || self.locked.has(&one.id.name)
        };
        let (failed, others): (Vec<_>, Vec<_>) = all.into_iter().partition(is_at_fault);
        if !failed.is_empty() {
            answer(self.stay_exclusive(&failed, &fault.error, options).await);
        }
        if !others.is_empty() {
            Box::pin(self.downgrade(others, options, answer)).await;
        }
    }

    /// Keeps the exclusive leases alive, after their downgrade has failed with this error.
    async fn stay_exclusive(
        &self,
        all: &[&PendingRenewal<'_>],
        error: &StoreError,
        options: SendOptions,
    ) -> Answers<Renewed> {
        let exclusive = all.iter().map(|one| PendingRenewal {
            id: one.id.as_exclusive(),
            ..**one
        });
        let exclusive: Vec<_> = exclusive.collect();
        let exclusive: Vec<_> = exclusive.iter().collect();
        if error.failure != Failure::Config
            && let Ok(outcomes) = self.extend(&exclusive, LockedRows::Skip, options).await
        {
            let answers = zip(all, outcomes).map(|(one, outcome)| match outcome {
                Some(Renewed::For(lease)) => (one.index, Ok(Renewed::StillExclusive(lease))),
                // Even if the exclusive lease is gone, that is no loss: the downgrade may have worked.
                _ => (one.index, Err(error.clone())),
            });
            return answers.collect();
        }
        fail(all, error)
    }

    /// Answers renewals that are all of one class.
    async fn renew_alike(
        &self,
        all: Vec<&PendingRenewal<'_>>,
        options: SendOptions,
        answer: &impl Fn(Answers<Renewed>),
    ) {
        let outcomes = match self.extend(&all, LockedRows::Skip, options).await {
            Ok(outcomes) => outcomes,
            Err(fault) => return answer(fail(&all, &fault.error)),
        };
        let (mut answers, mut passed_over) = (Vec::with_capacity(all.len()), Vec::new());
        for (one, outcome) in all.into_iter().zip(outcomes) {
            match outcome {
                Some(renewed) => answers.push((one.index, Ok(renewed))),
                None => passed_over.push(one),
            }
        }
        answer(answers);

        // Rows that stay locked take turns on one connection, and leave the rest to the others.
        let lane = |one: &&PendingRenewal| {
            if self.locked.has(&one.id.name) {
                Lane::LockedKey
            } else {
                Lane::SecondRenewal
            }
        };
        let wait = async |(lane, mut group): (Lane, Vec<&PendingRenewal<'_>>)| {
            let mut options = options.in_lane(lane);
            options.max_silence = None;
            group.sort_by_key(|one| &one.id);
            self.wait_for_rows(&group, options, answer).await;
        };
        join_all(group_by(passed_over, lane).into_iter().map(wait)).await;
    }

    /// Answers renewals that were passed over. They must be in the order of their names.
    async fn wait_for_rows(
        &self,
        all: &[&PendingRenewal<'_>],
        options: SendOptions,
        answer: &impl Fn(Answers<Renewed>),
    ) {
        let fault = match self.extend(all, LockedRows::Wait, options).await {
            Ok(outcomes) => {
                let answers = zip(all, outcomes)
                    .map(|(one, outcome)| (one.index, outcome.ok_or_else(row_is_locked)));
                return answer(answers.collect());
            }
            Err(fault) => fault,
        };
        if fault.kind == FaultKind::Locked {
            // To ask which rows are locked would not do. Under contention they all are, by turns.
            let (first, last) = (&all[0].id.name, &all[all.len() - 1].id.name);
            if first != last {
                let (front, back) = all.split_at(all.len() / 2);
                let wait = |half| Box::pin(self.wait_for_rows(half, options, answer));
                join(wait(front), wait(back)).await;
                return;
            }
            self.locked.add(first);
        }
        answer(fail(all, &after_sending(fault)));
    }

    /// Gives an outcome for each renewal, in order. It is `None` if the row was passed over.
    async fn extend(
        &self,
        all: &[&PendingRenewal<'_>],
        locked: LockedRows,
        options: SendOptions,
    ) -> Result<Vec<Option<Renewed>>, Fault> {
        let asked = all.iter().map(|one| (&one.id, one.request));
        let renewals = asked.map(|(id, request)| (id, request.token, request.lease));
        let (renewals, mut script) = (renewals.collect::<Vec<_>>(), Script::new());
        let renewed = script.transaction(Durability::Confirmed, |script| match all[0].id.class() {
            Class::Plain | Class::Leader => script.add(self.sql.renew(&renewals, locked)),
            Class::Several => self.sql.renew_holders(script, &renewals, locked),
        });
        let permit = self.pool.permit(options).await?;
        let sent = Instant::now();
        let written = permit.run(&script).await?;
        if written[renewed].matched == all.len() as u64 {
            let in_full = all.iter().map(|one| Some(Renewed::For(one.request.lease)));
            return Ok(in_full.collect());
        }

        // Some rows were not written. Each is either lost, or was passed over because it is locked.
        let ids: Vec<_> = all.iter().map(|one| &one.id).collect();
        let held = self.held(&ids, options).await.map_err(after_sending)?;
        let returned = written[renewed].rows.iter();
        let returned: HashSet<_> = returned.map(|row| row.text(0)).collect();
        let took = sent.elapsed();
        let was_written = |asked: Duration, lease: &StoredLease| match self.dialect() {
            Dialect::Postgres => returned.contains(&*lease.owner),
            // MySQL only counts the rows, so this guesses from the time that the lease has left. A
            // wrong guess is safe, because the answer never promises more than that time.
            Dialect::MySql => lease.left + took >= asked,
        };
        let outcome =
            |PendingRenewal { request, id, .. }: &PendingRenewal| match held.get(&id.owner) {
                Some(lease) if lease.token.try_into() == Ok(request.token) => {
                    was_written(request.lease, lease)
                        .then(|| Renewed::For(request.lease.min(lease.left)))
                }
                _ => Some(Renewed::NotOwner),
            };
        Ok(all.iter().copied().map(outcome).collect())
    }

    /// Reads the leases that these owners still have, by owner. They must be of one class.
    async fn held(
        &self,
        ids: &[&RowId],
        options: SendOptions,
    ) -> Result<HashMap<String, StoredLease>, StoreError> {
        let mut script = Script::new();
        // This may go to another server, and a replica that lacks a lease proves no loss.
        script.requires_primary = true;
        if ids[0].class() == Class::Several {
            let holders = script.add(self.sql.select_holders(ids));
            return read_holders(&self.pool.run(&script, options).await?[holders]);
        }
        let records = script.add(self.sql.select(&names_of(ids)));
        let mut held = HashMap::new();
        for row in &self.pool.run(&script, options).await?[records].rows {
            if let LeaseRow::Held(lease) = LeaseRow::read(row)? {
                held.insert(lease.owner.clone(), lease);
            }
        }
        Ok(held)
    }
}

fn fail(all: &[&PendingRenewal], error: &StoreError) -> Answers<Renewed> {
    let failed = all.iter().map(|one| (one.index, Err(error.clone())));
    failed.collect()
}

fn row_is_locked() -> StoreError {
    let message = "another transaction has locked the key's row in lock_leases";
    StoreError::new(Failure::Unknown, message)
}
