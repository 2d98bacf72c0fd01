//! Random calls: their options, their bodies, and what befalls them.

use std::time::Duration;

use super::random::{one_in, pick};
use super::time::ms;
use crate::engine::Terms;
use crate::mode::Mode;
use crate::{LockClient, LockRequest, OnLost, ReleaseMode, Retry};

pub(super) const KEYS: [&str; 3] = ["a", "b", "c"];
pub(super) const LONGEST_MIN_HOLD: Duration = ms(400);
pub(super) const LONGEST_CANCEL_DELAY: Duration = ms(350);

#[derive(Clone, Debug)]
pub(super) struct CallPlan {
    pub keys: Vec<&'static str>,
    pub terms: Terms,
    /// `None` is for ever.
    pub wait: Option<Duration>,
    pub release: ReleaseMode,
    pub cancel_delay: Duration,
    pub style: Style,
    pub body: Vec<Action>,
    pub mishap: Option<Mishap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    Run(OnLost),
    GuardReleased,
    GuardDropped,
    /// The body runs, the guard is downgraded, and the body runs again.
    Downgraded,
    /// The body runs in each term that a campaign wins, until it ends.
    Leader,
}

#[derive(Clone, Debug)]
pub(super) enum Action {
    Sleep(Duration),
    Yield,
    Refresh,
    /// Calls `stopping`, and waits a moment for it.
    HeedStopping,
    Panic,
    /// Makes these calls at once.
    Join(Vec<CallPlan>),
    /// Makes a call in a task of its own, within the handle's scope, and does not wait for it.
    Spawn(Box<CallPlan>),
}

/// What happens to a call's future from outside.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mishap {
    /// It is dropped as soon as it has been pending this often.
    DroppedAtAwait(u32),
    /// It is dropped when it has been woken this often, with whatever it was woken for unread.
    DroppedAtWake(u32),
    DroppedAfter(Duration),
    /// At this wake-up it is not polled for so long, as in a paused process.
    Paused(u32, Duration),
}

/// What the calls of one schedule have in common, so that they contend and can pass a grant on.
pub(super) struct Habits {
    keys: &'static [&'static str],
    terms: Terms,
    /// Only a schedule with some mode besides the exclusive one has downgrades and leaders.
    modes: &'static [Mode],
}

const fn limited(limit: u32, weight: u32) -> Mode {
    Mode::Limited { limit, weight }
}

const MIXES: [&[Mode]; 4] = [
    &[Mode::Exclusive, Mode::Shared, Mode::Shared],
    &[limited(2, 1)],
    &[limited(2, 1), limited(3, 1), limited(3, 2), limited(3, 3)],
    &[Mode::Exclusive, Mode::Shared, limited(2, 1), limited(3, 2)],
];

impl Habits {
    pub(super) fn random() -> Self {
        Self {
            keys: &KEYS[..pick(&[1, 1, 2, 3])],
            terms: random_terms(),
            modes: if one_in(2) {
                &[Mode::Exclusive]
            } else {
                pick(&MIXES)
            },
        }
    }

    /// Most calls read one key or take its permits, with terms that let them share a grant.
    pub(super) fn of_hot_key() -> Self {
        const S: Mode = Mode::Shared;
        const P: Mode = limited(2, 1);
        Self {
            keys: &KEYS[..1],
            terms: Terms {
                ttl: ms(300),
                ..Terms::default()
            },
            modes: pick(&[&[S, S, S, S, S, Mode::Exclusive], &[P, P, P, P, P, S]]),
        }
    }

