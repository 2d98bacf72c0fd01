//! The fields of an X.509 certificate, for the certificates that rustls will not read or check.

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use x509_cert::certificate::{Raw, TbsCertificateInner, Version};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{self, Any, Decode, Encode};
use x509_cert::ext::pkix::{NameConstraints, SubjectAltName};
use x509_cert::time::Time;

pub(super) struct Certificate {
    fields: TbsCertificateInner<Raw>,
    /// The whole `SubjectPublicKeyInfo`.
    pub key_info: Vec<u8>,
    /// The fields as the issuer signed them.
    signed: Vec<u8>,
    signature_algorithm: Any,
    signature: der::asn1::BitString,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let parse = || {
            let parts = <[Any; 3]>::try_from(Vec::from_der(der)?);
            let [signed, signature_algorithm, signature] = parts.or(Err(der::ErrorKind::Failed))?;
            let fields: TbsCertificateInner<Raw> = signed.decode_as()?;
            Ok::<_, der::Error>(Self {
                key_info: fields.subject_public_key_info().to_der()?,
                fields,
                signed: signed.to_der()?,
                signature_algorithm,
                signature: signature.decode_as()?,
            })
        };
        parse().map_err(|_| CertificateError::BadEncoding)
    }

    pub(super) fn is_version_1(&self) -> bool {
        self.fields.version() == Version::V1 && self.fields.extensions().is_none()
    }

    pub(super) fn has_name_constraints(&self) -> bool {
        self.has_extension::<NameConstraints>()
    }

    /// Its common name, which may be empty. It is `None` if it has alternative names, as those count alone.
    pub(super) fn only_name(&self) -> Option<String> {
        let name = self.fields.subject().common_name().unwrap_or_default();
        (!self.has_extension::<SubjectAltName>())
            .then(|| name.map_or_else(String::new, String::from))
    }

    fn has_extension<E: AssociatedOid>(&self) -> bool {
        let mut extensions = self.fields.extensions().into_iter().flatten();
        extensions.any(|extension| extension.extn_id == E::OID)
    }

    pub(super) fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let unix = |time: Time| UnixTime::since_unix_epoch(time.to_unix_duration());
        let validity = self.fields.validity();
        let (not_before, not_after) = (unix(validity.not_before), unix(validity.not_after));
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else {
            Ok(())
        }
    }

    pub(super) fn is_issued_by(
        &self,
        issuer: &Self,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        let is_signed_with = |algorithm: &&dyn SignatureVerificationAlgorithm| {
            *algorithm.signature_alg_id() == *self.signature_algorithm.value()
                && issuer.has_signed(*algorithm, &self.signed, self.signature.raw_bytes())
        };
        self.fields.issuer() == issuer.fields.subject() && algorithms.iter().any(is_signed_with)
    }

    /// Whether this certificate's key has signed the message.
    pub(super) fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        let key = self.fields.subject_public_key_info();
        let bits = key.subject_public_key.raw_bytes();
        // rustls names an algorithm by its DER without the outer tag, which is the value of an `Any`.
        Any::encode_from(&key.algorithm)
            .is_ok_and(|id| *algorithm.public_key_alg_id() == *id.value())
            && algorithm.verify_signature(bits, message, signature).is_ok()
    }
}
