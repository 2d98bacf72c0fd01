//! Our own TLS under sqlx.
//!
//! sqlx takes no verifier and no open stream. It always trusts the system's roots, so with
//! `verify-ca` any public certificate would pass, and it refuses certificates that the databases'
//! own clients accept. So for those URLs sqlx connects in plain text to a Unix socket that only
//! this process may use, and a task carries the bytes to the server and back.

#[cfg(feature = "mysql")]
pub(super) mod mysql;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
#[cfg(feature = "postgres")]
mod scram;

use std::io;
use std::sync::Arc;

use rustls::ProtocolVersion;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, split};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use uuid::Uuid;

use super::refusal::Unmet;
use crate::connect::tls::Tls;
use crate::stores::sql::url::{Place, Security, Server};

/// The longest message that a login may have. A token takes a few thousand bytes.
const MAX_MESSAGE: usize = 1 << 20;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// The socket that sqlx connects to, once.
struct Entrance {
    listener: UnixListener,
    path: String,
    folder: Folder,
}

/// On Linux this is a name in the abstract namespace, which needs no file system. Elsewhere it is
/// a temporary folder that only this user may enter.
struct Folder(String);

impl Folder {
    const IS_ABSTRACT: bool = cfg!(target_os = "linux");

    async fn create() -> io::Result<Self> {
        let name = format!("lock-{:x}", Uuid::new_v4().as_u64_pair().1);
        if Self::IS_ABSTRACT {
            return Ok(Self(format!("\0{name}")));
        }
        let path = std::env::temp_dir().join(name);
        tokio::fs::DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .await?;
        Ok(Self(path.to_string_lossy().into_owned()))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if !Self::IS_ABSTRACT {
            let _ = std::fs::remove_dir_all(&self.0);
        }
    }
}

impl Entrance {
    async fn open(name: &str) -> io::Result<Self> {
        let folder = Folder::create().await?;
        let path = format!("{}/{name}", folder.0);
        Ok(Self {
            listener: UnixListener::bind(&path)?,
            path,
            folder,
        })
    }

    /// Anybody can connect to an abstract socket, and would then have our client certificate.
    async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (client, _) = self.listener.accept().await?;
            let process = client.peer_cred()?.pid().map(i32::cast_unsigned);
            if !Folder::IS_ABSTRACT || process == Some(std::process::id()) {
                return Ok(client);
            }
        }
    }
}

async fn connect_tcp(server: &Server) -> io::Result<TcpStream> {
    let (host, port) = (server.address.host.as_str(), server.address.port);
    let stream = match server.place {
        Place::Ip(address) => TcpStream::connect((address, port)).await?,
        _ => TcpStream::connect((host, port)).await?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn handshake<S: Stream>(
    stream: S,
    server: &Server,
    security: &Security,
    tls: &Tls,
) -> sqlx::Result<TlsStream<S>> {
    let name = tls.server_name(&server.address.host);
    let name = name.map_err(|error| Unmet::error(error.to_string()))?;
    let connector = TlsConnector::from(Arc::new(tls.client_config()));
    let stream = connector.connect(name, stream).await?;
    let version = stream.get_ref().1.protocol_version();
    if security.needs_tls_1_3 && version != Some(ProtocolVersion::TLSv1_3) {
        return Err(Unmet::error(
            "the server does not offer TLS 1.3; turn it on there, or allow TLSv1.2",
        ));
    }
    Ok(stream)
}

async fn send(stream: &mut impl Stream, parts: &[&[u8]]) -> io::Result<()> {
    stream.write_all(&parts.concat()).await?;
    stream.flush().await
}

async fn read_body(stream: &mut impl Stream, length: usize) -> sqlx::Result<Vec<u8>> {
    if length > MAX_MESSAGE {
        return Err(unexpected());
    }
    let mut body = vec![0; length];
    tokio::io::AsyncReadExt::read_exact(stream, &mut body).await?;
    Ok(body)
}

fn unexpected() -> sqlx::Error {
    sqlx::Error::Protocol("an unexpected message in the login".to_owned())
}

/// Carries bytes both ways until either side closes, and then closes the other.
fn spawn_relay(mut client: UnixStream, server: impl Stream) {
    tokio::spawn(async move {
        let ((mut requests, mut to_client), (mut replies, mut to_server)) =
            (client.split(), split(server));
        tokio::select! {
            _ = copy(&mut requests, &mut to_server) => {}
            _ = copy(&mut replies, &mut to_client) => {}
        }
    });
}
