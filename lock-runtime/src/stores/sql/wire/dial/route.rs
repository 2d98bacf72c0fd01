//! The ways to reach a server that a URL allows, and the order in which they are tried.

use parking_lot::Mutex;

use super::refusal::{Cause, Unmet};
use crate::connect::tls::Tls;
use crate::connect::tls::{TlsSettings, Verify};
use crate::stores::sql::url::{Mode, Security};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Plain,
    /// sqlx's TLS. With [`Mode::Prefer`] it is plain text if the server offers no TLS.
    Tls,
    /// Our own TLS, for what sqlx's can't do. See `tunnel/mod.rs`.
    Tunnel,
}

impl Route {
    /// The routes that give the protection that was asked for. With `needs_tunnel` the caller rules
    /// out sqlx's TLS.
    pub(super) fn all(security: &Security, needs_tunnel: bool) -> Vec<Self> {
        let Security { mode, tls, .. } = security;
        // sqlx always trusts the system's roots, and accepts any version of TLS that rustls has.
        let sqlx_verifies_enough = match tls.verify {
            Verify::None => true,
            Verify::Ca => false,
            Verify::Full => tls.ca.is_none(),
        };
        let sqlx_will_do =
            sqlx_verifies_enough && tls.name.is_none() && !security.needs_tls_1_3 && !needs_tunnel;
        let mut routes = match sqlx_will_do {
            true if cfg!(unix) => vec![Self::Tls, Self::Tunnel],
            true => vec![Self::Tls],
            false => vec![Self::Tunnel],
        };
        match mode {
            Mode::Disable => return vec![Self::Plain],
            Mode::Allow => routes.insert(0, Self::Plain),
            Mode::Prefer => routes.push(Self::Plain),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => {}
        }
        routes
    }

    /// Whether this route may succeed where the one before it failed.
    fn may_help(self, before: Self, cause: Cause) -> bool {
        match cause {
            Cause::NoTls | Cause::HungUp => self == Self::Plain,
            Cause::Tls => true,
            Cause::Rule => (self == Self::Plain) != (before == Self::Plain),
            Cause::ClearText => self == Self::Tunnel,
            Cause::Other => false,
        }
    }
}

/// Tries each route that may help, and fails with the error that says the most.
pub(super) async fn try_in_turn<T, F: Future<Output = sqlx::Result<T>>>(
    routes: Vec<Route>,
    open: impl Fn(Route) -> F,
) -> sqlx::Result<T> {
    let mut failed: Option<(Route, sqlx::Error)> = None;
    for route in routes {
        if let Some((before, error)) = &failed
            && !route.may_help(*before, Cause::of(error))
        {
            continue;
        }
        // Boxed, as a login is a large future, and there is one for each route.
        let error = match Box::pin(open(route)).await {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        // That the server does not allow a fall-back says less than why it was needed.
        if failed.is_none() || !matches!(Cause::of(&error), Cause::NoTls | Cause::Rule) {
            failed = Some((route, error));
        }
    }
    Err(failed.map_or(sqlx::Error::PoolClosed, |(_, error)| error))
}

/// Reads the TLS files for one new connection.
pub(super) async fn load(security: &Security) -> sqlx::Result<Tls> {
    let loaded = match security.tls.load().await {
        Err(_) if security.identity_is_optional => {
            let (verify, name) = (security.tls.verify, security.tls.name.clone());
            let bare = TlsSettings {
                verify,
                name,
                ..TlsSettings::default()
            };
            bare.load().await
        }
        loaded => loaded,
    };
    loaded.map_err(|error| Unmet::error(error.to_string()))
}

/// A client certificate and its key, as PEM.
pub(super) type Identity = Option<(Vec<u8>, Vec<u8>)>;

/// sqlx's options for [`Route::Tls`]. They are kept until the files change, because for each new
/// set sqlx reads the system's roots on the thread that renews.
pub(super) struct TlsOptions<O>(Mutex<Option<(Identity, O)>>);

impl<O: Clone> TlsOptions<O> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(super) async fn get(
        &self,
        security: &Security,
        build: impl FnOnce(Identity) -> O,
    ) -> sqlx::Result<O> {
        let mut files = None;
        if security.tls.identity.is_some() {
            let identity = load(security).await?.identity;
            files = identity.map(|identity| (identity.certificate, identity.key));
        }
        let mut kept = self.0.lock();
        kept.take_if(|(old, _)| *old != files);
        let (_, options) = kept.get_or_insert_with(|| (files.clone(), build(files)));
        Ok(options.clone())
    }
}
