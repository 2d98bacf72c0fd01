//! What must hold on both stores. Each store's tests run these on its own servers.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient, LockGuard};
use lock_tests::proxy::{Direction, Flow};
use lock_tests::server::Server;
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Certificates, Deployment, Form, Port, Proxy};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::steps::{assert_busy, connect, loss_of, permit, queue_up, refused, secs, take_and_free};

fn url(scheme: &str, ports: impl IntoIterator<Item = u16>) -> String {
    let hosts = ports.into_iter().map(|port| format!("127.0.0.1:{port}"));
    format!("{scheme}://{}", hosts.collect::<Vec<_>>().join(","))
}

pub async fn leader_is_killed(scheme: &str, nodes: &[Server], leader: &Server) {
    let ports = nodes.iter().map(Server::port);
    let followers: Vec<_> = ports.filter(|port| *port != leader.port()).collect();
    // With the followers out of reach, the holder's connection is the one that will break.
    let proxy = Proxy::start_many(&followers, false);
    proxy.refuse();
    let holder = connect(&url(scheme, [proxy.ports(), vec![leader.port()]].concat())).await;
    let guard = holder.lock("order").await.unwrap();
    proxy.heal();
    let rival = connect(&url(scheme, followers)).await;
    let waiter = queue_up(&rival, "order", secs(30)).await;

    leader.kill();
    eventually("a renewal under the next leader", async || {
        guard.check().expect("the lock outlives the leader");
        guard.refresh().await.is_ok()
    })
    .await;
    assert!(!waiter.is_finished());

    let token = guard.fencing_token();
    guard.release().await.unwrap();
    let next = waiter.await.unwrap().unwrap();
    assert!(next.fencing_token() > token);
    let token = next.fencing_token();
    next.release().await.unwrap();
    assert!(holder.lock("order").await.unwrap().fencing_token() > token);
}

/// `kept` goes on running, and for a while believes that all is well.
pub async fn majority_freezes(scheme: &str, nodes: &[Server], kept: &Server) {
    let client = LockClient::builder(url(scheme, [kept.port()])).timeout(secs(4));
    let client = client.connect().await.unwrap();
    let guard = client.lock("order").ttl(secs(3)).await.unwrap();
    let others = || nodes.iter().filter(|node| node.port() != kept.port());

    others().for_each(Server::pause);
    guard
        .refresh()
        .await
        .expect_err("a minority confirms nothing");
    loss_of(&guard).await;
    let error = client.try_lock("another").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");

    others().for_each(Server::resume);
    let token = guard.fencing_token();
    drop(guard);
    assert!(client.lock("order").await.unwrap().fencing_token() > token);
}

/// A waiter's turn comes just as its server, `kept`, loses the others. That server has seen the
/// release, so by its own data the lock is the waiter's. `has_release` asks it whether it has.
pub async fn turn_comes_without_a_majority(
    scheme: &str,
    nodes: &[Server],
    kept: &Server,
    has_release: impl AsyncFnMut() -> bool,
) {
    let proxy = Proxy::start(kept.port());
    let holder = connect(&url(scheme, nodes.iter().map(Server::port))).await;
    let client = connect(&url(scheme, [proxy.port()])).await;
    // On the waiter's own session, ZooKeeper would hold its reads back behind this client's write.
    let newcomer = LockClient::builder(url(scheme, [kept.port()])).timeout(secs(4));
    let newcomer = newcomer.connect().await.unwrap();
    let guard = holder.lock("order").await.unwrap();
    let waiter = queue_up(&client, "order", secs(30)).await;
    let others = || nodes.iter().filter(|node| node.port() != kept.port());

    proxy.set_both(Flow::Hold);
    let token = guard.fencing_token();
    guard.release().await.unwrap();
    eventually("the release to reach that server", has_release).await;
    others().for_each(Server::pause);
    proxy.heal();
    let error = newcomer.try_lock("another").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
    assert!(!waiter.is_finished(), "a minority granted the lock");

    others().for_each(Server::resume);
    assert!(waiter.await.unwrap().unwrap().fencing_token() > token);
}

/// A node other than the leader.
pub fn follower<'a>(nodes: &'a [Server], leader: &Server) -> &'a Server {
    let follows = |node: &&Server| node.port() != leader.port();
    nodes.iter().find(follows).unwrap()
}

