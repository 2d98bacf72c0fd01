//! From [`TlsSettings`] to what rustls needs for one connection.

mod certificate;
mod verifier;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::certificate::Certificate;
use self::verifier::Verifier;
use super::{Identity, TlsFiles, TlsSettings, Verify};
use crate::connect::socket::Socket;
use crate::connect::url::UrlError;

/// How long a new connection waits for files that have been read before.
const READ_AGAIN_WITHIN: Duration = Duration::from_millis(500);

/// The settings for one new connection, with their files read and checked.
#[derive(Clone)]
pub(crate) struct Tls {
    /// The certificates to trust in place of the system's, as PEM.
    #[cfg_attr(not(feature = "zookeeper"), allow(dead_code))]
    pub ca: Option<Vec<u8>>,
    #[cfg_attr(not(any(feature = "zookeeper", feature = "mysql")), allow(dead_code))]
    pub identity: Option<Identity>,
    name: Option<ServerName<'static>>,
    /// It verifies against `tls_name` if there is one, whatever name the connection is made with.
    pub config: ClientConfig,
}

impl TlsSettings {
    /// Reads the files, or the system's roots, on a thread that may block.
    ///
    /// If the files worked before and can't be used now, their earlier contents serve. That
    /// happens halfway through a rotation, when the certificate is new and its key is not yet, and
    /// when their mount hangs.
    pub(crate) async fn load(&self) -> Result<Tls, UrlError> {
        let fresh = self.on_blocking_thread(|settings| {
            let files = settings.read()?;
            let tls = Tls::new(settings, files.clone())?;
            *settings.last_good.lock() = Some(files);
            Ok(tls)
        });
        let last_good = self.last_good.lock().clone();
        let Some(files) = last_good else {
            return fresh.await;
        };
        match timeout(READ_AGAIN_WITHIN, fresh).await {
            Ok(Ok(tls)) => Ok(tls),
            _ => {
                self.on_blocking_thread(|settings| Tls::new(settings, files))
                    .await
            }
        }
    }

    async fn on_blocking_thread(
        &self,
        load: impl FnOnce(&Self) -> Result<Tls, UrlError> + Send + 'static,
    ) -> Result<Tls, UrlError> {
        let settings = self.clone();
        let loaded = tokio::task::spawn_blocking(move || load(&settings)).await;
        loaded.map_err(|_| UrlError::new("reading the `tls_` files was interrupted"))?
    }

    fn read(&self) -> Result<TlsFiles, UrlError> {
        let ca = self.ca.as_ref().map(|path| read_pem("tls_ca", path));
        let identity = self.identity.as_ref().map(|files| {
            Ok(Identity {
                certificate: read_pem("tls_cert", &files.certificate)?,
                key: read_pem("tls_key", &files.key)?,
            })
        });
        Ok(TlsFiles {
            ca: ca.transpose()?,
            identity: identity.transpose()?,
        })
    }
}

impl Tls {
    fn new(settings: &TlsSettings, TlsFiles { ca, identity }: TlsFiles) -> Result<Self, UrlError> {
        let provider = provider();
        let name = settings.name.clone().map(ServerName::try_from).transpose();
        let name = name.map_err(|_| UrlError::new("`tls_name` is not a valid host name"))?;
        let trusted = match (&ca, settings.verify) {
            (_, Verify::None) => Vec::new(),
            (Some(pem), _) => CertificateDer::pem_slice_iter(pem).flatten().collect(),
            (None, _) => rustls_native_certs::load_native_certs().certs,
        };
        let verifier = Verifier::new(settings, name.clone(), trusted, &provider)?;
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|_| UrlError::new("the installed rustls provider can't be used"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match &identity {
            None => config.with_no_client_auth(),
            Some(identity) => {
                let key = certified_key(identity, &provider).ok_or_else(|| {
                    UrlError::new(
                        "`tls_cert` and `tls_key` must be a certificate and its private key",
                    )
                })?;
                config.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            }
        };
        Ok(Self {
            ca,
            identity,
            name,
            config,
        })
    }

    /// Starts TLS on a socket to `host`. `explain_failure` says whether an error needs mending.
    pub(crate) async fn handshake(
        &self,
        socket: Socket,
        host: &str,
    ) -> io::Result<TlsStream<Socket>> {
        // This name is also sent to the server (SNI).
        let name = self
            .name
            .clone()
            .or_else(|| ServerName::try_from(host.to_owned()).ok());
        let problem = "no certificate can have this host's name; give its name as `tls_name`";
        let name = name.ok_or_else(|| io::Error::other(UrlError::new(problem)))?;
        let connector = TlsConnector::from(Arc::new(self.config.clone()));
        connector.connect(name, socket).await
    }

    /// Connects, only to find out how TLS fails, since client crates do not say. In TLS 1.3 the refusal
    /// of a client certificate comes after the handshake, so this then waits for as long as it is left to.
    #[cfg(feature = "_queue")]
    pub(crate) async fn probe(&self, server: &crate::connect::url::Address) -> io::Result<u8> {
        let mut stream = self.handshake(server.open().await?, &server.host).await?;
        tokio::io::AsyncReadExt::read_u8(&mut stream).await
    }
}

/// The provider that the program has chosen, or else ring.
fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring is what the other clients are built with")]
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(ring)
}

fn read_pem(name: &str, path: &Path) -> Result<Vec<u8>, UrlError> {
    // The path is not quoted: it may be a key that was pasted in its place.
    let pem = std::fs::read(path).map_err(|error| {
        UrlError::new(format!("can't read the file that `{name}` names: {error}"))
    })?;
    if !String::from_utf8_lossy(&pem).contains("-----BEGIN ") {
        return Err(UrlError::new(format!(
            "the file that `{name}` names is not PEM"
        )));
    }
    Ok(pem)
}

/// Checks here that the key is the certificate's, since rustls's check refuses X.509 version 1.
fn certified_key(identity: &Identity, provider: &CryptoProvider) -> Option<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(&identity.certificate);
    let chain: Vec<_> = chain.collect::<Result<_, _>>().ok()?;
    let key = PrivateKeyDer::from_pem_slice(&identity.key).ok()?;
    let key = provider.key_provider.load_private_key(key).ok()?;
    let certified = Certificate::parse(chain.first()?).ok()?.key_info;
    let matches = key.public_key().is_none_or(|own| *own == *certified);
    matches.then(|| CertifiedKey::new(chain, key))
}
