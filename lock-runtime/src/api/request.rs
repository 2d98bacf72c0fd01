//! A request for locks, and its options.

use std::pin::Pin;
use std::task::Waker;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use uuid::Uuid;

use super::{LockClient, LockGuard};
use crate::call::{Begun, Call, CallGuard, Keys, OnLost, ReleaseMode, Run};
use crate::engine::Terms;
use crate::error::LockError;
use crate::key::PING_PREFIX;
use crate::limits;
use crate::mode::{Mode, ModeOptions};
use crate::report::{LEADER, MANUAL, PING};
use crate::retry::Retry;

pub(super) const DEFAULT_CANCEL_DELAY: Duration = Duration::from_millis(100);

/// A request for one lock or a list of them. Await it to get a [`LockGuard`], or
/// [`run`](Self::run) a future under it.
///
/// Waiters in one client are served in order of arrival, and clients take turns; see
/// [`fair`](Self::fair) for one strict order. A request that is nested in a holder of its key
/// re-enters if it asks for no more than that holder has, and fails with `Deadlock` otherwise. It
/// keeps the outer lease, so the options of a lease, such as `ttl`, don't apply to it.
///
/// # Errors
///
/// Any [`ErrorKind`](crate::ErrorKind). An option out of its range, or one that the store can't
/// honour, is `Config`.
///
/// # Cancel safety
///
/// Dropping the future at any point is safe. Whatever it had got is released in the background.
/// The same happens if the future is woken and then left unpolled for about half a second; it asks
/// again when it is next polled.
#[derive(Debug)]
#[must_use = "a request does nothing until it is awaited or run"]
pub struct LockRequest {
    target: Result<(LockClient, Keys), LockError>,
    template: &'static str,
    terms: Terms,
    /// `shared`, `limit` and `weight` as they were set. Each setter derives `terms.mode` from them. If
    /// they contradict each other, the call fails before that mode is used.
    mode: ModeOptions,
    /// `None` is for ever.
    wait: Option<Duration>,
    reentrant: bool,
    on_lost: OnLost,
    cancel_delay: Duration,
    release: ReleaseMode,
}

impl LockClient {
    /// A request for the lock on `key`: any text of 1 to 1,024 bytes. Set its options, then await it
    /// or [`run`](LockRequest::run) a future under it.
    pub fn lock(&self, key: impl AsRef<str>) -> LockRequest {
        LockRequest::new(Ok(self.clone()), Keys::one(key.as_ref()), MANUAL)
    }

    /// As [`lock`](Self::lock), but it tries once and fails with `Busy` if the key is held.
    pub fn try_lock(&self, key: impl AsRef<str>) -> LockRequest {
        self.lock(key).wait(Duration::ZERO)
    }

    /// A request for 1 to 1,024 keys, taken all or none within one `wait`. To lose one is to lose
    /// them all.
    ///
    /// It waits for them in sorted order, so two such requests can't deadlock each other. Nested
    /// requests still can, until one's `wait` ends. Keys that are free take a few round trips in all.
    pub fn lock_all(&self, keys: impl IntoIterator<Item: AsRef<str>>) -> LockRequest {
        LockRequest::new(Ok(self.clone()), Keys::list(keys), MANUAL)
    }

    /// For a readiness probe: `Ok` only if the store could grant a lock just now.
    ///
    /// It takes and releases a key that nobody else uses. So unlike a check of the connection, it
    /// fails on a server that is read-only, out of memory or without its majority. It tries once.
    ///
    /// # Errors
    ///
    /// `Unavailable`, `Closed`, or `Config` for a missing right or a login that has never worked.
    ///
    /// # Cancel safety
    ///
    /// If this future is dropped, the key that it may have taken is released in the background.
    pub async fn ping(&self) -> Result<(), LockError> {
        let key = format!("{PING_PREFIX}{}", Uuid::new_v4().simple());
        let request = LockRequest::new(Ok(self.clone()), Keys::one(&key), PING);
        let outcome = async { request.wait(Duration::ZERO).await?.release().await };
        outcome.await.map_err(LockError::of_ping)
    }
}

impl LockRequest {
    pub(crate) fn new(
        client: Result<LockClient, LockError>,
        keys: Result<Keys, LockError>,
        template: &'static str,
    ) -> Self {
        Self {
            terms: Terms {
                retry: client.as_ref().ok().and_then(|client| client.0.retry),
                ..Terms::default()
            },
            target: keys.and_then(|keys| match client {
                Ok(client) => Ok((client, keys)),
                Err(error) => Err(error.with_key(keys.first())),
            }),
            template,
            mode: ModeOptions::default(),
            wait: Some(Duration::from_secs(60)),
            reentrant: true,
            on_lost: OnLost::default(),
            cancel_delay: DEFAULT_CANCEL_DELAY,
            release: ReleaseMode::default(),
        }
    }

