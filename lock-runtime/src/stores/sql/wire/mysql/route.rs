//! The ways to reach a server that a URL allows, and the order in which they are tried.
//!
//! sqlx opens its own socket and makes its own TLS, which is the quicker way. Where it would protect
//! the login less than the URL asks, the connection goes through [our tunnel](super::tunnel).

use std::io::ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof};

use super::error::from_server;
use crate::connect::tls::Verify;
use crate::stores::sql::url::SslMode;
use crate::stores::sql::url::mysql::MySqlUrl;

/// With [`SslMode::Prefer`], a route with TLS goes on in plain text if the server offers none.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    DirectPlain,
    DirectTls,
    TunnelPlain,
    TunnelTls,
}

impl Route {
    /// The routes that give the protection that the URL asks for. There is at least one.
    pub(super) fn all(url: &MySqlUrl, has_password: bool) -> Vec<Self> {
        let (security, is_socket) = (&url.security, url.server.is_socket());
        let is_optional = security.mode < SslMode::Require;
        // By itself, sqlx sends the password in clear text if the server's greeting asks for it,
        // and takes any public key. Other systems than Unix have no tunnel, so there only an option
        // that forbids one of those makes the login need it.
        let guards_plain = !is_socket && is_optional && (cfg!(unix) || !url.trusts_public_key);
        let needs_guard = has_password && (guards_plain || !url.allows_clear_text);
        let plain = if needs_guard {
            Self::TunnelPlain
        } else {
            Self::DirectPlain
        };
        if is_socket && is_optional && has_password && !needs_guard {
            // The server may ask for the password itself, which only the tunnel answers rightly.
            return vec![plain, Self::TunnelPlain];
        }
        if is_socket && is_optional || security.mode == SslMode::Disable {
            return vec![plain];
        }

        // sqlx always trusts the system's roots, and accepts any version of TLS that rustls has.
        let sqlx_verifies_enough = match security.tls.verify {
            Verify::None => true,
            Verify::Ca => false,
            Verify::Full => security.tls.ca.is_none(),
        };
        let asks_more = security.tls.name.is_some() || security.needs_tls_1_3 || needs_guard;
        let mut routes = Vec::new();
        if sqlx_verifies_enough && !asks_more {
            routes.push(Self::DirectTls);
        }
        if routes.is_empty() || cfg!(unix) {
            routes.push(Self::TunnelTls);
        }
        routes.extend(is_optional.then_some(plain));
        routes
    }

    /// Whether this route may succeed where the route `failed` has given this error.
    pub(super) fn may_help(self, failed: Self, error: &sqlx::Error) -> bool {
        let is_plain = matches!(self, Self::DirectPlain | Self::TunnelPlain);
        match error {
            // sqlx gives this if the server asks for a password in clear text that it may not send.
            sqlx::Error::Protocol(_) => failed == Self::DirectPlain || self == Self::TunnelTls,
            // Over a socket, MySQL takes sqlx's request for its public key to be a wrong password.
            _ if failed == Self::DirectPlain => {
                from_server(error).is_some_and(|error| error.code() == Some("28000"))
            }
            // The handshake has failed, for example on a certificate that only our own TLS can read.
            sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => true,
            sqlx::Error::Io(error) if error.kind() == InvalidData => true,
            // Some servers hang up without a word when they can't finish a handshake.
            sqlx::Error::Io(error) => {
                is_plain && matches!(error.kind(), ConnectionReset | UnexpectedEof)
            }
            _ => false,
        }
    }
}
