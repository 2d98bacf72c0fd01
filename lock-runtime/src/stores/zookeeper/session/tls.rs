//! TLS, as far as `zookeeper-client` can do it.
//!
//! That crate takes roots and a client certificate, but no verifier. So it always verifies a
//! server by rustls's own rules, against the name that it connects to.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use zookeeper_client::TlsOptions;

use crate::connect::tls::{Tls, TlsSettings, Verify};
use crate::connect::url::{Address, UrlError};
use crate::contract::StoreError;

/// What the files held when they were read for one connection.
#[derive(Clone)]
pub(super) struct LoadedTls {
    pub options: TlsOptions,
    /// The same for rustls itself, to find out why a connection failed.
    own: Tls,
}

/// Refuses the settings that the client crate can't honour.
pub(super) fn check(settings: &TlsSettings, servers: &[Address]) -> Result<(), UrlError> {
    let is_host = |name: &String| {
        servers
            .iter()
            .all(|server| server.host.eq_ignore_ascii_case(name))
    };
    if settings.verify != Verify::Full || !settings.name.as_ref().is_none_or(is_host) {
        return Err(UrlError::new(
            "ZooKeeper's client always verifies a certificate against the host in the URL, so \
             it can't honour `tls_name`, `tls_verify=ca` or `tls_verify=none`: name each \
             server as its certificate does, and give `tls_ca`",
        ));
    }
    let has_no_name = |server: &Address| ServerName::try_from(server.host.as_str()).is_err();
    if servers.iter().any(has_no_name) {
        return Err(UrlError::new(
            "with TLS, each host must be a name or an address that a certificate can have",
        ));
    }
    Ok(())
}

impl LoadedTls {
    pub(super) async fn load(settings: &TlsSettings) -> Result<Self, StoreError> {
        let mut tls = settings.load().await?;
        let roots = match &tls.ca {
            Some(pem) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            None => system_roots().await,
        };
        let mut trusted = RootCertStore::empty();
        trusted.add_parsable_certificates(roots.iter().cloned());
        let provider = tls.config.crypto_provider().clone();
        // The client crate panics without a provider. This fails only if one is installed already.
        let _ = (*provider).clone().install_default();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(trusted.into(), provider).build();
        let verifier = verifier.map_err(unusable)?;
        tls.config.dangerous().set_certificate_verifier(verifier);

        let roots: String = roots.iter().map(pem).collect();
        let mut options = TlsOptions::new().with_pem_ca(&roots).map_err(unusable)?;
        if let Some(identity) = &tls.identity {
            let first = CertificateDer::pem_slice_iter(&identity.certificate).next();
            if let Some(Ok(certificate)) = first {
                rustls::server::ParsedCertificate::try_from(&certificate).map_err(|error| {
                    unusable(format!("`tls_cert` must be of X.509 version 3 ({error})"))
                })?;
            }
            let text = String::from_utf8_lossy;
            let (certificate, key) = (text(&identity.certificate), text(&identity.key));
            let with_identity = options.with_pem_identity(&certificate, &key);
            options = with_identity.map_err(unusable)?;
        }
        Ok(Self { options, own: tls })
    }

    /// Why TLS fails with this server, if it does. The client crate does not say.
    pub(super) async fn fault(&self, server: &Address) -> Option<StoreError> {
        let error = self.own.probe(server).await.err()?;
        let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        let fix = match cause {
            rustls::Error::InvalidCertificate(_) => {
                "`tls_ca` must be, or have signed, a certificate of X.509 version 3 that is marked \
                 `CA:FALSE` and has this host as a subject alternative name"
            }
            _ => "check that this port speaks TLS, and that the server trusts `tls_cert`",
        };
        Some(StoreError::config(format!(
            "TLS with {server} failed: {cause}; {fix}"
        )))
    }
}

/// Reading them blocks, and the client crate would not read them at all.
async fn system_roots() -> Vec<CertificateDer<'static>> {
    let roots = tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs);
    roots.await.unwrap_or_default()
}

fn pem(certificate: &CertificateDer<'_>) -> String {
    let text = BASE64_STANDARD.encode(certificate);
    format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
}

fn unusable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::config(format!(
        "ZooKeeper's client can't use `tls_ca`, `tls_cert` or `tls_key`: {cause}"
    ))
}
