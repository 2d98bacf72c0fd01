//! `?layout=`, beside the real kazoo and Curator.

use lock_runtime::{ErrorKind, LockClient};
use lock_tests::wait::eventually;
use zookeeper_client::{Acls, CreateMode};

use super::peer::Peer;
use super::{STORE, raw};
use crate::steps::{assert_busy, connect, loss_of, permit, queue_up, refused, secs};

fn url(root: &str, parameters: &str) -> String {
    let port = STORE.ports()[0];
    format!("zookeeper://127.0.0.1:{port}{root}?{parameters}")
}

/// Makes the chroot, and connects to it.
async fn client_at(root: &str, parameters: &str) -> LockClient {
    let persistent = CreateMode::Persistent.with_acls(Acls::anyone_all());
    raw().await.mkdir(root, &persistent).await.unwrap();
    connect(&url(root, parameters)).await
}

async fn listed(client: &LockClient, prefix: &str) -> Vec<String> {
    let (mut pages, mut keys) = (client.list(prefix), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        keys.extend(page.iter().map(|info| info.key().to_owned()));
    }
    keys
}

async fn await_waiters(client: &LockClient, key: &str, count: usize) {
    let waiters = async || client.inspect(key).await.unwrap()?.waiters();
    eventually("the waiters", async || waiters().await == Some(count)).await;
}

#[tokio::test]
async fn kazoo_shares_its_locks() {
    let mut kazoo = Peer::kazoo();
    share_locks(&mut kazoo, "kazoo").await;
    let rows = [
        ("layout=kazoo", "Lock", true, true),
        ("layout=kazoo", "WriteLock", true, true),
        ("layout=kazoo", "ReadLock", true, true),
        ("layout=curator", "Lock", true, false),
        ("prefix=", "Lock", false, false),
    ];
    assert_exclusion(&mut kazoo, "/kazoo-table", &rows).await;

    // Two readers hold together, so neither is a waiter and a forced release frees both.
    let (client, mut second) = (client_at("/readers", "layout=kazoo").await, Peer::kazoo());
    for reader in [&mut kazoo, &mut second] {
        assert!(reader.try_lock("ReadLock", "/readers/k").await);
    }
    let writer = queue_up(&client, "k", secs(30)).await;
    await_waiters(&client, "k", 1).await;
    assert!(client.force_release("k").await.unwrap());
    writer.await.unwrap().unwrap().release().await.unwrap();
}

#[tokio::test]
async fn kazoos_read_lock_is_our_shared_one() {
    let (client, mut kazoo) = (client_at("/read-lock", "layout=kazoo").await, Peer::kazoo());
    let path = "/read-lock/k";
    assert!(kazoo.try_lock("ReadLock", path).await);
    let ours = client.try_lock("k").shared(true).await.unwrap();
    kazoo.release("ReadLock", path).await;
    assert!(kazoo.try_lock("ReadLock", path).await);
    kazoo.release("ReadLock", path).await;
    assert!(!kazoo.try_lock("WriteLock", path).await);
    // Its plain lock sees no reader, not even its own.
    assert!(kazoo.try_lock("Lock", path).await);
    kazoo.release("Lock", path).await;

    kazoo.send("wait", "WriteLock", path);
    await_waiters(&client, "k", 1).await;
    let later = tokio::spawn(client.lock("k").shared(true).into_future());
    await_waiters(&client, "k", 2).await;
    ours.release().await.unwrap();
    assert_eq!(kazoo.reply().await, "held");
    assert!(!later.is_finished());
    kazoo.release("WriteLock", path).await;
    later.await.unwrap().unwrap().release().await.unwrap();

    let _downgraded = client.lock("k").await.unwrap().downgrade().await.unwrap();
    let _beside = client.try_lock("k").shared(true).await.unwrap();
    assert!(!kazoo.try_lock("WriteLock", path).await);
}

#[tokio::test]
async fn a_mode_that_a_layout_has_no_form_for_is_config() {
    let kazoo = client_at("/no-form", "layout=kazoo").await;
    let curator = client_at("/no-form", "layout=curator").await;
    for (request, option) in [
        (kazoo.lock("k").limit(2), "`limit`"),
        (curator.lock("k").limit(2), "`limit`"),
        (curator.lock("k").shared(true), "`shared`"),
    ] {
        let error = request.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(option), "{error}");
    }
}

#[tokio::test]
async fn curator_shares_its_locks() {
    let _permit = permit().await;
    let mut curator = Peer::curator();
    share_locks(&mut curator, "curator").await;
    let rows = [
        ("layout=curator", "Lock", true, true),
        ("layout=curator", "WriteLock", true, false),
        ("layout=curator", "ReadLock", true, false),
        ("layout=kazoo", "Lock", true, false),
        ("prefix=", "Lock", false, false),
    ];
    assert_exclusion(&mut curator, "/curator-table", &rows).await;
}

/// A row has our parameters, the peer's kind of lock, whether that keeps us out, and whether we
/// keep it out.
async fn assert_exclusion(peer: &mut Peer, root: &str, rows: &[(&str, &str, bool, bool)]) {
    for (index, row @ &(parameters, kind, ..)) in rows.iter().enumerate() {
        let client = client_at(root, parameters).await;
        let (key, path) = (format!("k{index}"), format!("{root}/k{index}"));
        assert!(peer.try_lock(kind, &path).await, "{row:?}");
        let keeps_us_out = match client.try_lock(&key).await {
            Ok(guard) => guard.release().await.map(|()| false).unwrap(),
            Err(error) => error.kind() == ErrorKind::Busy,
        };
        peer.release(kind, &path).await;
        let _guard = client.try_lock(&key).await.unwrap();
        let is_kept_out = !peer.try_lock(kind, &path).await;
        assert_eq!((parameters, kind, keeps_us_out, is_kept_out), *row);
    }
}

