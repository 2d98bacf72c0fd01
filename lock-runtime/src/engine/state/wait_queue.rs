//! The calls of this client that wait for one key.
//!
//! Not every waiter asks the store. Of the *plain* ones, which want the exclusive lock in no strict
//! order, only the first does. Any other is *placed*: it gets a place of its own in the store's queue,
//! which is its order of arrival among all processes. Only on a [hot key](super::hot_key) can a placed
//! waiter do without.
//!
//! A plain waiter becomes a placed one when a reader, or a caller with a limit, arrives after it.
//! Otherwise that caller would pass it.
//!
//! Behind a local holder, the first plain waiter does not ask at once, since the grant may pass to it.
//! But if the hold goes on, it needs a place, or the readers of other clients would pass it.

use std::sync::Arc;
use std::time::Duration;

use super::agenda::Agenda;
use super::event::{CallerId, KeyId};
use super::small_map::{SmallMap, SmallSet};
use super::timers::Timer;
use crate::contract::Owner;
use crate::engine::clock::Moment;
use crate::engine::terms::Terms;
use crate::engine::wait::{Refusal, Wait};
use crate::mode::Mode;

const FEW_TOKENS: u32 = 128;
const MANY_TOKENS: u32 = 512;
/// How long after a local holder's grant the first plain waiter asks the store. After a shorter hold
/// it can ask together with the release, which saves a round trip.
pub(super) const ASKS_BEHIND_HOLDER_AFTER: Duration = Duration::from_millis(20);

pub(super) struct Waiter {
    pub terms: Arc<Terms>,
    pub wait: Wait,
    /// The owner that asks the store for it.
    pub owner: Option<Owner>,
    /// How many of its requests the store has refused or failed.
    pub attempts: u32,
    /// What the store last said to a request of its own, or [would say](super::hot_key) to one.
    pub last_refusal: Option<Box<Refusal>>,
    /// When it gives up, if ever. This is the end of its wait, unless it is overdue.
    pub timer: Option<Moment>,
    /// When it stops waiting for the store's first answer, if it is [overdue](WaitQueue::overdue).
    first_attempt_ends: Option<Moment>,
}

#[derive(Default)]
pub(super) struct WaitQueue {
    pub key: KeyId,
    /// This map and the sets of callers below are in order of arrival.
    pub waiters: SmallMap<CallerId, Waiter>,
    pub plain: SmallSet<CallerId>,
    pub placed: SmallSet<CallerId>,
    /// The waiters that get an owner as soon as no earlier request is in the way, unless they follow
    /// other waiters on a hot key.
    pub ready: SmallSet<CallerId>,
    /// A call with `wait = "0s"` is *overdue*: its wait has ended before the store has said anything
    /// about the key. An exclusive one is listed here, and stays for the store's first answer, whoever
    /// that is for. One in another mode may fit where others don't, so it stays for its own answer.
    pub overdue: SmallSet<CallerId>,
    /// The owners that ask the store for these waiters. The oldest polls for them all.
    pub owners: SmallSet<Owner>,
    /// The placed waiters whose first acquires are on their way to an unordered store together. They
    /// have equal terms, or are all readers.
    pub entering: SmallSet<CallerId>,
    /// The terms of the last waiter to come.
    last_terms: Option<Arc<Terms>>,
    /// The last waiter that came with other terms than the one before it, or that became overdue.
    last_unlike: Option<CallerId>,
    /// How many tokens the next grant asks for, and so the most local callers that it can serve.
    pub tokens_to_pass_on: u32,
    /// When the oldest owner must next poll.
    pub next_poll: Moment,
    /// What the store last said, since the last local holder left.
    pub last_refusal: Option<Refusal>,
    /// When the last local holder left.
    pub vacated: Option<Moment>,
    /// Since when the waiters have needed an answer from the store, and got none or only failures.
    /// It is kept only for `unavailable_after`.
    pub unanswered_since: Option<Moment>,
    /// When the first waiter gives up because of that.
    pub outage_timer: Option<Moment>,
    /// When the first plain waiter asks the store although a local caller has the key.
    pub place_timer: Option<Moment>,
}

const PRESENT: &str = "the caller waits for this key";

impl WaitQueue {
    pub(super) fn new(key: KeyId) -> Self {
        Self {
            key,
            tokens_to_pass_on: FEW_TOKENS,
            ..Self::default()
        }
    }

    pub(super) fn waiter(&self, caller: CallerId) -> &Waiter {
        self.waiters.get(caller).expect(PRESENT)
    }

    pub(super) fn waiter_mut(&mut self, caller: CallerId) -> &mut Waiter {
        self.waiters.get_mut(caller).expect(PRESENT)
    }

