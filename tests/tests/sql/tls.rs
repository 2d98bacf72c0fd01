//! TLS: private authorities, client certificates, and certificates as servers come with them.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use lock_runtime::LockClient;
use lock_tests::deployment::encode;
use lock_tests::server::{MySql, Postgres};
use lock_tests::wait::{PATIENCE, eventually};
use lock_tests::{Certificates, Folder};

use crate::database::{Database, PASSWORD, assert_busy, assert_refused, connect, hand_over};
use crate::logins::notifications_arrive;

on! { [mysql, postgres]: tls_is_never_given_up_for_plain_text }

async fn tls_is_never_given_up_for_plain_text(db: Database) {
    assert_refused(&format!("{}&tls=true", db.url()), &["TLS"]).await;
}

/// `url` has no parameters, and names a user who must present a certificate.
async fn check(url: &str, certificates: &Certificates) {
    let secure = format!("{url}?{}", certificates.client_parameters());
    hand_over(&connect(&secure).await, &connect(&secure).await).await;

    assert_refused(url, &["`tls=true`"]).await;
    let anonymous = format!("{url}?{}", certificates.trust_parameter());
    assert_refused(&anonymous, &["client certificate"]).await;
    let stranger = format!("{url}?{}", Certificates::generate().client_parameters());
    assert_refused(&stranger, &["`tls_ca`"]).await;
    let folder = Folder::create();
    let cut_short = folder.write("ca", format!("-----BEGIN PRIVATE KEY-----\n{PASSWORD}\n"));
    let cut_short = format!("{url}?tls_ca={}", encode(&cut_short.to_string_lossy()));
    assert_refused(&cut_short, &["no certificate to trust", "`tls_ca`"]).await;
    // This is the same address, under a name that the certificate lacks.
    assert_refused(
        &secure.replace("127.0.0.1", "[::ffff:127.0.0.1]"),
        &["`tls_name`"],
    )
    .await;
}

/// The server reads these files again when it restarts.
pub fn start_mysql_with([certificate, key]: [&PathBuf; 2], ca: &Path) -> MySql {
    MySql::start(&[
        &format!("--ssl-ca={}", ca.display()),
        &format!("--ssl-cert={}", certificate.display()),
        &format!("--ssl-key={}", key.display()),
    ])
}

/// Restarts the server with these files, and these rules for logging in.
pub fn serve_postgres_with(server: &Postgres, identity: [&PathBuf; 2], ca: &Path, rules: &str) {
    let data = server.folder().path().join("data");
    for (from, name) in [
        (ca, "root.crt"),
        (identity[0], "server.crt"),
        (identity[1], "server.key"),
    ] {
        // The server insists on a key that is its own, and private.
        let to = data.join(name);
        fs::copy(from, &to).unwrap();
        chown(&to, Some(data.metadata().unwrap().uid()), None).unwrap();
        fs::set_permissions(&to, Permissions::from_mode(0o600)).unwrap();
    }
    server.query("ALTER SYSTEM SET ssl=on");
    server.query("ALTER SYSTEM SET ssl_ca_file='root.crt'");
    server.authenticate_by(rules);
}

#[tokio::test]
async fn mysql_verifies_both_sides() {
    let files = Certificates::generate();
    let server = start_mysql_with([&files.server_cert, &files.server_key], &files.ca);
    server.query("CREATE USER client REQUIRE X509; GRANT ALL ON locks.* TO client");
    check(&server.url().replace("root", "client"), &files).await;
}

#[tokio::test]
async fn postgres_verifies_both_sides() {
    let (files, server) = (Certificates::generate(), Postgres::start(&[]));
    server.query("CREATE USER client SUPERUSER");
    let identity = [&files.server_cert, &files.server_key];
    serve_postgres_with(&server, identity, &files.ca, "hostssl all all all cert");
    check(&server.url().replace("postgres@", "client@"), &files).await;
}

/// A server's files as people make them, in a folder: `cert`, `key`, and `ca` to trust.
struct Homemade(Folder);

impl Homemade {
    const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

