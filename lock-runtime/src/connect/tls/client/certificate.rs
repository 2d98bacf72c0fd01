//! The fields of an X.509 certificate, for the certificates that rustls will not read or check.

use std::time::UNIX_EPOCH;

use rustls::CertificateError;
use rustls::pki_types::{SignatureVerificationAlgorithm, UnixTime};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERReader, Tag};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const SUBJECT_ALT_NAME: &[u64] = &[2, 5, 29, 17];
const NAME_CONSTRAINTS: &[u64] = &[2, 5, 29, 30];

/// See RFC 5280, section 4.1. Names and algorithms are DER without their outer tag, as rustls
/// keeps them.
pub(super) struct Certificate {
    pub is_version_1: bool,
    pub issuer: Vec<u8>,
    pub common_name: Option<String>,
    pub has_alt_names: bool,
    pub has_name_constraints: bool,
    /// The whole `SubjectPublicKeyInfo`.
    pub key_info: Vec<u8>,
    not_before: UnixTime,
    not_after: UnixTime,
    /// The part that the issuer signed.
    signed: Vec<u8>,
    signature_algorithm: Vec<u8>,
    signature: Vec<u8>,
}

pub(super) struct PublicKey {
    algorithm: Vec<u8>,
    bits: Vec<u8>,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let parts = yasna::parse_der(der, |reader| {
            reader.read_sequence(|parts| {
                let signed = parts.next().read_der()?;
                Ok((signed, contents(parts.next())?, bits(parts.next())?))
            })
        });
        let (signed, signature_algorithm, signature) = parts.map_err(bad_encoding)?;
        let certificate = yasna::parse_der(&signed, |reader| {
            reader.read_sequence(|fields| {
                let version = fields.read_optional(|field| {
                    field.read_tagged(Tag::context(0), |version| version.read_u8())
                })?;
                let (_serial, _algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
                let issuer = contents(fields.next())?;
                let (not_before, not_after) = (fields.next())
                    .read_sequence(|times| Ok((time(times.next())?, time(times.next())?)))?;
                let common_name = common_name(fields.next())?;
                let key_info = fields.next().read_der()?;
                let extensions = fields
                    .read_optional(|field| field.read_tagged(Tag::context(3), extension_ids))?;
                let has = |wanted| {
                    extensions
                        .iter()
                        .flatten()
                        .any(|id| id.components() == wanted)
                };
                Ok(Self {
                    is_version_1: version.is_none() && extensions.is_none(),
                    issuer,
                    common_name,
                    has_alt_names: has(SUBJECT_ALT_NAME),
                    has_name_constraints: has(NAME_CONSTRAINTS),
                    key_info,
                    not_before,
                    not_after,
                    signed: signed.clone(),
                    signature_algorithm,
                    signature,
                })
            })
        });
        certificate.map_err(bad_encoding)
    }

    pub(super) fn check_dates(&self, time: UnixTime) -> Result<(), CertificateError> {
        let (not_before, not_after) = (self.not_before, self.not_after);
        if time < not_before {
            Err(CertificateError::NotValidYetContext { time, not_before })
        } else if time > not_after {
            Err(CertificateError::ExpiredContext { time, not_after })
        } else {
            Ok(())
        }
    }

    pub(super) fn is_signed_by(
        &self,
        issuer: &PublicKey,
        algorithms: &[&dyn SignatureVerificationAlgorithm],
    ) -> bool {
        (algorithms.iter())
            .filter(|algorithm| *algorithm.signature_alg_id() == *self.signature_algorithm)
            .any(|algorithm| issuer.has_signed(*algorithm, &self.signed, &self.signature))
    }
}

impl PublicKey {
    /// Reads a whole `SubjectPublicKeyInfo`.
    pub(super) fn parse(der: &[u8]) -> Result<Self, CertificateError> {
        let key = yasna::parse_der(der, |reader| {
            reader.read_sequence(|fields| {
                let algorithm = contents(fields.next())?;
                let bits = bits(fields.next())?;
                Ok(Self { algorithm, bits })
            })
        });
        key.map_err(bad_encoding)
    }

    pub(super) fn has_signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        *algorithm.public_key_alg_id() == *self.algorithm
            && (algorithm.verify_signature(&self.bits, message, signature)).is_ok()
    }
}

fn bad_encoding(_: ASN1Error) -> CertificateError {
    CertificateError::BadEncoding
}

fn contents(reader: BERReader<'_, '_>) -> ASN1Result<Vec<u8>> {
    Ok(reader.read_tagged_der()?.value().to_vec())
}

fn bits(reader: BERReader<'_, '_>) -> ASN1Result<Vec<u8>> {
    Ok(reader.read_bitvec_bytes()?.0)
}

fn time(reader: BERReader<'_, '_>) -> ASN1Result<UnixTime> {
    parse_time(&reader.read_tagged_der()?).ok_or(ASN1Error::new(ASN1ErrorKind::Invalid))
}

/// Reads `YYMMDDhhmmssZ`, which is for 1950 to 2049, or `YYYYMMDDhhmmssZ`.
fn parse_time(value: &TaggedDerValue) -> Option<UnixTime> {
    let digits = str::from_utf8(value.value()).ok()?;
    let century = match value.tag() {
        TAG_UTCTIME if digits < "50" => "20",
        TAG_UTCTIME => "19",
        _ => "",
    };
    let mut text = format!("{century}{digits}");
    if text.len() != 15 || !text.is_ascii() {
        return None;
    }
    for (at, separator) in [(12, ':'), (10, ':'), (8, 'T'), (6, '-'), (4, '-')] {
        text.insert(at, separator);
    }
    let time = humantime::parse_rfc3339(text.as_str().max("1970-01-01T00:00:00Z")).ok()?;
    let since_epoch = time.duration_since(UNIX_EPOCH).ok()?;
    Some(UnixTime::since_unix_epoch(since_epoch))
}

fn common_name(subject: BERReader<'_, '_>) -> ASN1Result<Option<String>> {
    let mut name = None;
    subject.read_sequence_of(|part| {
        part.read_set_of(|attribute| {
            attribute.read_sequence(|attribute| {
                let (id, value) = (attribute.next().read_oid()?, contents(attribute.next())?);
                if id.components() == COMMON_NAME {
                    name = String::from_utf8(value).ok();
                }
                Ok(())
            })
        })
    })?;
    Ok(name)
}

fn extension_ids(extensions: BERReader<'_, '_>) -> ASN1Result<Vec<ObjectIdentifier>> {
    extensions.collect_sequence_of(|extension| {
        extension.read_sequence(|fields| {
            let id = fields.next().read_oid()?;
            let _critical = fields.read_optional(|field| field.read_bool())?;
            let _value = fields.next().read_bytes()?;
            Ok(id)
        })
    })
}
