//! How a request to a store fails.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Cause, ErrorKind, LockError};

/// What a failure means for what the engine does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The request surely had no effect, so there is nothing to undo.
    NotApplied,
    /// The request may have had its effect, or may yet have it. It is safe to send again.
    Unknown,
    /// This owner can't be used any more, for example because its place has expired. The engine
    /// releases it and goes on with a new owner, so that a late release can't free the new grant.
    Void,
    /// A setting or a right is wrong. Waiters fail at once. For a credential, see
    /// [`StoreError::at_login`].
    Config,
}

/// A failed request. Its message names the cause, and holds no secret.
#[derive(Clone, Debug)]
pub(crate) struct StoreError {
    pub failure: Failure,
    /// Whether a `Config` failure is the fault of the key alone.
    is_invalid_key: bool,
    is_refused_login: bool,
    message: Arc<str>,
    source: Option<Cause>,
}

#[cfg_attr(not(feature = "_server"), allow(dead_code))]
impl StoreError {
    pub(crate) fn new(failure: Failure, message: impl Into<Arc<str>>) -> Self {
        Self {
            failure,
            is_invalid_key: false,
            is_refused_login: false,
            message: message.into(),
            source: None,
        }
    }

    pub(crate) fn config(message: impl Into<Arc<str>>) -> Self {
        Self::new(Failure::Config, message)
    }

    /// The store can't take this key. The caller fails at once, with `InvalidKey`.
    #[cfg(feature = "zookeeper")]
    pub(crate) fn invalid_key(message: impl Into<Arc<str>>) -> Self {
        Self {
            is_invalid_key: true,
            ..Self::config(message)
        }
    }

    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::new(
            Failure::Unknown,
            format!("no answer from the store within {limit:?}"),
        )
    }

    pub(crate) fn feature_off(what: &str, feature: &str) -> Self {
        Self::config(format!(
            "{what} support is not compiled in: turn on the Cargo feature `{feature}`"
        ))
    }

    pub(crate) fn with_source(mut self, source: impl Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    #[cfg(feature = "zookeeper")]
    pub(crate) fn source<E: Error + 'static>(&self) -> Option<&E> {
        self.source.as_deref()?.downcast_ref()
    }

    /// The same error, for a call that has sent an earlier request, and so may have had an effect.
    pub(crate) fn after_sending(mut self) -> Self {
        if self.failure == Failure::NotApplied {
            self.failure = Failure::Unknown;
        }
        self
    }

    /// The same failure in other words.
    #[cfg(feature = "redis")]
    pub(crate) fn with_message(mut self, message: impl Into<Arc<str>>) -> Self {
        self.message = message.into();
        self
    }

    /// Turns a `Config` failure into an outage. A store calls this on whatever keeps it from making
    /// a connection: a wrong password, a missing password file, or a certificate that is refused.
    ///
    /// For example, a password changes on the server, and its file follows a second later. A standby
    /// whose campaign ended in that second would never lead. Only a client that has never worked is
    /// told `Config`, by [`at_first_connection`](Self::at_first_connection).
    pub(crate) fn at_login(mut self) -> Self {
        if self.failure == Failure::Config {
            (self.failure, self.is_refused_login) = (Failure::NotApplied, true);
        }
        self
    }

    /// Undoes [`at_login`](Self::at_login): a login that has never worked is most likely a mistake.
    pub(crate) fn at_first_connection(mut self) -> Self {
        if self.is_refused_login {
            self.failure = Failure::Config;
        }
        self
    }

    /// Whether it is `Config` or a refused login, and so says what to fix.
    #[cfg(any(feature = "redis", feature = "postgres", feature = "_queue"))]
    pub(crate) fn needs_mending(&self) -> bool {
        self.failure == Failure::Config || self.is_refused_login
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<StoreError> for LockError {
    fn from(error: StoreError) -> Self {
        let kind = match error.failure {
            Failure::Config if error.is_invalid_key => ErrorKind::InvalidKey,
            Failure::Config => ErrorKind::Config,
            Failure::NotApplied | Failure::Unknown | Failure::Void => ErrorKind::Unavailable,
        };
        Self::new(kind, error.message.to_string()).with_source(error.source)
    }
}
