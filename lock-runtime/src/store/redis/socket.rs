//! The byte stream to a server: TCP, TLS or a Unix socket.
//!
//! The `redis` crate can open these too, but takes no rustls configuration, and reads the system's
//! roots on the calling thread.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::error;
use crate::store::StoreError;
use crate::url::Address;
use crate::url::tls::TlsSettings;

/// Keeps firewalls from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Tcp(Address),
    Unix(PathBuf),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Socket = Box<dyn Duplex>;

pub(super) async fn open(target: &Target) -> Result<Socket, StoreError> {
    let socket = match target {
        Target::Tcp(address) => keep_opening_tcp(address).await,
        #[cfg(unix)]
        Target::Unix(path) => {
            (tokio::net::UnixStream::connect(path).await).map(|stream| Box::new(stream) as Socket)
        }
        #[cfg(not(unix))]
        Target::Unix(_) => return Err(StoreError::config("this system has no Unix sockets")),
    };
    socket.map_err(|cause| error::unreachable(target, cause))
}

/// Starts another attempt each second while none is answered. The system's own repeats soon grow
/// further apart than the restart delay, and they would not follow a host name that has moved.
async fn keep_opening_tcp(address: &Address) -> io::Result<Socket> {
    let mut attempts = FuturesUnordered::new();
    loop {
        attempts.push(open_tcp(address));
        if let Ok(Some(outcome)) = timeout(Duration::from_secs(1), attempts.next()).await {
            return outcome;
        }
    }
}

/// Tries all of a host's addresses at once, so that a silent one delays nothing.
async fn open_tcp(Address { host, port }: &Address) -> io::Result<Socket> {
    let addresses = lookup_host((host.as_str(), *port)).await?;
    let attempts: Vec<_> = addresses.map(TcpStream::connect).map(Box::pin).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    Ok(Box::new(stream))
}

#[cfg(feature = "redis-tls")]
pub(super) async fn secure(
    socket: Socket,
    address: &Address,
    settings: &TlsSettings,
) -> Result<Socket, StoreError> {
    let tls = settings.load().await?;
    let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(tls.client_config()));
    let name = tls.server_name(&address.host)?;
    let stream = connector.connect(name, socket).await.map_err(|cause| {
        let server = format!("Redis at {address}");
        match crate::url::tls::client::explain_failure(&server, &cause) {
            Some(message) => StoreError::config(message).with_source(cause),
            None => error::unreachable(address, cause),
        }
    })?;
    Ok(Box::new(stream))
}

#[cfg(not(feature = "redis-tls"))]
pub(super) async fn secure(_: Socket, _: &Address, _: &TlsSettings) -> Result<Socket, StoreError> {
    Err(StoreError::feature_off("TLS", "redis-tls"))
}