    pub(super) fn add(
        &mut self,
        caller: CallerId,
        terms: Arc<Terms>,
        wait: Wait,
        agenda: &mut Agenda,
    ) {
        if self.last_terms.as_ref() != Some(&terms)
            && self.last_terms.replace(terms.clone()).is_some()
        {
            self.last_unlike = Some(caller);
        }
        let is_exclusive = terms.mode.is_exclusive();
        while !is_exclusive && let Some(earlier) = self.plain.first() {
            self.plain.remove(earlier);
            self.placed.add(earlier);
            if self.waiter(earlier).owner.is_none() {
                self.ready.add(earlier);
            }
        }
        if is_exclusive && !terms.fair {
            self.plain.add(caller);
        } else {
            self.placed.add(caller);
            self.ready.add(caller);
        }
        let waiter = Waiter {
            terms,
            wait,
            owner: None,
            attempts: 0,
            last_refusal: None,
            timer: None,
            first_attempt_ends: wait.until.map(|until| first_attempt_ends(until, agenda)),
        };
        self.waiters.insert(caller, waiter);
        self.set_timer(caller, wait.until, agenda);
    }

    /// Removes a waiter. Its owner, if it has one, must then be passed on or undone.
    pub(super) fn remove(&mut self, caller: CallerId, agenda: &mut Agenda) -> Waiter {
        self.set_timer(caller, None, agenda);
        let waiter = self.waiters.remove(caller).expect(PRESENT);
        for set in [
            &mut self.plain,
            &mut self.placed,
            &mut self.ready,
            &mut self.overdue,
            &mut self.entering,
        ] {
            set.remove(caller);
        }
        if let Some(owner) = waiter.owner {
            self.owners.remove(owner);
        }
        if self.waiters.is_empty() {
            self.set_outage_timer(None, agenda);
            self.set_place_timer(None, agenda);
        }
        waiter
    }

    /// Sets the timer of `unavailable_after`. It counts from when the store stopped answering, or from
    /// when the first waiter came, if that is later.
    pub(super) fn watch_store(&mut self, needs_answer: bool, limit: Duration, agenda: &mut Agenda) {
        self.unanswered_since = needs_answer.then(|| self.unanswered_since.unwrap_or(agenda.now));
        let first = self.waiters.first();
        let came = first.map(|first| self.waiter(first).wait.since);
        let since = came.and_then(|came| Some(self.unanswered_since?.max(came)));
        self.set_outage_timer(since.map(|since| since + limit), agenda);
    }

    /// Restarts the count for `unavailable_after` at the store's last answer to any request. If this
    /// key's request only waited in the outbox while others were answered, the store is not down.
    pub(super) fn excuse_delay(&mut self, agenda: &Agenda) {
        if let Some(since) = &mut self.unanswered_since
            && !matches!(self.last_refusal, Some(Refusal::Failed(_)))
        {
            *since = agenda.health.last_success.max(*since);
        }
    }

    fn set_outage_timer(&mut self, to: Option<Moment>, agenda: &mut Agenda) {
        let from = std::mem::replace(&mut self.outage_timer, to);
        agenda.timers.reset(Timer::Outage(self.key), from, to);
    }

    pub(super) fn set_place_timer(&mut self, to: Option<Moment>, agenda: &mut Agenda) {
        let from = std::mem::replace(&mut self.place_timer, to);
        agenda.timers.reset(Timer::Place(self.key), from, to);
    }

    fn set_timer(&mut self, caller: CallerId, to: Option<Moment>, agenda: &mut Agenda) {
        let from = std::mem::replace(&mut self.waiter_mut(caller).timer, to);
        let timer = Timer::Waiter(self.key, caller);
        agenda.timers.reset(timer, from, to);
    }

    pub(super) fn note_refusal(&mut self, caller: CallerId, refusal: &Refusal) {
        self.last_refusal = Some(refusal.clone());
        self.waiter_mut(caller).last_refusal = Some(Box::new(refusal.clone()));
    }

    /// Lets a waiter whose wait has ended stay for the store's first answer. Says whether it may.
    pub(super) fn make_overdue(&mut self, caller: CallerId, agenda: &mut Agenda) -> bool {
        let waiter = self.waiter(caller);
        let (ends, is_exclusive) = (waiter.first_attempt_ends, waiter.terms.mode.is_exclusive());
        let is_known = waiter.last_refusal.is_some() || is_exclusive && self.last_refusal.is_some();
        let may_stay = !is_known && ends.is_some_and(|ends| agenda.now < ends);
        if may_stay {
            if is_exclusive {
                self.overdue.add(caller);
            }
            self.last_unlike = self.last_unlike.max(Some(caller));
            self.set_timer(caller, ends, agenda);
        }
        may_stay
    }

    /// Whether the waiters have equal terms and may go on waiting, so that any can use another's place.
    pub(super) fn are_all_alike(&self) -> bool {
        let first = self.waiters.first();
        self.last_unlike
            .is_none_or(|unlike| first.is_some_and(|first| first > unlike))
    }

