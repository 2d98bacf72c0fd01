//! An owner's second stage: holding the key, with the watchdog that renews it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{iter, mem};

use super::agenda::Agenda;
use super::event::{Answer, CallerId, Effect, RefreshKind};
use crate::contract::{Grant, Owner, Renew, Renewed};
use crate::engine::clock::{Moment, earliest};
use crate::engine::hold::{End, Hold};
use crate::engine::terms::{self, Terms};
use crate::engine::wait::Start;
use crate::error::LockError;
use crate::key::Key;
use crate::mode::Mode;
use crate::report::Trouble;
use crate::retry::{Retry, Streak};

/// How long after a grant it may still pass from one local caller to the next, or be joined by readers.
const FRESH_FOR: Duration = Duration::from_millis(5);

pub(super) struct Lease {
    /// The present holder's view of it, or that of one of the readers that share it.
    pub hold: Arc<Hold>,
    pub terms: Arc<Terms>,
    pub status: LeaseStatus,
    /// When the store will have let the lease go, going by the last request that it confirmed.
    pub expiry: Moment,
    /// Until when a holder may rely on the lease. It is always before the expiry.
    pub deadline: Moment,
    first_token: u64,
    tokens: u32,
    /// When the grant arrived, which is no earlier than the store made it.
    pub granted: Moment,
    /// When `max_hold` and `min_hold` began to count. `None` while the holder's list is incomplete.
    started: Option<Moment>,
    /// The time between renewals. As a `Duration` it would add 16 bytes to every lock.
    interval_millis: u32,
    next_renewal: Option<Moment>,
    /// Whether a renewal is in the outbox, waiting for room.
    awaits_room: bool,
    /// Whether the store has yet to confirm a downgrade.
    is_downgrading: bool,
    /// Whether the renewal that follows the completion of the holder's list has yet to succeed.
    is_owed_whole_lease: bool,
    /// When the store hinted that the lease may be gone, until a later renewal has shown that it is not.
    doubted: Option<Moment>,
    failures: Streak,
    refreshes: Option<Box<Refreshes>>,
    other_readers: Option<Box<OtherReaders>>,
}

/// The readers that [share a grant](super::hot_key), besides the one in [`Lease::hold`].
#[derive(Default)]
struct OtherReaders {
    holds: BTreeMap<CallerId, Arc<Hold>>,
    /// The end of the last `cancel_delay` of those that have left.
    delayed_until: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LeaseStatus {
    Live,
    /// Its body may still run, so it is not released until that ends.
    Lost,
    /// It was lost at a shutdown, and is left to expire.
    Abandoned,
    /// Its hold is over, but it is renewed until its [delay](super::delay) is.
    Kept,
}

/// Callers that wait for the answer to a renewal that is sent no earlier than the given moment.
#[derive(Default)]
struct Refreshes(Vec<(Moment, CallerId)>);

impl Lease {
    /// `counted` is how much of the grant's lease a holder may count on, from when it was `sent`.
    pub(super) fn new(
        hold: Arc<Hold>,
        terms: Arc<Terms>,
        start: Start,
        grant: Grant,
        (sent, counted): (Moment, Duration),
        now: Moment,
    ) -> Self {
        let interval = terms.renewal_interval(counted).as_millis().max(1);
        let mut lease = Self {
            hold,
            status: LeaseStatus::Live,
            expiry: now + grant.lease,
            deadline: terms::deadline(sent, counted),
            first_token: grant.token,
            tokens: grant.tokens,
            granted: now,
            started: None,
            interval_millis: interval.try_into().unwrap_or(u32::MAX),
            next_renewal: None,
            awaits_room: false,
            is_downgrading: false,
            is_owed_whole_lease: false,
            doubted: None,
            failures: Streak::default(),
            refreshes: None,
            other_readers: None,
            terms,
        };
        if start == Start::AtGrant {
            lease.start_clocks(now);
        }
        lease.plan_renewal(sent);
        lease
    }

    fn interval(&self) -> Duration {
        Duration::from_millis(self.interval_millis.into())
    }

    pub(super) fn timer(&self) -> Option<Moment> {
        match self.status {
            LeaseStatus::Live => earliest(
                earliest(self.next_renewal, self.limit()),
                Some(self.deadline),
            ),
            LeaseStatus::Kept => self.next_renewal,
            LeaseStatus::Lost | LeaseStatus::Abandoned => Some(self.expiry),
        }
    }

