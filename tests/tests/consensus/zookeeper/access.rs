//! Chroots, credentials and rights.

use lock_runtime::ErrorKind::Config;
use lock_runtime::LockClient;
use lock_tests::Port;
use lock_tests::server::ZooKeeper;
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error, Permission};

use super::{STORE, raw};
use crate::log;
use crate::steps::{connect, queue_up, refused, secs};

const LOCKING: [Permission; 3] = [Permission::CREATE, Permission::DELETE, Permission::READ];

fn url(credentials: &str, rest: &str) -> String {
    format!(
        "zookeeper://{credentials}127.0.0.1:{}{rest}",
        STORE.ports()[0]
    )
}

/// Makes a chroot on which these `user:password`s have these rights, and nobody else has any.
async fn chroot(path: &str, logins: &[&str], rights: &[Permission]) {
    let raw = raw().await;
    for login in logins {
        raw.auth("digest", login.as_bytes()).await.unwrap();
    }
    let rights = rights
        .iter()
        .fold(Permission::NONE, |all, right| all | *right);
    let acl = [Acl::new(rights, AuthId::authed())];
    raw.mkdir(path, &CreateMode::Persistent.with_acls(Acls::new(&acl)))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_bad_chroot_or_auth_is_config() {
    refused(&url("", "/absent"), Config, "`create /absent`").await;
    for path in ["/a//b", "/a/..", "/a%00", "/%F0%9F%94%92"] {
        refused(&url("", path), Config, "must be a ZooKeeper path").await;
    }
    refused(&url("a:b@", "?auth=kerberos"), Config, "`digest` or `sasl`").await;
    refused(&url("", "?auth=sasl"), Config, "needs a user").await;
}

#[test]
fn a_lazy_client_finds_the_mistakes_in_its_url() {
    let port = Port::claim();
    for rest in [
        "",
        "host/a//b",
        "app@host",
        "a:b@host?auth=kerberos",
        "host?auth=sasl",
        "host?password_file=/run/secret",
        "host?tls_cert=/run/cert.pem",
        "host?layout=kazoo&prefix=../",
    ] {
        let url = format!("zookeeper://{rest}").replace("host", &format!("127.0.0.1:{port}"));
        let error = LockClient::builder(&url).connect_lazy().expect_err(&url);
        assert_eq!(error.kind(), Config, "{url}: {error}");
    }
}

#[tokio::test]
async fn a_digest_login_with_the_least_rights_locks_and_keeps_others_out() {
    chroot("/private", &["app:s3cr@t"], &LOCKING).await;
    let client = connect(&url("app:s3cr%40t@", "/private")).await;
    let rival = connect(&url("app:s3cr%40t@", "/private")).await;
    let guard = client.lock("order").await.unwrap();
    guard.refresh().await.unwrap();
    let waiter = queue_up(&rival, "order", secs(30)).await;
    let anonymous = raw().await;
    assert_eq!(
        anonymous.list_children("/private/lock:order.queue").await,
        Err(Error::NoAuth)
    );
    assert!(rival.force_release("order").await.unwrap());
    let _next = waiter.await.unwrap().unwrap();
    assert_eq!(client.diagnose().await.unwrap(), [""; 0]);

    let text = refused(&url("app:hunter2@", "/private"), Config, "password").await;
    assert!(!text.contains("hunter2"), "{text}");
    refused(&url("", "/private"), Config, "password").await;
}

#[tokio::test]
async fn each_missing_right_is_config() {
    for (index, missing) in LOCKING.into_iter().enumerate() {
        let mut rights = LOCKING.to_vec();
        rights.retain(|right| *right != missing);
        rights.push(Permission::ADMIN);
        let path = format!("/lacking{index}");
        chroot(&path, &["app:secret"], &rights).await;
        refused(
            &url("app:secret@", &path),
            Config,
            "create, delete and read",
        )
        .await;
    }
}

#[tokio::test]
async fn users_who_can_read_the_acl_wait_for_each_other() {
    chroot("/shared", &["one:1", "two:2"], &[Permission::ALL]).await;
    let one = connect(&url("one:1@", "/shared")).await;
    let two = connect(&url("two:2@", "/shared")).await;
    let guard = one.lock("order").await.unwrap();
    let waiter = queue_up(&two, "order", secs(30)).await;
    guard.release().await.unwrap();
    let _next = waiter.await.unwrap().unwrap();
}

#[tokio::test]
async fn diagnose_names_a_risky_acl() {
    chroot("/masked", &["one:1", "two:2"], &LOCKING).await;
    for (path, finding) in [
        ("/masked", "(two) can't wait"),
        ("/locks", "anyone may delete"),
    ] {
        let findings = connect(&url("one:1@", path))
            .await
            .diagnose()
            .await
            .unwrap();
        assert!(
            findings.len() == 1 && findings[0].contains(finding),
            "{findings:?}"
        );
    }
}

/// `0.0.0.0` leads to the test's own server, and is no loopback address.
#[tokio::test]
async fn a_password_that_goes_over_the_network_without_tls_is_reported() {
    for (login, is_reported) in [("app:secret@", true), ("", false)] {
        let afar = url(login, "/locks").replace("127.0.0.1", "0.0.0.0");
        let findings = connect(&afar).await.diagnose().await.unwrap().concat();
        let is_named = findings.contains("without verified TLS");
        assert_eq!(is_named, is_reported, "{findings}");
    }
}

#[tokio::test]
async fn locks_without_a_chroot_cost_the_server_memory_and_diagnose_says_so() {
    let is_remembered = |key: &str| {
        let metrics = ZooKeeper::ask(STORE.servers()[0], "mntr").unwrap();
        metrics.contains(key)
    };
    let under_chroot = connect(&url("", "/locks")).await;
    under_chroot.lock("sheltered").run(async {}).await.unwrap();
    assert!(!is_remembered("sheltered"));
    assert_eq!(under_chroot.diagnose().await.unwrap(), [""; 0]);

    let bare = connect(&url("", "")).await;
    let guard = bare.lock("exposed").await.unwrap();
    let queue = raw().await.list_children("/lock:exposed.queue").await;
    assert_eq!(queue.unwrap().len(), 1);
    guard.release().await.unwrap();
    assert!(is_remembered("exposed"));
    for rest in ["", "/", "?layout=kazoo"] {
        let findings = connect(&url("", rest)).await.diagnose().await.unwrap();
        assert!(
            findings.len() == 1 && findings[0].contains("no chroot"),
            "{findings:?}"
        );
    }
}

#[tokio::test]
async fn a_url_without_a_chroot_gets_a_warning_at_connect() {
    log::assert_warns_at_connect(&url("", ""), "has no chroot").await;
}

#[tokio::test]
async fn a_risky_acl_gets_one_warning_at_connect() {
    log::assert_warns_at_connect(&url("one:1@", "/locks"), "anyone may delete").await;

    chroot("/hidden", &["one:1", "unseen:2"], &LOCKING).await;
    let warning = "(unseen) can't wait";
    let client = log::assert_warns_at_connect(&url("one:1@", "/hidden"), warning).await;
    // Another ttl takes another session.
    let _guard = client.lock("order").ttl(secs(5)).await.unwrap();
    assert_eq!(log::count(warning), 1);
}
