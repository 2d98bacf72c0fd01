//! TLS, with certificates as servers really have them.

use std::fs;
use std::process::Command;

use lock_runtime::ErrorKind::Config;
use lock_runtime::LockClient;
use lock_tests::refused_login::assert_is_an_outage;
use lock_tests::server::{Redis, RedisCluster, RedisSentinel};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Certificates, Folder, Worker};

use crate::crowd::{hold_many, take_turns};
use crate::{assert_fails, connect};

#[tokio::test]
async fn tls_verifies_the_server_and_presents_the_client() {
    let files = Certificates::generate();
    let redis = Redis::start_tls(&files, &[]);
    let host = format!("127.0.0.1:{}", redis.port());
    let client = connect(format!(
        "redis://{host}?tls=true&{}",
        files.client_parameters()
    ))
    .await;
    client.lock("a").run(async {}).await.unwrap();

    assert_fails(
        LockClient::connect(format!("rediss://{host}")).await,
        Config,
        "certificate",
    );
    let others = Certificates::generate();
    let wrong_authority = format!("rediss://{host}?{}", others.client_parameters());
    assert_fails(
        LockClient::connect(wrong_authority).await,
        Config,
        "certificate",
    );
    // The server's alert races with its reset of the connection, so the kind may be either.
    let anonymous = format!("rediss://{host}?{}", files.trust_parameter());
    assert!(LockClient::connect(anonymous).await.is_err());
}