    /// Notes that `owner` asks the store for this waiter from now on.
    pub(super) fn assign(&mut self, caller: CallerId, owner: Owner) {
        self.waiter_mut(caller).owner = Some(owner);
        self.ready.remove(caller);
        self.owners.add(owner);
    }

    /// Notes that the waiter's owner asks no more.
    pub(super) fn unassign(&mut self, caller: CallerId) {
        if let Some(owner) = self.waiter_mut(caller).owner.take() {
            self.owners.remove(owner);
        }
    }

    /// Whether this waiter's first acquire may go out beside those of the [`entering`](Self::entering).
    ///
    /// If each waited a round trip for the one before, another client's caller could overtake a
    /// hundred of ours. The store may give them their places in any order, which
    /// [`first_in_line`](Self::first_in_line) puts right.
    pub(super) fn may_enter_together(&self, caller: CallerId, now: Moment) -> bool {
        let Waiter { terms, wait, .. } = self.waiter(caller);
        let is_alike = |other| {
            let theirs = &self.waiter(other).terms;
            theirs == terms || (theirs.mode, terms.mode) == (Mode::Shared, Mode::Shared)
        };
        // One answer serves all the exclusive callers that try only once.
        let needs_own_answer = !wait.is_over(now) || !terms.mode.is_exclusive();
        self.placed.contains(caller)
            && needs_own_answer
            && self.entering.first().is_none_or(is_alike)
    }

    /// An earlier placed waiter that should get this placed waiter's grant, with its own owner.
    pub(super) fn first_in_line(&self, caller: CallerId, now: Moment) -> Option<(CallerId, Owner)> {
        let Waiter { terms, wait, .. } = self.waiter(caller);
        let keeps_grant = match terms.mode {
            Mode::Exclusive => !self.placed.contains(caller),
            // The earlier reader gets a grant of its own.
            Mode::Shared => true,
            // If its wait is over, it can't take the earlier waiter's place and wait there.
            Mode::Limited { .. } => wait.is_over(now),
        };
        let first = self.placed.first();
        let first = first.filter(|first| *first < caller && !keeps_grant)?;
        let earlier = self.waiter(first);
        let is_alike = earlier.terms == *terms;
        is_alike.then_some((first, earlier.owner?))
    }

    /// The first plain waiter, if it has no owner yet.
    pub(super) fn next_plain(&self) -> Option<CallerId> {
        let first = self.plain.first()?;
        self.waiter(first).owner.is_none().then_some(first)
    }

    /// The waiter that can take over a place or a lease that was got on these `terms`. It never
    /// passes a placed waiter that came before it.
    pub(super) fn successor(&self, terms: &Arc<Terms>) -> Option<CallerId> {
        let next = self.next_plain()?;
        let is_first = self.placed.first().is_none_or(|placed| placed > next);
        Some(next).filter(|_| is_first && self.waiter(next).terms == *terms)
    }

    /// Notes that a grant has ended after serving this many callers, and sizes the next one.
    ///
    /// The next is large only if this one was well used. A store takes a token for a microsecond on its
    /// clock, so many unused tokens would have its counter run ahead of that clock.
    pub(super) fn grant_has_served(&mut self, callers: u64) {
        self.tokens_to_pass_on = if callers < FEW_TOKENS.into() {
            FEW_TOKENS
        } else {
            MANY_TOKENS
        };
    }

    /// The best that is known of why a waiter has not got a key, if no local holder keeps it out.
    pub(super) fn refusal(&self, caller: CallerId, agenda: &Agenda) -> Refusal {
        let waiter = self.waiter(caller);
        let was_held_here = self.vacated >= Some(waiter.wait.since);
        match &self.last_refusal {
            // That the key was taken for others says nothing about a waiter that may fit beside them.
            None | Some(Refusal::Taken(_)) if !waiter.terms.mode.is_exclusive() => {
                let own = waiter.last_refusal.as_deref().cloned();
                own.unwrap_or(Refusal::TimedOut(agenda.settings.timeout))
            }
            Some(refusal) => refusal.clone(),
            None if was_held_here => Refusal::HeldHere,
            None => Refusal::TimedOut(agenda.settings.timeout),
        }
    }
}

/// When a waiter whose wait ends at `until` stops waiting for the store's first answer.
fn first_attempt_ends(until: Moment, agenda: &Agenda) -> Moment {
    // A list may reach its last key after its wait has ended. All its keys share one time-out, which
    // then counts from the end of the wait. If that has passed too, the call's own task was late, and
    // not the store, so this key gets a whole time-out.
    let shared = until.min(agenda.now) + agenda.settings.timeout;
    if shared < agenda.now {
        agenda.now + agenda.settings.timeout
    } else {
        shared
    }
}
