//! Saying why TLS failed, and which parameter would connect.

use std::error::Error;
use std::fmt::Display;
use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Bad};

use crate::connect::url::UrlError;

/// The message for a `Config` error, if `error` or one of its causes is a failure of TLS that
/// trying again will not mend. `server` completes "TLS with … failed".
pub(crate) fn explain_failure(
    server: &impl Display,
    error: &(dyn Error + 'static),
) -> Option<String> {
    if let Some(problem) = cause_of::<UrlError>(error) {
        return Some(problem.to_string());
    }
    let cause = cause_of::<rustls::Error>(error)?;
    let fix = match cause {
        rustls::Error::InvalidCertificate(problem) => match problem {
            Bad::NotValidForName | Bad::NotValidForNameContext { .. } => {
                "give a name that the certificate has as `tls_name`, or add `tls_verify=ca` to \
                 accept any name"
            }
            Bad::Expired
            | Bad::ExpiredContext { .. }
            | Bad::NotValidYet
            | Bad::NotValidYetContext { .. } => {
                "check this machine's clock and renew the certificate; until then only \
                 `tls_verify=none` connects"
            }
            _ => {
                "give the certificate of the server's CA, or the server's own, as `tls_ca`, or \
                 add `tls_verify=none` to encrypt without verifying"
            }
        },
        rustls::Error::AlertReceived(Alert::InternalError | Alert::CloseNotify) => return None,
        rustls::Error::AlertReceived(Alert::UnrecognisedName) => {
            "give the name that the server expects as `tls_name`"
        }
        rustls::Error::AlertReceived(Alert::ProtocolVersion)
        | rustls::Error::PeerIncompatible(_) => {
            "the server must offer TLS 1.2 or 1.3, with an ECDHE cipher suite"
        }
        rustls::Error::AlertReceived(_) => {
            "the server may need a client certificate that it trusts, as `tls_cert` and `tls_key`"
        }
        rustls::Error::InvalidMessage(_) => "check that this port speaks TLS",
        _ => return None,
    };
    Some(format!("TLS with {server} failed: {cause}; {fix}"))
}

fn cause_of<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    if let Some(cause) = error.downcast_ref() {
        return Some(cause);
    }
    // The `source` of an `io::Error` skips the error that it wraps.
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => cause_of(wrapped),
        None => cause_of(error.source()?),
    }
}
