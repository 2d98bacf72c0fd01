//! An engine's clock, and monotonic time that fits in an atomic.

use std::num::NonZeroU64;
use std::ops::Add;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::runtime::Handle;

/// Where an engine reads the time. Moments of different clocks can't be compared.
#[derive(Clone)]
pub(crate) enum Clock {
    /// The system's monotonic clock, which runs on while the machine is suspended. A paused Tokio
    /// clock has no effect on it.
    System { start: Duration },
    /// The clock of one runtime, which a test may have paused.
    Tokio {
        runtime: Handle,
        start: tokio::time::Instant,
    },
}

impl Clock {
    pub(crate) fn system() -> Self {
        Self::System {
            start: system_time(),
        }
    }

    pub(crate) fn of(runtime: Handle) -> Self {
        let _inside = runtime.enter();
        let (runtime, start) = (runtime.clone(), tokio::time::Instant::now());
        Self::Tokio { runtime, start }
    }

    #[inline]
    pub(crate) fn now(&self) -> Moment {
        match self {
            Self::System { start } => Moment::START + system_time().saturating_sub(*start),
            Self::Tokio { runtime, start } => {
                let _inside = runtime.enter();
                Moment::START + start.elapsed()
            }
        }
    }

    /// For how long to set a timer that should ring at this moment. Timers stand still while the
    /// machine is suspended, so on the system's clock each runs for a second at most.
    pub(super) fn sleep_towards(&self, moment: Moment) -> Duration {
        let left = moment.since(self.now());
        match self {
            Self::System { .. } => left.min(Duration::from_secs(1)),
            Self::Tokio { .. } => left,
        }
    }
}

/// The time since the machine started. On Linux and macOS, `Instant` leaves out its suspensions, so a
/// holder would wake up believing that its lease has time left.
#[cfg(unix)]
#[inline]
fn system_time() -> Duration {
    use rustix::time::{ClockId, clock_gettime};
    #[cfg(any(target_os = "linux", target_os = "android"))]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    let time = clock_gettime(ClockId::Monotonic);
    Duration::try_from(time).unwrap_or_default()
}

#[cfg(not(unix))]
fn system_time() -> Duration {
    use std::sync::LazyLock;
    use std::time::Instant;
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// A point in time, as nanoseconds since its clock was made. They count from one, so that an
/// `Option<Moment>` is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(NonZeroU64);

impl Moment {
    /// When the clock was made. No moment is earlier.
    pub(crate) const START: Self = Self(NonZeroU64::MIN);

    /// The time from `earlier` to this moment, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.bits().saturating_sub(earlier.bits()))
    }

    /// The last multiple of `step` that is not after this moment.
    pub(super) fn rounded_down(self, step: Duration) -> Self {
        let elapsed = self.bits() - 1;
        Self::START + Duration::from_nanos(elapsed - elapsed % nanos(step).max(1))
    }

    /// The moment as an atomic keeps it: never zero, and larger for a later moment.
    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0.get()
    }
}

impl Default for Moment {
    fn default() -> Self {
        Self::START
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

/// The latest of the moments that any thread has given it, if there was one.
#[derive(Default)]
pub(crate) struct LatestMoment(AtomicU64);

impl LatestMoment {
    #[inline]
    pub(crate) fn get(&self) -> Option<Moment> {
        NonZeroU64::new(self.0.load(Ordering::Acquire)).map(Moment)
    }

    /// The moment, if it has yet to come. The clock is read only if there is one.
    #[inline]
    pub(crate) fn pending(&self, clock: &Clock) -> Option<Moment> {
        self.get().filter(|moment| *moment > clock.now())
    }

    pub(crate) fn raise_to(&self, moment: Moment) {
        self.0.fetch_max(moment.bits(), Ordering::AcqRel);
    }
}

/// The earlier of two moments, where `None` is a time that never comes.
#[inline]
pub(super) fn earliest(one: Option<Moment>, other: Option<Moment>) -> Option<Moment> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}

#[inline]
fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
