//! etcd.

mod access;
mod cluster;
mod damage;
mod etcdctl;
mod format;
mod load;
mod rotation;
mod tap;
mod tls;
mod upkeep;

use std::sync::LazyLock;
use std::time::Duration;

use etcd_client::Client;
use futures_util::future::try_join_all;
use lock_runtime::{LockClient, LockGuard};
use lock_tests::server::{Etcd, Server};
use lock_tests::wait::eventually;
use lock_tests::{Deployment, Form};

static STORE: LazyLock<Deployment> = LazyLock::new(|| Deployment::start(Form::Etcd));

async fn raw(port: u16) -> Client {
    Client::connect([format!("127.0.0.1:{port}")], None)
        .await
        .unwrap()
}

fn url_of(port: u16) -> String {
    format!("etcd://127.0.0.1:{port}")
}

/// How many calls of a gRPC method, such as `KV/Txn`, the server has begun. A stream is one call.
fn calls(node: &Server, method: &str) -> usize {
    let (service, method) = method.split_once('/').unwrap();
    let labels = format!(r#"grpc_method="{method}",grpc_service="etcdserverpb.{service}""#);
    let count = |kind| {
        let name = format!(r#"grpc_server_started_total{{{labels},grpc_type="{kind}"}}"#);
        Etcd::metric(node, &name)
    };
    count("unary").or_else(|| count("bidi_stream")).unwrap() as usize
}

fn watches(node: &Server) -> usize {
    Etcd::metric(node, "etcd_debugging_mvcc_watcher_total").unwrap() as usize
}

async fn hold_many(client: &LockClient, count: usize, ttl: Duration) -> Vec<LockGuard> {
    let take = |number| client.lock(format!("held:{number}")).ttl(ttl).into_future();
    try_join_all((0..count).map(take)).await.unwrap()
}

/// Waits until all the locks have been renewed once more. None may be lost meanwhile.
async fn assert_kept(guards: &[LockGuard]) {
    eventually("a renewal of every lock", async || {
        for guard in guards {
            guard.check().expect("the lock is kept");
        }
        let renewals = guards.iter().map(|guard| guard.refresh());
        try_join_all(renewals).await.is_ok()
    })
    .await;
}

crate::scenarios::on_one_server!("etcd");