    /// Why the hold is over, if its time is up. It reads the hold only then, because with many locks
    /// held, each read of one is a cache miss.
    pub(super) fn timed_out(&self, now: Moment) -> Option<End> {
        let is_up = self.deadline <= now || self.limit().is_some_and(|limit| limit <= now);
        is_up.then(|| self.hold.end(now))?
    }

    /// When `max_hold` ends.
    fn limit(&self) -> Option<Moment> {
        Some(self.started? + self.terms.max_hold?)
    }

    /// Until when `min_hold` keeps others out.
    pub(super) fn kept_until(&self) -> Option<Moment> {
        Some(self.started? + self.terms.min_hold?)
    }

    fn renews_by_itself(&self) -> bool {
        self.started.is_none() || self.terms.watchdog || self.status == LeaseStatus::Kept
    }

    /// Goes on renewing a lease whose hold is over, also without the watchdog.
    pub(super) fn keep(&mut self, now: Moment) {
        (self.status, self.awaits_room) = (LeaseStatus::Kept, false);
        self.next_renewal.get_or_insert(now);
    }

    fn start_clocks(&mut self, now: Moment) {
        self.started = Some(now);
        if let Some(limit) = self.limit() {
            self.hold.limit_to(limit);
        }
    }

    /// The holder has the last key of its list.
    pub(super) fn list_completed(&mut self, agenda: &mut Agenda) {
        let now = agenda.now;
        self.start_clocks(now);
        // If the other keys took a while, one renewal gives this one its whole ttl and `min_hold`.
        let needs_whole_lease = !self.terms.watchdog || self.terms.min_hold.is_some();
        if needs_whole_lease && now.since(self.granted) > self.interval() / 8 {
            (self.next_renewal, self.is_owed_whole_lease) = (Some(now), true);
        } else if !self.terms.watchdog && !self.needs_check(agenda) {
            self.next_renewal = None;
        }
    }

    /// How many local callers have had this grant.
    pub(super) fn served(&self) -> u64 {
        self.hold.token - self.first_token + 1
    }

    /// The token for the next local caller, while the grant is fresh and has one left.
    pub(super) fn spare_token(&self, now: Moment) -> Option<u64> {
        let token = self.hold.token + 1;
        let is_covered = self.served() < self.tokens.into();
        Some(token).filter(|_| is_covered && self.is_fresh(now))
    }

