//! What is true after every event. Unit tests, and so the simulation, check it at each step.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::acquisition::Step;
use super::agenda::{Agenda, Counts};
use super::hot_key::Sharing;
use super::key_state::KeyState;
use super::key_table::KeyTable;
use super::lease::LeaseStatus;
use super::outbox::Trigger;
use super::owners::Stage;
use super::timers::Timer;
use super::wait_queue::WaitQueue;
use crate::engine::clock::Moment;
use crate::mode::Mode;

/// With more keys than this, going through them all at each step would take a test minutes. The key
/// that has changed is always checked.
const MOST_KEYS: usize = 64;

macro_rules! invariant {
    ($holds:expr, $rule:literal) => {
        assert!($holds, concat!("an invariant is broken: ", $rule))
    };
}

pub(super) fn check_key(state: &KeyState, agenda: &Agenda) {
    let owners = state.owners.all();
    let live = owners.iter().filter_map(|(owner, stage)| {
        matches!(stage, Stage::Holding(lease) if lease.status == LeaseStatus::Live).then_some(owner)
    });
    invariant!(
        live.eq(state.holders.keys()),
        "the holders are the live leases"
    );
    let is_exclusive = |holder| state.owners.lease(holder).terms.mode.is_exclusive();
    invariant!(
        state.holders.len() <= 1 || !state.holders.keys().any(is_exclusive),
        "an exclusive holder is alone"
    );

    for (owner, stage) in owners.iter() {
        let listed = agenda.directory.keys.get(&owner) == Some(&state.owners.key);
        invariant!(listed, "an owner is in the directory");
        match stage {
            Stage::Acquiring(acquisition) => match acquisition.waiter {
                Some(caller) => {
                    let queue = state.queue.as_ref();
                    let waiter = queue.and_then(|queue| queue.waiters.get(caller));
                    let mutual = waiter.is_some_and(|waiter| waiter.owner == Some(owner));
                    invariant!(mutual, "an owner and its waiter name each other");
                    let alike = waiter.is_some_and(|waiter| waiter.terms == acquisition.terms);
                    invariant!(alike, "an owner has its waiter's terms");
                }
                None => {
                    let is_sent = acquisition.step.is_in_flight();
                    let stays = is_sent && state.in_the_way.get(owner) == Some(&None);
                    invariant!(stays, "an owner with no waiter stays only for its answer");
                }
            },
            Stage::Holding(lease) => {
                invariant!(
                    lease.holds().all(|hold| hold.owner == owner),
                    "a lease has its own holds"
                );
                invariant!(
                    lease.holds().count() == 1 || lease.terms.mode == Mode::Shared,
                    "only readers share a grant"
                );
                invariant!(
                    lease.deadline < lease.expiry,
                    "a holder stops before the store"
                );
                // No hold ends at the start of time, so this sees only an end that is known.
                let is_told = lease.holds().all(|hold| hold.end(Moment::START).is_some());
                invariant!(
                    lease.status == LeaseStatus::Live || is_told,
                    "a loss is told"
                );
                invariant!(
                    lease.status != LeaseStatus::Kept,
                    "only a delay keeps a lease"
                );
            }
            Stage::Delaying(delay) => {
                let is_over = delay.lease.hold.end(Moment::START).is_some();
                invariant!(is_over, "nobody relies on a lease during its delay");
            }
            Stage::Releasing(_) => {}
        }
    }
    let awaits_answer = |owner| {
        matches!(
            owners.get(owner),
            Some(Stage::Acquiring(_) | Stage::Releasing(_))
        )
    };
    invariant!(
        state.in_the_way.keys().all(awaits_answer),
        "only a request is in the way"
    );
    let is_set = |timer| agenda.timers.all().contains(&Reverse(timer));
    invariant!(
        timers(state).all(is_set),
        "each waiter and owner has its timer"
    );
    if let Some(queue) = &state.queue {
        check_queue(state, queue, agenda.now);
    }
}