#[tokio::test]
async fn tls_trusts_the_systems_roots_by_default() {
    let files = Certificates::generate();
    let redis = Redis::start_tls(&files, &["tls-auth-clients no"]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_lock-worker"));
    command.env("SSL_CERT_FILE", &files.ca);
    command
        .arg(format!("rediss://127.0.0.1:{}", redis.port()))
        .args(["hold", "7", "30s", "30s"]);
    let mut worker = Worker::spawn(&mut command);
    assert!(worker.line().await.unwrap().starts_with("entered"));
}

fn openssl(folder: &Folder, arguments: &str) {
    let mut command = Command::new("openssl");
    command
        .current_dir(folder.path())
        .args(arguments.split_whitespace());
    let output = command.output().expect("openssl is installed");
    assert!(output.status.success(), "{arguments}: {output:?}");
}

/// Makes `NAME.pem` and `NAME.key` for each name in the test below.
fn private_certificates() -> Folder {
    const KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    let folder = Folder::create();
    for (name, options) in [
        ("ca", format!("{KEY} -subj /CN=authority")),
        ("twin", format!("{KEY} -subj /CN=authority")),
        ("self", "-nodes -newkey rsa:2048 -subj /CN=localhost".into()),
        (
            "named",
            format!("{KEY} -subj /CN=localhost -addext subjectAltName=DNS:db.test"),
        ),
    ] {
        openssl(
            &folder,
            &format!("req -x509 {options} -keyout {name}.key -out {name}.pem"),
        );
    }
    // With no extensions this gives X.509 version 1, up to OpenSSL 3.1.
    for (name, days) in [("plain", 30), ("expired", 0)] {
        openssl(
            &folder,
            &format!("req -new {KEY} -subj /CN=localhost -keyout {name}.key -out csr"),
        );
        let sign = "x509 -req -in csr -CA ca.pem -CAkey ca.key -set_serial 1";
        openssl(&folder, &format!("{sign} -days {days} -out {name}.pem"));
    }
    std::thread::sleep(std::time::Duration::from_millis(1100));
    folder
}

#[tokio::test]
async fn private_certificates_connect_or_name_the_parameter_that_would() {
    let files = private_certificates();
    let serve = |name: &str, protocol: &str| {
        let (name, ca) = (files.entry(name), files.entry("ca.pem"));
        Redis::start(&[&format!(
            "tls-cert-file {name}.pem\ntls-key-file {name}.key\ntls-ca-cert-file {ca}\n\
             tls-auth-clients optional\ntls-protocols {protocol}"
        )])
    };
    let (own, named) = (serve("self", "TLSv1.3"), serve("named", "TLSv1.3"));
    let (plain, plain_12) = (serve("plain", "TLSv1.3"), serve("plain", "TLSv1.2"));
    let expired = serve("expired", "TLSv1.3");
    for (redis, host, query, refusal) in [
        (&own, "localhost", "tls=true", Some("`tls_ca`")),
        (&own, "localhost", "tls_ca=./named.pem", Some("`tls_ca`")),
        (
            &own,
            "localhost",
            "tls_ca=./named.pem&tls_verify=ca",
            Some("`tls_ca`"),
        ),
        (&own, "localhost", "tls_ca=./self.pem", None),
        (&own, "127.0.0.1", "tls_ca=./self.pem", Some("`tls_name`")),
        (
            &own,
            "127.0.0.1",
            "tls_ca=./self.pem&tls_name=localhost",
            None,
        ),
        (&own, "127.0.0.1", "tls_ca=./self.pem&tls_verify=ca", None),
        (&own, "127.0.0.1", "tls_verify=none", None),
        (
            &own,
            "localhost",
            "tls_ca=./self.pem&tls_name=other",
            Some("`tls_verify=ca`"),
        ),
        // Beside alternative names, the common name does not count.
        (&named, "localhost", "tls_ca=./named.pem", Some("db.test")),
        (
            &named,
            "localhost",
            "tls_ca=./named.pem&tls_name=db.test",
            None,
        ),
        (&plain, "localhost", "tls_ca=./ca.pem", None),
        (&plain_12, "localhost", "tls_ca=./ca.pem", None),
        (&plain, "localhost", "tls_ca=./plain.pem", None),
        (&plain, "localhost", "tls_ca=./twin.pem", Some("`tls_ca`")),
        (&plain, "127.0.0.1", "tls_ca=./ca.pem", Some("`tls_name`")),
        (
            &plain,
            "localhost",
            "tls_ca=./ca.pem&tls_cert=./plain.pem&tls_key=./plain.key",
            None,
        ),
        (
            &plain,
            "localhost",
            "tls_cert=./plain.pem&tls_key=./ca.key",
            Some("its private key"),
        ),
        (&expired, "localhost", "tls_ca=./ca.pem", Some("renew")),
        (&expired, "localhost", "tls_ca=./expired.pem", Some("renew")),
        (&expired, "localhost", "tls_verify=none", None),
    ] {
        let query = query.replace("./", &files.entry(""));
        let url = format!("redis://{host}:{}?{query}", redis.port());
        let connected = LockClient::connect(&url).await;
        if let Some(cause) = refusal {
            assert!(connected.is_err(), "{url}");
            assert_fails(connected, Config, cause);
            continue;
        }
        let client = connected.unwrap_or_else(|error| panic!("{url}: {error}"));
        client.lock("a").run(async {}).await.unwrap();
        let findings = client.diagnose().await.unwrap();
        let is_reported = findings
            .iter()
            .any(|finding| finding.contains("not verified"));
        assert_eq!(is_reported, query.contains("none"), "{url}");
    }
}

#[tokio::test]
async fn a_common_name_counts_only_where_no_ca_on_the_chain_is_limited_to_certain_names() {
    const KEY: &str = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    const LIMIT: &str = "-addext nameConstraints=critical,permitted;DNS:.team-a.example";
    const LEAF: &str = "-addext basicConstraints=CA:FALSE";
    let files = Folder::create();
    let named = format!("{LEAF} -addext subjectAltName=DNS:db.team-a.example");
    for (name, subject, issuer, extensions) in [
        ("free", "free", None, ""),
        ("limited", "limited", None, LIMIT),
        ("middle", "middle", Some("free"), ""),
        ("narrow", "narrow", Some("free"), LIMIT),
        ("of_limited", "db.team-b.example", Some("limited"), LEAF),
        ("of_middle", "db.team-b.example", Some("middle"), LEAF),
        ("of_narrow", "db.team-b.example", Some("narrow"), LEAF),
        ("named", "db", Some("narrow"), &named),
    ] {
        let signer = issuer.map(|issuer| format!("-CA {issuer}.pem -CAkey {issuer}.key"));
        let options = format!("{KEY} {extensions} {}", signer.unwrap_or_default());
        let output = format!("-keyout {name}.key -out {name}.pem");
        openssl(
            &files,
            &format!("req -x509 -subj /CN={subject} {options} {output}"),
        );
    }
    let pem = |name| fs::read(files.entry(&format!("{name}.pem"))).unwrap();
    for ([leaf, issuer], trusted, team, connects) in [
        (["of_limited", "limited"], &["limited"][..], "b", false),
        (["of_narrow", "narrow"], &["free"], "b", false),
        (["of_narrow", "narrow"], &["free", "narrow"], "b", false),
        (["of_narrow", "narrow"], &["of_narrow"], "b", true),
        (["of_middle", "middle"], &["free", "limited"], "b", true),
        (["named", "narrow"], &["free"], "a", true),
    ] {
        let chain = files.write("chain", [pem(leaf), pem(issuer)].concat());
        let roots: Vec<_> = trusted.iter().copied().flat_map(pem).collect();
        let (ca, key) = (files.write("roots", roots), files.entry(leaf));
        let redis = Redis::start(&[&format!(
            "tls-cert-file {chain:?}\ntls-key-file {key}.key\ntls-ca-cert-file {ca:?}\n\
             tls-auth-clients no"
        )]);
        let (port, ca) = (redis.port(), ca.display());
        let url = format!("redis://127.0.0.1:{port}?tls_ca={ca}&tls_name=db.team-{team}.example");
        let connected = LockClient::connect(url).await;
        assert_eq!(
            connected.is_ok(),
            connects,
            "{leaf} under {trusted:?}: {connected:?}"
        );
        if !connects {
            assert_fails(connected, Config, "name constraints");
        }
    }
}

#[tokio::test]
async fn a_new_certificate_that_is_not_trusted_yet_is_an_outage() {
    let (files, next) = (Certificates::generate(), Certificates::generate());
    let redis = Redis::start_tls(&files, &["tls-auth-clients no"]);
    let client = connect(format!("{}?{}", redis.url(), files.trust_parameter())).await;
    let refuse = async {
        fs::copy(&next.server_cert, &files.server_cert).unwrap();
        fs::copy(&next.server_key, &files.server_key).unwrap();
        redis.restart();
    };
    let mend = async {
        fs::copy(&next.ca, &files.ca).unwrap();
    };
    assert_is_an_outage(&client, "`tls_ca`", refuse, mend).await;
}

#[tokio::test]
async fn nodes_announced_by_address_may_have_the_name_in_the_url() {
    let files = Certificates::generate_for(&["localhost"]);
    let tls = Redis::tls_settings(&files);
    let cluster = RedisCluster::start(3, 0, PATIENCE, &[&tls]);
    let watched = RedisSentinel::start(0, PATIENCE, &[&tls], &[&tls]);
    for by_address in [cluster.url(), watched.url()] {
        let by_address = format!("{by_address}?{}", files.client_parameters());
        let by_name = by_address.replace("127.0.0.1", "localhost");
        take_turns(&by_name, "a", 2, 2).await;
        assert_fails(LockClient::connect(&by_address).await, Config, "`tls_name`");
        if by_name.contains("cluster") {
            hold_many(&connect(by_address + "&tls_name=localhost").await).await;
        }
    }
}

#[tokio::test]
async fn new_connections_use_rotated_files_and_outlive_deleted_or_stalled_ones() {
    let (files, next) = (Certificates::generate(), Certificates::generate());
    let redis = Redis::start_tls(&files, &[Redis::PERSISTENT]);
    let url = format!("{}?{}", redis.url(), files.client_parameters());
    let guard = connect(url).await.lock("a").ttl(PATIENCE).await.unwrap();
    let renews = async || eventually("a renewal", async || guard.refresh().await.is_ok()).await;

    // Halfway through, the certificate is new and the key is old.
    fs::copy(&next.client_cert, &files.client_cert).unwrap();
    redis.restart();
    renews().await;

    for (new, old) in [
        (&next.ca, &files.ca),
        (&next.client_key, &files.client_key),
        (&next.server_cert, &files.server_cert),
        (&next.server_key, &files.server_key),
    ] {
        fs::copy(new, old).unwrap();
    }
    redis.restart();
    renews().await;

    fs::remove_file(&files.client_key).unwrap();
    redis.restart();
    renews().await;

    // Reading a pipe that nobody writes to hangs, as reading from a stalled mount does.
    let made = std::process::Command::new("mkfifo")
        .arg(&files.client_key)
        .status();
    assert!(made.unwrap().success());
    redis.restart();
    renews().await;
    guard.release().await.unwrap();
}