    /// A call within `depth` others.
    pub(super) fn plan(&self, depth: u32) -> CallPlan {
        let count = if one_in(5) { 3 } else { 1 };
        let mut keys: Vec<_> = (0..count).map(|_| pick(self.keys)).collect();
        keys.sort_unstable();
        keys.dedup();
        fastrand::shuffle(&mut keys);
        // Calls that wait while they hold can deadlock, and rely on their `wait` to end that.
        let for_ever = depth == 0 && keys.len() == 1 && one_in(4);
        let mut plan = CallPlan {
            keys,
            terms: if one_in(3) {
                random_terms()
            } else {
                self.terms.clone()
            },
            wait: (!for_ever).then(|| ms(pick(&[0, 0, 1, 20, 300, 1500, 1500]))),
            release: pick(&[ReleaseMode::Await, ReleaseMode::Background]),
            cancel_delay: pick(&[ms(0), ms(3), ms(100), LONGEST_CANCEL_DELAY]),
            style: pick(&[
                Style::Run(OnLost::Cancel),
                Style::Run(OnLost::Cancel),
                Style::Run(OnLost::Continue),
                Style::GuardReleased,
                Style::GuardDropped,
            ]),
            body: (0..fastrand::u8(..4)).map(|_| self.action(depth)).collect(),
            mishap: one_in(3).then(|| match fastrand::u8(..4) {
                0 => Mishap::DroppedAtAwait(fastrand::u32(1..6)),
                1 => Mishap::DroppedAtWake(fastrand::u32(1..6)),
                2 => Mishap::DroppedAfter(ms(pick(&[1, 2, 4, 30, 200]))),
                _ => Mishap::Paused(fastrand::u32(1..4), ms(pick(&[5, 150, 400, 1100]))),
            }),
        };
        plan.terms.mode = pick(self.modes);
        if self.modes != [Mode::Exclusive] && one_in(6) {
            (plan.terms.mode, plan.style) = (Mode::Exclusive, Style::Downgraded);
        } else if self.modes != [Mode::Exclusive] && depth == 0 && one_in(6) {
            plan.keys.truncate(1);
            (plan.style, plan.wait) = (Style::Leader, None);
            plan.terms = Terms {
                ttl: plan.terms.ttl,
                ..Terms::default()
            };
        }
        plan
    }

    fn action(&self, depth: u32) -> Action {
        let child = || self.plan(depth + 1);
        match fastrand::u8(..16) {
            0 | 1 if depth < 2 => Action::Join((0..pick(&[1, 2])).map(|_| child()).collect()),
            2 if depth < 2 => Action::Spawn(Box::new(child())),
            3 => Action::Panic,
            4 | 5 => Action::Refresh,
            6..9 => Action::Yield,
            9 => Action::HeedStopping,
            _ => Action::Sleep(ms(pick(&[1, 1, 3, 20, 95, 130, 350]))),
        }
    }
}

fn random_terms() -> Terms {
    let ttl = pick(&[ms(100), ms(300), ms(2000)]);
    let watchdog = !one_in(6);
    let max_hold = one_in(6).then(|| pick(&[ms(2), ms(100)]));
    let min_hold = one_in(6).then(|| pick(&[ms(30), LONGEST_MIN_HOLD]));
    let retry = pick(&[Retry::fixed(ms(40)), Retry::exponential(ms(1), ms(200))]);
    Terms {
        ttl,
        watchdog,
        renew_every: (watchdog && one_in(6)).then(|| pick(&[ms(20), ttl / 2])),
        max_hold,
        min_hold: min_hold.filter(|min| max_hold.is_none_or(|max| *min <= max)),
        fair: one_in(3),
        retry: one_in(4).then(|| pick(&[retry, retry.max_attempts(1), retry.max_attempts(4)])),
        ..Terms::default()
    }
}

impl CallPlan {
    /// A call in the usual mode of these habits, with no body.
    pub(super) fn brief(habits: &Habits) -> Self {
        Self {
            keys: habits.keys.to_vec(),
            terms: Terms {
                mode: habits.modes[0],
                ..habits.terms.clone()
            },
            wait: Some(ms(300)),
            release: ReleaseMode::Background,
            cancel_delay: ms(0),
            style: Style::Run(OnLost::Cancel),
            body: Vec::new(),
            mishap: None,
        }
    }

    /// Whether its body is dropped when its lock is lost.
    pub(super) fn cancels(&self) -> bool {
        matches!(self.style, Style::Run(OnLost::Cancel) | Style::Leader)
    }

    pub(super) fn request(&self, client: &LockClient) -> LockRequest {
        let terms = &self.terms;
        let mut request = client
            .lock_all(&self.keys)
            .ttl(terms.ttl)
            .watchdog(terms.watchdog)
            .fair(terms.fair)
            .release(self.release)
            .cancel_delay(self.cancel_delay)
            .wait_forever();
        request = match terms.mode {
            Mode::Exclusive => request,
            Mode::Shared => request.shared(true),
            Mode::Limited { limit, weight } => request.limit(limit).weight(weight),
        };
        type Setter = fn(LockRequest, Duration) -> LockRequest;
        let durations: [(_, Setter); 4] = [
            (self.wait, LockRequest::wait),
            (terms.renew_every, LockRequest::renew_every),
            (terms.max_hold, LockRequest::max_hold),
            (terms.min_hold, LockRequest::min_hold),
        ];
        for (duration, set) in durations {
            request = duration.into_iter().fold(request, set);
        }
        terms.retry.into_iter().fold(request, LockRequest::retry)
    }
}
