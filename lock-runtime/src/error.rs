//! The one error type that users see.

use std::borrow::Cow;
use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

/// Why a lock was not taken, or was not kept.
///
/// Match on [`kind`](Self::kind). The message names the cause, and never shows a password.
#[derive(Clone)]
pub struct LockError(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    key: Option<Arc<str>>,
    message: Cow<'static, str>,
    source: Option<Cause>,
}

/// An error of a store's client, shared by every caller that it failed.
pub(crate) type Cause = Arc<dyn Error + Send + Sync>;

/// The kinds of [`LockError`].
///
/// With any kind but [`Lost`](Self::Lost), the locked body never started. A
/// [campaign](crate::Campaign::run) is different: it can fail with another kind after some terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else held the lock for the whole wait.
    Busy,
    /// We held the lock and no longer do. The body may have had effects.
    Lost,
    /// The store could not be reached, or could not confirm, within the wait.
    Unavailable,
    /// A key was not 1 to 1,024 bytes long, or a list did not have 1 to 1,024 keys.
    InvalidKey,
    /// A bad URL, option or credential, a missing permission, or a feature that is not compiled
    /// in. Trying again does not help.
    Config,
    /// The client was shut down, or this process inherited it through `fork`.
    Closed,
    /// There is no default client. See [`init`](crate::init).
    NotInitialized,
    /// Waiting could never succeed, because the caller itself is in the way. It comes at once.
    ///
    /// The call was made inside a holder of its key, but could not re-enter: it asks for more than
    /// that holder has, as a write does inside a read; it has
    /// [`reentrant(false)`](crate::LockRequest::reentrant); or it may be a job that rayon stole.
    Deadlock,
}

impl ErrorKind {
    fn summary(self) -> &'static str {
        match self {
            Self::Busy => "someone else holds the lock",
            Self::Lost => "the lock was lost",
            Self::Unavailable => "the store is unavailable",
            Self::InvalidKey => "the key is invalid",
            Self::Config => "the configuration is wrong",
            Self::Closed => "the client was shut down",
            Self::Deadlock => "the caller would wait for itself",
            Self::NotInitialized => {
                "there is no default lock client: call `lock_runtime::init(url).await` first, or \
                 `init_blocking(url)`"
            }
        }
    }
}

impl LockError {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self(Box::new(Details {
            kind,
            key: None,
            message: message.into(),
            source: None,
        }))
    }

    pub(crate) fn config(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn with_key(mut self, key: impl Into<Arc<str>>) -> Self {
        self.0.key = Some(key.into());
        self
    }

    pub(crate) fn with_source(mut self, source: Option<Cause>) -> Self {
        self.0.source = source;
        self
    }

    /// As a ping reports it. Its key means nothing to the caller, and nobody else can hold it, so
    /// `Busy` can only mean that the store has no room for another lock.
    pub(crate) fn of_ping(mut self) -> Self {
        if matches!(self.0.kind, ErrorKind::Busy | ErrorKind::Lost) {
            self.0.kind = ErrorKind::Unavailable;
        }
        self.0.key = None;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The key that the error is about, without the client's prefix, if it is about one. Of a
    /// key that is too long, it is only the start.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 120;
        if let Some(key) = self.key() {
            // `{:?}` escapes control characters, so a key can't forge a log line.
            match key.char_indices().nth(SHOWN) {
                Some((end, _)) => write!(f, "lock {:?}…: ", &key[..end])?,
                None => write!(f, "lock {key:?}: ")?,
            }
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockError")
            .field("kind", &self.0.kind)
            .field("key", &self.0.key)
            .field("message", &self.0.message)
            .finish_non_exhaustive()
    }
}

impl Error for LockError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<ErrorKind> for LockError {
    fn from(kind: ErrorKind) -> Self {
        Self::new(kind, kind.summary())
    }
}

impl From<LockError> for io::Error {
    fn from(error: LockError) -> Self {
        let kind = match error.kind() {
            ErrorKind::Busy => io::ErrorKind::ResourceBusy,
            ErrorKind::Deadlock => io::ErrorKind::Deadlock,
            ErrorKind::Unavailable => io::ErrorKind::NotConnected,
            ErrorKind::InvalidKey | ErrorKind::Config => io::ErrorKind::InvalidInput,
            ErrorKind::Lost | ErrorKind::Closed | ErrorKind::NotInitialized => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
