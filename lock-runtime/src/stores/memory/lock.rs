//! One key of the in-process store: its holders and its queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::contract::admission::{self, Tally};
use crate::contract::{Context, Owner, Taken};
use crate::info::{HolderInfo, LockInfo};
use crate::mode::Mode;

/// How often a waiter asks again.
const POLL: Duration = Duration::from_millis(500);
/// How long a client's places last after its latest acquire on their key.
const PLACE_LASTS: Duration = Duration::from_secs(2);
/// How long room is reserved for a waiter whose turn has come. Any acquire keeps all of its client's
/// places alive, so without this limit a place that the client has forgotten would block the queue.
const RESERVATION_LASTS: Duration = Duration::from_secs(1);

/// Claims and places are numbered in order of arrival.
#[derive(Default)]
pub(super) struct Lock {
    claims: BTreeMap<u64, Claim>,
    claim_numbers: HashMap<OwnerId, u64>,
    expiries: BTreeSet<(Instant, u64)>,
    tally: Tally,
    queue: BTreeMap<u64, Asker>,
    place_numbers: HashMap<OwnerId, u64>,
    last_number: u64,
    /// When each client with places in the queue was last heard from.
    heard: HashMap<Arc<str>, Instant>,
}

/// An owner with the id of its client.
pub(super) type OwnerId = (Arc<str>, Owner);

/// An owner, and what it asks for.
#[derive(Clone)]
pub(super) struct Asker {
    pub context: Arc<Context>,
    pub owner: Owner,
    pub mode: Mode,
    pub value: Option<Arc<str>>,
}

/// The room that one owner takes up in a lock: it holds it, has held it, or is next.
pub(super) struct Claim {
    pub asker: Asker,
    pub state: State,
    pub expires: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Its turn has come, and it has yet to ask.
    Reserved,
    /// With its token.
    Held(u64),
    /// Released, but kept for `min_hold`.
    Kept(u64),
}

impl Asker {
    pub(super) fn id(&self) -> OwnerId {
        (self.context.client.clone(), self.owner)
    }

    fn wake(&self) {
        self.context.wake(self.owner);
    }
}

impl Claim {
    fn token(&self) -> Option<u64> {
        match self.state {
            State::Reserved => None,
            State::Held(token) | State::Kept(token) => Some(token),
        }
    }
}

impl Lock {
    pub(super) fn claim(&self, id: &OwnerId) -> Option<&Claim> {
        self.claims.get(self.claim_numbers.get(id)?)
    }

    #[cfg(test)]
    pub(super) fn reserved(&self) -> impl Iterator<Item = &Asker> {
        let reserved = self
            .claims
            .values()
            .filter(|claim| claim.state == State::Reserved);
        reserved.map(|claim| &claim.asker)
    }

    /// Changes an owner's claim, if it has one.
    pub(super) fn change(&mut self, id: &OwnerId, change: impl FnOnce(&mut Claim)) {
        if let Some(&number) = self.claim_numbers.get(id)
            && let Some(mut claim) = self.remove(id)
        {
            change(&mut claim);
            self.insert(number, claim);
        }
    }

    /// Adds a claim, in place of the owner's reservation and its place in the queue.
    pub(super) fn add(&mut self, claim: Claim) {
        self.leave(&claim.asker.id());
        self.remove(&claim.asker.id());
        self.last_number += 1;
        self.insert(self.last_number, claim);
    }

    fn insert(&mut self, number: u64, claim: Claim) {
        self.tally.add(claim.asker.mode);
        self.expiries.insert((claim.expires, number));
        self.claim_numbers.insert(claim.asker.id(), number);
        self.claims.insert(number, claim);
    }

    pub(super) fn remove(&mut self, id: &OwnerId) -> Option<Claim> {
        let number = self.claim_numbers.remove(id)?;
        let claim = self.claims.remove(&number)?;
        self.expiries.remove(&(claim.expires, number));
        self.tally.remove(claim.asker.mode);
        Some(claim)
    }

    /// Removes and wakes every holder, and says whether there was one.
    pub(super) fn remove_holders(&mut self) -> bool {
        let held = self.claims.values().filter(|claim| claim.token().is_some());
        let holders: Vec<_> = held.map(|claim| claim.asker.clone()).collect();
        for holder in &holders {
            self.remove(&holder.id());
            holder.wake();
        }
        !holders.is_empty()
    }

