//! What the attribute's expansion calls. It is no part of the public API.

pub mod finished;
mod items;
mod keys;
mod sha256;

use futures_util::FutureExt;
use futures_util::future::Either;

pub use self::items::{ByReference, ByValue};
pub use self::keys::{BuiltKeys, KeyList, one_key};
pub use self::sha256::Sha256;
use crate::{ErrorKind, LockClient, LockError, LockRequest, default_client};

/// A request on `client`, or on the default client. `template` labels its metrics.
pub fn request(
    client: Option<&LockClient>,
    template: &'static str,
    keys: BuiltKeys,
) -> LockRequest {
    let client = client.cloned().map_or_else(default_client, Ok);
    LockRequest::new(client, keys.0, template)
}

/// The request of a function with `when`. Without one, the body runs with no lock.
pub struct OptionalRequest(pub Option<LockRequest>);

impl OptionalRequest {
    /// As [`LockRequest::run`].
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = Result<F::Output, LockError>> {
        match self.0 {
            Some(request) => Either::Left(request.run(body)),
            None => Either::Right(body.map(Ok)),
        }
    }

    /// As [`LockRequest::run_blocking`].
    pub fn run_blocking<T>(self, body: impl FnOnce() -> T) -> Result<T, LockError> {
        match self.0 {
            Some(request) => request.run_blocking(body),
            None => Ok(body()),
        }
    }
}

/// The outcome of a call, or `None` if it is for `on_busy` to give.
pub fn unless_busy<T>(outcome: Result<T, LockError>) -> Option<Result<T, LockError>> {
    let is_busy = matches!(&outcome, Err(error) if error.kind() == ErrorKind::Busy);
    if is_busy { None } else { Some(outcome) }
}

/// A return type that can carry a lock's error.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't carry a `LockError`",
    label = "return `Result<T, E>` with `E: From<LockError>`, or add `on_error = |error| …`"
)]
pub trait FromLockError {
    /// The value that the function returns when the lock fails.
    fn from_lock_error(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> FromLockError for Result<T, E> {
    fn from_lock_error(error: LockError) -> Self {
        Err(error.into())
    }
}
