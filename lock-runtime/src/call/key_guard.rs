//! What keeps one key held for one call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::SemaphorePermit;

use super::turns::Turns;
use crate::engine::{Clock, Engine, Hold, HoldUse, LatestMoment, Moment, Receipt, RefreshKind};
use crate::error::{ErrorKind, LockError};
use crate::mode::Mode;
use crate::report;

/// A call's use of one key, which ends when this drops.
///
/// A nested call's guard keeps its parent's alive. So the lock is released when the last call in the
/// tree has ended, whichever that is.
pub(super) struct KeyGuard {
    pub hold: Arc<Hold>,
    /// How many calls on this hold it is nested in.
    pub depth: u32,
    /// What the call asked for. In a nested call that may be less than the hold has.
    asked: Mode,
    is_downgraded: AtomicBool,
    /// Has the calls that are nested in this one take turns, unless they are shared. Most calls have
    /// none, so it is made by the first.
    children: OnceLock<Box<Turns>>,
    /// The end of the `cancel_delay`, if this call or one that was nested in it has been cut off.
    pub delayed_until: LatestMoment,
    /// `None` once the key has been given back.
    source: Option<Source>,
}

/// Where a call got its key, and gives it back.
enum Source {
    Engine {
        engine: Arc<Engine>,
        /// When the body started, if it has.
        used_since: Option<Moment>,
    },
    /// The enclosing call, in which this one has a turn.
    Parent(Arc<KeyGuard>),
}

impl KeyGuard {
    fn new(hold: Arc<Hold>, depth: u32, asked: Mode, source: Source) -> Self {
        Self {
            hold,
            depth,
            asked,
            is_downgraded: AtomicBool::new(false),
            children: OnceLock::new(),
            delayed_until: LatestMoment::default(),
            source: Some(source),
        }
    }

    pub(super) fn granted(engine: Arc<Engine>, hold: Arc<Hold>) -> Self {
        let (mode, used_since) = (hold.mode, None);
        Self::new(hold, 0, mode, Source::Engine { engine, used_since })
    }

    fn mode(&self) -> Mode {
        if self.is_downgraded.load(Ordering::Acquire) {
            Mode::Shared
        } else {
            self.asked
        }
    }

    fn children(&self) -> &Turns {
        self.children.get_or_init(|| Box::new(Turns::new()))
    }

    /// Re-enters, unless that must wait for other children.
    pub(super) fn try_child(
        self: Arc<Self>,
        mode: Mode,
        clock: &Clock,
    ) -> Result<Option<Self>, LockError> {
        // A child that can never enter must not keep its siblings out, even for a moment.
        self.check_covers(mode)?;
        let turn = self.children().try_take(mode, clock);
        let has_turn = self.keep_turn(turn, mode)?;
        Ok(has_turn.then(|| self.child_with_turn(mode)))
    }

    /// Re-enters after the earlier children, in order of arrival.
    pub(super) async fn child(
        self: &Arc<Self>,
        mode: Mode,
        engine: &Engine,
    ) -> Result<Self, LockError> {
        self.keep_turn(Some(self.children().take(mode, engine).await), mode)?;
        Ok(self.clone().child_with_turn(mode))
    }

    /// Keeps `turn` for a child, which gives it back when it ends, and says whether there was one. The
    /// mode is checked again, since this call may have been downgraded while the child waited.
    fn keep_turn(&self, turn: Option<SemaphorePermit<'_>>, mode: Mode) -> Result<bool, LockError> {
        self.check_covers(mode)?;
        Ok(turn.map(SemaphorePermit::forget).is_some())
    }

    fn child_with_turn(self: Arc<Self>, mode: Mode) -> Self {
        let (hold, depth) = (self.hold.clone(), self.depth + 1);
        Self::new(hold, depth, mode, Source::Parent(self))
    }

    pub(super) fn check_covers(&self, nested: Mode) -> Result<(), LockError> {
        if self.mode().covers(nested) {
            return Ok(());
        }
        Err(LockError::new(ErrorKind::Deadlock, ASKS_FOR_MORE).with_key(&self.hold.key))
    }

