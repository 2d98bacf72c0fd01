//! Passwords that change while a lock is held.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use lock_runtime::ErrorKind::{Config, Unavailable};
use lock_runtime::{Credentials, LockClient, LockGuard};
use lock_tests::Folder;
use lock_tests::refused_login::assert_is_an_outage;
use lock_tests::server::ZooKeeper;
use lock_tests::wait::eventually;
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Permission};

use super::{STORE, raw};
use crate::steps::{assert_busy, connect, permit, refused, secs, take_and_free};

/// A chroot, and a session that may always change its ACL.
struct Chroot {
    path: String,
    admin: Client,
}

impl Chroot {
    async fn make(path: &str, password: &str) -> Self {
        let (path, admin) = (path.to_owned(), raw().await);
        admin.auth("digest", b"admin:admin").await.unwrap();
        let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
        admin.mkdir(&path, &open).await.unwrap();
        let chroot = Self { path, admin };
        chroot.allow_only(password).await;
        chroot
    }

    /// The server works out the password's hash, for a node that only this login may use.
    async fn allow_only(&self, password: &str) {
        let (user, login) = (raw().await, format!("app:{password}"));
        for login in [login.as_bytes(), b"admin:admin"] {
            user.auth("digest", login).await.unwrap();
        }
        let acl = [Acl::new(Permission::ALL, AuthId::authed())];
        user.set_acl(&self.path, &acl, None).await.unwrap();
    }

    async fn queues(&self) -> Vec<String> {
        self.admin.list_children(&self.path).await.unwrap()
    }
}

async fn assert_kept(guard: &LockGuard) {
    eventually("a renewal", async || {
        guard.check().expect("the lock is kept");
        guard.refresh().await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn a_digest_password_rotates_under_a_holder() {
    for (path, drops_connections) in [("/rotate-open", false), ("/rotate-dropped", true)] {
        let (chroot, proxy) = (Chroot::make(path, "old").await, STORE.proxy());
        let folder = Folder::create();
        let file = folder.write("password", "old\n");
        let host = format!("127.0.0.1:{}{path}", proxy.port());
        let url = format!("zookeeper://app@{host}?password_file={}", file.display());
        let client = connect(&url).await;
        let guard = client.lock("order").await.unwrap();

        chroot.allow_only("new").await;
        guard
            .refresh()
            .await
            .expect("the old password still serves");
        folder.write("password", "new\n");
        if drops_connections {
            proxy.reset();
        }
        assert_kept(&guard).await;

        // A new lock is for those with the new password, on this session and on a new one.
        let rival = connect(&format!("zookeeper://app:new@{host}")).await;
        for ttl in [secs(30), secs(60)] {
            let later = client.try_lock("later").ttl(ttl).await.unwrap();
            assert_busy(&rival, "later").await;
            later.release().await.unwrap();
        }
        guard.release().await.unwrap();
        assert_eq!(chroot.queues().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_holder_releases_after_its_password_was_withdrawn() {
    let chroot = Chroot::make("/withdrawn", "old").await;
    let port = STORE.ports()[0];
    let client = connect(&format!("zookeeper://app:old@127.0.0.1:{port}/withdrawn")).await;
    let guard = client.lock("order").await.unwrap();

    chroot.allow_only("new").await;
    guard.refresh().await.unwrap();
    let error = client.try_lock("later").await.unwrap_err();
    assert_eq!(error.kind(), Unavailable, "{error}");
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_refused_digest_login_is_an_outage() {
    let (chroot, folder) = (Chroot::make("/late", "old").await, Folder::create());
    let (port, file) = (STORE.ports()[0], folder.write("password", "old"));
    let url = format!(
        "zookeeper://app@127.0.0.1:{port}/late?password_file={}",
        file.display()
    );
    let client = connect(&url).await;
    let mend = async { drop(folder.write("password", "new")) };
    assert_is_an_outage(&client, "refused access", chroot.allow_only("new"), mend).await;

    // Another ttl needs another session, and so the file.
    std::fs::remove_file(&file).unwrap();
    let error = client.try_lock("later").ttl(secs(3)).await.unwrap_err();
    assert_eq!(error.kind(), Unavailable, "{error}");
    assert!(error.to_string().contains("can't read the file"), "{error}");
}

#[tokio::test]
async fn a_callback_that_fails_or_hangs_costs_no_lock() {
    let (_chroot, proxy) = (Chroot::make("/callback", "secret").await, STORE.proxy());
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let callback = move || {
        let call = counter.fetch_add(1, Ordering::Relaxed);
        async move {
            match call {
                0 => Ok(Credentials::new("app", "secret")),
                1 => Err("the vault is sealed"),
                _ => std::future::pending().await,
            }
        }
    };
    let url = format!("zookeeper://127.0.0.1:{}/callback", proxy.port());
    let builder = LockClient::builder(url).timeout(secs(60));
    let client = builder.credentials(callback).connect().await.unwrap();
    let guard = client.lock("order").await.unwrap();

    for asked in [2, 3] {
        proxy.reset();
        assert_kept(&guard).await;
        assert_eq!(calls.load(Ordering::Relaxed), asked);
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_sasl_login_is_checked_and_rotates_under_a_holder() {
    let _permit = permit().await;
    let folder = Folder::create();
    let set_password = |password| {
        let module = "org.apache.zookeeper.server.auth.DigestLoginModule";
        let users = format!("Server {{ {module} required user_app=\"{password}\"; }};");
        folder.write("jaas.conf", users)
    };
    let users = set_password("secret");
    let server = ZooKeeper::start(
        1,
        &[
            &format!("-Djava.security.auth.login.config={}", users.display()),
            "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
            "sessionRequireClientSASLAuth=true",
        ],
    );
    let url = |login| format!("zookeeper://{login}@{}?auth=sasl", server.hosts());
    take_and_free(&connect(&url("app:secret")).await).await;
    let text = refused(&url("app:hunter2"), Config, "password").await;
    assert!(!text.contains("hunter2"), "{text}");
    refused(&server.url(), Config, "auth=sasl").await;

    let file = folder.write("password", "secret");
    let client = connect(&format!("{}&password_file={}", url("app"), file.display())).await;
    let guard = client.lock("order").ttl(secs(60)).await.unwrap();
    // The file follows late, so the server first refuses the old password.
    let refuse = async {
        set_password("new");
        server.nodes[0].restart();
    };
    let mend = async { drop(folder.write("password", "new")) };
    assert_is_an_outage(&client, "refused the login", refuse, mend).await;
    assert_kept(&guard).await;
    assert_busy(&connect(&url("app:new")).await, "order").await;
    take_and_free(&client).await;
    guard.release().await.unwrap();
}
