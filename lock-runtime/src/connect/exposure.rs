//! Whether somebody on the network can get the password, for `diagnose`.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use crate::connect::tls::TlsSettings;

/// The first host, other than this machine, that a password was meant for. It is noted at the login,
/// since a URL shows neither the servers that a sentinel names nor the password in `.pgpass`.
#[derive(Clone, Default)]
pub(crate) struct Exposure(Arc<OnceLock<String>>);

impl Exposure {
    /// A login with a password goes to `host` over TCP.
    pub(crate) fn note(&self, host: &str) {
        let address = host.parse::<IpAddr>();
        let is_loopback = address.is_ok_and(|address| address.to_canonical().is_loopback());
        if !is_loopback && !host.eq_ignore_ascii_case("localhost") {
            self.0.get_or_init(|| host.to_owned());
        }
    }

    /// What `diagnose` says. `required` is `None` if the connections may be plain text.
    pub(crate) fn finding(&self, required: Option<&TlsSettings>) -> Option<String> {
        if let Some(tls) = required {
            return tls.finding();
        }
        let host = self.0.get()?;
        Some(format!(
            "The login goes to {host} without verified TLS, so anyone on the network path can get \
             at the password. Use `tls_verify=full`, with `tls_ca` if the server's CA is private."
        ))
    }
}
