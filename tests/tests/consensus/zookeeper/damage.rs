//! A restore from a backup, and nodes that another program has spoilt.

use std::fs;

use lock_runtime::ErrorKind;
use lock_tests::server::{Server, ZooKeeper};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Permission};

use super::{STORE, raw};
use crate::damage;
use crate::steps::{connect, permit};

/// A new server has a snapshot with nothing in it. This starts it again from that, at this `zxid`.
fn restore(node: &Server, zxid: u64) {
    node.kill();
    let data = node.folder().path().join("version-2");
    let snapshot = fs::read(data.join("snapshot.0")).unwrap();
    fs::remove_dir_all(&data).unwrap();
    fs::create_dir(&data).unwrap();
    fs::write(data.join(format!("snapshot.{zxid:x}")), snapshot).unwrap();
    node.restart();
}

#[tokio::test]
async fn a_running_client_refuses_a_restored_server() {
    let _permit = permit().await;
    let server = ZooKeeper::start(1, &[]);
    damage::restore_is_refused(&server.url(), async || restore(&server.nodes[0], 0)).await;
}

#[tokio::test]
async fn a_zxid_of_more_than_53_bits_is_config() {
    let _permit = permit().await;
    let server = ZooKeeper::start(1, &[]);
    restore(&server.nodes[0], 1 << 53);
    damage::huge_token_is_refused(&server.url()).await;
}

#[tokio::test]
async fn a_damaged_key_fails_alone() {
    let (raw, client) = (raw().await, connect(&STORE.url("damaged:")).await);
    let queue = |key| format!("/locks/damaged:{key}.queue");
    let closed = [Acl::new(Permission::DELETE, AuthId::anyone())];
    let spoil = async || {
        let holder = raw.list_children(&queue("unreadable")).await.unwrap();
        let holder = format!("{}/{}", queue("unreadable"), holder[0]);
        raw.set_acl(&holder, &closed, None).await.unwrap();
        let closed = CreateMode::Persistent.with_acls(Acls::new(&closed));
        raw.create(&queue("closed"), b"", &closed).await.unwrap();
        let leaf = CreateMode::Ephemeral.with_acls(Acls::anyone_all());
        raw.create(&queue("leaf"), b"", &leaf).await.unwrap();
    };
    damage::damaged_keys_fail_alone(&client, &["unreadable", "closed", "leaf"], spoil).await;

    let error = client.inspect("closed").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("the key's own nodes"), "{error}");
}
