//! Renewing a batch of leases, in lanes that nothing else uses.
//!
//! The batch passes over rows that are locked, so that it never waits for one key. Mostly such a row
//! is only being written by another client, so its key then gets a round trip of its own, which waits.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::time::Instant;

use super::batch::{Answers, per_class};
use super::holders::GroupQuery;
use super::locked::per_name;
use super::record::{Record, StoredLease};
use super::statements::{Class, LockedRows, RowId};
use super::table::LeaseTable;
use crate::contract::{Failure, Renew, Renewed, StoreError};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{Attempt, Fault, FaultKind, Lane, after_sending};

/// The most rows of one batch that are waited for. More are locked only if the server is in trouble,
/// as when an earlier batch is stuck in its commit.
const MOST_WAITED_FOR: usize = 8;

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
        let mut attempt = Attempt::within(limit).in_lane(Lane::Renewal);
        if let Some(silence) = requests.iter().filter_map(|r| r.unanswered_for).min() {
            attempt = attempt.in_lane(Lane::SecondRenewal);
            attempt.max_silence = Some(silence);
        }
        let begin = |(index, request): (usize, &'a Renew)| PendingRenewal {
            index,
            request,
            id: self.row_id(
                &request.key,
                request.owner,
                request.mode,
                request.value.as_deref(),
            ),
        };
        let all: Vec<_> = requests.iter().enumerate().map(begin).collect();
        let (downgrades, others): (Vec<_>, Vec<_>) =
            all.iter().partition(|it| it.request.downgrade);
        let classes = per_class(others.into_iter(), |one| &one.id);
        let renewing = join(
            join_all(classes.map(|group| self.renew_alike(group, attempt, &answer))),
            join_all((downgrades.into_iter()).map(|one| self.downgrade(one, attempt, &answer))),
        );
        if tokio::time::timeout(limit, renewing).await.is_err() {
            // Only the first answer to a request counts.
            answer(fail(&Vec::from_iter(&all), &StoreError::timed_out(limit)));
        }
    }

    async fn downgrade(
        &self,
        one: &PendingRenewal<'_>,
        attempt: Attempt,
        answer: &impl Fn(Answers<Renewed>),
    ) {
        let mut script = self.script();
        script.atomically(|script| self.holders().downgrade(script, &one.id, one.request.token));
        self.notify_heads(&mut script, &[&one.id.name].into());
        let write = async {
            self.prepare_holders().await?;
            Ok(self.pool.run(&script, self.attempt()).await?)
        };
        let error: StoreError = match write.await {
            // If the lease was no longer the owner's, the renewal says so.
            Ok(_) => return self.renew_alike(vec![one], attempt, answer).await,
            Err(error) => error,
        };
        let exclusive = PendingRenewal {
            id: one.id.as_exclusive(),
            ..*one
        };
        if error.failure != Failure::Config
            && let Ok(renewed) = self.extend(&[&exclusive], LockedRows::Skip, attempt).await
            && let [Some(Renewed::For(lease))] = renewed[..]
        {
            return answer(vec![(one.index, Ok(Renewed::StillExclusive(lease)))]);
        }
        // A lease that is no longer the exclusive owner's proves no loss, as the write may have worked.
        answer(fail(&[one], &error));
    }

    /// Answers renewals that are all of one class.
    async fn renew_alike(
        &self,
        all: Vec<&PendingRenewal<'_>>,
        attempt: Attempt,
        answer: &impl Fn(Answers<Renewed>),
    ) {
        let outcomes = match self.extend(&all, LockedRows::Skip, attempt).await {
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
        let (mut skipped, mut known_locked) = (Vec::new(), Vec::new());
        for on_key in per_name(passed_over, |one| &one.id.name) {
            // Rows that stay locked take turns on one connection, and leave the rest to the others.
            let (waiting, lane) = match self.locked.has(&on_key[0].id.name) {
                true => (&mut known_locked, Lane::LockedKey),
                false => (&mut skipped, Lane::SecondRenewal),
            };
            match waiting.len() < MOST_WAITED_FOR {
                true => waiting.push((on_key, lane)),
                false => answers.extend(fail(&on_key, &row_is_locked())),
            }
        }
        answer(answers);

        let wait_for_row = async |(on_key, lane): (Vec<&PendingRenewal<'_>>, Lane)| {
            let mut attempt = attempt.in_lane(lane);
            attempt.max_silence = None;
            answer(
                match self.extend(&on_key, LockedRows::Wait, attempt).await {
                    Ok(outcomes) => (on_key.iter().zip(outcomes))
                        .map(|(one, outcome)| (one.index, outcome.ok_or_else(row_is_locked)))
                        .collect(),
                    Err(fault) => {
                        if fault.kind == FaultKind::Locked {
                            self.locked.add(&on_key[0].id.name);
                        }
                        fail(&on_key, &after_sending(fault))
                    }
                },
            );
        };
        join_all(skipped.into_iter().chain(known_locked).map(wait_for_row)).await;
    }

    /// Gives an outcome for each renewal, in order. It is `None` if the row was passed over.
    async fn extend(
        &self,
        all: &[&PendingRenewal<'_>],
        locked: LockedRows,
        attempt: Attempt,
    ) -> Result<Vec<Option<Renewed>>, Fault> {
        let renewals = all
            .iter()
            .map(|it| (&it.id, it.request.token, it.request.lease));
        let (renewals, class) = (Vec::from_iter(renewals), all[0].id.class());
        let mut script = self.script();
        let renewed = match class {
            Class::Plain | Class::Leader => {
                script.write_confirmed(&self.sql.renew(&renewals, locked))
            }
            Class::Several => script.atomically(|script| {
                let renewed = self.holders().renew(script, &renewals, locked);
                script.confirm_commit();
                renewed
            }),
        };
        let permit = self.pool.permit(attempt).await?;
        let sent = Instant::now();
        let written = permit.run(&script).await?;
        if written[renewed].matched == all.len() as u64 {
            return Ok(Vec::from_iter(
                all.iter().map(|it| Some(Renewed::For(it.request.lease))),
            ));
        }

        let ids = Vec::from_iter(all.iter().map(|it| &it.id));
        let held = self.held(&ids, attempt).await.map_err(after_sending)?;
        let returned: HashSet<_> = written[renewed]
            .rows
            .iter()
            .map(|row| row.text(0))
            .collect();
        let took = sent.elapsed();
        let was_written = |asked: Duration, lease: &StoredLease| match self.dialect() {
            Dialect::Postgres => returned.contains(&*lease.owner),
            // MySQL only counts the rows. A wrong guess is safe, as the answer is what is left.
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

    /// What those of these owners that still hold their keys have, by owner. They are of one class.
    async fn held(
        &self,
        ids: &[&RowId],
        attempt: Attempt,
    ) -> Result<HashMap<String, StoredLease>, StoreError> {
        let mut script = self.script();
        // This may go to another server, and a replica that lacks a lease proves no loss.
        script.require_primary();
        let mut held = Vec::new();
        if ids[0].class() == Class::Several {
            let own = self.holders().select_own(&mut script, ids);
            let own = GroupQuery::read_own(&self.pool.run(&script, attempt).await?[own])?;
            held.extend(own.into_iter().map(|(_, lease)| lease));
        } else {
            let records = script.plain(&Record::select(
                self.dialect(),
                ids.iter().map(|id| &id.name),
            ));
            for row in &self.pool.run(&script, attempt).await?[records].rows {
                if let Record::Held(lease) = Record::read(row)? {
                    held.push(lease);
                }
            }
        }
        Ok(held.into_iter().map(|it| (it.owner.clone(), it)).collect())
    }
}

fn fail(all: &[&PendingRenewal], error: &StoreError) -> Answers<Renewed> {
    all.iter()
        .map(|it| (it.index, Err(error.clone())))
        .collect()
}

fn row_is_locked() -> StoreError {
    let message = "another transaction has locked the key's row in lock_leases";
    StoreError::new(Failure::Unknown, message)
}