pub async fn partition_outlasts_the_lease(store: &Deployment) {
    let (proxy, prefix) = (store.proxy(), "partition:");
    let client = connect(&store.url_through(&proxy, prefix)).await;
    let rival = connect(&store.url(prefix)).await;
    let guard = client.lock("order").ttl(secs(2)).await.unwrap();
    let waiter = queue_up(&rival, "order", secs(30)).await;

    proxy.set_both(Flow::Drop);
    let next = waiter.await.unwrap().unwrap();
    let error = guard.check().expect_err("the holder is told first");
    assert_eq!(error.kind(), ErrorKind::Lost);
    drop(guard);

    proxy.heal();
    let token = next.fencing_token();
    next.release().await.unwrap();
    let again = client.lock("order").ttl(secs(2)).await.unwrap();
    assert!(again.fencing_token() > token);
}

pub async fn waiter_loses_its_lease(store: &Deployment) {
    let (proxy, prefix) = (store.proxy(), "expired:");
    let holder = connect(&store.url(prefix)).await;
    let client = connect(&store.url_through(&proxy, prefix)).await;
    let waiters = async || holder.inspect("order").await.unwrap().unwrap().waiters();
    let guard = holder.lock("order").await.unwrap();
    let waiter = queue_up(&client, "order", secs(2)).await;

    proxy.refuse();
    eventually("the place to expire", async || waiters().await == Some(0)).await;
    proxy.heal();
    eventually("a new place", async || waiters().await == Some(1)).await;

    guard.release().await.unwrap();
    let _next = waiter.await.unwrap().unwrap();
}

