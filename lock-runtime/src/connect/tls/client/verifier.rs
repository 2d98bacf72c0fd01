//! Verifying a server's certificate as far as `tls_verify` asks.
//!
//! rustls applies the rules of the public web. Stores have private certificates, made with a line
//! or two of `openssl`, which their own clients accept. So with `tls_ca` these pass as well:
//!
//! - A certificate that is itself in `tls_ca`, even one marked as a CA's (`openssl req -x509`).
//! - An X.509 version 1 certificate that one in `tls_ca` has signed (`openssl x509 -req`).
//! - A certificate with no alternative names, whose common name is the server's. rustls holds only
//!   alternative names against a CA's name constraints, so no CA on the chain may have any.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::certificate::Certificate;
use crate::connect::tls::{TlsSettings, Verify};
use crate::connect::url::UrlError;

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    name: Option<ServerName<'static>>,
    aliases: Vec<ServerName<'static>>,
    roots: RootCertStore,
    /// The certificates in `tls_ca`. It is empty if the roots are the system's.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn new(
        settings: &TlsSettings,
        name: Option<ServerName<'static>>,
        trusted: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
    ) -> Result<Self, UrlError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        if roots.is_empty() && settings.verify != Verify::None {
            return Err(UrlError::new(
                "there is no certificate to trust: give the CA's certificate as `tls_ca`",
            ));
        }
        let aliases = settings.aliases.iter().cloned();
        Ok(Self {
            verify: settings.verify,
            name,
            aliases: aliases.flat_map(ServerName::try_from).collect(),
            roots,
            pinned: settings.ca.as_ref().map_or_else(Vec::new, |_| trusted),
            algorithms: provider.signature_verification_algorithms,
        })
    }

    fn check_trust(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        roots: &RootCertStore,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.pinned.contains(der) {
            return Ok(Certificate::parse(der)?.check_dates(now)?);
        }
        let Some(certificate) = version_1(der) else {
            let (parsed, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            return verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                all,
            );
        };
        // A CA that is limited to certain names can't vouch for a certificate that lists none.
        let vouches = |ca: Certificate| {
            !ca.has_name_constraints() && certificate.is_issued_by(&ca, self.algorithms.all)
        };
        let mut pinned = self.pinned.iter().flat_map(|der| Certificate::parse(der));
        if !pinned.any(vouches) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(certificate.check_dates(now)?)
    }

    /// Whether the certificate is still trusted without the CAs that are limited to certain names.
    fn is_unconstrained(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> bool {
        let (mut roots, mut intermediates) = (self.roots.clone(), intermediates.to_vec());
        roots.roots.retain(|root| root.name_constraints.is_none());
        intermediates
            .retain(|der| Certificate::parse(der).is_ok_and(|ca| !ca.has_name_constraints()));
        self.check_trust(der, &intermediates, &roots, now).is_ok()
    }

    fn check_name(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let common_name = Certificate::parse(der)
            .ok()
            .and_then(|certificate| certificate.only_name());
        let Some(common_name) = common_name.filter(|_| !self.pinned.is_empty()) else {
            return verify_server_name(&ParsedCertificate::try_from(der)?, name);
        };
        let presented = if !self.is_unconstrained(der, intermediates, now) {
            "its alternative names, as its CA has name constraints, and it has none".to_owned()
        } else if covers(&common_name, name) {
            return Ok(());
        } else {
            format!("CommonName({common_name:?})")
        };
        Err(Error::from(CertificateError::NotValidForNameContext {
            expected: name.to_owned(),
            presented: vec![presented],
        }))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify != Verify::None {
            self.check_trust(der, intermediates, &self.roots, now)?;
        }
        let check_name = |name| self.check_name(der, intermediates, name, now);
        let has_alias = || self.aliases.iter().any(|alias| check_name(alias).is_ok());
        match (self.verify, &self.name) {
            (Verify::Full, Some(name)) => check_name(name)?,
            (Verify::Full, None) if !has_alias() => check_name(host)?,
            _ => {}
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = version_1(der) else {
            return crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        self.algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| certificate.has_signed(*algorithm, message, signed.signature()))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = version_1(der) else {
            return crypto::verify_tls13_signature(message, der, signed, &self.algorithms);
        };
        let key = certificate.key_info.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn version_1(der: &CertificateDer<'_>) -> Option<Certificate> {
    Certificate::parse(der)
        .ok()
        .filter(Certificate::is_version_1)
}

/// Whether a common name stands for `name`. `*.example.com` does for `db.example.com`.
fn covers(common_name: &str, name: &ServerName<'_>) -> bool {
    let text = name.to_str();
    match (common_name.strip_prefix("*."), name) {
        (Some(domain), ServerName::DnsName(_)) => text
            .split_once('.')
            .is_some_and(|(_, parent)| parent.eq_ignore_ascii_case(domain)),
        _ => text.eq_ignore_ascii_case(common_name),
    }
}
