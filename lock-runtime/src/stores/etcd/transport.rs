//! One HTTP/2 connection to a member, over TLS or not.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::connect::tls::Tls;
use crate::connect::tls::explain_failure;
use crate::connect::url::Address;
use crate::contract::{Failure, StoreError};

/// How long a server gets to refuse our certificate after the handshake.
const ALERT_WITHIN: Duration = Duration::from_millis(500);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Connects. The channel never connects again by itself, because a new connection needs the
/// present login and TLS files, and may be better made to another member.
pub(super) async fn connect(address: &Address, tls: Option<&Tls>) -> Result<Channel, StoreError> {
    let mut socket = Some(TokioIo::new(open(address, tls).await?));
    let closed = || io::Error::new(io::ErrorKind::NotConnected, "the connection was closed");
    let connector = tower::service_fn(move |_| ready(socket.take().ok_or_else(closed)));
    let failed = |error| StoreError::from(etcd_client::Error::TransportError(error));
    // With `https` here, tonic would add TLS of its own.
    let mut endpoint = Endpoint::from_shared(format!("http://{address}")).map_err(failed)?;
    if tls.is_some() {
        let origin = Endpoint::from_shared(format!("https://{address}")).map_err(failed)?;
        endpoint = endpoint.origin(origin.uri().clone());
    }
    let channel = endpoint.connect_with_connector(connector).await;
    channel.map_err(failed)
}

/// The error, if the server refuses our certificate or the lack of one. In TLS 1.3 that comes
/// after the handshake, where tonic reports only a broken connection.
pub(super) async fn refusal_of_certificate(address: &Address, tls: &Tls) -> Option<StoreError> {
    let mut socket = open(address, Some(tls)).await.ok()?;
    let error = timeout(ALERT_WITHIN, socket.read_u8()).await.ok()?.err()?;
    explain_failure(address, &error).map(StoreError::config)
}

async fn open(address: &Address, tls: Option<&Tls>) -> Result<Box<dyn Socket>, StoreError> {
    let failed = |error: io::Error| match explain_failure(address, &error) {
        Some(explanation) => StoreError::config(explanation),
        None => StoreError::new(Failure::NotApplied, error.to_string()).with_source(error),
    };
    let socket = TcpStream::connect((&*address.host, address.port)).await;
    let socket = socket.map_err(failed)?;
    socket.set_nodelay(true).map_err(failed)?;
    let Some(tls) = tls else {
        return Ok(Box::new(socket));
    };
    let (mut config, name) = (tls.client_config(), tls.server_name(&address.host)?);
    config.alpn_protocols = vec![b"h2".into()];
    let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket);
    Ok(Box::new(handshake.await.map_err(failed)?))
}
