//! The TLS parameters, which are the same for every store.

#[cfg(any(feature = "redis-tls", feature = "_sql", feature = "etcd"))]
mod advice;
#[cfg(feature = "_tls")]
mod client;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;

#[cfg(any(feature = "redis-tls", feature = "_sql", feature = "etcd"))]
pub(crate) use self::advice::explain_failure;
#[cfg(any(feature = "_sql", feature = "_queue"))]
pub(crate) use self::client::Tls;
use super::url::{StoreUrl, UrlError};

/// What a URL says about TLS. `load` reads the files, and is called for each new connection.
#[derive(Clone, Default)]
pub(crate) struct TlsSettings {
    pub verify: Verify,
    /// The name that the certificate must have, in place of the server's host.
    pub name: Option<String>,
    /// Names that the certificate may have in place of the server's host. For example, a cluster
    /// announces its nodes by address, and their certificate has only the name in the URL.
    pub aliases: Vec<String>,
    /// The certificates to trust in place of the system's.
    pub ca: Option<PathBuf>,
    pub identity: Option<IdentityFiles>,
    /// What the files held when they could last be used. Leave it at its default.
    pub last_good: Arc<Mutex<Option<TlsFiles>>>,
}

/// How far the server's certificate is verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Verify {
    /// It must be trusted, and have the server's name.
    #[default]
    Full,
    /// It must be trusted, whatever its name.
    Ca,
    /// Any certificate will do.
    None,
}

/// Where a client certificate and its private key are.
#[derive(Clone)]
pub(crate) struct IdentityFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The contents of the files, as PEM.
#[derive(Clone)]
pub(crate) struct TlsFiles {
    pub ca: Option<Vec<u8>>,
    pub identity: Option<Identity>,
}

/// A client certificate and its private key, as PEM.
#[derive(Clone)]
pub(crate) struct Identity {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl StoreUrl {
    /// The TLS settings, or `None` for plain text. No file is read.
    ///
    /// `rediss://`, `valkeys://`, `tls=true`, and any `tls_` parameter turn TLS on.
    pub(crate) fn tls(&self) -> Result<Option<TlsSettings>, UrlError> {
        let path = |name| self.parameter(name).map(PathBuf::from);
        let ca = path("tls_ca");
        let identity = match (path("tls_cert"), path("tls_key")) {
            (Some(certificate), Some(key)) => Some(IdentityFiles { certificate, key }),
            (None, None) => None,
            _ => {
                return Err(UrlError::new(
                    "`tls_cert` and `tls_key` must be given together",
                ));
            }
        };
        let verify = self.parsed("tls_verify", "`full`, `ca` or `none`")?;
        let name = self.parameter("tls_name").map(host_name).transpose()?;
        let implied = matches!(self.scheme.as_str(), "rediss" | "valkeys")
            || ca.is_some()
            || identity.is_some()
            || verify.is_some()
            || name.is_some();
        match (self.parsed("tls", "`true` or `false`")?, implied) {
            (Some(false), true) => Err(UrlError::new(
                "`tls=false` contradicts rediss:// and the other `tls_` parameters",
            )),
            (Some(false) | None, false) => Ok(None),
            (Some(true), _) | (None, true) => Ok(Some(TlsSettings {
                verify: verify.unwrap_or_default(),
                name,
                ca,
                identity,
                ..TlsSettings::default()
            })),
        }
    }
}

fn host_name(text: &str) -> Result<String, UrlError> {
    let name_char = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let is_label = |label: &str| !label.is_empty() && label.chars().all(name_char);
    if text.split('.').all(is_label) || text.parse::<std::net::IpAddr>().is_ok() {
        return Ok(text.to_owned());
    }
    Err(UrlError::new(
        "`tls_name` must be a host name or an IP address, with no port or wildcard",
    ))
}

impl TlsSettings {
    /// What `diagnose` says about settings that let an impostor in.
    pub(crate) fn finding(&self) -> Option<String> {
        let finding = match (self.verify, &self.ca) {
            (Verify::None, _) => {
                "The server's certificate is not verified (`tls_verify=none`), so anyone on the \
                 network path can pose as the store. Give the certificate of its CA, or its own, \
                 as `tls_ca`, and use `tls_verify=full` or `tls_verify=ca`."
            }
            (Verify::Ca, None) => {
                "`tls_verify=ca` without `tls_ca` accepts any certificate of any public CA. Give \
                 `tls_ca`, or use `tls_verify=full` with `tls_name`."
            }
            (Verify::Full | Verify::Ca, _) => return None,
        };
        Some(finding.to_owned())
    }
}

impl FromStr for Verify {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "full" => Ok(Self::Full),
            "ca" => Ok(Self::Ca),
            "none" => Ok(Self::None),
            _ => Err(()),
        }
    }
}
