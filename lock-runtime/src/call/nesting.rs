//! Decides, for each key of a call, whether the call re-enters it.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::keys::Keys;
use super::plan::Parents;
use super::scope::ScopeKey;
use super::stack;
use super::waker_probe::Probe;
use crate::engine::{Engine, Moment};
use crate::error::{ErrorKind, LockError};

/// How often a call on a rayon thread tries to show that it is nested, before it may give up.
const TRIES: u32 = 64;

/// For each key, the enclosing call through which it is re-entered, if there is one. `until` is when
/// the call's wait ends.
pub(super) async fn parents(
    engine: &Arc<Engine>,
    keys: &Keys,
    reentrant: bool,
    until: Option<Moment>,
) -> Result<Parents<ScopeKey>, LockError> {
    let mut parents = Parents::new();
    let (mut proven, mut failures) = (None, Failures::default());
    for key in &keys.sorted {
        let deadlock = |why| Err(LockError::new(ErrorKind::Deadlock, why).with_key(key));
        let owned = |parent: &ScopeKey, probe: Option<&Probe>| (parent.clone(), probe.cloned());
        let parent = poll_fn(|cx| {
            Poll::Ready(match stack::enclosing(engine, key, owned) {
                None => Ok(None),
                Some((parent, _)) if !reentrant && parent.has_ended() => Ok(None),
                Some(_) if !reentrant => deadlock(NOT_REENTRANT),
                Some((parent, None)) => Ok(Some(parent)),
                Some((parent, Some(probe))) => {
                    if proven.as_ref() == Some(&probe) || probe.is_reached_by(cx.waker()) {
                        proven = Some(probe);
                        return Poll::Ready(Ok(Some(parent)));
                    }
                    let wait_is_over = until.is_some_and(|until| until <= engine.clock.now());
                    if failures.may_try_again(probe, wait_is_over) {
                        return Poll::Pending;
                    }
                    deadlock(MAY_BE_STOLEN)
                }
            })
        });
        parents.push(parent.await?);
    }
    Ok(parents)
}

/// A call's failures to show that it is nested.
#[derive(Default)]
struct Failures {
    in_all: u32,
    /// The probe of the body's latest poll, and the failures within that poll.
    in_one_poll: Option<(Probe, u32)>,
}

impl Failures {
    /// Counts one more, and says whether the call may try again. A stolen job under `block_on` has all
    /// its failures within one poll of the body, and so gives up at once. A call that the body does
    /// await has them in different polls, and may go on trying while its wait lasts.
    fn may_try_again(&mut self, probe: Probe, wait_is_over: bool) -> bool {
        let earlier = self.in_one_poll.take().filter(|(last, _)| *last == probe);
        let in_one_poll = earlier.map_or(0, |(_, failures)| failures) + 1;
        self.in_one_poll = Some((probe, in_one_poll));
        self.in_all = self.in_all.saturating_add(1);
        in_one_poll < TRIES && (self.in_all < TRIES || !wait_is_over)
    }
}

const NOT_REENTRANT: &str = "an enclosing call holds it, and this call has `reentrant = false`, so \
                             it would wait for itself: make it after that call has ended, or let \
                             it re-enter";

const MAY_BE_STOLEN: &str = "a call further down this rayon thread's stack holds it, and can't go \
                             on until this one returns. If this call is part of that one's work, \
                             `.await` it or wrap it in `handle.enter(|| …)`. If it is a job that \
                             rayon stole, try it again later, or take the lock outside the pool";
