//! A restore from a snapshot, and keys that another program has spoilt.

use std::fs;
use std::process::Command;

use etcd_client::{CompactionOptions, GetOptions};
use futures_util::future::try_join_all;
use lock_runtime::ErrorKind;
use lock_tests::server::{Etcd, Server};

use super::{STORE, raw};
use crate::damage;
use crate::steps::{connect, permit, take_and_free};

/// Runs `etcdctl snapshot` in the server's folder.
fn snapshot(node: &Server, arguments: &[&str]) {
    let mut command = Command::new("etcdctl");
    command.arg(format!("--endpoints=127.0.0.1:{}", node.port()));
    command.arg("snapshot").args(arguments);
    let output = command.current_dir(node.folder().path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn restore(node: &Server) {
    node.kill();
    fs::remove_dir_all(node.folder().entry("data")).unwrap();
    let options = ["--data-dir=data", "--skip-hash-check"];
    snapshot(node, &[&["restore", "backup"], &options[..]].concat());
    node.restart();
}

async fn server_with_a_backup() -> Etcd {
    let server = Etcd::start(1, &[]);
    take_and_free(&connect(&server.url()).await).await;
    snapshot(&server.nodes[0], &["save", "backup"]);
    server
}

#[tokio::test]
async fn a_running_client_refuses_a_restored_server() {
    let _permit = permit().await;
    let server = server_with_a_backup().await;
    damage::restore_is_refused(&server.url(), async || restore(&server.nodes[0])).await;
}

#[tokio::test]
async fn a_client_that_has_taken_no_lock_yet_refuses_a_restored_server() {
    let _permit = permit().await;
    let server = server_with_a_backup().await;
    take_and_free(&connect(&server.url()).await).await;
    let client = connect(&server.url()).await;
    restore(&server.nodes[0]);
    let error = client.lock("order").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
}

/// The members are at different revisions, and the answers to many calls come in any order.
#[tokio::test]
async fn a_member_that_lags_is_not_taken_for_a_restored_one() {
    let _permit = permit().await;
    let cluster = Etcd::start(3, &[]);
    let client = connect(&cluster.url()).await;
    let take_many = async || {
        let take = |number| client.lock(format!("order:{}", number % 20)).run(async {});
        try_join_all((0..60).map(take)).await.unwrap();
    };
    for node in &cluster.nodes {
        node.kill();
        take_many().await;
        node.restart();
    }
    take_many().await;
}

#[tokio::test]
async fn a_revision_of_more_than_53_bits_is_config() {
    let _permit = permit().await;
    let server = server_with_a_backup().await;
    let node = &server.nodes[0];
    let physical = CompactionOptions::new().with_physical();
    let mut raw = raw(node.port()).await;
    raw.compact(2, Some(physical)).await.unwrap();
    snapshot(node, &["save", "backup"]);

    // etcd starts from its last compaction at the least, which is stored in eight bytes after this.
    let name = b"finishedCompactRev";
    let mut backup = fs::read(node.folder().entry("backup")).unwrap();
    for at in 0..backup.len() {
        if backup[at..].starts_with(name) {
            backup[at + name.len()..][..8].copy_from_slice(&(1_u64 << 53).to_be_bytes());
        }
    }
    node.folder().write("backup", backup);
    restore(node);
    damage::huge_token_is_refused(&server.url()).await;
}

#[tokio::test]
async fn a_damaged_key_fails_alone() {
    let mut raw = raw(STORE.ports()[0]).await;
    let client = connect(&STORE.url("damaged:")).await;
    let spoil = async || {
        let queue = Some(GetOptions::new().with_prefix());
        let held = raw.get("damaged:overwritten/", queue).await.unwrap();
        let like_ours = format!("damaged:weightless/m1-{}-1.l5w0", "0".repeat(32));
        let names = [
            held.kvs()[0].key(),
            like_ours.as_bytes(),
            b"damaged:binary/\xff\x00",
        ];
        for name in names {
            raw.put(name, vec![0xff; 1_000_000], None).await.unwrap();
        }
    };
    let keys = ["overwritten", "weightless", "binary"];
    damage::damaged_keys_fail_alone(&client, &keys, spoil).await;
}