    /// Makes an exclusive call a shared one, once only shared children are left.
    pub(super) async fn downgrade(
        &self,
        engine: &Arc<Engine>,
        is_inside_child: bool,
    ) -> Result<(), LockError> {
        match self.mode() {
            Mode::Shared => return Ok(()),
            Mode::Limited { .. } => return Err(LockError::config(ONLY_EXCLUSIVE)),
            Mode::Exclusive if !engine.settings.abilities.shared => {
                return Err(engine.settings.unsupported("shared"));
            }
            Mode::Exclusive => {}
        }
        let children = self.children();
        let turn = children.try_take(Mode::Shared, &engine.clock);
        if turn.is_none() && is_inside_child {
            return Err(LockError::new(ErrorKind::Deadlock, IN_CHILD));
        }
        let quiet_turn = async {
            let turn = match turn {
                Some(turn) => turn,
                None => children.take(Mode::Shared, engine).await,
            };
            // The readers that this lets in must see the write of a body that was cut off.
            engine.wait_out(&self.delayed_until).await;
            turn
        };
        let turn = tokio::select! {
            biased;
            turn = quiet_turn => turn,
            () = self.hold.ended(&engine.clock) => return self.hold.check(engine.clock.now()),
        };
        self.is_downgraded.store(true, Ordering::Release);
        drop(turn);
        // Only the call that got the key from the store changes it there.
        if let Some(Source::Parent(parent)) = &self.source {
            parent.children().downgrade();
            return Ok(());
        }
        match engine.refresh(&self.hold, RefreshKind::Downgrade).await {
            // An exclusive lock has all that a shared one has, so the holder loses nothing.
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(()),
            outcome => outcome,
        }
    }

    fn end_turn(&self, parent: &Self) {
        let delayed_until = self.delayed_until.get();
        if let Some(until) = delayed_until {
            parent.delayed_until.raise_to(until);
        }
        parent.children().give_back(self.mode(), delayed_until);
    }

    pub(super) fn is_nested(&self) -> bool {
        self.depth > 0
    }

    /// The body is about to start, so the hold counts in the metrics and `min_hold` applies.
    pub(super) fn begin_use(&mut self, now: Moment) {
        if let Some(Source::Engine { engine, used_since }) = &mut self.source {
            *used_since = Some(now);
            report::hold_began(engine.labels(self.hold.template, self.hold.mode));
        }
    }

    /// Drops the guard. If that releases the lock, it returns the receipt for the store's answer.
    pub(super) fn release(self: Arc<Self>) -> Option<Receipt> {
        Arc::into_inner(self)?.give_back(Engine::release_with_receipt)?
    }

    /// Ends this call's use of the key. If its parent has returned already, and only this guard kept
    /// the parent's alive, that ends too, and so on up to the release. It is a loop, since such a chain
    /// can be too long for recursion.
    fn give_back<T>(
        &mut self,
        release: impl FnOnce(&Arc<Engine>, &Hold, HoldUse) -> T,
    ) -> Option<T> {
        let mut enclosing;
        let mut guard = self;
        loop {
            match guard.source.take()? {
                Source::Engine { engine, used_since } => {
                    let usage = match (used_since, guard.delayed_until.get()) {
                        (None, _) => HoldUse::Unused,
                        (Some(_), None) => HoldUse::Used,
                        (Some(_), Some(until)) => HoldUse::CutOff { until },
                    };
                    let released = release(&engine, &guard.hold, usage);
                    if let Some(since) = used_since {
                        let labels = engine.labels(guard.hold.template, guard.hold.mode);
                        report::hold_ended(labels, || engine.clock.now().since(since));
                    }
                    return Some(released);
                }
                Source::Parent(parent) => {
                    guard.end_turn(&parent);
                    enclosing = Arc::into_inner(parent)?;
                    guard = &mut enclosing;
                }
            }
        }
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        self.give_back(|engine, hold, usage| engine.release(hold, usage));
    }
}

const ASKS_FOR_MORE: &str = "an enclosing call holds less of it than this call asks for, as with a \
                             write inside a read, and there is no upgrade: have the outer call ask \
                             for as much, or make this one after it has ended";

const ONLY_EXCLUSIVE: &str = "only the plain lock can be downgraded, and this guard has a `limit`";

const IN_CHILD: &str = "a downgrade waits for the calls that are nested in its guard, and it was \
                        made inside one of them: make it after that call has ended";
