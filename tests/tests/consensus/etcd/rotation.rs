//! Passwords that change, and logins that end, under a holder.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use etcd_client::{Client, ConnectOptions};
use lock_runtime::{Credentials, ErrorKind, LockClient};
use lock_tests::proxy::Flow;
use lock_tests::refused_login::assert_is_an_outage;
use lock_tests::server::Etcd;
use lock_tests::wait::eventually;
use lock_tests::{Folder, Proxy};

use super::access::guarded;
use super::{assert_kept, calls};
use crate::steps::{connect, permit, queue_up, refused, secs};

async fn set_password(server: &Etcd, password: &str) {
    let as_root = ConnectOptions::new().with_user("root", "s3cr@t");
    let root = Client::connect(server.endpoints(), Some(as_root)).await;
    let mut root = root.unwrap();
    root.user_change_password("app", password).await.unwrap();
}

/// etcd has two kinds of token, and words the end of each differently.
#[tokio::test]
async fn a_holder_and_a_waiter_outlast_changes_of_the_password() {
    let _permit = permit().await;
    let folder = Folder::create();
    let secret = folder.write("secret", "signs the tokens");
    let jwt = format!("jwt,priv-key={},sign-method=HS256", secret.display());
    for tokens in ["simple", &jwt] {
        let server = guarded(&[&format!("--auth-token={tokens}")]).await;
        let node = &server.nodes[0];
        let proxy = Proxy::start(node.port());
        let file = folder.write("password", "s3cr@t\n");
        let (port, file) = (proxy.port(), file.display());
        let url = format!("etcd://app@127.0.0.1:{port}?password_file={file}");
        let (client, rival) = (connect(&url).await, connect(&url).await);
        let guards = [client.lock("order").await.unwrap()];
        let waiter = queue_up(&rival, "order", secs(30)).await;

        // The open connection serves on, and a call that meets the old token does not fail.
        let connections = proxy.traffic().connections;
        folder.write("password", "second");
        set_password(&server, "second").await;
        assert_kept(&guards).await;
        set_password(&server, "second").await;
        let other = client.try_lock("another").await.unwrap();
        other.release().await.unwrap();
        assert_eq!(proxy.traffic().connections, connections, "{tokens}");

        // The connections drop, and the file lags behind the server.
        set_password(&server, "third").await;
        proxy.reset();
        let logins = || calls(node, "Auth/Authenticate");
        let before = logins();
        eventually("refused logins", async || logins() > before + 4).await;
        folder.write("password", "third");
        assert_kept(&guards).await;

        drop(guards);
        drop(waiter.await.unwrap().unwrap());
    }
}

#[tokio::test]
async fn a_refused_login_is_an_outage() {
    let _permit = permit().await;
    let (server, folder) = (guarded(&[]).await, Folder::create());
    let proxy = Proxy::start(server.nodes[0].port());
    let (port, file) = (proxy.port(), folder.write("password", "s3cr@t"));
    let url = format!(
        "etcd://app@127.0.0.1:{port}?password_file={}",
        file.display()
    );
    let refuse = async {
        std::fs::remove_file(&file).unwrap();
        proxy.reset();
    };
    let mend = async { drop(folder.write("password", "s3cr@t")) };
    assert_is_an_outage(&connect(&url).await, "can't read the file", refuse, mend).await;

    let client = connect(&format!("etcd://app:s3cr%40t@127.0.0.1:{port}")).await;
    let (refuse, mend) = (
        set_password(&server, "new"),
        set_password(&server, "s3cr@t"),
    );
    assert_is_an_outage(&client, "refused the login", refuse, mend).await;
}

#[tokio::test]
async fn a_failing_callback_does_not_cost_a_connection_that_was_only_slow() {
    let _permit = permit().await;
    let server = guarded(&[]).await;
    let proxy = Proxy::start(server.nodes[0].port());
    let is_down = Arc::new(AtomicBool::new(false));
    let is_vault_down = is_down.clone();
    let ask_vault = move || {
        std::future::ready(if is_vault_down.load(Relaxed) {
            Err("the vault is down")
        } else {
            Ok(Credentials::new("app", "s3cr@t"))
        })
    };
    let builder = LockClient::builder(super::url_of(proxy.port())).timeout(secs(6));
    let client = builder.credentials(ask_vault).connect().await.unwrap();
    let guards = [client.lock("order").await.unwrap()];

    is_down.store(true, Relaxed);
    proxy.set_both(Flow::Hold);
    let error = guards[0].refresh().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    proxy.heal();
    assert_kept(&guards).await;
}

#[tokio::test]
async fn a_password_file_without_a_user_is_config() {
    let url = format!(
        "{}?password_file=password",
        super::url_of(super::STORE.ports()[0])
    );
    refused(&url, ErrorKind::Config, "both a user and a password").await;
}
