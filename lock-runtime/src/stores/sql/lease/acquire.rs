//! Carrying a batch of acquires through their round trips.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::batch::{AcquireItem, Answers, RowsRead, View};
use super::lease_row::{LeaseRow, StoredLease};
use super::places::POLL;
use super::plan::{NextMove, QueueStatus, RoundTrip, next};
use super::standing::Standing;
use super::statements::{Class, PLACE_LEASE, RowId, WantedGrant, group_by};
use super::table::LeaseTable;
use crate::contract::admission::Load;
use crate::contract::{Acquire, Acquired, Failure, Grant, StoreError, Taken, suffix};
use crate::mode::Mode;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{Fault, FaultKind, Lane, QUIET, SendOptions, after_sending};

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

/// Whether this request is better served by polls than by notifications, in a long and quick queue.
///
/// PostgreSQL wakes every listening session for each notification, so with 200 clients it can't pass
/// on more than about 130 a second. A poll comes some 10 ms late, but that delays only one permit.
fn polls_in_rush(request: &Acquire) -> bool {
    let Load { weight, limit } = Load::of(request.mode);
    request.mode != Mode::Shared && limit / weight >= 4
}

impl LeaseTable {
    /// Calls `answer` after each round trip, with the requests that it has decided.
    pub(crate) async fn acquire(&self, requests: &[Acquire], answer: impl Fn(Answers<Acquired>)) {
        let (options, mut all) = (self.options(), Vec::with_capacity(requests.len()));
        for (index, request) in requests.iter().enumerate() {
            if let Err(error) = self.pool.endpoint.vanished.allow_grant(request.lease) {
                answer(vec![(index, Err(error))]);
                continue;
            }
            all.push(PendingAcquire {
                index,
                request,
                id: self.row_id(&request.key, request.owner, request.mode, &request.value),
                trip: self.places.lock().first_trip(request),
                trips_done: 0,
                was_sent: false,
                floor: 0,
            });
        }
        let classes = group_by(all, |one| one.id.class()).into_values();
        join_all(classes.map(|group| self.acquire_alike(group, options, &answer))).await;
    }

    /// Answers acquires that are all of one class.
    async fn acquire_alike(
        &self,
        all: Vec<PendingAcquire<'_>>,
        options: SendOptions,
        answer: &impl Fn(Answers<Acquired>),
    ) {
        if all[0].id.class() != Class::Plain
            && let Err(error) = self.prepare_holders().await
        {
            let fail = |one: &PendingAcquire| (one.index, Err(error.clone()));
            return answer(all.iter().map(fail).collect());
        }
        let locked = self.decide(all, options, answer).await;
        let alone = options.in_lane(Lane::LockedKey);
        let groups = group_by(locked, |one| one.id.name.clone()).into_values();
        join_all(groups.map(|group| self.decide(group, alone, answer))).await;
    }

