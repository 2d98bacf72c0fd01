//! The forms of URL, beside what `redis-cli` and the `redis` crate make of them.

use lock_runtime::ErrorKind::{Config, Unavailable};
use lock_runtime::LockClient;
use lock_tests::Certificates;
use lock_tests::server::{Redis, RedisReplicated};

use crate::assert_fails;
use crate::crowd::take_turns;

/// The client that documents a form of URL.
#[derive(Clone, Copy, Debug)]
enum Reference {
    Cli,
    Crate,
    /// No client that the tests can run takes it in every version.
    None,
}

/// The user and the database of the connection whose last command was this one.
fn session(clients: &str, commands: &[&str]) -> (String, String) {
    let field = |line: &str, name: &str| {
        let value = line
            .split_whitespace()
            .find_map(|word| word.strip_prefix(name));
        value.unwrap_or_default().to_owned()
    };
    let ran = |line: &&str| {
        commands
            .iter()
            .any(|command| field(line, "cmd=").starts_with(command))
    };
    // The newest connection comes last.
    let line = clients.lines().rfind(ran).expect(clients);
    (field(line, "user="), field(line, "db="))
}

fn session_of(reference: Reference, url: &str) -> Option<(String, String)> {
    let info = match reference {
        Reference::Cli => {
            let output = Redis::cli().args(["-u", url, "CLIENT", "INFO"]).output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        }
        Reference::Crate => {
            let mut connection = redis::Client::open(url).unwrap().get_connection().unwrap();
            let info = redis::cmd("CLIENT").arg("INFO").query(&mut connection);
            info.unwrap()
        }
        Reference::None => return None,
    };
    Some(session(&info, &["client"]))
}

