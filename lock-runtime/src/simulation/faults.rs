//! What can go wrong between a client and its store.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::random::{one_in, pick};
use super::time::{self, ms};
use crate::contract::Failure;
use crate::engine::Moment;

/// The longest that a message is held up.
pub(super) const LONGEST_DELAY: Duration = ms(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Acquire,
    Renew,
    Release,
    Force,
}

/// What becomes of one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Delivered,
    RequestLost,
    ReplyLost,
    SlowRequest(Duration),
    SlowReply(Duration),
    /// It is delivered, and again this much later.
    Repeated(Duration),
    /// It fails, and never reaches the store.
    Refused(Failure),
    /// It fails, yet reaches the store this much later.
    Strays(Failure, Duration),
    /// The store's client panics.
    Panics,
}

impl Fate {
    fn random(verb: Verb) -> Self {
        let delay = pick(&[ms(0), ms(5), ms(40), ms(90), ms(280), LONGEST_DELAY]);
        match fastrand::u8(..20) {
            0..3 => Self::RequestLost,
            3..6 => Self::ReplyLost,
            6..8 => Self::SlowRequest(delay),
            8..10 => Self::SlowReply(delay),
            10..12 => Self::Repeated(delay),
            12..14 => Self::Refused(pick(&[Failure::NotApplied, Failure::Unknown])),
            14 if one_in(2) => Self::Refused(Failure::Config),
            14 => Self::Strays(Failure::Config, ms(0)),
            15 => Self::Panics,
            16 if verb == Verb::Acquire => Self::Strays(Failure::Void, delay),
            _ => Self::Strays(Failure::Unknown, delay),
        }
    }
}

/// The faults of one client's connection.
#[derive(Debug, Default)]
pub(super) struct Faults {
    /// The fates of the next requests of each verb.
    pub script: VecDeque<(Verb, Fate)>,
    /// A time in which all requests meet one fate.
    pub outage: Option<(Range<Moment>, Fate)>,
    /// One message in so many goes wrong, until the given moment.
    pub noise: Option<(u32, Moment)>,
}

impl Faults {
    pub(super) fn random(until: Moment) -> Self {
        let span = until.since(Moment::START);
        let begins = Moment::START + span.mul_f64(fastrand::f64() / 2.0);
        let ends = until.min(begins + pick(&[ms(50), ms(400), span]));
        let fate = pick(&[
            Fate::RequestLost,
            Fate::ReplyLost,
            Fate::Refused(Failure::NotApplied),
        ]);
        Self {
            script: VecDeque::new(),
            outage: one_in(3).then_some((begins..ends, fate)),
            noise: Some((pick(&[2, 4, 12]), until)),
        }
    }

    pub(super) fn fate(&mut self, verb: Verb) -> Fate {
        let scripted = self.script.iter().position(|(of, _)| *of == verb);
        if let Some((_, fate)) = scripted.and_then(|index| self.script.remove(index)) {
            return fate;
        }
        match &self.outage {
            Some((time, fate)) if time.contains(&time::now()) => *fate,
            _ if self.strikes() => Fate::random(verb),
            _ => Fate::Delivered,
        }
    }

    /// The extra delay of each copy of a wake-up that gets through.
    pub(super) fn wake_delays(&self) -> &'static [Duration] {
        const MISHAPS: &[&[Duration]] = &[&[], &[], &[ms(70)], &[ms(0), ms(3), ms(200)]];
        if self.strikes() {
            pick(MISHAPS)
        } else {
            &[Duration::ZERO]
        }
    }

    fn strikes(&self) -> bool {
        self.noise
            .is_some_and(|(odds, until)| time::now() < until && one_in(odds))
    }
}

/// A way in which the store breaks its contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    GrantsTwice,
    /// It takes each limit for one more than it is.
    AdmitsOneTooMany,
    /// It confirms renewals that it has not made.
    FeignsRenewals,
    /// It says that it has freed locks that it has not.
    FeignsReleases,
    PanicsOnForget,
}
