//! Opening the byte stream to a server. Every connection that this library opens itself starts here.

use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::url::Address;

/// Keeps firewalls from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// How long an attempt may go unanswered before another starts beside it. The system's own repeats
/// soon grow many seconds apart, and they would not follow a host name that has moved.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(any(feature = "redis", feature = "_sql")), allow(dead_code))]
pub(crate) enum Target {
    Tcp(Address),
    Unix(PathBuf),
}

/// A TCP connection or a Unix socket, with or without TLS.
pub(crate) type Socket = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

#[cfg(any(feature = "redis", feature = "_sql"))]
impl Target {
    /// Connects in plain text. It goes on while the server is silent, so the caller must limit the time.
    pub(crate) async fn open(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(address) => address.open().await,
            #[cfg(unix)]
            Self::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            #[cfg(not(unix))]
            Self::Unix(_) => Err(io::Error::other("this system has no Unix sockets")),
        }
    }
}

impl Address {
    /// As [`Target::open`].
    pub(crate) async fn open(&self) -> io::Result<Socket> {
        let mut attempts = FuturesUnordered::new();
        loop {
            attempts.push(self.open_once());
            if let Ok(Some(outcome)) = timeout(TRY_AGAIN_AFTER, attempts.next()).await {
                return outcome;
            }
        }
    }

    /// Tries all of the host's addresses at once, so that a silent one delays nothing.
    async fn open_once(&self) -> io::Result<Socket> {
        let addresses = lookup_host((self.host.as_str(), self.port)).await?;
        let attempts: Vec<_> = addresses.map(TcpStream::connect).map(Box::pin).collect();
        if attempts.is_empty() {
            return Err(io::Error::other("the host has no address"));
        }
        let (stream, _) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        Ok(Box::new(stream))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
