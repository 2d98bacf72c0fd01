//! Setting up a client.

use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::LockClient;
use crate::connect::login::{CredentialsCallback, CredentialsFn, LoginSource};
use crate::connect::url::{StoreUrl, invisible_in};
use crate::connect::{LazyStore, connect_within};
use crate::contract::{Connector, Context, Owner, Store};
use crate::credentials::Credentials;
use crate::engine::{self, Clock, Settings, TokenOffset, background};
use crate::error::{ErrorKind, LockError};
use crate::limits;
use crate::retry::Retry;
use crate::stores::{self, Kind};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// The settings of a client that is yet to connect. Made by [`LockClient::builder`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// use std::time::Duration;
/// use lock_runtime::LockClient;
///
/// let client = LockClient::builder("memory://")
///     .prefix("shop:")
///     .timeout(Duration::from_secs(2))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until it connects"]
pub struct ClientBuilder {
    url: Result<StoreUrl, LockError>,
    prefix: Option<String>,
    timeout: Option<Duration>,
    unavailable_after: Option<Duration>,
    retry: Option<Retry>,
    // The callback is only ever called on its own thread, so no panic can leave it half changed here.
    credentials: Option<AssertUnwindSafe<CredentialsFn>>,
}

impl LockClient {
    /// Connects with the default settings. The [crate's front page](crate#stores) lists the URLs.
    ///
    /// # Errors
    ///
    /// As for [`ClientBuilder::connect`].
    ///
    /// # Cancel safety
    ///
    /// As for [`ClientBuilder::connect`].
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, LockError> {
        Self::builder(url).connect().await
    }

    /// Starts on a client with settings of its own.
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder {
            url: url.as_ref().parse::<StoreUrl>().map_err(LockError::from),
            prefix: None,
            timeout: None,
            unavailable_after: None,
            retry: None,
            credentials: None,
        }
    }
}

impl ClientBuilder {
    /// The text that goes before each key in the store: up to 128 bytes, `lock:` by default. It
    /// takes the place of the URL's `?prefix=`. With ZooKeeper's `?layout=`, the default is empty.
    ///
    /// Only clients with the same prefix exclude each other. So a character that does not show, such
    /// as a line ending or a space at either end, is `Config`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// The bound on connecting, on each request to the store, and on an awaited release: 1 ms to
    /// 24 h, 5 s by default. A call's first attempt gets all of it, however short its `wait`.
    /// It takes the place of the URL's `?timeout=`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Fails a call with `Unavailable` once the store has failed it, or left it unanswered, for this
    /// long: 1 ms to 24 h. It takes the place of the URL's `?unavailable_after=`.
    ///
    /// Without it, a call rides out an outage for its whole `wait`. With it, a service can wait a
    /// minute for a busy key and still answer within a second while the store is down. Time spent
    /// behind another holder does not count, and holders are not affected.
    pub fn unavailable_after(mut self, limit: Duration) -> Self {
        self.unavailable_after = Some(limit);
        self
    }

    /// Asks `callback` for the user and password of each new connection, so that they can rotate
    /// without a restart. It takes the place of the URL's user, password and `?password_file=`.
    ///
    /// The callback runs on a Tokio runtime and thread of its own, which all its calls share: put
    /// blocking work in `spawn_blocking`. It may be called often during an outage, so cache an
    /// answer that is costly to get. If it fails, panics or outlasts the
    /// [`timeout`](Self::timeout), that connection is not made, and calls that need it fail with
    /// `Unavailable`. Open connections stay in use. Its error's text goes into that message, so keep
    /// secrets out of it.
    ///
    /// ```no_run
    /// # async fn token_from_vault() -> std::io::Result<String> { Ok(String::new()) }
    /// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
    /// use lock_runtime::{Credentials, LockClient};
    ///
    /// let client = LockClient::builder("rediss://cache.internal")
    ///     .credentials(|| async {
    ///         let token = token_from_vault().await?;
    ///         Ok::<_, std::io::Error>(Credentials::new("orders", token))
    ///     })
    ///     .connect()
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn credentials<F, E>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>>,
    {
        self.credentials = Some(AssertUnwindSafe(CredentialsFn::new(callback)));
        self
    }

