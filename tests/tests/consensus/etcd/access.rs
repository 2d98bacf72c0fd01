//! Credentials and rights.

use etcd_client::Permission;
use lock_runtime::ErrorKind::Config;
use lock_tests::server::Etcd;

use super::{STORE, raw};
use crate::steps::{connect, permit, queue_up, refused, secs, take_and_free};

/// A server whose users `app`, `reader` and `writer` have the password `s3cr@t`.
pub async fn guarded(arguments: &[&str]) -> Etcd {
    let server = Etcd::start(1, &[&["--bcrypt-cost=4"], arguments].concat());
    let mut raw = raw(server.nodes[0].port()).await;
    for (name, right) in [
        ("root", Permission::read_write("lock:")),
        ("app", Permission::read_write("lock:")),
        ("reader", Permission::read("lock:")),
        ("writer", Permission::write("lock:")),
    ] {
        raw.role_add(name).await.unwrap();
        raw.role_grant_permission(name, right.with_prefix())
            .await
            .unwrap();
        raw.user_add(name, "s3cr@t", None).await.unwrap();
        raw.user_grant_role(name, name).await.unwrap();
    }
    raw.auth_enable().await.unwrap();
    server
}

fn url(server: &Etcd, login: &str) -> String {
    server.url().replace("//", &format!("//{login}@"))
}

#[tokio::test]
async fn a_user_limited_to_the_prefix_does_everything_also_after_a_restart() {
    let _permit = permit().await;
    let server = guarded(&[]).await;
    let client = connect(&url(&server, "app:s3cr%40t")).await;
    let rival = connect(&url(&server, "app:s3cr%40t")).await;
    let guard = client.lock("order").await.unwrap();
    let waiter = queue_up(&rival, "order", secs(30)).await;

    // The server forgets the tokens of its logins.
    server.nodes[0].restart();
    lock_tests::wait::eventually("a renewal", async || guard.refresh().await.is_ok()).await;
    assert_eq!(client.list("").next_page().await.unwrap().unwrap().len(), 1);
    assert_eq!(client.diagnose().await.unwrap(), [""; 0]);
    assert!(client.force_release("order").await.unwrap());
    waiter.await.unwrap().unwrap().release().await.unwrap();
    take_and_free(&client).await;
}

#[tokio::test]
async fn a_wrong_login_or_a_missing_right_is_config() {
    let _permit = permit().await;
    let server = guarded(&[]).await;
    let text = refused(&url(&server, "app:hunter2"), Config, "password").await;
    assert!(!text.contains("hunter2"), "{text}");
    refused(&server.url(), Config, "needs a login").await;
    for user in ["reader", "writer"] {
        refused(
            &url(&server, &format!("{user}:s3cr%40t")),
            Config,
            "grant-permission",
        )
        .await;
    }
    let elsewhere = format!("{}?prefix=shop:", url(&server, "app:s3cr%40t"));
    refused(&elsewhere, Config, "grant-permission").await;
}

#[tokio::test]
async fn a_path_or_a_needless_login_is_config() {
    let host = format!("127.0.0.1:{}", STORE.ports()[0]);
    refused(&format!("etcd://{host}/locks"), Config, "?prefix=").await;
    refused(&format!("etcd://app:secret@{host}"), Config, "turned off").await;
}

/// `0.0.0.0` leads to the test's own server, and is no loopback address.
#[tokio::test]
async fn a_password_that_goes_over_the_network_without_tls_is_reported() {
    let _permit = permit().await;
    let server = guarded(&[]).await;
    let afar = url(&server, "app:s3cr%40t").replace("127.0.0.1", "0.0.0.0");
    let findings = connect(&afar).await.diagnose().await.unwrap().concat();
    assert!(findings.contains("without verified TLS"), "{findings}");
}
