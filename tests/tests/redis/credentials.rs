//! Passwords that rotate, and where a password goes.

use std::fs;
use std::sync::Arc;

use lock_runtime::ErrorKind::{Config, Unavailable};
use lock_runtime::{Credentials, LockClient, LockGuard};
use lock_tests::Folder;
use lock_tests::refused_login::assert_is_an_outage;
use lock_tests::server::{Redis, RedisCluster, RedisReplicated, RedisSentinel};
use lock_tests::wait::{PATIENCE, eventually};
use parking_lot::Mutex;

use crate::{assert_fails, connect, redlock};

/// The default user has no right to our keys, so a connection that has not logged in fails.
const USERS: &str = "user default on nopass ~other &* +@all\nuser app on >first ~* &* +@all";

/// What the credentials callback does when it is next asked.
#[derive(Clone, Copy)]
enum Source {
    Gives(&'static str),
    Fails,
    Hangs,
    Panics,
}

async fn connect_with(url: &str, source: &Arc<Mutex<Source>>) -> LockClient {
    let source = source.clone();
    let callback = move || {
        let source = *source.lock();
        async move {
            match source {
                Source::Gives(password) => Ok(Credentials::new("app", password)),
                Source::Fails => Err("the vault is sealed"),
                Source::Hangs => std::future::pending().await,
                Source::Panics => panic!("this panic is part of the test"),
            }
        }
    };
    let builder = LockClient::builder(url);
    builder.credentials(callback).connect().await.unwrap()
}

fn set_password(nodes: &[Redis], password: &str) {
    for node in nodes {
        node.command::<()>(&[
            "ACL",
            "SETUSER",
            "app",
            "resetpass",
            &format!(">{password}"),
        ]);
    }
}

fn drop_connections(nodes: &[Redis]) {
    for node in nodes {
        node.command::<()>(&["CLIENT", "KILL", "USER", "app"]);
    }
}

async fn await_renewal(guard: &LockGuard) {
    let renewed = async || {
        guard.check().unwrap();
        guard.refresh().await.is_ok()
    };
    eventually("a renewal", renewed).await;
}

/// `publish` makes the client's source give the second password.
async fn assert_rotates(client: LockClient, nodes: &[Redis], publish: impl Fn()) {
    let guard = client.lock("a").ttl(PATIENCE).await.unwrap();
    set_password(nodes, "second");
    guard.refresh().await.unwrap();

    publish();
    drop_connections(nodes);
    await_renewal(&guard).await;
    let has_subscriber = |node: &Redis| {
        let clients: String = node.command(&["CLIENT", "LIST", "TYPE", "pubsub"]);
        clients.contains("user=app")
    };
    eventually("wake-ups", async || nodes.iter().any(has_subscriber)).await;
    guard.release().await.unwrap();
    // On a cluster these reach every shard.
    for key in ["a", "b", "c"] {
        client.lock(key).run(async {}).await.unwrap();
    }
}

async fn assert_rotates_by_callback(url: &str, nodes: &[Redis]) {
    let source = Arc::new(Mutex::new(Source::Gives("first")));
    let publish = || *source.lock() = Source::Gives("second");
    assert_rotates(connect_with(url, &source).await, nodes, publish).await;
}

#[tokio::test]
async fn a_password_file_is_read_for_each_new_connection() {
    let (nodes, folder) = ([Redis::start(&[USERS])], Folder::create());
    let path = folder.write("password", "first\n");
    let url = nodes[0].url().replace("://", "://app@");
    let client = connect(format!("{url}?password_file={}", path.display())).await;
    assert_rotates(client, &nodes, || {
        drop(folder.write("password", "second\n"))
    })
    .await;
}

#[tokio::test]
async fn a_password_rotates_with_replica_confirmation() {
    let servers = RedisReplicated::start(1, &[USERS]);
    let url = format!("{}?replicas=1", servers.nodes[0].url());
    assert_rotates_by_callback(&url, &servers.nodes).await;
}

#[tokio::test]
async fn a_password_rotates_behind_sentinels() {
    let servers = RedisSentinel::start(0, PATIENCE, &[USERS], &[]);
    assert_rotates_by_callback(&servers.url(), &servers.data.nodes).await;
}

#[tokio::test]
async fn a_password_rotates_on_a_cluster() {
    let cluster = RedisCluster::start(3, 0, PATIENCE, &[USERS]);
    assert_rotates_by_callback(&cluster.url(), &cluster.nodes).await;
}

#[tokio::test]
async fn a_password_rotates_on_redlock() {
    let nodes = Redis::start_many(3, &[USERS]);
    assert_rotates_by_callback(&redlock::url(&nodes), &nodes).await;
}

#[tokio::test]
async fn a_broken_callback_is_unavailable_and_disturbs_no_holder() {
    let nodes = [Redis::start(&[USERS])];
    let source = Arc::new(Mutex::new(Source::Gives("first")));
    let client = connect_with(&nodes[0].url(), &source).await;
    let guard = client.lock("a").ttl(PATIENCE).await.unwrap();
    for (broken, cause) in [
        (Source::Fails, "the vault is sealed"),
        (Source::Panics, "panicked"),
        (Source::Hangs, "credentials"),
    ] {
        *source.lock() = broken;
        // The subscription asks the callback, while the holder's connection stays open.
        nodes[0].command::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
        guard.refresh().await.unwrap();
        client.try_lock("b").run(async {}).await.unwrap();

        drop_connections(&nodes);
        eventually("the callback's failure", async || {
            let outcome = client.try_lock("b").await;
            let is_named = outcome
                .as_ref()
                .is_err_and(|error| error.to_string().contains(cause));
            assert_fails(outcome, Unavailable, "");
            is_named
        })
        .await;
        *source.lock() = Source::Gives("first");
        await_renewal(&guard).await;
    }
    guard.release().await.unwrap();
}

#[tokio::test]
async fn a_stall_does_not_cost_the_only_connection_that_is_logged_in() {
    let nodes = [Redis::start(&[USERS])];
    let url = nodes[0].url().replace("://", "://app:first@");
    let guard = connect(url)
        .await
        .lock("a")
        .ttl(PATIENCE / 2)
        .await
        .unwrap();
    set_password(&nodes, "second");
    nodes[0].pause();
    assert_fails(guard.refresh().await, Unavailable, "no answer");
    nodes[0].resume();
    await_renewal(&guard).await;
    guard.release().await.unwrap();
}

/// The server changes first, and the file follows late, in the steps that a careless script takes.
async fn assert_waits_for_the_file(url: &str, nodes: &[Redis]) {
    let folder = Folder::create();
    let path = folder.write("password", "first");
    let url = url.replace("://", "://app@");
    let client = connect(format!("{url}?password_file={}", path.display())).await;
    for (next, text, cause) in [
        ("second", Some("first"), "refused the user name or password"),
        ("third", None, "can't read the file"),
        ("fourth", Some(""), "is empty"),
    ] {
        let refuse = async {
            set_password(nodes, next);
            match text {
                Some(text) => fs::write(&path, text).unwrap(),
                None => fs::remove_file(&path).unwrap(),
            }
            drop_connections(nodes);
        };
        let mend = async { fs::write(&path, next).unwrap() };
        assert_is_an_outage(&client, cause, refuse, mend).await;
    }
}

#[tokio::test]
async fn a_refused_login_is_an_outage_on_one_server() {
    let nodes = [Redis::start(&[USERS])];
    assert_waits_for_the_file(&nodes[0].url(), &nodes).await;
}

#[tokio::test]
async fn a_refused_login_is_an_outage_behind_sentinels() {
    let servers = RedisSentinel::start(0, PATIENCE, &[USERS], &[]);
    assert_waits_for_the_file(&servers.url(), &servers.data.nodes).await;
}

#[tokio::test]
async fn a_refused_login_is_an_outage_on_a_cluster() {
    let cluster = RedisCluster::start(3, 0, PATIENCE, &[USERS]);
    assert_waits_for_the_file(&cluster.url(), &cluster.nodes).await;
}

#[tokio::test]
async fn a_refused_login_is_an_outage_on_redlock() {
    let nodes = Redis::start_many(3, &[USERS]);
    assert_waits_for_the_file(&redlock::url(&nodes), &nodes).await;
}

#[tokio::test]
async fn a_server_that_begins_to_ask_for_a_login_is_an_outage() {
    let redis = Redis::start(&[]);
    let (client, admin) = (connect(redis.url()).await, Mutex::new(redis.connection()));
    let run = |words: &[&str]| {
        redis::cmd(words[0])
            .arg(&words[1..])
            .exec(&mut admin.lock())
    };
    let refuse = async {
        run(&["PING"]).unwrap();
        run(&["CONFIG", "SET", "requirepass", "word"]).unwrap();
        run(&["CLIENT", "KILL", "TYPE", "normal"]).unwrap();
    };
    let mend = async { run(&["CONFIG", "SET", "requirepass", ""]).unwrap() };
    assert_is_an_outage(&client, "NOAUTH", refuse, mend).await;
}

#[tokio::test]
async fn a_wrong_password_is_config_at_connect_in_every_form() {
    let servers = RedisSentinel::start(0, PATIENCE, &[USERS], &[]);
    let cluster = RedisCluster::start(3, 0, PATIENCE, &[USERS]);
    let nodes = Redis::start_many(3, &[USERS]);
    for url in [servers.url(), cluster.url(), redlock::url(&nodes)] {
        let refused = LockClient::connect(url.replace("://", "://app:wrong@")).await;
        assert_fails(refused, Config, "user name or password");
    }
    let refused = LockClient::connect(format!("{}?sentinel_password=wrong", servers.url())).await;
    assert_fails(refused, Config, "`sentinel_password`");
}

#[tokio::test]
async fn a_password_that_the_server_took_is_not_tried_as_a_user() {
    let redis = Redis::start(&["requirepass hunter2"]);
    let url = format!("redis://hunter2@127.0.0.1:{}/99", redis.port());
    let refused = LockClient::connect(url).await;
    let log: Vec<redis::Value> = redis.command(&["ACL", "LOG"]);
    assert_eq!(log, []);
    assert_fails(refused, Config, "refused the database number");
}

/// `0.0.0.0` leads to the test's own server, and is no loopback address.
#[tokio::test]
async fn a_password_that_goes_over_the_network_without_tls_is_reported() {
    let nodes = Redis::start_many(3, &[USERS, "user open on nopass ~* &* +@all"]);
    let (one, three) = (nodes[0].url(), redlock::url(&nodes));
    for (url, login, host, is_reported) in [
        (&one, "app:first", "0.0.0.0", true),
        (&three, "app:first", "0.0.0.0", true),
        (&one, "app:first", "127.0.0.1", false),
        (&one, "app:first", "localhost", false),
        (&one, "open", "0.0.0.0", false),
        (&one, "open:", "0.0.0.0", false),
    ] {
        let url = url.replace("127.0.0.1", host);
        let url = url.replace("://", &format!("://{login}@"));
        let findings = connect(&url).await.diagnose().await.unwrap().concat();
        let is_named = findings.contains("without verified TLS");
        assert_eq!(is_named, is_reported, "{url}: {findings}");
    }
}