    /// Whether another local caller may get to use the grant.
    pub(super) fn is_fresh(&self, now: Moment) -> bool {
        now < self.granted + FRESH_FOR
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = &Arc<Hold>> {
        let others = self.other_readers.iter();
        iter::once(&self.hold).chain(others.flat_map(|others| others.holds.values()))
    }

    pub(super) fn add_reader(&mut self, hold: Arc<Hold>) {
        let others = self.other_readers.get_or_insert_default();
        others.holds.insert(hold.caller, hold);
    }

    /// Takes out the hold of a reader that is done. It gives `None` for the lease's last holder, which
    /// must release it.
    pub(super) fn remove_reader(
        &mut self,
        caller: CallerId,
        delayed_until: Option<Moment>,
    ) -> Option<Arc<Hold>> {
        let others = self.other_readers.as_mut()?;
        others.delayed_until = others.delayed_until.max(delayed_until);
        if caller != self.hold.caller {
            return others.holds.remove(&caller);
        }
        let (_, next) = others.holds.pop_first()?;
        Some(mem::replace(&mut self.hold, next))
    }

    /// Until when the release must wait because one of the readers that shared it was cut off.
    pub(super) fn delayed_until(&self) -> Option<Moment> {
        self.other_readers.as_ref()?.delayed_until
    }

    /// Gives the lease to the next local caller, with no request to the store.
    pub(super) fn pass_to(&mut self, hold: Arc<Hold>, start: Start, now: Moment) {
        (self.hold, self.started) = (hold, None);
        if start == Start::AtGrant {
            self.start_clocks(now);
        }
        let next = self.next_renewal.unwrap_or(now);
        self.next_renewal = self.renews_by_itself().then_some(next);
    }

    /// Plans the renewal that follows a request which was `sent` then. The time is rounded down to a
    /// sixteenth of the interval, so that many renewals fall into one batch.
    fn plan_renewal(&mut self, sent: Moment) {
        let next = || (sent + self.interval()).rounded_down(self.interval() / 16);
        self.next_renewal = self.renews_by_itself().then(next);
    }

    /// Sends the renewal that is due, unless the last one still has time to be answered.
    ///
    /// An unanswered renewal holds back the next for an eighth of the time that the lease then had
    /// left. So a silent store gets few renewals, and after a lost one there is time for many more.
    pub(super) fn renew(&mut self, key: &Key, owner: Owner, agenda: &mut Agenda) {
        let now = agenda.now;
        self.plan_renewal(now);
        let unanswered = agenda.outbox.renewals.unanswered_since(owner);
        let held_back_until = unanswered
            // A renewal that was sent before the store's hint of a loss holds nothing back. It may hang
            // on the connection to a server that has gone.
            .filter(|sent| self.doubted.is_none_or(|doubted| doubted <= *sent))
            .map(|sent| sent + self.deadline.since(sent) / 8)
            .filter(|until| *until > now && self.renews_by_itself() && self.refreshes.is_none());
        if held_back_until.is_some() {
            self.next_renewal = earliest(self.next_renewal, held_back_until);
            return;
        }
        // Two kinds skip the line for the window: a repeat, which reuses the room of the renewal before
        // it, and a refresh, for which a caller waits.
        if unanswered.is_some() || self.refreshes.is_some() || agenda.outbox.renewals.is_clear() {
            self.send_renewal(key, owner, unanswered, agenda);
        } else if !mem::replace(&mut self.awaits_room, true) {
            // The line is in order of deadline. Keys whose renewals keep failing have the nearest ones,
            // and would keep all others out. So after a failure, a renewal stands as far back as a
            // healthy one that has just fallen due.
            let deadline = if self.failures.is_empty() {
                self.deadline
            } else {
                now + 2 * self.interval()
            };
            agenda.outbox.renewals.wait(owner, deadline);
        } else if agenda.outbox.renewals.has_reserve() {
            // This renewal has waited for a whole interval. The window may be full of renewals that
            // hang and whose leases are longer, so it uses the reserve.
            self.send_renewal(key, owner, Some(agenda.health.last_success), agenda);
        }
    }

    /// The renewal that waited for room can go out.
    pub(super) fn got_room(&mut self, key: &Key, owner: Owner, agenda: &mut Agenda) {
        self.awaits_room = false;
        let is_renewing = agenda.outbox.renewals.unanswered_since(owner).is_some();
        let is_wanted = self.status == LeaseStatus::Kept || self.timed_out(agenda.now).is_none();
        if !is_renewing && is_wanted {
            self.send_renewal(key, owner, None, agenda);
        }
    }

    fn send_renewal(
        &self,
        key: &Key,
        owner: Owner,
        unanswered: Option<Moment>,
        agenda: &mut Agenda,
    ) {
        let now = agenda.now;
        let is_asked_for = self.refreshes.is_some() || self.is_owed_whole_lease;
        // An owner must never ask for a longer lease than before. So until its list is complete and
        // `min_hold` begins to count, it asks for the longest that it may need.
        let lease = match (self.started, self.kept_until()) {
            // Without the watchdog, only the holder may ask for a longer lease.
            _ if self.needs_check(agenda) && !is_asked_for => Duration::ZERO,
            (None, _) => self.terms.first_lease(),
            (Some(_), Some(kept_until)) => self.terms.ttl.max(kept_until.since(now)),
            (Some(_), None) => self.terms.ttl,
        };
        let renewal = Renew {
            key: key.clone(),
            owner,
            mode: self.terms.mode,
            value: self.terms.value(),
            downgrade: self.is_downgrading,
            token: agenda.settings.token_offset.stored(self.first_token),
            lease,
            unanswered_for: unanswered
                .map(|sent| now.since(sent))
                .filter(|silence| *silence >= self.interval() / 2),
        };
        agenda.outbox.renewals.send(renewal, now);
    }

    /// Takes in the answer to a renewal. The error says why the lease is lost.
    pub(super) fn renewed(
        &mut self,
        answer: Answer<'_, Renew>,
        agenda: &mut Agenda,
    ) -> Result<(), End> {
        let (sent, now) = (answer.sent, agenda.now);
        match answer.outcome {
            // It was sent before a downgrade, and may have arrived after it.
            _ if answer.request.mode != self.terms.mode => {}
            Ok(Renewed::NotOwner) => return Err(End::Dropped),
            Ok(_) if answer.request.lease.is_zero() => self.was_held_at(sent),
            Ok(renewed @ (Renewed::For(granted) | Renewed::StillExclusive(granted))) => {
                let counted = self.terms.counted(answer.request.lease, granted);
                self.deadline = self.deadline.max(terms::deadline(sent, counted));
                self.expiry = self.expiry.max(now + granted);
                self.was_held_at(sent);
                self.is_owed_whole_lease = false;
                self.is_downgrading &= matches!(renewed, Renewed::StillExclusive(_));
                if self.status == LeaseStatus::Live {
                    self.holds()
                        .try_for_each(|hold| hold.extend(now, self.deadline))?;
                }
                self.settle_refreshes(sent, agenda, || Ok(()));
            }
            Err(error) => {
                if self.failures.is_empty() {
                    let (hold, cause) = (self.hold.clone(), error.to_string().into());
                    agenda.report(Trouble::RenewalFailed, hold, cause);
                }
                // If the store has hinted at a loss, retry soon, however slow the caller's strategy is.
                let strategy = self
                    .doubted
                    .map_or(self.terms.after_errors(), |_| Retry::AFTER_ERRORS);
                let pause = strategy.pause(self.failures.extend());
                if self.renews_by_itself() || self.needs_check(agenda) {
                    let retry = now + pause.min(self.interval() / 2);
                    self.next_renewal = earliest(self.next_renewal, Some(retry));
                }
                let error = || Err(LockError::from(error.clone()).with_key(&answer.request.key));
                self.settle_refreshes(sent, agenda, error);
            }
        }
        Ok(())
    }

    /// The store has confirmed a renewal that was `sent` then.
    fn was_held_at(&mut self, sent: Moment) {
        self.failures = Streak::default();
        self.doubted.take_if(|doubted| *doubted <= sent);
    }

    /// Whether the store has hinted at a loss, and no watchdog will renew and so find out. The engine
    /// then sends a check, which is a renewal with a lease of zero.
    fn needs_check(&self, agenda: &Agenda) -> bool {
        self.doubted.is_some() && !self.renews_by_itself() && agenda.settings.abilities.check
    }

    /// The store hints that the lease may be gone, which a renewal or a check would show.
    pub(super) fn wake(&mut self, agenda: &mut Agenda) {
        self.doubted = Some(agenda.now);
        if self.renews_by_itself() || self.refreshes.is_some() || self.needs_check(agenda) {
            self.next_renewal = Some(agenda.now);
        }
    }

    pub(super) fn refresh(&mut self, kind: RefreshKind, caller: CallerId, now: Moment) {
        if kind == RefreshKind::Downgrade && self.terms.mode.is_exclusive() {
            Arc::make_mut(&mut self.terms).mode = Mode::Shared;
            self.is_downgrading = true;
        }
        let refreshes = self.refreshes.get_or_insert_default();
        refreshes.0.push((now, caller));
        self.next_renewal = Some(now);
    }

    /// Answers the refreshes that were asked for by the time `sent`.
    fn settle_refreshes(
        &mut self,
        sent: Moment,
        agenda: &mut Agenda,
        outcome: impl Fn() -> Result<(), LockError>,
    ) {
        if let Some(refreshes) = &mut self.refreshes {
            let settled = refreshes.0.extract_if(.., |(asked, _)| *asked <= sent);
            let confirm = |(_, caller)| Effect::Confirm(caller, outcome());
            agenda.effects.extend(settled.map(confirm));
            self.refreshes.take_if(|refreshes| refreshes.0.is_empty());
        }
    }

    /// Ends every hold, and tells whoever watches it.
    pub(super) fn end_holds(&mut self, why: End, agenda: &mut Agenda) {
        for hold in self.holds() {
            agenda.end_hold(hold.clone(), why);
        }
        // These callers look at the hold when they wake, and find out why it has ended.
        self.settle_refreshes(agenda.now, agenda, || Ok(()));
    }

    pub(super) fn lose(&mut self, why: End, agenda: &mut Agenda) {
        self.status = LeaseStatus::Lost;
        self.end_holds(why, agenda);
        for hold in self.holds() {
            let first_reason = hold.end(agenda.now).unwrap_or(why);
            agenda.report(Trouble::Lost, hold.clone(), first_reason.cause().into());
        }
    }
}