    fn openssl(&self, arguments: &str) {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// As `openssl req -x509` makes it: its own CA, with a common name only.
    fn self_sign(&self) {
        let key = Self::NEW_KEY;
        self.openssl(&format!(
            "req -x509 {key} -keyout key -out cert -subj /CN=db.example"
        ));
        fs::copy(self.path("cert"), self.path("ca")).unwrap();
    }

    /// As MySQL makes them at its first start, with no host's name. Without extensions, it is the
    /// X.509 version 1 certificate of the recipe in PostgreSQL's manual.
    fn issue(&self, extensions: &str) {
        let key = Self::NEW_KEY;
        self.0.write("extensions", "basicConstraints=CA:FALSE");
        self.openssl(&format!(
            "req -x509 {key} -keyout ca.key -out ca -subj /CN=Generated_CA"
        ));
        self.openssl(&format!(
            "req {key} -keyout key -out request -subj /CN=Generated_Server"
        ));
        self.openssl(&format!(
            "x509 -req -in request -CA ca -CAkey ca.key -set_serial 2 -out cert{extensions}"
        ));
    }
}

/// The server starts with a self-signed certificate, and `reload` makes it take new files and drop
/// its connections. `require` is the client's own way to ask for TLS.
async fn check_homemade(url: &str, require: &str, files: &Homemade, reload: impl Fn()) {
    let with = |parameters: &str| format!("{url}?{parameters}");
    let pinned = format!("tls_ca={}", encode(&files.0.entry("ca")));
    assert_refused(&with("tls=true"), &["`tls_ca`", "`tls_verify=none`"]).await;
    assert_refused(&with(&pinned), &["`tls_name`", "`tls_verify=ca`"]).await;
    let stranger = Certificates::generate().trust_parameter();
    assert_refused(&with(&format!("{stranger}&tls_verify=ca")), &["`tls_ca`"]).await;
    let is_reported = async |client: &LockClient| {
        let findings = client.diagnose().await.unwrap();
        findings
            .iter()
            .any(|finding| finding.contains("is not verified"))
    };
    let named = connect(&with(&format!("{pinned}&tls_name=db.example"))).await;
    let unverified = connect(&with("tls_verify=none")).await;
    hand_over(&unverified, &named).await;
    assert!(is_reported(&unverified).await);
    assert!(!is_reported(&named).await);
    assert!(notifications_arrive(&named).await);

    // One client follows the files through each change.
    let client = connect(&with(&format!("{pinned}&tls_verify=ca"))).await;
    let guard = client.lock("k").ttl(PATIENCE).await.unwrap();
    for extensions in [" -extfile extensions", ""] {
        files.issue(extensions);
        reload();
        guard.refresh().await.unwrap();
        assert_refused(&with(&pinned), &["`tls_verify=ca`"]).await;
        assert_busy(&connect(&with(require)).await, "k").await;
        assert_busy(&connect(url).await, "k").await;
    }
}

#[tokio::test]
async fn mysql_is_reached_with_homemade_certificates_that_rotate() {
    let files = Homemade(Folder::create());
    files.self_sign();
    let server = start_mysql_with([&files.path("cert"), &files.path("key")], &files.path("ca"));
    server.query("CREATE USER app IDENTIFIED BY 'word' REQUIRE SSL; GRANT ALL ON locks.* TO app");
    let url = server.url().replace("root", "app:word");
    check_homemade(&url, "ssl-mode=REQUIRED", &files, || server.restart()).await;
}

#[tokio::test]
async fn postgres_is_reached_with_homemade_certificates_that_rotate() {
    let (files, server) = (Homemade(Folder::create()), Postgres::start(&[]));
    files.self_sign();
    let reload = || {
        let identity = [&files.path("cert"), &files.path("key")];
        serve_postgres_with(
            &server,
            identity,
            &files.path("ca"),
            "hostssl all all all trust",
        );
    };
    reload();
    check_homemade(&server.url(), "sslmode=require", &files, reload).await;
    let is_closed = async || {
        server
            .query("SELECT pid FROM pg_stat_ssl WHERE ssl")
            .is_empty()
    };
    eventually("the dropped clients' connections to close", is_closed).await;
}

#[tokio::test]
async fn the_channel_is_bound_whatever_signed_the_certificate() {
    let (files, server) = (Homemade(Folder::create()), Postgres::start(&[]));
    server.query(&format!(
        "SET password_encryption='scram-sha-256'; ALTER USER postgres PASSWORD '{PASSWORD}'"
    ));
    let url = server.url().replace('@', &format!(":{PASSWORD}@"));
    let (rsa, ec) = ("-newkey rsa:2048 -nodes", Homemade::NEW_KEY);
    for (key, hash) in [(rsa, "sha256"), (rsa, "sha512"), (ec, "sha384")] {
        files.openssl(&format!(
            "req -x509 {key} -{hash} -keyout key -out cert -subj /CN=db"
        ));
        let identity = [&files.path("cert"), &files.path("key")];
        let rules = "hostssl all all all scram-sha-256";
        serve_postgres_with(&server, identity, identity[0], rules);
        let client = connect(&format!("{url}?sslmode=require&channel_binding=require")).await;
        assert!(notifications_arrive(&client).await);
    }
}

#[tokio::test]
async fn an_older_version_of_tls_than_was_asked_for_is_refused() {
    let (files, server) = (Certificates::generate(), Postgres::start(&[]));
    server.query("ALTER SYSTEM SET ssl_max_protocol_version='TLSv1.2'");
    let identity = [&files.server_cert, &files.server_key];
    serve_postgres_with(&server, identity, &files.ca, "host all all all trust");
    let url = format!(
        "{}?sslmode=require&ssl_min_protocol_version=TLSv1.",
        server.url()
    );
    connect(&format!("{url}2")).await;
    assert_refused(&format!("{url}3"), &["TLS 1.3"]).await;
}