/// Only the oldest of them polls, so the others depend on it for their leases.
pub async fn waiters_outlast_their_ttl(store: &Deployment) {
    let (prefix, ttl) = ("outlast:", secs(10));
    let holder = connect(&store.url(prefix)).await;
    let client = connect(&store.url(prefix)).await;
    let guard = holder.lock("order").await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..5 {
        waiters.push(queue_up(&client, "order", ttl).await);
    }
    let entries = || store.stored(prefix).into_iter().collect::<BTreeSet<_>>();
    let made = entries();

    sleep(ttl * 2).await;
    assert_eq!(entries(), made);
    guard.release().await.unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

/// Most waiters belong to one client, which must miss none of the others' entries among its own.
pub async fn long_queue_is_served_in_order(store: &Deployment) {
    let _permit = permit().await;
    let busy = connect(&store.url("long:")).await;
    let other = connect(&store.url("long:")).await;
    let mut guard = other.lock("order").await.unwrap();
    let mut waiters = VecDeque::new();
    for number in 0..200 {
        let client = if number % 7 < 2 { &other } else { &busy };
        waiters.push_back(queue_up(client, "order", secs(30)).await);
    }
    for index in [150, 149, 100, 70, 5] {
        waiters.remove(index).unwrap().abort();
    }

    while let Some(next) = waiters.pop_front() {
        // A round trip, in which a waiter that would enter too soon has time to do so.
        guard.refresh().await.unwrap();
        assert!(!next.is_finished() && !waiters.iter().any(JoinHandle::is_finished));
        let token = guard.fencing_token();
        guard.release().await.unwrap();
        guard = next.await.unwrap().unwrap();
        assert!(guard.fencing_token() > token);
    }
}

pub async fn waiters_poll_as_one(store: &Deployment) {
    let (proxy, prefix) = (store.proxy(), "as-one:");
    let holder = connect(&store.url(prefix)).await;
    let client = connect(&store.url_through(&proxy, prefix)).await;
    let _guard = holder.lock("order").await.unwrap();
    let sent_while_idle = async || {
        let before = proxy.traffic().request_bytes;
        sleep(secs(4)).await;
        proxy.traffic().request_bytes - before
    };
    let mut waiters = vec![queue_up(&client, "order", secs(30)).await];
    let by_one = sent_while_idle().await;
    for _ in 1..50 {
        waiters.push(queue_up(&client, "order", secs(30)).await);
    }

    // One waiter polls eight times. Each of the others may be renewed once.
    let by_fifty = sent_while_idle().await;
    assert!(by_fifty < by_one * 20, "{by_fifty} bytes against {by_one}");
    waiters.iter().for_each(JoinHandle::abort);
}

/// `delete` removes a stored entry behind the client's back.
pub async fn younger_waiter_loses_its_entry(store: &Deployment, delete: impl AsyncFn(&str)) {
    let prefix = "younger:";
    let holder = connect(&store.url(prefix)).await;
    let client = connect(&store.url(prefix)).await;
    let guard = holder.lock("order").await.unwrap();
    let older = queue_up(&client, "order", secs(30)).await;
    let before = store.stored(prefix);
    let younger = queue_up(&client, "order", secs(5)).await;

    is_made_again(store, prefix, &before, delete).await;
    guard.release().await.unwrap();
    for waiter in [older, younger] {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

/// As [`younger_waiter_loses_its_entry`], but the client has seen the entry in a listing, which the
/// older waiter's polls keep in use.
pub async fn listed_waiter_loses_its_entry(store: &Deployment, delete: impl AsyncFn(&str)) {
    let prefix = "listed:";
    let holder = connect(&store.url(prefix)).await;
    let client = connect(&store.url(prefix)).await;
    let guard = holder.lock("order").await.unwrap();
    let first = queue_up(&client, "order", secs(30)).await;
    let second = queue_up(&client, "order", secs(30)).await;
    let older = queue_up(&client, "order", secs(30)).await;
    let before = store.stored(prefix);
    let younger = queue_up(&client, "order", secs(5)).await;

    // The second waiter lists the queue when it becomes the first, and so before it enters.
    first.abort();
    guard.release().await.unwrap();
    let guard = second.await.unwrap().unwrap();

    is_made_again(store, prefix, &before, delete).await;
    guard.release().await.unwrap();
    for waiter in [older, younger] {
        waiter.await.unwrap().unwrap().release().await.unwrap();
    }
}

/// Deletes the one entry that was not there `before`, and waits for its owner to make another.
async fn is_made_again(
    store: &Deployment,
    prefix: &str,
    before: &[String],
    delete: impl AsyncFn(&str),
) {
    let newest = || {
        let mut entries = store.stored(prefix).into_iter();
        entries.find(|entry| !before.contains(entry))
    };
    let entry = newest().unwrap();
    delete(&entry).await;
    eventually("a new entry", async || {
        newest().is_some_and(|newest| newest != entry)
    })
    .await;
}

/// `watches` counts the watches on `server`, which nothing else uses.
pub async fn watches_return(scheme: &str, server: &Server, watches: impl Fn() -> usize) {
    let proxy = Proxy::start(server.port());
    let holder = connect(&url(scheme, [server.port()])).await;
    let _guard = holder.lock("order").await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..5 {
        let client = connect(&url(scheme, [proxy.port()])).await;
        waiters.push(queue_up(&client, "order", secs(60)).await);
    }
    eventually("a watch each", async || watches() == 5).await;

    proxy.refuse();
    eventually("no watch", async || watches() == 0).await;
    proxy.heal();
    eventually("a new watch each", async || watches() == 5).await;
    waiters.iter().for_each(JoinHandle::abort);
}

pub async fn connection_goes_silent(store: &Deployment) {
    let proxy = store.proxy();
    let client = connect(&store.url_through(&proxy, "silent:")).await;
    let guard = client.lock("order").ttl(secs(10)).await.unwrap();

    proxy.silence();
    eventually("a renewal on a new connection", async || {
        guard.check().expect("the lock outlives the connection");
        timeout(secs(2), guard.refresh())
            .await
            .is_ok_and(|renewal| renewal.is_ok())
    })
    .await;
    guard.release().await.unwrap();
}

pub async fn one_host_is_silent(store: &Deployment, scheme: &str) {
    let proxy = store.proxy();
    proxy.set_both(Flow::Drop);
    let ports = [proxy.port(), store.ports()[0]];
    // The first host is picked at random.
    while proxy.traffic().connections == 0 {
        take_and_free(&connect(&format!("{}?prefix=one-host:", url(scheme, ports))).await).await;
    }
}

/// Lets an acquire reach the store, and loses the answer that says its entry was made.
async fn lose_the_reply(
    store: &Deployment,
    prefix: &str,
    proxy: &Proxy,
    client: &LockClient,
) -> JoinHandle<LockGuard> {
    let flow = match store.form() {
        // The answer to the lease's grant must pass first.
        Form::Etcd => Flow::Delay(Duration::from_millis(900)),
        _ => Flow::Hold,
    };
    proxy.set(Direction::Replies, flow);
    let request = client.lock("order").ttl(secs(30)).wait(PATIENCE);
    let caller = tokio::spawn(async move { request.await.unwrap() });
    eventually("the entry", async || !store.stored(prefix).is_empty()).await;
    proxy.refuse();
    caller
}

pub async fn reply_is_lost(store: &Deployment) {
    let (proxy, prefix) = (store.proxy(), "lost-reply:");
    let client = connect(&store.url_through(&proxy, prefix)).await;
    let caller = lose_the_reply(store, prefix, &proxy, &client).await;
    let made = store.stored(prefix);

    proxy.heal();
    let guard = caller.await.unwrap();
    assert_eq!(store.stored(prefix), made, "the same entry, and no other");
    guard.release().await.unwrap();
    assert_eq!(store.stored(prefix), [""; 0]);
}

pub async fn reply_is_lost_and_the_caller_leaves(store: &Deployment) {
    let (proxy, prefix) = (store.proxy(), "orphan:");
    let client = connect(&store.url_through(&proxy, prefix)).await;
    let caller = lose_the_reply(store, prefix, &proxy, &client).await;
    caller.abort();
    drop(caller.await);

    proxy.heal();
    let rival = connect(&store.url(prefix)).await;
    // Half the lease: it is not by expiry that the entry goes.
    let guard = rival.lock("order").wait(secs(15)).await.unwrap();
    guard.release().await.unwrap();
    assert_eq!(store.stored(prefix), [""; 0]);
    drop(client);
}

/// Something that we don't recognise holds `key`, until `remove` is run.
pub async fn foreign_entry_holds(client: &LockClient, key: &str, remove: impl Future<Output = ()>) {
    assert_busy(client, key).await;
    let error = client.force_release(key).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    let info = client.inspect(key).await.unwrap().unwrap();
    assert_eq!((info.holder(), info.fencing_token()), (None, None));

    let waiter = queue_up(client, key, secs(30)).await;
    assert!(!waiter.is_finished());
    remove.await;
    waiter.await.unwrap().unwrap().release().await.unwrap();
}

pub async fn similar_keys_are_apart(store: &Deployment) {
    let prefix = "/similar keys/é";
    let client = connect(&store.url(prefix)).await;
    let (long, wide) = ("/".repeat(1024), "🔒".repeat(256));
    let mut keys = vec![
        "a", "a/", "a/b", "ab", "a0", "a%2Fb", "a.queue", ".", "..", "\0", "\u{ffff}", &long, &wide,
    ];
    let mut guards = Vec::new();
    for key in &keys {
        guards.push(client.try_lock(key).await.expect(key));
    }
    keys.sort_unstable();
    assert_eq!(listed(&client, "").await, keys);
    assert_eq!(listed(&client, "a/").await, ["a/", "a/b"]);
    for guard in guards {
        guard.release().await.unwrap();
    }
    assert_eq!(store.stored(prefix), [""; 0]);
}

pub async fn listing_spans_pages(store: &Deployment) {
    let _permit = permit().await;
    let client = connect(&store.url("pages:")).await;
    let keys: Vec<_> = (0..300).map(|number| format!("{number:03}")).collect();
    let _guard = client.lock_all(&keys).await.unwrap();
    // Its queue straddles the end of the first page.
    let rival = connect(&store.url("pages:")).await;
    let _waiter = queue_up(&rival, "255", secs(30)).await;

    assert!(client.list("").next_page().await.unwrap().unwrap().len() < keys.len());
    assert_eq!(listed(&client, "").await, keys);
}

async fn listed(client: &LockClient, prefix: &str) -> Vec<String> {
    let (mut pages, mut keys) = (client.list(prefix), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        keys.extend(page.iter().map(|info| info.key().to_owned()));
    }
    keys.sort_unstable();
    keys
}

/// The server on `port` has `certificates`, and demands a client certificate.
pub async fn tls_is_verified(scheme: &str, port: u16, certificates: &Certificates) {
    let base = url(scheme, [port]);
    let (ours, trust) = (
        certificates.client_parameters(),
        certificates.trust_parameter(),
    );
    take_and_free(&connect(&format!("{base}?{ours}")).await).await;

    let strangers = Certificates::generate();
    let wrong_ca = ours.replace(&trust, &strangers.trust_parameter());
    refused(
        &format!("{base}?{wrong_ca}"),
        ErrorKind::Config,
        "invalid peer certificate",
    )
    .await;
    refused(&format!("{base}?tls=true"), ErrorKind::Config, "`tls_ca`").await;
    refused(&format!("{base}?{trust}"), ErrorKind::Config, "`tls_cert`").await;
    let wrong_key = ours.replace("client%2Ekey", "server%2Ekey");
    refused(
        &format!("{base}?{wrong_key}"),
        ErrorKind::Config,
        "its private key",
    )
    .await;
    refused(&base, ErrorKind::Unavailable, "tls=true").await;
}

pub async fn bad_urls_are_named(scheme: &str) {
    let port = Port::claim();
    let host = format!("127.0.0.1:{port}");
    refused(
        &format!("{scheme}://"),
        ErrorKind::Config,
        "host is missing",
    )
    .await;
    refused(
        &format!("{scheme}://app@{host}"),
        ErrorKind::Config,
        "both a user and a password",
    )
    .await;
    refused(
        &format!("{scheme}://{host}?db=1"),
        ErrorKind::Config,
        "unknown parameter",
    )
    .await;
    refused(&format!("{scheme}://{host}"), ErrorKind::Unavailable, &host).await;
}

/// Makes a test of each scenario that needs only the module's `STORE`.
macro_rules! on_one_server {
    ($scheme:literal) => {
        $crate::scenarios::on_one_server! {
            a_long_partition_tells_the_holder_first_and_the_client_recovers:
                partition_outlasts_the_lease(&STORE),
            a_waiter_whose_lease_expired_queues_again: waiter_loses_its_lease(&STORE),
            waiters_keep_their_places_for_longer_than_their_ttl: waiters_outlast_their_ttl(&STORE),
            the_waiters_of_a_client_poll_as_one: waiters_poll_as_one(&STORE),
            a_long_queue_is_served_in_order: long_queue_is_served_in_order(&STORE),
            a_silent_connection_is_replaced_under_a_holder: connection_goes_silent(&STORE),
            a_silent_host_is_passed_over: one_host_is_silent(&STORE, $scheme),
            an_entry_whose_reply_was_lost_is_found_again: reply_is_lost(&STORE),
            an_entry_whose_reply_was_lost_is_no_orphan: reply_is_lost_and_the_caller_leaves(&STORE),
            similar_keys_are_separate_locks: similar_keys_are_apart(&STORE),
            a_listing_gives_each_lock_once: listing_spans_pages(&STORE),
            a_bad_url_names_its_fault: bad_urls_are_named($scheme),
        }
    };
    ($($test:ident: $scenario:ident $arguments:tt,)*) => {$(
        #[tokio::test]
        async fn $test() {
            $crate::scenarios::$scenario $arguments.await;
        }
    )*};
}
pub(crate) use on_one_server;

/// `read` gives the name and the data of a key's only entry.
pub async fn modes_and_values_are_stored(
    client: &LockClient,
    read: impl AsyncFn(&str) -> (String, String),
) {
    let plain = client.lock("plain").await.unwrap();
    let (name, process) = read("plain").await;
    let _reader = plain.downgrade().await.unwrap();
    assert_eq!(
        read("plain").await,
        (name.clone(), format!("{process}\nshared"))
    );

    let (id, number) = name.strip_prefix("x1-").unwrap().split_once('-').unwrap();
    let owner = |count: u64| format!("{id}-{}", number.parse::<u64>().unwrap() + count);
    let _shared = client.lock("shared").shared(true).await.unwrap();
    assert_eq!(
        read("shared").await,
        (format!("m1-{}.s", owner(1)), process.clone())
    );
    let _limited = client.lock("limited").limit(5).weight(2).await.unwrap();
    assert_eq!(
        read("limited").await,
        (format!("m1-{}.l5w2", owner(2)), process.clone())
    );

    let campaign = client.leader("led").value("é\n1");
    let stored = campaign.run(async |_| read("led").await).await.unwrap();
    assert_eq!(
        stored,
        (format!("x1-{}", owner(3)), format!("{process}\nvalue=é\n1"))
    );
}
