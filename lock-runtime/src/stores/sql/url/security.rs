//! How a connection must be protected: the client's own settings and our `tls` parameters, merged.

use std::path::PathBuf;

use super::{Server, Setting};
use crate::connect::exposure::Exposure;
use crate::connect::socket::Target;
use crate::connect::tls::{IdentityFiles, TlsSettings, Verify};
use crate::connect::url::{StoreUrl, UrlError};

/// libpq's `sslmode`, from the weakest to the strongest. MySQL's `ssl-mode` has all but `Allow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    /// Plain text, or TLS if the server refuses that.
    #[cfg(feature = "postgres")]
    Allow,
    /// TLS, or plain text if that fails.
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Each of our names for a setting, with the name that the database's own client has for it.
pub(super) type Spellings = &'static [(&'static str, &'static str)];

/// What the settings of the database's own client ask for.
pub(super) struct Asked {
    /// The mode that the URL itself names. Without one, `default_mode` applies.
    pub mode: Option<SslMode>,
    pub default_mode: SslMode,
    pub ca: Option<Setting>,
    pub identity: Option<(Setting, Setting)>,
    pub name: Option<String>,
    pub needs_tls_1_3: bool,
    pub names: Spellings,
}

pub(crate) struct Security {
    pub mode: SslMode,
    pub tls: TlsSettings,
    /// Nothing in the URL names the client certificate, so if it is unusable, TLS can do without.
    pub identity_is_optional: bool,
    pub needs_tls_1_3: bool,
    /// It is empty if the URL uses our names.
    names: Spellings,
    exposure: Exposure,
}

impl Security {
    pub(super) fn new(url: &StoreUrl, asked: Asked) -> Result<Self, UrlError> {
        let own = url.tls()?;
        let mode = match (&own, url.parameter("tls")) {
            (Some(own), _) => own_mode(own, asked.mode)?,
            (None, None) => asked.mode.unwrap_or(asked.default_mode),
            (None, Some(_)) if asked.mode >= Some(SslMode::Require) => return Err(contradiction()),
            (None, Some(_)) => SslMode::Disable,
        };
        let is_own = own.is_some();
        let names_identity = matches!(&asked.identity, Some((file, _)) if file.is_in_url);

        let own = own.unwrap_or_default();
        let path = |setting: Setting| PathBuf::from(setting.value);
        let identity = asked.identity.map(|(certificate, key)| IdentityFiles {
            certificate: path(certificate),
            key: path(key),
        });
        let ca = own.ca.or(asked.ca.map(path));
        let (mode, verify) = match mode {
            // Without the name, any public CA would vouch for anybody.
            SslMode::VerifyCa if ca.is_none() && !is_own => (SslMode::VerifyFull, Verify::Full),
            SslMode::VerifyCa => (mode, Verify::Ca),
            SslMode::VerifyFull => (mode, Verify::Full),
            _ => (mode, Verify::None),
        };
        Ok(Self {
            mode,
            tls: TlsSettings {
                verify,
                name: own.name.or(asked.name),
                ca: ca.filter(|_| verify != Verify::None),
                identity: own.identity.or(identity),
                ..TlsSettings::default()
            },
            identity_is_optional: mode < SslMode::Require && !names_identity,
            needs_tls_1_3: asked.needs_tls_1_3,
            names: if is_own { &[] } else { asked.names },
            exposure: Exposure::default(),
        })
    }

    /// Puts a message about TLS in the words that the URL uses.
    pub(crate) fn reword(&self, message: &str) -> String {
        let rename = |text: String, (ours, theirs): &(&str, &str)| text.replace(ours, theirs);
        self.names.iter().fold(message.to_owned(), rename)
    }

    /// A login with a password goes to this server.
    pub(crate) fn note_password(&self, server: &Server) {
        if let Target::Tcp(address) = &server.target {
            self.exposure.note(&address.host);
        }
    }

    /// What `diagnose` says about the protection of the connections.
    pub(crate) fn finding(&self) -> Option<String> {
        let required = (self.mode >= SslMode::Require).then_some(&self.tls);
        let finding = self.exposure.finding(required);
        finding.map(|finding| self.reword(&finding))
    }
}

/// The mode of a URL that has a `tls` parameter, and perhaps a mode in the client's words as well.
fn own_mode(own: &TlsSettings, asked: Option<SslMode>) -> Result<SslMode, UrlError> {
    let mode = match own.verify {
        Verify::None => SslMode::Require,
        Verify::Ca => SslMode::VerifyCa,
        Verify::Full => SslMode::VerifyFull,
    };
    match asked {
        Some(asked) if asked == SslMode::Disable || asked > mode => Err(contradiction()),
        _ => Ok(mode),
    }
}

fn contradiction() -> UrlError {
    UrlError::new("the `tls` and the `ssl` parameters contradict each other; keep one kind")
}