    /// The lease: how long a dead holder blocks others. From 100 ms to 24 h, 30 s by default.
    /// Setting it does not turn renewal off.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl;
        self
    }

    /// How long to wait for the lock: up to 24 h, 60 s by default. Zero tries once.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Waits with no limit, also while the store is down.
    pub fn wait_forever(mut self) -> Self {
        self.wait = None;
        self
    }

    /// Whether to renew the lease in the background, as by default. If not, the lock is lost when
    /// the ttl ends, unless the holder calls [`refresh`](crate::LockHandle::refresh).
    pub fn watchdog(mut self, watchdog: bool) -> Self {
        self.terms.watchdog = watchdog;
        self
    }

    /// How often the watchdog renews: from 10 ms to half the ttl. By default, every third of it.
    pub fn renew_every(mut self, interval: Duration) -> Self {
        self.terms.renew_every = Some(interval);
        self
    }

    /// Stops renewing, and treats the lock as lost, this long after the grant: 1 ms to 24 h. A hung
    /// body then can't keep it for ever. For a list, it counts from the last grant.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.terms.max_hold = Some(max_hold);
        self
    }

    /// Keeps others out for at least this long after the grant, even if the holder returns or dies
    /// sooner: 1 ms to 24 h. The call itself returns at once.
    ///
    /// ZooKeeper and MySQL's row mode refuse it.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.terms.min_hold = Some(min_hold);
        self
    }

    /// Whether to be served in strict order of arrival among all fair callers, in every process.
    /// Each hand-off then goes through the store. Off by default.
    ///
    /// Redlock refuses it.
    pub fn fair(mut self, fair: bool) -> Self {
        self.terms.fair = fair;
        self
    }

    /// Whether to hold the key beside other shared holders, as a reader. The plain lock is their
    /// writer. Off by default.
    ///
    /// Readers and writers are served in order of arrival, so a reader waits behind a writer that is
    /// waiting, and neither kind can starve the other. MySQL's row mode and ZooKeeper with
    /// `layout=curator` refuse it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
    /// # let client = lock_runtime::LockClient::connect("memory://").await?;
    /// let first = client.lock("catalogue").shared(true).await?;
    /// let second = client.lock("catalogue").shared(true).await?;
    /// assert!(client.try_lock("catalogue").await.is_err());
    /// # Ok(()) }
    /// ```
    pub fn shared(self, shared: bool) -> Self {
        self.with_mode(|mode| mode.shared = shared)
    }

    /// Admits up to this many holders at once, over all processes: 1 to 65,536. With 1 it is the
    /// plain lock. Callers are served in order of arrival.
    ///
    /// Nothing is set up beforehand, and callers may differ in their limits, as in a rolling deploy.
    /// One enters when its [`weight`](Self::weight) and the holders' together fit the smallest limit
    /// among them and it. Redlock, MySQL's row mode and ZooKeeper with a `layout` refuse a limit above 1.
    pub fn limit(self, limit: u32) -> Self {
        self.with_mode(|mode| mode.limit = Some(limit))
    }

    /// How much of its [`limit`](Self::limit) this holder takes: from 1, the default, to all of it.
    pub fn weight(self, weight: u32) -> Self {
        self.with_mode(|mode| mode.weight = Some(weight))
    }

    fn with_mode(mut self, change: impl FnOnce(&mut ModeOptions)) -> Self {
        change(&mut self.mode);
        self.terms.mode = self.mode.mode().unwrap_or_default();
        self
    }

    /// The request for one term of a leader.
    pub(super) fn for_leader(client: &LockClient, key: &str, value: &str) -> Self {
        let mut request = Self::new(Ok(client.clone()), Keys::one(key), LEADER);
        request.terms.leader = Some(value.into());
        request.wait_forever().reentrant(false)
    }

    /// Whether a request that is nested in a holder of its key re-enters, as by default. If not, it
    /// fails at once with [`Deadlock`](crate::ErrorKind::Deadlock).
    pub fn reentrant(mut self, reentrant: bool) -> Self {
        self.reentrant = reentrant;
        self
    }

    /// The back-off for this request, in place of the client's.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.terms.retry = Some(retry);
        self
    }

    /// What [`run`](Self::run) does with its body when the lock is lost. With a guard or
    /// [`run_blocking`](Self::run_blocking), nothing is cancelled.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// How long the key stays taken after a body is dropped in the middle of an await, so that a
    /// write which it has sent lands before the next holder reads: up to 24 h, 100 ms by default.
    /// Zero turns it off. A return, a panic and a cancelled wait are not delayed.
    ///
    /// It covers the body of [`run`](Self::run), and a future in a handle's or guard's
    /// [`scope`](crate::LockHandle::scope). A bare guard can't know that its task was cancelled.
    /// Nor can a lease be kept that has run out, or that the store has dropped.
    pub fn cancel_delay(mut self, delay: Duration) -> Self {
        self.cancel_delay = delay;
        self
    }

    /// Whether [`run`](Self::run) and [`LockGuard::release`] wait for the store's answer.
    pub fn release(mut self, release: ReleaseMode) -> Self {
        self.release = release;
        self
    }

    /// Takes the lock, runs `body`, and releases the lock. This is what the attribute does.
    ///
    /// Calls that `body` makes on the same key re-enter. The body has been dropped by the time the
    /// lock is released, on return, panic and cancellation alike. A body that ran to its end keeps
    /// its result, even if the release then fails.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
    /// # let client = lock_runtime::LockClient::connect("memory://").await?;
    /// let sum = client.lock("order:7").run(async { 1 + 1 }).await?;
    /// assert_eq!(sum, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// With `Lost` the body may have had effects. With any other kind it never started.
    ///
    /// # Panics
    ///
    /// A panic of the body resumes here, with its payload, after the release.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future while it waits gives up the wait, and the body never starts. Dropping it
    /// later drops the body at its await. The lock is then released in the background, after the
    /// [`cancel_delay`](Self::cancel_delay). If the body has ended, its result is lost, and the release
    /// goes on.
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = Result<F::Output, LockError>> {
        let (on_lost, release) = (self.on_lost, self.release);
        let begin = move |waker: &Waker| {
            let reentered = self.call().ok().and_then(|call| call.reenter(waker));
            reentered.map_or_else(|| Begun::Acquiring(self.acquire()), Begun::Reentered)
        };
        Run::new(begin, body, on_lost, release)
    }

    fn call(&self) -> Result<Call<'_>, LockError> {
        let (client, keys) = self.target.as_ref().map_err(LockError::clone)?;
        let with_key = |error: LockError| error.with_key(keys.first());
        self.check_options(client, keys).map_err(with_key)?;
        Ok(Call {
            engine: &client.0.engine,
            waiting: &client.0.waiting,
            keys,
            terms: &self.terms,
            wait: self.wait,
            reentrant: self.reentrant,
            cancel_delay: self.cancel_delay,
            template: self.template,
        })
    }

    fn check_options(&self, client: &LockClient, keys: &Keys) -> Result<(), LockError> {
        let mode = self.mode.mode()?;
        self.terms.check()?;
        limits::WAIT.check("`wait`", self.wait.unwrap_or_default())?;
        limits::WAIT.check("`cancel_delay`", self.cancel_delay)?;
        let abilities = client.0.engine.settings.abilities;
        let has_min_hold = self.terms.min_hold.is_some();
        let has_limit = matches!(mode, Mode::Limited { .. });
        for (asked, honoured, name) in [
            (self.terms.fair, abilities.fair, "fair"),
            (has_min_hold, abilities.min_hold, "min_hold"),
            (mode == Mode::Shared, abilities.shared, "shared"),
            (has_limit, abilities.limit, "limit"),
        ] {
            if asked && !honoured {
                return Err(client.0.engine.settings.unsupported(name));
            }
        }
        let wanted = keys.count();
        match abilities.most_held {
            Some(most) if wanted > most => Err(LockError::config(format!(
                "the list has {wanted} keys, and this client can hold only {most} locks at once: \
                 raise `connections` in the URL"
            ))),
            _ => Ok(()),
        }
    }

    /// Starts to take the keys. It must run at the call's first poll, when the enclosing calls are on
    /// this thread's stack.
    fn acquire(self) -> BoxFuture<'static, Result<CallGuard, LockError>> {
        match self.call().and_then(|call| call.acquire()) {
            Ok(acquire) => {
                // A call that waits keeps its client open.
                let client = self.target.map(|(client, _)| client).ok();
                acquire.inspect(move |_| drop(client)).boxed()
            }
            Err(error) => future::err(error).boxed(),
        }
    }
}

impl IntoFuture for LockRequest {
    type Output = Result<LockGuard, LockError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    /// Waits for the lock, and gives its guard.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up the wait. Whatever it had got is released in the background.
    fn into_future(self) -> Self::IntoFuture {
        let release = self.release;
        Box::pin(async move { Ok(LockGuard::new(self.acquire().await?, release)) })
    }
}
