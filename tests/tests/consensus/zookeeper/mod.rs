//! ZooKeeper.

mod access;
mod damage;
mod ensemble;
mod format;
mod layouts;
mod outages;
mod peer;
mod queues;
mod rotation;
mod sessions;
mod tls;
mod version;

use lock_tests::{Deployment, Form};
use std::sync::LazyLock;
use zookeeper_client::Client;

static STORE: LazyLock<Deployment> = LazyLock::new(|| Deployment::start(Form::ZooKeeper));

async fn raw() -> Client {
    let host = format!("127.0.0.1:{}", STORE.ports()[0]);
    let connector = Client::connector().with_session_timeout(crate::steps::secs(60));
    connector.connect(&host).await.unwrap()
}

crate::scenarios::on_one_server!("zookeeper");
