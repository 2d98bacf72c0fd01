//! A throw-away certificate authority, with a server and a client certificate.

use std::path::PathBuf;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::Folder;
use crate::url::encode;

/// PEM files, with PKCS #8 keys. By default the certificates name `localhost` and `127.0.0.1`.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that signed the other two.
    pub ca: PathBuf,
    /// The server's certificate.
    pub server_cert: PathBuf,
    /// The server's private key.
    pub server_key: PathBuf,
    /// The client's certificate, whose common name is `client`.
    pub client_cert: PathBuf,
    /// The client's private key.
    pub client_key: PathBuf,
    _folder: Folder,
}

impl Certificates {
    /// Makes a new authority, which no other set of certificates trusts.
    pub fn generate() -> Self {
        Self::generate_for(&["localhost", "127.0.0.1"])
    }

    /// The same, with other names in the certificates.
    pub fn generate_for(names: &[&str]) -> Self {
        Self::try_generate(names).expect("generate certificates")
    }

    fn try_generate(names: &[&str]) -> Result<Self, rcgen::Error> {
        let folder = Folder::create();
        let mut authority = CertificateParams::default();
        authority
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let issue = |name: &str| {
            let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
            let mut leaf = CertificateParams::new(names)?;
            leaf.distinguished_name.push(DnType::CommonName, name);
            // Servers are clients of their peers.
            leaf.extended_key_usages = vec![
                ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsagePurpose::ClientAuth,
            ];
            let key = KeyPair::generate()?;
            let certificate = leaf.signed_by(&key, &authority)?;
            Ok::<_, rcgen::Error>((
                folder.write(&format!("{name}.pem"), certificate.pem()),
                folder.write(&format!("{name}.key"), key.serialize_pem()),
            ))
        };
        let (server_cert, server_key) = issue("server")?;
        let (client_cert, client_key) = issue("client")?;
        let ca = folder.write("ca.pem", authority.pem());
        Ok(Self {
            ca,
            server_cert,
            server_key,
            client_cert,
            client_key,
            _folder: folder,
        })
    }

    /// The URL parameter that trusts the authority: `tls_ca=…`.
    pub fn trust_parameter(&self) -> String {
        format!("tls_ca={}", encode(&self.ca.to_string_lossy()))
    }

    /// The URL parameters that trust the authority and present the client's certificate.
    pub fn client_parameters(&self) -> String {
        let cert = encode(&self.client_cert.to_string_lossy());
        let key = encode(&self.client_key.to_string_lossy());
        format!("{}&tls_cert={cert}&tls_key={key}", self.trust_parameter())
    }
}
