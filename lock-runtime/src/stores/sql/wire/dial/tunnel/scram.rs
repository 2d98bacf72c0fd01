//! The client's side of SCRAM with channel binding (RFC 5802, and RFC 5929's
//! `tls-server-end-point`). The proof covers the server's certificate, so a man in the middle, who
//! shows another, can't pass it on.

use std::borrow::Cow;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::{digest, hmac, pbkdf2};
use uuid::Uuid;

use super::unexpected;
use crate::stores::sql::wire::dial::refusal::Unmet;

pub(super) const MECHANISM: &str = "SCRAM-SHA-256-PLUS";
const HEADER: &str = "p=tls-server-end-point,,";

/// The default is 4,096. The limit keeps a false server from tying up a thread.
const MAX_ROUNDS: u32 = 10_000_000;

pub(super) struct Scram {
    nonce: String,
    certificate_hash: digest::Digest,
}

impl Scram {
    pub(super) fn new(certificate: &[u8]) -> sqlx::Result<Self> {
        let algorithm = hash_algorithm(certificate).ok_or_else(|| {
            Unmet::error(
                "`channel_binding=require` needs a certificate that is signed with RSA or ECDSA; \
                 use `sslmode=verify-full` in its place",
            )
        })?;
        Ok(Self {
            nonce: Uuid::new_v4().simple().to_string(),
            certificate_hash: digest::digest(algorithm, certificate),
        })
    }

    /// PostgreSQL takes the user from the start-up message.
    pub(super) fn first_message(&self) -> String {
        format!("{HEADER}n=,r={}", self.nonce)
    }

    /// Gives our last message, and the one that only the real server can answer it with.
    pub(super) async fn answer(
        &self,
        challenge: &[u8],
        password: &str,
    ) -> sqlx::Result<(String, String)> {
        let challenge = str::from_utf8(challenge).map_err(|_| unexpected())?;
        let (nonce, salt, rounds) = self.parse(challenge).ok_or_else(unexpected)?;
        // Like the server, it uses a password as it is if that can't be normalised.
        let password =
            stringprep::saslprep(password).map_or_else(|_| password.into(), Cow::into_owned);
        let stretch = move || {
            let (algorithm, mut salted) = (pbkdf2::PBKDF2_HMAC_SHA256, [0; 32]);
            pbkdf2::derive(algorithm, rounds, &salt, password.as_bytes(), &mut salted);
            salted
        };
        let salted = tokio::task::spawn_blocking(stretch).await;
        let salted = salted.map_err(|_| sqlx::Error::WorkerCrashed)?;

        let binding = BASE64.encode([HEADER.as_bytes(), self.certificate_hash.as_ref()].concat());
        let last = format!("c={binding},r={nonce}");
        let transcript = format!("n=,r={},{challenge},{last}", self.nonce);
        let client_key = sign(&salted, "Client Key");
        let stored_key = digest::digest(&digest::SHA256, client_key.as_ref());
        let signature = sign(stored_key.as_ref(), &transcript);
        let pairs = client_key.as_ref().iter().zip(signature.as_ref());
        let proof = BASE64.encode(Vec::from_iter(pairs.map(|(a, b)| a ^ b)));
        let expected = BASE64.encode(sign(sign(&salted, "Server Key").as_ref(), &transcript));
        Ok((format!("{last},p={proof}"), format!("v={expected}")))
    }

    /// Reads `r=nonce,s=salt,i=rounds`.
    fn parse<'a>(&self, challenge: &'a str) -> Option<(&'a str, Vec<u8>, NonZeroU32)> {
        let mut fields = challenge.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        let nonce = field("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(field("s=")?).ok()?;
        let rounds: NonZeroU32 = field("i=")?.parse().ok()?;
        (rounds.get() <= MAX_ROUNDS).then_some((nonce, salt, rounds))
    }
}

fn sign(key: &[u8], text: &str) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes())
}

/// The hash that the certificate is signed with, except that SHA-256 takes the place of SHA-1.
fn hash_algorithm(certificate: &[u8]) -> Option<&'static digest::Algorithm> {
    let id = yasna::parse_der(certificate, |reader| {
        reader.read_sequence(|parts| {
            let _signed = parts.next().read_der()?;
            let id = parts.next().read_sequence(|algorithm| {
                let id = algorithm.next().read_oid()?;
                algorithm.read_optional(|parameters| parameters.read_der())?;
                Ok(id)
            })?;
            let _signature = parts.next().read_der()?;
            Ok(id)
        })
    });
    // 113549 is RSA, and 10045 is ECDSA.
    match id.ok()?.components().strip_prefix(&[1, 2, 840])? {
        [113549, 1, 1, 5 | 11] | [10045, 4, 1] | [10045, 4, 3, 2] => Some(&digest::SHA256),
        [113549, 1, 1, 12] | [10045, 4, 3, 3] => Some(&digest::SHA384),
        [113549, 1, 1, 13] | [10045, 4, 3, 4] => Some(&digest::SHA512),
        _ => None,
    }
}