    /// Sends round trips until each acquire has its answer. If another transaction has locked a key's
    /// row, it gives that key's acquires back, to be decided alone in [`Lane::LockedKey`].
    async fn decide<'a>(
        &self,
        mut open: Vec<PendingAcquire<'a>>,
        options: SendOptions,
        answer: &impl Fn(Answers<Acquired>),
    ) -> Vec<PendingAcquire<'a>> {
        let is_alone = options.lane == Lane::LockedKey;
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
            let rows = match self.send(trip, &group, options).await {
                Err(fault)
                    if fault.kind == FaultKind::Locked && !is_alone && trip != RoundTrip::Read =>
                {
                    group.iter_mut().for_each(|one| one.was_sent = true);
                    open.append(&mut group);
                    continue;
                }
                rows => rows.map_err(StoreError::from),
            };
            let (mut answers, mut entered) = (Vec::new(), BTreeMap::new());
            for mut one in group {
                let had_place = self.queue_status(&one) == QueueStatus::HasPlace;
                let Some(verdict) = self.advance(&mut one, &rows) else {
                    open.push(one);
                    continue;
                };
                if let (true, Ok(Acquired::Granted(_)), Ok(rows)) = (had_place, &verdict, &rows)
                    && self.can_wake_followers(one.request)
                    && let Some(group) = rows.groups.get(&one.id.name)
                {
                    entered.insert(one.id.name, group.load);
                }
                answers.push((one.index, verdict));
            }
            // If this fails, their next polls let them in. It comes before the answers, or the release
            // of a brief holder would meet it, and open another connection.
            let _ = self.wake_admitted(entered).await;
            answer(answers);
        }
        locked
    }

    /// Whether others might enter beside this request, and this client could tell them.
    fn can_wake_followers(&self, request: &Acquire) -> bool {
        !request.mode.is_exclusive()
            && (self.dialect() == Dialect::Postgres || self.places.lock().has_any(&request.key))
    }

    /// Sends one round trip for the group, and notes what that did to our places.
    async fn send(
        &self,
        trip: RoundTrip,
        group: &[PendingAcquire<'_>],
        mut options: SendOptions,
    ) -> Result<Arc<RowsRead>, Fault> {
        let mut kept = HashMap::new();
        let mut items = Vec::with_capacity(group.len());
        for one in group {
            let Acquire { key, owner, .. } = one.request;
            let mut places = self.places.lock();
            let (mut due_places, mut place_lease) = (Vec::new(), places.lease(key));
            if trip.joins() {
                places.add(key, *owner, &one.id);
            }
            let queued = places.has(key, *owner);
            // The engine polls only with our oldest owner, so that one's requests extend all our
            // places. In row mode it may have the lease and wait for the row, and then sends takes.
            let may_keep = match trip {
                RoundTrip::Join | RoundTrip::Rejoin | RoundTrip::Heartbeat => true,
                RoundTrip::Take(_) => !queued,
                RoundTrip::Read | RoundTrip::RaiseToken => false,
            };
            if may_keep
                && let Some((due, stretch)) = places.due_for_heartbeat(key)
                && !kept.contains_key(key)
            {
                kept.insert(key, stretch);
                place_lease = PLACE_LEASE * stretch;
                // A join writes the owner's own place anyway.
                let is_due = |id: &&RowId| !trip.joins() || **id != one.id;
                due_places.extend(due.filter(is_due).cloned());
            }
            items.push(AcquireItem {
                id: one.id.clone(),
                wanted: WantedGrant {
                    lease: one.request.lease,
                    tokens: one.request.tokens.max(1),
                },
                value: one.request.value.clone(),
                queued,
                floor: one.floor,
                kept: due_places,
                place_lease,
                mark_lease: place_lease + places.marked_ahead(key),
                is_paced: places.needs_distance(key, *owner)
                    && (!self.wake_ups.are_arriving() || polls_in_rush(one.request)),
            });
        }

        let sent = Instant::now();
        let round_trip = |permit, items| self.round_trip(trip, permit, items);
        // An acquire that begins in this way has a place already, so it is a poll.
        let is_first = group.iter().all(|one| one.trips_done == 0);
        let is_poll = is_first && trip.reads_head() && trip != RoundTrip::Rejoin;
        if is_poll && options.lane != Lane::LockedKey {
            options.lane = Lane::Poll;
        }
        let batch = ((group[0].id.class(), trip, is_poll), items);
        let sending = self.acquires.submit(&self.pool, options, batch, round_trip);
        let rows = sending.await?;
        let mut places = self.places.lock();
        for (key, stretch) in kept {
            places.note_heartbeat(key, sent, stretch);
        }
        if trip.joins() {
            for Acquire { key, owner, .. } in group.iter().map(|one| one.request) {
                places.note_written(key, *owner);
            }
        }
        Ok(rows)
    }

    /// The answer, or `None` after choosing the next round trip.
    fn advance(
        &self,
        one: &mut PendingAcquire,
        rows: &Result<Arc<RowsRead>, StoreError>,
    ) -> Option<Result<Acquired, StoreError>> {
        let rows = match rows {
            Ok(rows) => rows,
            Err(error) if one.was_sent => return Some(Err(after_sending(error.clone()))),
            Err(error) => return Some(Err(error.clone())),
        };
        let view = match rows.as_seen_by(&one.id) {
            Ok(view) => view,
            Err(error) => return Some(Err(error)),
        };
        one.trips_done += 1;
        one.was_sent = true;
        let (record, status) = (&view.record, self.queue_status(one));
        match next(one.trip, &one.id.owner, status, record, view.head) {
            NextMove::Grant(lease) => Some(self.grant(one.request, lease)),
            NextMove::Refuse => Some(Ok(self.refuse(one.request, &view))),
            NextMove::Do(_) if one.trips_done == MAX_ROUND_TRIPS => Some(match record {
                LeaseRow::Held(lease) if lease.owner == one.id.owner => Err(StoreError::new(
                    Failure::Void,
                    "the grant could not be confirmed",
                )),
                _ => {
                    // The engine polls only with our oldest owner. If this is another, and has no
                    // place yet, nothing else would make it ask again.
                    if one.request.queue {
                        self.context.wake(one.request.owner);
                    }
                    Ok(Acquired::Taken(Taken {
                        holder: None,
                        pushed: false,
                        ask_after: Duration::ZERO,
                        ask_within: AT_ONCE,
                    }))
                }
            }),
            NextMove::Do(trip) => {
                one.trip = trip;
                if let LeaseRow::Held(lease) = record {
                    one.floor = lease.floor.min(MAX_TOKEN);
                }
                None
            }
        }
    }

    fn queue_status(&self, one: &PendingAcquire) -> QueueStatus {
        let Acquire { key, owner, .. } = one.request;
        match (self.places.lock().has(key, *owner), one.request.queue) {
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

    fn refuse(&self, request: &Acquire, view: &View) -> Acquired {
        let Acquire { key, owner, .. } = request;
        let own_head = view.head.and_then(|head| {
            let mode = suffix::mode(&head.owner);
            Some((self.context.own_owner(&head.owner)?, mode))
        });
        // If it may be the turn of another owner of ours, wake it, since only the oldest one polls.
        if let Some((head, mode)) = own_head
            && view.group.admits(mode, [])
        {
            self.context.wake(head);
        }

        let turns = view.standing.map_or(0.0, Standing::turns_ahead);
        let is_front = turns < 1.0 || own_head.is_some();
        let (holder, blocked_for) = match (&view.record, view.head) {
            (LeaseRow::Held(lease), _) if is_front => (lease.holder.clone(), lease.left),
            // If the lease expires, that is for the waiters ahead to notice.
            (LeaseRow::Held(lease), _) => (lease.holder.clone(), POLL),
            (LeaseRow::Free, Some(head)) => (None, head.left),
            _ => (None, POLL),
        };
        let mut places = self.places.lock();
        let mut pause = Duration::ZERO;
        if let Some((pace, standing)) = places.pace(key, *owner).zip(view.standing) {
            pause = pace.pause(standing);
            if pace.standstill() >= QUIET {
                self.pool.rest();
            }
            if polls_in_rush(request) && pace.is_rush(standing, self.wake_ups.is_unneeded()) {
                self.wake_ups.pause();
            }
        }
        // An idle client's statements allow one more poll between two heartbeats, unless each needs a
        // second statement to name the schema.
        if is_front && self.pool.endpoint.schema.is_none() {
            pause = pause.min(POLL / 2);
        }
        Acquired::Taken(Taken {
            holder,
            pushed: request.queue && self.wake_ups.arrive(),
            ask_after: pause,
            ask_within: blocked_for.min(places.next_poll(key)).max(AT_ONCE),
        })
    }
}
