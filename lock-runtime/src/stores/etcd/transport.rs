//! One HTTP/2 connection to a member, over TLS or not.

use std::future::ready;
use std::io;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tonic::transport::{Channel, Endpoint};

use crate::connect::socket::Socket;
use crate::connect::tls::{Tls, explain_failure};
use crate::connect::url::Address;
use crate::contract::{Failure, StoreError};

/// How long a server gets for a handshake, and to refuse our certificate after it.
const ALERT_WITHIN: Duration = Duration::from_secs(1);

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

/// The error, if the server refuses our certificate or the lack of one.
pub(super) async fn refusal_of_certificate(address: &Address, tls: &Tls) -> Option<StoreError> {
    let error = timeout(ALERT_WITHIN, tls.probe(address))
        .await
        .ok()?
        .err()?;
    explain_failure(address, &error).map(StoreError::config)
}

async fn open(address: &Address, tls: Option<&Tls>) -> Result<Socket, StoreError> {
    let failed = |error: io::Error| match explain_failure(address, &error) {
        Some(explanation) => StoreError::config(explanation),
        None => StoreError::new(Failure::NotApplied, error.to_string()).with_source(error),
    };
    let socket = address.open().await.map_err(failed)?;
    let Some(tls) = tls else {
        return Ok(socket);
    };
    let stream = tls.handshake(socket, &address.host).await;
    Ok(Box::new(stream.map_err(failed)?))
}
