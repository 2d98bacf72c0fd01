//! Which thread sends the next requests, and when the driver wakes. It does no I/O.
//!
//! [`sending`](super::sending) explains the rules, and why they keep a key's requests in order.

use super::clock::{Moment, earliest};
use super::state::{Exchange, State};
use crate::contract::{Owner, Renew, inline};
use crate::key::Key;

#[derive(Default)]
pub(super) struct Scheduler {
    driver: NextTick,
    /// Whether a caller has taken an exchange, and has yet to start it on the store.
    is_caller_sending: bool,
}

/// When the driver next looks at the state.
#[derive(Clone, Copy, Default)]
pub(super) enum NextTick {
    #[default]
    Now,
    /// It sleeps until this moment, if there is one, or until it is roused.
    At(Option<Moment>),
    /// The client has gone and has no locks left, so the driver ends.
    Never,
}

/// What the driver has to tell the store after a tick.
pub(super) struct Work {
    pub forgotten: Vec<(Key, Owner)>,
    /// No renewal reaches the store before this moment.
    pub sent: Moment,
    pub renewals: Vec<Renew>,
    /// The releases and the acquires of calls, and then the polls.
    pub exchanges: [Option<Exchange>; 2],
}

impl Scheduler {
    /// Fires the timers that are due, and takes a batch of each kind of request for the driver, whose
    /// alarm is set for `armed`.
    pub(super) fn tick(&mut self, state: &mut State, armed: Option<Moment>) -> (Work, NextTick) {
        state.fire_timers();
        let work = Work {
            forgotten: state.take_forgotten(),
            sent: state.now(),
            renewals: state.take_renewals(),
            exchanges: if self.is_caller_sending {
                [None, None]
            } else {
                [state.take_exchange(), state.take_polls()]
            },
        };
        state.trim();
        self.driver = match self.next_work(state) {
            _ if state.is_finished() => NextTick::Never,
            Some(due) if due <= state.now() => NextTick::Now,
            // An alarm that rings early costs less than resetting it for every call.
            due => NextTick::At(earliest(due, armed)),
        };
        (work, self.driver)
    }

    /// The exchange that a caller should send in the driver's place, if there is one.
    /// [`caller_has_sent`](Self::caller_has_sent) must then follow.
    pub(super) fn take_for_caller(&mut self, state: &mut State) -> Option<Exchange> {
        let may_send = !self.is_caller_sending
            && matches!(self.driver, NextTick::At(_))
            && state.has_lone_exchange()
            && inline::is_available();
        let exchange = may_send.then(|| state.take_exchange())??;
        self.is_caller_sending = true;
        Some(exchange)
    }

    pub(super) fn caller_has_sent(&mut self) {
        self.is_caller_sending = false;
    }

    /// Whether the driver sleeps, and has work before its alarm. It counts as roused from then on.
    pub(super) fn rouses_driver(&mut self, state: &State) -> bool {
        let NextTick::At(alarm) = self.driver else {
            return false;
        };
        let rouses = earliest(self.next_work(state), alarm) != alarm || state.needs_tidying();
        if rouses {
            self.driver = NextTick::Now;
        }
        rouses
    }

    fn next_work(&self, state: &State) -> Option<Moment> {
        let exchange = state.next_exchange().filter(|_| !self.is_caller_sending);
        earliest(state.next_timer_or_renewal(), exchange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::{Abilities, Priority};
    use crate::engine::replies::Replies;
    use crate::engine::{Settings, Start, Terms, Wait};
    use crate::simulation::USUAL;

    #[test]
    fn the_driver_takes_no_exchange_until_a_caller_has_started_its_own() {
        let abilities = Abilities {
            inline: true,
            ..USUAL.abilities
        };
        let mut state = State::new(Settings::new(abilities, USUAL.timeout));
        let (mut scheduler, mut replies) = (Scheduler::default(), Replies::default());
        let wait = Wait {
            since: Moment::START,
            until: None,
            priority: Priority::default(),
            start: Start::AtGrant,
            template: "",
        };
        let mut call = |state: &mut State, key| {
            let key = Key::new(key).unwrap();
            state.enqueue(replies.next_caller(), &key, &Terms::default(), wait);
        };
        scheduler.tick(&mut state, None);
        call(&mut state, "a");
        assert!(scheduler.take_for_caller(&mut state).is_some());

        call(&mut state, "b");
        assert!(scheduler.take_for_caller(&mut state).is_none());
        assert!(scheduler.tick(&mut state, None).0.exchanges[0].is_none());
        assert!(!scheduler.rouses_driver(&state));

        scheduler.caller_has_sent();
        assert!(scheduler.rouses_driver(&state));
        assert!(scheduler.tick(&mut state, None).0.exchanges[0].is_some());
    }
}