async fn share_locks(peer: &mut Peer, layout: &str) {
    let root = format!("/with-{layout}");
    let client = client_at(&root, &format!("layout={layout}")).await;
    let (key, path) = ("orders/7", format!("{root}/orders/7"));

    // The queue is us, the peer, and us again.
    let first = client.lock(key).await.unwrap();
    peer.send("wait", "Lock", &path);
    await_waiters(&client, key, 1).await;
    let third = queue_up(&client, key, secs(30)).await;
    let token = first.fencing_token();
    let info = client.inspect(key).await.unwrap().unwrap();
    assert_eq!(info.fencing_token(), Some(token));
    assert_eq!(info.holder().unwrap().pid(), std::process::id());
    first.release().await.unwrap();
    assert_eq!(peer.reply().await, "held");
    let info = client.inspect(key).await.unwrap().unwrap();
    assert_eq!((info.holder(), info.waiters()), (None, Some(1)));
    assert_eq!(listed(&client, "").await, [key]);
    assert!(!third.is_finished());
    peer.release("Lock", &path).await;
    let third = third.await.unwrap().unwrap();
    assert!(third.fencing_token() > token);

    // The server has time to reap an empty container, which kazoo would not make again.
    third.release().await.unwrap();
    tokio::time::sleep(secs(1)).await;
    assert!(peer.try_lock("Lock", &path).await);
    assert_busy(&client, key).await;

    // Keys above and below it are other locks, for both of us.
    let _above = client.try_lock("orders").await.unwrap();
    let _below = client.try_lock("orders/7/lines").await.unwrap();
    assert!(client.force_release(key).await.unwrap());
    assert_eq!(listed(&client, "").await, ["orders", "orders/7/lines"]);
    client.try_lock(key).await.unwrap().release().await.unwrap();
    peer.release("Lock", &path).await;
    assert!(peer.try_lock("Lock", &path).await);
}

#[tokio::test]
async fn the_nodes_of_a_layout_are_the_documented_ones() {
    for (layout, marker) in [("kazoo", "__lock__"), ("curator", "-lock-")] {
        let root = format!("/nodes-{layout}");
        let client = client_at(&root, &format!("layout={layout}&prefix=shop/")).await;
        let raw = raw().await;
        client.ping().await.unwrap();
        assert_eq!(raw.list_children(&root).await.unwrap(), [""; 0]);

        let guard = client.lock("é 100%/7").await.unwrap();
        let queue = format!("{root}/shop/é 100%/7");
        let [name] = <[String; 1]>::try_from(raw.list_children(&queue).await.unwrap()).unwrap();
        let owner = name.strip_suffix(&format!("{marker}0000000000")).unwrap();
        assert!(crate::steps::after_client(owner).parse::<u64>().is_ok());
        let stat = raw.check_stat(&format!("{queue}/{name}")).await.unwrap();
        assert_eq!(guard.fencing_token(), stat.unwrap().czxid as u64);

        assert!(client.force_release("é 100%/7").await.unwrap());
        guard.refresh().await.unwrap_err();
        loss_of(&guard).await;
        assert!(!client.force_release("é 100%/7").await.unwrap());
    }
}

#[tokio::test]
async fn a_key_that_is_no_path_is_invalid() {
    let client = connect(&url("", "layout=kazoo")).await;
    let keys = [
        ("/a", "start with `/`"),
        ("a/", "end with"),
        ("a//b", "`//`"),
        (".", "`..`"),
        ("a/../b", "`..`"),
        ("a\0", "control"),
        ("🔒", "emoji"),
        ("a/b__lock__0000000001", "a waiter's node"),
        ("a/b-lock-0000000001/c", "a waiter's node"),
        ("zookeeper/quota", "the server's own"),
    ];
    for (key, cause) in keys {
        let errors = [
            client.lock(key).wait_forever().await.unwrap_err(),
            client.inspect(key).await.unwrap_err(),
            client.force_release(key).await.unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::InvalidKey, "{key:?}: {error}");
            assert!(error.to_string().contains(cause), "{key:?}: {error}");
        }
    }
    let config = ErrorKind::Config;
    refused(&url("", "layout=kazoo&prefix=/a/"), config, "the prefix").await;
    refused(&url("", "layout=java"), config, "`kazoo` or `curator`").await;
}

#[tokio::test]
async fn a_listing_walks_the_tree_in_pages() {
    let _permit = permit().await;
    let client = client_at("/tree", "layout=kazoo&prefix=p/q").await;
    let outside = client_at("/tree", "layout=kazoo").await;
    let _outside = outside.lock_all(["p", "p/q", "p/r", "o/q1"]).await.unwrap();
    // In the order of text, `7-x` lies between `7` and `7/x`.
    let family = |number| ["", "-x", "/x", "/x/y/z"].map(|end| format!("{number}{end}"));
    let mut keys: Vec<_> = (0..90).flat_map(family).collect();
    let _guard = client.lock_all(&keys).await.unwrap();
    keys.sort_unstable();

    assert!(client.list("").next_page().await.unwrap().unwrap().len() < keys.len());
    assert_eq!(listed(&client, "").await, keys);
    assert_eq!(listed(&client, "7/").await, ["7/x", "7/x/y/z"]);
    assert_eq!(listed(&client, "7/x/y/z").await, ["7/x/y/z"]);
    assert_eq!(listed(&client, "../").await, [""; 0]);
}