    /// Drops the claims that have expired, and the waiters at the front whose client is silent. It
    /// wakes those that have lost their turn, because only a client's oldest waiter polls.
    pub(super) fn expire(&mut self, now: Instant) {
        while let Some((_, number)) = self.expiries.first().filter(|(at, _)| *at <= now) {
            let claim = self.remove(&self.claims[number].asker.id());
            if let Some(claim) = claim.filter(|claim| claim.state == State::Reserved) {
                claim.asker.wake();
            }
        }
        while let Some(first) = self.queue.values().next()
            && self.alive_until(first).is_none_or(|until| until <= now)
        {
            first.wake();
            self.leave(&first.id());
        }
    }

    fn alive_until(&self, waiter: &Asker) -> Option<Instant> {
        Some(*self.heard.get(&waiter.context.client)? + PLACE_LASTS)
    }

    /// Applies the admission rule to an owner that has no claim.
    pub(super) fn admits(&self, asker: &Asker, now: Instant) -> bool {
        let own = self.place_numbers.get(&asker.id()).unwrap_or(&u64::MAX);
        let ahead = self.queue.range(..own).map(|(_, waiter)| waiter);
        let live = ahead.filter(|waiter| self.alive_until(waiter) > Some(now));
        admission::admits(
            asker.mode,
            self.tally.load(),
            live.map(|waiter| waiter.mode),
        )
    }

    /// Reserves room for each waiter whose turn has come, and wakes it.
    pub(super) fn admit_waiters(&mut self, now: Instant) {
        while let Some(first) = self.queue.values().next().cloned()
            && self.admits(&first, now)
        {
            let alive_until = self.alive_until(&first).unwrap_or(now);
            self.leave(&first.id());
            // Only a late copy of an acquire can have queued for an owner that has a claim.
            if self.claim(&first.id()).is_none() {
                first.wake();
                self.add(Claim {
                    asker: first,
                    state: State::Reserved,
                    expires: alive_until.min(now + RESERVATION_LASTS),
                });
            }
            self.expire(now);
        }
    }

    pub(super) fn wake_first_waiter(&self) {
        if let Some(first) = self.queue.values().next() {
            first.wake();
        }
    }

    /// Keeps the client's places alive, if it has any.
    pub(super) fn hear_from(&mut self, context: &Context, now: Instant) {
        if let Some(heard) = self.heard.get_mut(&context.client) {
            *heard = now;
        }
    }

    /// Takes a place at the back of the queue, unless the owner has one.
    pub(super) fn join(&mut self, asker: Asker, now: Instant) {
        self.heard.insert(asker.context.client.clone(), now);
        self.place_numbers.entry(asker.id()).or_insert_with(|| {
            self.last_number += 1;
            self.queue.insert(self.last_number, asker);
            self.last_number
        });
    }

    pub(super) fn leave(&mut self, id: &OwnerId) {
        if let Some(place) = self.place_numbers.remove(id) {
            self.queue.remove(&place);
        }
    }

    pub(super) fn forget_silent_clients(&mut self, now: Instant) {
        self.heard.retain(|_, heard| *heard + PLACE_LASTS > now);
    }

    pub(super) fn refusal(&self, now: Instant) -> Taken {
        let oldest = self.claims.values().next();
        let holder = oldest.filter(|claim| claim.token().is_some());
        let first_expiry = self.expiries.first();
        Taken {
            holder: holder.map(|claim| claim.asker.context.holder.clone()),
            pushed: true,
            ask_after: Duration::ZERO,
            ask_within: first_expiry.map_or(POLL, |(at, _)| POLL.min(*at - now)),
        }
    }

    pub(super) fn is_unused(&self) -> bool {
        self.claims.is_empty() && self.queue.is_empty()
    }

    pub(super) fn info(&self, key: &str, now: Instant) -> Option<LockInfo> {
        let live = self.claims.values().filter(|claim| claim.expires > now);
        let describe = |claim: &Claim| {
            Some(HolderInfo {
                token: Some(claim.token()?),
                process: Some(claim.asker.context.holder.clone()),
                lease_left: Some(claim.expires - now),
                mode: claim.asker.mode,
                value: claim.asker.value.clone(),
            })
        };
        let holders: Vec<_> = live.filter_map(describe).collect();
        (!holders.is_empty()).then(|| LockInfo::new(key, holders, Some(self.queue.len())))
    }
}
