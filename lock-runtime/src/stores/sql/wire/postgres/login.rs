//! One login to one server: open a socket, start TLS if `sslmode` wants it, and authenticate.
//!
//! `tokio-postgres` does the last step, with whichever method the server asks for. TLS is started
//! here, so that a server without it gives an error that [`log_in`] can act on.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use ring::digest;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio_postgres::config::{self, Config};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::Decode;

use super::error::PostgresError;
use super::stream::PostgresStream;
use crate::connect::socket::{Socket, Target};
use crate::stores::sql::url::{Security, Server, SslMode};
use crate::stores::sql::wire::login::{load_tls, on_another_thread, start_tls};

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
        Err(PostgresError::NoTls) => Err(first),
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
        return authenticate(target.open().await?, None, config.clone()).await;
    }
    let tls = load_tls(security).await?;
    let mut socket = target.open().await?;
    socket.write_all(TLS_REQUEST).await?;
    // Just one byte is read, so nothing that was sent before the handshake can pass as protected.
    match socket.read_u8().await? {
        b'S' => {
            let stream = start_tls(socket, server, security, &tls).await?;
            let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
            let hash = chain.first().and_then(|own| certificate_hash(own));
            authenticate(Box::new(stream), hash, config.clone()).await
        }
        b'N' if security.mode == SslMode::Prefer => {
            authenticate(socket, None, config.clone()).await
        }
        b'N' => Err(PostgresError::NoTls),
        _ => Err(PostgresError::Garbled),
    }
}

/// Lends the socket to the driver for the login. That runs on another thread, because SCRAM hashes
/// the password up to 100,000 times.
async fn authenticate(
    mut socket: Socket,
    certificate_hash: Option<Vec<u8>>,
    mut config: Config,
) -> Result<PostgresStream, PostgresError> {
    // With these two, the driver passes the socket straight to `AlreadySetUp`.
    config.ssl_mode(config::SslMode::Require);
    config.ssl_negotiation(config::SslNegotiation::Direct);
    let login = async move {
        let lent = LentSocket(&mut socket, certificate_hash);
        drop(config.connect_raw(lent, AlreadySetUp).await?);
        Ok(PostgresStream::new(socket))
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

/// A socket as the driver sees it, with the [`certificate_hash`] if it has TLS.
struct LentSocket<'a>(&'a mut Socket, Option<Vec<u8>>);

/// Takes the place of the driver's TLS handshake, and leaves the socket as it is.
struct AlreadySetUp;

impl<'a> TlsConnect<LentSocket<'a>> for AlreadySetUp {
    type Stream = LentSocket<'a>;
    type Error = io::Error;
    type Future = Ready<io::Result<LentSocket<'a>>>;

    fn connect(self, socket: LentSocket<'a>) -> Self::Future {
        ready(Ok(socket))
    }
}

impl TlsStream for LentSocket<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        let hash = self.1.clone();
        hash.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for LentSocket<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Polled<()> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for LentSocket<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
