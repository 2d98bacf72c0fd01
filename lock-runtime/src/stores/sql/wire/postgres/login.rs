//! One login to one server: open a socket, start TLS if `sslmode` wants it, and authenticate.
//!
//! `tokio-postgres` does the last step, with whichever method the server asks for. TLS is started
//! here, so that a handshake that fails gives an error that [`log_in`] can act on.

use std::future::{Ready, ready};
use std::io;

use ring::digest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::{self, Config};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

use super::error::PostgresError;
use super::stream::PostgresStream;
use crate::connect::socket::{Duplex, Socket, Target};
use crate::stores::sql::url::{Security, Server, SslMode};
use crate::stores::sql::wire::login::{NO_TLS, load_tls, on_another_thread, start_tls, unmet};

const TLS_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";

/// As in libpq, a Unix socket has no TLS, and `allow` and `prefer` may try the other way as well.
pub(super) async fn log_in(
    server: &Server,
    security: &Security,
    config: &Config,
) -> Result<PostgresStream, PostgresError> {
    use io::ErrorKind::{ConnectionReset, InvalidData, UnexpectedEof};

    let (mode, open) = (security.mode, |tls| open(server, security, config, tls));
    if server.is_socket() {
        return open(false).await;
    }
    let starts_with_tls = mode >= SslMode::Prefer;
    let first = match open(starts_with_tls).await {
        Err(error) if matches!(mode, SslMode::Allow | SslMode::Prefer) => error,
        outcome => return outcome,
    };
    // Some servers hang up without a word when they can't finish a handshake.
    let has_tls_failed = matches!(&first, PostgresError::Io(error)
        if starts_with_tls && matches!(error.kind(), InvalidData | ConnectionReset | UnexpectedEof));
    if !has_tls_failed && !first.is_refused_by_rule() {
        return Err(first);
    }
    match open(!starts_with_tls).await {
        // That the server does not allow the second way says less than why the first one failed.
        Err(second) if second.is_refused_by_rule() => Err(first),
        outcome => outcome,
    }
}

async fn open(
    server: &Server,
    security: &Security,
    config: &Config,
    asks_for_tls: bool,
) -> Result<PostgresStream, PostgresError> {
    let target = match &server.target {
        Target::Unix(folder) => {
            Target::Unix(folder.join(format!(".s.PGSQL.{}", server.address.port)))
        }
        tcp => tcp.clone(),
    };
    if !asks_for_tls {
        return authenticate(target.open().await?, config.clone()).await;
    }
    let tls = load_tls(security).await?;
    let mut socket = target.open().await?;
    socket.write_all(TLS_REQUEST).await?;
    // Just one byte is read, so nothing that was sent before the handshake can pass as protected.
    match socket.read_u8().await? {
        b'S' => {
            let stream = start_tls(socket, server, security, &tls).await?;
            authenticate(stream, config.clone()).await
        }
        b'N' if security.mode >= SslMode::Require => Err(unmet(NO_TLS).into()),
        b'N' => authenticate(socket, config.clone()).await,
        _ => Err(PostgresError::Garbled),
    }
}

/// Lends the socket to the driver for the login. That runs on another thread, because SCRAM hashes
/// the password up to 100,000 times.
async fn authenticate(
    mut socket: impl Channel + 'static,
    mut config: Config,
) -> Result<PostgresStream, PostgresError> {
    // With these two, the driver passes the socket straight to `AlreadySetUp`.
    config.ssl_mode(config::SslMode::Require);
    config.ssl_negotiation(config::SslNegotiation::Direct);
    let login = async move {
        let lent: &mut dyn Channel = &mut socket;
        drop(config.connect_raw(lent, AlreadySetUp).await?);
        Ok(PostgresStream::new(Box::new(socket)))
    };
    on_another_thread(login).await?
}

/// What `channel_binding=require` ties the login to (RFC 5929, `tls-server-end-point`). It uses the
/// hash that the certificate is signed with, except that SHA-256 takes the place of SHA-1.
fn certificate_hash(certificate: &[u8]) -> Option<Vec<u8>> {
    let parsed = CertificateInner::<Raw>::from_der(certificate).ok()?;
    let id: Vec<_> = parsed.signature_algorithm().oid.arcs().collect();
    // 113549 is RSA, and 10045 is ECDSA.
    let algorithm = match id.strip_prefix(&[1, 2, 840])? {
        [113549, 1, 1, 5 | 11] | [10045, 4, 1] | [10045, 4, 3, 2] => &digest::SHA256,
        [113549, 1, 1, 12] | [10045, 4, 3, 3] => &digest::SHA384,
        [113549, 1, 1, 13] | [10045, 4, 3, 4] => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, certificate).as_ref().to_vec())
}

/// A socket as the driver sees it.
trait Channel: Duplex {
    /// The server's certificate, if there is TLS.
    fn certificate(&self) -> Option<&[u8]> {
        None
    }
}

impl Channel for Socket {}

impl Channel for tokio_rustls::client::TlsStream<Socket> {
    fn certificate(&self) -> Option<&[u8]> {
        Some(self.get_ref().1.peer_certificates()?.first()?)
    }
}

impl TlsStream for &mut (dyn Channel + '_) {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.certificate().and_then(certificate_hash);
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

/// Takes the place of the driver's TLS handshake, and leaves the socket as it is.
struct AlreadySetUp;

impl<S: TlsStream + Unpin> TlsConnect<S> for AlreadySetUp {
    type Stream = S;
    type Error = io::Error;
    type Future = Ready<io::Result<S>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(socket))
    }
}
