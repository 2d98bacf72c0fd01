//! Carrying a batch of acquires through their round trips.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::batch::{AcquireItem, Answers, Snapshot, per_class};
use super::holders::SEVERAL;
use super::locked::per_name;
use super::places::{PLACE_LEASE, POLL};
use super::plan::{Next, QueueStatus, RoundTrip, next};
use super::record::{Head, Record, StoredLease};
use super::statements::{Class, RowId, WantedGrant};
use super::table::LeaseTable;
use crate::contract::{Acquire, Acquired, Failure, Grant, StoreError, Taken, suffix};
use crate::stores::sql::wire::{Attempt, Fault, FaultKind, Lane, after_sending};

/// An acquire that is still undecided after this many round trips keeps losing races. It is refused.
const MAX_ROUND_TRIPS: u8 = 8;
const MAX_TOKEN: i64 = (1 << 53) - 1;
const AT_ONCE: Duration = Duration::from_millis(1);

/// An acquire that has no answer yet.
struct PendingAcquire<'a> {
    index: usize,
    request: &'a Acquire,
    id: RowId,
    trip: RoundTrip,
    trips_done: u8,
    was_sent: bool,
    /// The token floor that was last read with its lease.
    floor: i64,
}

impl LeaseTable {
    /// Calls `answer` after each round trip, with the requests that it has decided.
    pub(crate) async fn acquire<'a>(
        &self,
        requests: &'a [Acquire],
        answer: impl Fn(Answers<Acquired>),
    ) {
        let attempt = self.attempt();
        let begin = |(index, request): (usize, &'a Acquire)| {
            let Acquire {
                key, owner, mode, ..
            } = request;
            PendingAcquire {
                index,
                request,
                id: self.row_id(key, *owner, *mode, request.value.as_deref()),
                trip: self.places.lock().first_trip(key, *owner),
                trips_done: 0,
                was_sent: false,
                floor: 0,
            }
        };
        let is_allowed = |&(index, request): &(usize, &Acquire)| {
            let allowed = self.pool.endpoint.vanished.allow_grant(request.lease);
            allowed
                .map_err(|error| answer(vec![(index, Err(error))]))
                .is_ok()
        };
        let all = requests.iter().enumerate().filter(is_allowed).map(begin);
        let classes = per_class(all, |one| &one.id);
        join_all(classes.map(|group| self.acquire_alike(group, attempt, &answer))).await;
    }

    /// Answers acquires that are all of one class.
    async fn acquire_alike(
        &self,
        all: Vec<PendingAcquire<'_>>,
        attempt: Attempt,
        answer: &impl Fn(Answers<Acquired>),
    ) {
        if all[0].id.class() != Class::Plain
            && let Err(error) = self.prepare_holders().await
        {
            return answer(Vec::from_iter(
                all.iter().map(|one| (one.index, Err(error.clone()))),
            ));
        }
        let locked = self.decide(all, attempt, answer).await;
        let alone = attempt.in_lane(Lane::LockedKey);
        let groups = per_name(locked, |one| &one.id.name);
        join_all(groups.map(|group| self.decide(group, alone, answer))).await;
    }

    /// Answers the acquires. Outside [`Lane::LockedKey`], it gives back those that need that lane.
    async fn decide<'a>(
        &self,
        mut open: Vec<PendingAcquire<'a>>,
        attempt: Attempt,
        answer: &impl Fn(Answers<Acquired>),
    ) -> Vec<PendingAcquire<'a>> {
        let is_alone = attempt.lane() == Lane::LockedKey;
        let mut locked = Vec::new();
        for trip in RoundTrip::ALL.into_iter().cycle() {
            if open.is_empty() {
                break;
            }
            let mut group: Vec<_> = open.extract_if(.., |one| one.trip == trip).collect();
            if !is_alone && trip != RoundTrip::Read {
                locked.extend(group.extract_if(.., |one| self.locked.has(&one.id.name)));
            }
            if group.is_empty() {
                continue;
            }
            let snapshot = match self.send(trip, &group, attempt).await {
                Err(fault)
                    if fault.kind == FaultKind::Locked && !is_alone && trip != RoundTrip::Read =>
                {
                    group.iter_mut().for_each(|one| one.was_sent = true);
                    open.append(&mut group);
                    continue;
                }
                snapshot => snapshot.map_err(StoreError::from),
            };
            let mut answers = Vec::new();
            for mut one in group {
                match self.advance(&mut one, &snapshot) {
                    Some(verdict) => answers.push((one.index, verdict)),
                    None => open.push(one),
                }
            }
            answer(answers);
        }
        locked
    }

    /// Sends one round trip for the group, and notes what that did to our places.
    async fn send(
        &self,
        trip: RoundTrip,
        group: &[PendingAcquire<'_>],
        attempt: Attempt,
    ) -> Result<Arc<Snapshot>, Fault> {
        let mut kept = HashMap::new();
        let mut items = Vec::with_capacity(group.len());
        for one in group {
            let Acquire {
                key,
                owner,
                lease,
                tokens,
                ..
            } = one.request;
            let mut places = self.places.lock();
            let (mut others, mut place_lease) = (Vec::new(), places.lease(key));
            if trip == RoundTrip::Join {
                places.add(key, *owner, &one.id);
            }
            // In row mode the oldest owner may have the lease and no place, so a take must keep
            // the places behind it too.
            if matches!(trip, RoundTrip::Join | RoundTrip::Take(_))
                && let Some((due, stretch)) = places.due_for_heartbeat(key)
                && !kept.contains_key(key)
            {
                kept.insert(key, stretch);
                place_lease = PLACE_LEASE * stretch;
                others.extend(due.filter(|other| **other != one.id).cloned());
            }
            items.push(AcquireItem {
                id: one.id.clone(),
                wanted: WantedGrant {
                    lease: *lease,
                    tokens: (*tokens).max(1),
                },
                value: one.request.value.clone(),
                queued: places.has(key, *owner),
                floor: one.floor,
                others,
                place_lease,
            });
        }

        let sent = Instant::now();
        let round_trip = |permit, items| self.round_trip(trip, permit, items);
        // Only an owner that has a place begins by reading the queue.
        let is_poll = trip.reads_head() && group.iter().all(|one| one.trips_done == 0);
        let snapshot = if attempt.lane() == Lane::LockedKey {
            Arc::new(round_trip(self.pool.permit(attempt).await?, items).await?)
        } else {
            let (batchers, attempt) = match is_poll {
                true => (&self.polls, attempt.in_lane(Lane::Poll)),
                false => (&self.acquires, attempt),
            };
            batchers[&(group[0].id.class(), trip)]
                .submit(&self.pool, attempt, items, round_trip)
                .await?
        };
        let mut places = self.places.lock();
        for (key, stretch) in kept {
            places.note_heartbeat(key, sent, stretch);
        }
        if trip == RoundTrip::Join {
            for Acquire { key, owner, .. } in group.iter().map(|one| one.request) {
                places.note_written(key, *owner, sent);
            }
        }
        Ok(snapshot)
    }

    /// The answer, or `None` after choosing the next round trip.
    fn advance(
        &self,
        one: &mut PendingAcquire,
        snapshot: &Result<Arc<Snapshot>, StoreError>,
    ) -> Option<Result<Acquired, StoreError>> {
        let snapshot = match snapshot {
            Ok(snapshot) => snapshot,
            Err(error) if one.was_sent => return Some(Err(after_sending(error.clone()))),
            Err(error) => return Some(Err(error.clone())),
        };
        if let Some(error) = snapshot.damage(&one.id.name) {
            return Some(Err(error));
        }
        one.trips_done += 1;
        one.was_sent = true;
        let (ref record, head) = snapshot.as_seen_by(&one.id);
        match next(
            one.trip,
            &one.id.owner,
            self.queue_status(one),
            record,
            head,
        ) {
            Next::Grant(lease) => Some(self.grant(one.request, lease)),
            Next::Refuse => Some(Ok(self.refuse(one.request, record, head))),
            Next::Do(_) if one.trips_done == MAX_ROUND_TRIPS => Some(match record {
                Record::Held(lease) if lease.owner == one.id.owner => Err(StoreError::new(
                    Failure::Void,
                    "the grant could not be confirmed",
                )),
                _ => {
                    // It may have no place yet, and the engine polls only with the oldest owner.
                    if one.request.queue {
                        self.context.wake(one.request.owner);
                    }
                    Ok(Acquired::Taken(Taken {
                        holder: None,
                        pushed: false,
                        ask_within: AT_ONCE,
                    }))
                }
            }),
            Next::Do(trip) => {
                one.trip = trip;
                if let Record::Held(lease) = record {
                    one.floor = lease.floor.min(MAX_TOKEN);
                }
                None
            }
        }
    }

    fn queue_status(&self, one: &PendingAcquire) -> QueueStatus {
        let Acquire {
            key, owner, queue, ..
        } = one.request;
        match (self.places.lock().has(key, *owner), queue) {
            (true, _) => QueueStatus::HasPlace,
            (false, true) => QueueStatus::NoPlace,
            (false, false) => QueueStatus::WillNotQueue,
        }
    }

    fn grant(&self, request: &Acquire, lease: &StoredLease) -> Result<Acquired, StoreError> {
        self.places.lock().remove(&request.key, request.owner);
        self.wake_ups.note_holder(request.owner);
        let last = lease.token.saturating_add(lease.tokens.saturating_sub(1));
        match (u64::try_from(lease.token), u32::try_from(lease.tokens)) {
            (Ok(token), Ok(tokens @ 1..)) if last <= MAX_TOKEN => {
                self.highest_token.fetch_max(last, Ordering::Relaxed);
                Ok(Acquired::Granted(Grant {
                    token,
                    tokens,
                    lease: request.lease.min(lease.left),
                }))
            }
            _ => Err(StoreError::config(
                "the next token does not fit 53 bits: check the database's clock, `token` and \
                 `tokens` of this key in lock_leases, and `token_floor` in lock_sweeps",
            )),
        }
    }

    fn refuse(&self, request: &Acquire, record: &Record, head: Option<&Head>) -> Acquired {
        let may_have_room = |head: &&Head| match record {
            Record::Free => true,
            // An exclusive owner does not read how much room the holders leave.
            Record::Held(lease) if lease.owner == SEVERAL && request.mode.is_exclusive() => {
                !suffix::mode(&head.owner).is_exclusive()
            }
            Record::Held(_) | Record::Foreign => false,
        };
        // The first waiter may be an owner of ours that does not poll.
        if let Some(head) = head.filter(may_have_room)
            && let Some(owner) = self.context.own_owner(&head.owner)
        {
            self.context.wake(owner);
        }
        let (holder, blocked_for) = match (record, head) {
            (Record::Held(lease), _) => (lease.holder.clone(), lease.left),
            (Record::Free, Some(head)) => (None, head.left),
            _ => (None, POLL),
        };
        Acquired::Taken(Taken {
            holder,
            pushed: request.queue && self.wake_ups.arrive(),
            ask_within: blocked_for.clamp(AT_ONCE, POLL),
        })
    }
}