fn check_queue(state: &KeyState, queue: &WaitQueue, now: Moment) {
    let waiters = || queue.waiters.iter();
    invariant!(!queue.waiters.is_empty(), "an empty queue is dropped");
    for (caller, waiter) in waiters() {
        let (is_plain, is_placed) = (queue.plain.contains(caller), queue.placed.contains(caller));
        invariant!(is_plain != is_placed, "a waiter is plain or placed");
        let is_exclusive = waiter.terms.mode.is_exclusive();
        invariant!(
            is_placed || is_exclusive && !waiter.terms.fair,
            "a plain waiter is exclusive, and not fair"
        );
        invariant!(
            is_exclusive || queue.plain.first().is_none_or(|plain| plain > caller),
            "a waiter in another mode passes no plain one"
        );
    }
    let awaits_answer = |caller| {
        let owner = queue.waiter(caller).owner;
        let step = owner.map(|owner| state.owners.acquisition(owner).step);
        step.is_some_and(|step| step == Step::Due(Trigger::Call) || step.is_in_flight())
    };
    invariant!(
        queue.entering.keys().all(awaits_answer),
        "only a waiter with a request is entering"
    );
    let owners: BTreeSet<_> = waiters().filter_map(|(_, waiter)| waiter.owner).collect();
    invariant!(
        owners.into_iter().eq(queue.owners.keys()),
        "the waiters' owners are listed"
    );
    let sets = [&queue.plain, &queue.placed, &queue.ready, &queue.overdue];
    let mut listed = sets.into_iter().flat_map(|set| set.keys());
    invariant!(
        listed.all(|caller| queue.waiters.get(caller).is_some()),
        "only waiters are listed"
    );

    for (caller, waiter) in waiters() {
        let is_first = queue.plain.first() == Some(caller);
        let ways_to_ask = u8::from(waiter.owner.is_some()) + u8::from(queue.ready.contains(caller));
        let allowed = match (
            queue.placed.contains(caller) || is_first && !state.is_held(),
            is_first,
        ) {
            (true, _) => 1..=1,
            (false, true) => 0..=1,
            (false, false) => 0..=0,
        };
        invariant!(
            allowed.contains(&ways_to_ask),
            "placed waiters ask, and of the rest the first"
        );
    }
    let first = queue.ready.first();
    let is_in_the_way = state.in_the_way.values().any(|last| *last < first);
    let follows = first.and_then(|first| state.sharing_for(first, now)) == Some(Sharing::Follow);
    let is_blocked = is_in_the_way || follows || !queue.entering.is_empty() || state.forces > 0;
    invariant!(
        is_blocked || queue.ready.is_empty(),
        "a waiter asks as soon as it may"
    );
    let is_known = !state.holders.is_empty() || queue.last_refusal.is_some();
    invariant!(
        !is_known || queue.overdue.is_empty(),
        "an overdue waiter leaves at the first news"
    );

    for owner in queue.owners.keys() {
        if let Step::Refused { poll_at, .. } = state.owners.acquisition(owner).step {
            let is_oldest = queue.owners.first() == Some(owner);
            invariant!(
                poll_at.is_some() == is_oldest,
                "the oldest owner polls, and no other"
            );
        }
    }
}

/// The timers that a key's waiters and owners need.
fn timers(state: &KeyState) -> impl Iterator<Item = (Moment, Timer)> {
    let id = state.owners.key;
    let stages = state.owners.all().iter();
    let owners =
        stages.filter_map(move |(owner, stage)| Some((stage.timer()?, Timer::Owner(id, owner))));
    let queue = state.queue.as_deref();
    let waiters = queue.into_iter().flat_map(|queue| queue.waiters.iter());
    let waiters = waiters
        .filter_map(move |(caller, waiter)| Some((waiter.timer?, Timer::Waiter(id, caller))));
    let outage = queue.and_then(|queue| Some((queue.outage_timer?, Timer::Outage(id))));
    let place = queue.and_then(|queue| Some((queue.place_timer?, Timer::Place(id))));
    let heat = state
        .heat
        .as_ref()
        .map(|heat| (heat.period_ends, Timer::Heat(id)));
    owners.chain(waiters).chain(outage).chain(place).chain(heat)
}

pub(super) fn check_client(keys: &KeyTable, agenda: &Agenda) {
    let outbox = &agenda.outbox;
    let in_flight = outbox.acquires.in_flight.max(outbox.releases.in_flight);
    invariant!(
        in_flight <= agenda.settings.abilities.window,
        "the window is kept"
    );
    invariant!(
        outbox.polls.in_flight <= agenda.settings.abilities.polls,
        "polls keep to their window"
    );
    if keys.len() > MOST_KEYS {
        return;
    }
    let (mut counts, mut needed_timers, mut sent) = (Counts::default(), 0, 0);
    for state in keys.iter() {
        invariant!(
            keys.find(&state.key) == Some(state.owners.key),
            "a key leads to its state"
        );
        invariant!(!state.is_idle(), "an idle key is dropped");
        needed_timers += timers(state).count();
        for (owner, stage) in state.owners.all().iter() {
            *stage.count(&mut counts) += 1;
            if let Stage::Acquiring(acquisition) = stage {
                sent += usize::from(acquisition.step.is_in_flight());
                let goes_out = match acquisition.step {
                    Step::Due(Trigger::Call) => outbox.acquires.due.contains(&owner),
                    Step::Due(Trigger::Poll) => outbox.polls.due.contains(&owner),
                    _ => true,
                };
                invariant!(goes_out, "an acquire that is due is in the outbox");
            }
        }
    }
    let owners = counts.acquiring + counts.holding + counts.delaying + counts.releasing;
    invariant!(counts == agenda.directory.counts, "the stages are counted");
    invariant!(
        owners == agenda.directory.keys.len(),
        "the directory has no other owner"
    );
    invariant!(
        needed_timers == agenda.timers.all().len(),
        "no timer is left over"
    );
    invariant!(
        sent == outbox.acquires.in_flight + outbox.polls.in_flight,
        "the acquires in flight are counted"
    );
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::contract::Owner;
    use crate::engine::Settings;
    use crate::engine::state::event::KeyId;
    use crate::key::Key;
    use crate::simulation::USUAL;

    #[test]
    #[should_panic = "an invariant is broken: the holders are the live leases"]
    fn a_holder_with_no_lease_is_caught() {
        let settings = Settings::new(USUAL.abilities, USUAL.timeout);
        let mut state = KeyState::new(KeyId(0), Key::new("k").unwrap());
        state.holders.add(Owner(1));
        check_key(&state, &Agenda::new(settings));
    }
}
