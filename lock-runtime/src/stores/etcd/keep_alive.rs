//! Keep-alives for several leases on one stream. The client crate makes a stream for each lease.

use futures_util::{StreamExt, stream};
use tokio::sync::oneshot;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;

use super::auth::Channel;

const METHOD: &str = "/etcdserverpb.Lease/LeaseKeepAlive";

#[derive(Clone, Copy, prost::Message)]
struct KeepAlive {
    #[prost(int64, tag = "1")]
    lease: i64,
}

#[derive(Clone, Copy, prost::Message)]
struct KeptAlive {
    #[prost(int64, tag = "2")]
    lease: i64,
    /// It is 0 if the lease is gone.
    #[prost(int64, tag = "3")]
    ttl: i64,
}

/// Starts the leases afresh, and gives those that were there.
pub(super) async fn send(channel: Channel, leases: &[i64]) -> Result<Vec<i64>, Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await?;
    // The requests end only when this function does: etcd's proxy drops its answers at their end.
    let (_open, closed) = oneshot::channel::<()>();
    let requests: Vec<_> = leases.iter().map(|&lease| KeepAlive { lease }).collect();
    let requests = stream::iter(requests).chain(stream::pending());
    let requests = Request::new(requests.take_until(closed));
    let (path, codec) = (PathAndQuery::from_static(METHOD), ProstCodec::default());
    let mut answers = grpc.streaming(requests, path, codec).await?.into_inner();

    let mut alive = Vec::with_capacity(leases.len());
    for _ in leases {
        let ended = || Status::unavailable("the stream of keep-alives ended early");
        let KeptAlive { lease, ttl } = answers.message().await?.ok_or_else(ended)?;
        alive.extend((ttl > 0).then_some(lease));
    }
    Ok(alive)
}