#[tokio::test]
async fn each_form_of_url_means_what_it_does_to_its_own_client() {
    use Reference::{Cli, Crate};

    let redis = Redis::start(&[
        "requirepass p@ss",
        "user app on >secret \">two words\" ~* &* +@all",
        "user open on nopass ~* &* +@all",
    ]);
    let (port, socket) = (redis.port().to_string(), redis.socket());
    let mut failures = Vec::new();
    for (form, reference, user, db) in [
        ("redis://app:secret@HOST", Cli, "app", "0"),
        ("redis://app:secret@HOST/", Cli, "app", "0"),
        ("REDIS://app:secret@HOST/3", Cli, "app", "3"),
        ("redis://default:p%40ss@HOST/0", Cli, "default", "0"),
        ("redis://p%40ss@HOST", Cli, "default", "0"),
        ("redis://p%40ss@localhost:PORT/2", Cli, "default", "2"),
        ("redis://open:@HOST", Cli, "open", "0"),
        ("redis://:p%40ss@HOST/1", Crate, "default", "1"),
        ("valkey://app:secret@HOST/4", Crate, "app", "4"),
        ("redis://app:secret@HOST/?protocol=resp3", Crate, "app", "0"),
        ("redis://app:secret@HOST/5?protocol=2", Crate, "app", "5"),
        ("redis://app:secret@HOST#insecure", Crate, "app", "0"),
        ("unix://SOCKET?pass=p%40ss", Crate, "default", "0"),
        ("unix://SOCKET?pass=p@ss", Crate, "default", "0"),
        ("unix://localhostSOCKET?pass=p%40ss", Crate, "default", "0"),
        ("unix://SOCKET?user=app&pass=two+words", Crate, "app", "0"),
        (
            "redis+unix://SOCKET?db=6&pass=secret&user=app",
            Crate,
            "app",
            "6",
        ),
        (
            "valkey+unix://SOCKET?pass=p%40ss&protocol=3",
            Crate,
            "default",
            "0",
        ),
        ("redis://open@HOST", Reference::None, "open", "0"),
        ("redis://app:secret@:PORT/7", Reference::None, "app", "7"),
        (
            "redis://HOST?user=app&pass=secret",
            Reference::None,
            "app",
            "0",
        ),
    ] {
        let url = (form.replace("HOST", "127.0.0.1:PORT"))
            .replace("PORT", &port)
            .replace("SOCKET", socket);
        let expected = (user.to_owned(), db.to_owned());
        if let Some(theirs) = session_of(reference, &url) {
            assert_eq!(theirs, expected, "{reference:?} on {form}");
        }
        match LockClient::connect(&url).await {
            Ok(client) => {
                client.lock("a").run(async {}).await.unwrap();
                let clients: String = redis.command(&["CLIENT", "LIST"]);
                assert_eq!(session(&clients, &["eval", "wait"]), expected, "{form}");
            }
            Err(error) => failures.push(format!("{form}: {error}")),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[tokio::test]
async fn each_form_of_tls_url_connects_as_redis_cli_does() {
    let files = Certificates::generate();
    let redis = Redis::start_tls(&files, &["tls-auth-clients no"]);
    let url = format!("rediss://127.0.0.1:{}", redis.port());
    let (ca, valkey) = (files.ca.to_str().unwrap(), url.replace("redis", "valkey"));
    let trust = files.trust_parameter();
    for (options, ours, connects) in [
        (vec![], url.clone(), false),
        (vec![], valkey.clone(), false),
        (vec!["--cacert", ca], format!("{url}?{trust}"), true),
        (vec!["--cacert", ca], format!("{valkey}?{trust}"), true),
        (vec!["--insecure"], format!("{url}#insecure"), true),
        (vec!["--insecure"], format!("{valkey}/0#insecure"), true),
    ] {
        let theirs = Redis::cli()
            .args(options)
            .args(["-u", &url, "PING"])
            .output();
        assert_eq!(theirs.unwrap().stdout.starts_with(b"PONG"), connects);
        match LockClient::connect(&ours).await {
            Ok(_) => assert!(connects, "{ours}"),
            refused if !connects => assert_fails(refused, Config, "`tls_ca`"),
            Err(error) => panic!("{ours}: {error}"),
        }
    }
}

#[tokio::test]
async fn connect_lazy_finds_the_mistakes_that_need_no_server() {
    let port = lock_tests::Port::claim();
    let host = format!("127.0.0.1:{port}");
    for (url, cause) in [
        (format!("redis://{host}/one"), "must be a database number"),
        (format!("redis://{host}?protocol=4"), "`resp2` or `resp3`"),
        (format!("redis://{host}?tls_verify=yes"), "`full`, `ca`"),
        (format!("redis://{host}?tls_name=a:1"), "a host name"),
        (
            format!("rediss://{host}?tls_verify=ca#insecure"),
            "contradicts",
        ),
        (format!("redis://{host}?prefix={{"), "whole hash tag"),
        (format!("redlock://{host}"), "at least three"),
        (format!("redis+sentinel://{host}"), "name is missing"),
    ] {
        assert_fails(LockClient::builder(url).connect_lazy(), Config, cause);
    }
}

#[tokio::test]
async fn a_unix_socket_works_with_a_password_and_a_database() {
    let redis = Redis::start(&["requirepass p@ss"]);
    let url = format!("redis+unix://:p%40ss@{}?db=3", redis.socket());
    take_turns(&url, "a", 2, 5).await;
    assert!(redis.info("db3").is_some() && redis.info("db0").is_none());
}

#[tokio::test]
async fn a_wrong_redis_url_names_its_mistake() {
    let redis = Redis::start(&[]);
    let host = format!("127.0.0.1:{}", redis.port());
    for (url, cause) in [
        (format!("redis://{host}/99"), "refused the database number"),
        (format!("redis://{host}/one"), "must be a database number"),
        (format!("redis://{host}/1?db=1"), "not both"),
        (
            format!("redis://{host}?replicas=-1"),
            "a number of replicas",
        ),
        (format!("redis://{host},{host}"), "takes one host"),
        (format!("redis://:unwanted@{host}"), "expects none"),
        (format!("redis://nobody@{host}"), "user name or password"),
        (format!("redis+unix://{host}"), "a socket takes a path"),
        (format!("redis+cluster://{host}"), "not part of a cluster"),
        (format!("redis+cluster://{host}/1"), "only database 0"),
        (format!("redis+sentinel://{host}"), "name is missing"),
        (format!("redis+sentinel://{host}/locks"), "is it a sentinel"),
        (
            format!("redlock://{host}?replicas=1"),
            "unknown parameter `replicas`",
        ),
        (format!("rediss://{host}?tls=false"), "contradicts"),
        (
            format!("rediss://{host}?tls_ca=/no/such/file"),
            "can't read",
        ),
    ] {
        assert_fails(LockClient::connect(url).await, Config, cause);
    }
}

#[tokio::test]
async fn a_replica_is_not_taken_for_a_primary() {
    let servers = RedisReplicated::start(1, &[]);
    assert_fails(
        LockClient::connect(servers.nodes[1].url()).await,
        Unavailable,
        "READONLY",
    );
}