    /// The back-off for requests that don't set their own.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = Some(retry);
        self
    }

    /// Connects, and checks that locks can be taken. It keeps trying for the
    /// [`timeout`](Self::timeout), so it rides out an election or a quick restart.
    ///
    /// # Errors
    ///
    /// `Config` for a bad URL, setting or credential, a missing right, or a store whose Cargo
    /// feature is off. `Unavailable` if the store can't be reached.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the attempt goes on in the background even if this future is dropped. A client
    /// that it makes is then dropped, which closes its connections.
    pub async fn connect(self) -> Result<LockClient, LockError> {
        let (connector, checked) = self.check()?;
        background::run_on(&checked.runtime.clone(), async move {
            let store = connect_within(&*connector, checked.settings.timeout).await?;
            let client = checked.start(store);
            // The store may have warned of a risky setting.
            client.0.engine.flush_reports().await;
            Ok(client)
        })
        .await
    }

    /// Checks the URL and returns at once, so that a service can start while its store is down.
    ///
    /// The client connects in the background. Until then, calls wait as they do in any outage, and
    /// [`ping`](LockClient::ping) fails. A mistake that only the server can show, such as a wrong
    /// password, is logged, and each call fails with `Config` until it is mended. Once the client
    /// has connected, a login that is refused is an outage.
    ///
    /// ```
    /// # fn main() -> Result<(), lock_runtime::LockError> {
    /// let url = "redis://127.0.0.1:1?unavailable_after=1s";
    /// lock_runtime::LockClient::builder(url).connect_lazy()?.install()?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Config` for a bad URL or setting, or a store whose Cargo feature is off.
    pub fn connect_lazy(self) -> Result<LockClient, LockError> {
        let (connector, checked) = self.check()?;
        let store = LazyStore::new(connector, checked.settings.timeout, &checked.runtime);
        Ok(checked.start(Arc::new(store)))
    }

    fn check(self) -> Result<(Box<dyn Connector>, Checked), LockError> {
        let url = self.url?;
        let kind = Kind::of(&url)?;
        let timeout = self.timeout.or(url.duration("timeout")?);
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        limits::SPAN.check("`timeout`", timeout)?;
        let in_url = url.duration("unavailable_after")?;
        let unavailable_after = self.unavailable_after.or(in_url);
        if let Some(limit) = unavailable_after {
            limits::SPAN.check("`unavailable_after`", limit)?;
        }
        self.retry.as_ref().map_or(Ok(()), Retry::check)?;

        let prefix = self.prefix.as_deref().or(url.parameter("prefix"));
        let prefix = prefix.unwrap_or(kind.default_prefix(&url));
        check_prefix(prefix)?;
        let start = |AssertUnwindSafe(callback)| CredentialsCallback::start(callback, timeout);
        let callback = self.credentials.map(start).transpose().map_err(|error| {
            let message = format!("can't start the credentials callback's thread: {error}");
            LockError::new(ErrorKind::Unavailable, message)
        })?;
        let (context, wakes) = Context::new(prefix, timeout);
        let login = LoginSource::new(&url, callback)?;

        let connector = stores::connector(kind, &url, login, context)?;
        let (runtime, clock) = runtime_and_clock(&url)?;
        let checked = Checked {
            settings: Settings {
                store_name: kind.name(),
                abilities: connector.abilities(),
                timeout,
                unavailable_after,
                token_offset: TokenOffset::of(&url)?,
            },
            url,
            retry: self.retry,
            wakes,
            runtime,
            clock,
        };
        Ok((connector, checked))
    }
}

/// All that a client needs besides its store.
struct Checked {
    settings: Settings,
    url: StoreUrl,
    retry: Option<Retry>,
    wakes: mpsc::UnboundedReceiver<Owner>,
    runtime: Handle,
    clock: Clock,
}

impl Checked {
    fn start(self, store: Arc<dyn Store>) -> LockClient {
        let _runtime = self.runtime.enter();
        let engine = engine::start(store, self.wakes, self.settings, self.clock);
        LockClient::new(engine, self.url, self.retry)
    }
}

/// Two prefixes that look alike and differ would have their clients take different locks.
fn check_prefix(prefix: &str) -> Result<(), LockError> {
    let (bytes, most) = (prefix.len(), Context::MAX_PREFIX_BYTES);
    let problem = if bytes > most {
        Some(format!(
            "the prefix has {bytes} bytes, but may have {most} at most"
        ))
    } else if prefix.starts_with(' ') || prefix.ends_with(' ') {
        Some("the prefix starts or ends with a space; remove it".to_owned())
    } else {
        invisible_in("the prefix", prefix)
    };
    problem.map_or(Ok(()), |problem| Err(LockError::config(problem)))
}

/// Where a client runs: on the background thread, or with `?clock=tokio` on the caller's runtime.
fn runtime_and_clock(url: &StoreUrl) -> Result<(Handle, Clock), LockError> {
    match url.parameter("clock") {
        None | Some("system") => Ok((background::runtime()?, Clock::system())),
        Some("tokio") => {
            let outside = "with `clock=tokio`, connect from inside a Tokio runtime";
            let runtime = Handle::try_current().map_err(|_| LockError::config(outside))?;
            Ok((runtime.clone(), Clock::of(runtime)))
        }
        Some(_) => Err(LockError::config("`clock` must be `system` or `tokio`")),
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("url", &self.url)
            .field("prefix", &self.prefix)
            .field("timeout", &self.timeout)
            .field("unavailable_after", &self.unavailable_after)
            .field("retry", &self.retry)
            .finish_non_exhaustive()
    }
}
