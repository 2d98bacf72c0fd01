//! URLs, beside the options that say the same to `mariadb`.

use std::env;
use std::process::Command;

use lock_tests::deployment::encode;
use lock_tests::server::MySql;
use lock_tests::{Certificates, Form};

use super::Outcome::{self, Certified, Plain, Refused, Socket, Tls};
use super::Reference::{self, Gets, Same};
use super::{compare, run, run_ours, serve_as_child, words};
use crate::database::{Database, PASSWORD, assert_busy, connect, hand_over};
use crate::tls::start_mysql_with;

/// A row is our variables, our URL, and the options of `mariadb`, which by default logs in to the
/// test's server as `{app}` does. `{bare}` is a server without TLS. The user `secret` has a
/// password, and `client` needs a certificate.
#[rustfmt::skip]
const ROWS: &[(&str, Outcome<'static>, Reference)] = &[
    // Where the server is, and the login.
    ("{app} --ssl", Tls, Same),
    ("mariadb://app@{at} --ssl", Tls, Same),
    ("mysql:///?host=127.0.0.1&port={port}&user=secret&password={password}&database=locks --ssl --user=secret --password={password}", Tls, Same),
    ("mysql://secret:wrong@{at} --user=secret --password=wrong", Refused("check the user"), Same),
    ("mysql://app@localhost:{port}/locks?socket={socket}&ssl-mode=DISABLED --protocol=socket --host=localhost --skip-ssl", Socket, Same),
    ("mysql://fresh:{password}@{encoded_socket}:{port}/locks?ssl=false --protocol=socket --host=localhost --skip-ssl --user=fresh --password={password}", Socket, Same),
    ("{app}?socket={socket}&protocol=TCP --ssl --protocol=tcp", Tls, Same),
    // Whether to use TLS.
    ("{app}?ssl-mode=DISABLED --skip-ssl", Plain, Same),
    ("mysql://plain:{password}@{at}?ssl-mode=DISABLED --skip-ssl --user=secret --password={password}", Plain, Same),
    ("{app}?skip-ssl=true --skip-ssl", Plain, Same),
    ("{app}?ssl-mode=REQUIRED --ssl", Tls, Same),
    ("{app}?ssl_mode=preferred --ssl", Tls, Same),
    ("{bare}?ssl-mode=REQUIRED --port={bare_port} --ssl-verify-server-cert", Refused("TLS"), Same),
    ("{app}?ssl-mode=REQIURED --ssl-mode=REQIURED", Refused("`ssl-mode`"), Same),
    ("{app}?ssl-mdoe=REQUIRED --ssl-mdoe=REQUIRED", Refused("`ssl-mdoe`"), Same),
    // Whom to trust. `SSL_CERT_FILE` stands for the system's roots.
    ("{app}?ssl-mode=VERIFY_IDENTITY&ssl-ca={ca} --ssl-ca={ca} --ssl-verify-server-cert", Tls, Same),
    ("{app}?sslmode=verify_ca&sslca={ca} --ssl-ca={ca}", Tls, Same),
    ("SSL_CERT_FILE={ca} {app}?ssl-ca={other_ca} --ssl-ca={other_ca} --ssl-verify-server-cert", Refused("`ssl-ca`"), Same),
    ("{app}?ssl-verify-server-cert=true --ssl-verify-server-cert", Refused("`ssl-ca`"), Same),
    ("SSL_CERT_FILE={ca} {app}?sslaccept=strict --ssl-ca={ca} --ssl-verify-server-cert", Tls, Same),
    ("{app}?ssl={\"rejectUnauthorized\":true} --ssl-verify-server-cert", Refused("`ssl-ca`"), Same),
    ("{app}?ssl-mode=VERIFY_IDENTITY&ssl-ca={ca}&tls-sni-servername=other.invalid --ssl", Refused("`ssl-mode=VERIFY_CA`"), Gets(Tls)),
    ("mysql://client@{at}?ssl-cert={cert}&ssl-key={key} --user=client --ssl-cert={cert} --ssl-key={key}", Certified, Same),
    ("mysql://client@{at}?ssl-ca={ca}&ssl-cert={cert}&ssl-key={key} --user=client --ssl-ca={ca} --ssl-cert={cert} --ssl-key={key}", Certified, Same),
    ("mysql://cold:{password}@{at}?ssl-ca={ca} --user=cold --password={password} --ssl-ca={ca}", Tls, Same),
    // Further protection.
    ("{app}?tls-version=TLSv1.3 --ssl --tls-version=TLSv1.3", Tls, Same),
    ("{app}?ssl-cipher=ECDHE-ECDSA-AES128-GCM-SHA256 --ssl-cipher=ECDHE-ECDSA-AES128-GCM-SHA256", Refused("`ssl-cipher`"), Gets(Tls)),
    // What does not concern locks.
    ("{app}?default-character-set=latin1&connect-timeout=30&compress=true --ssl --default-character-set=latin1 --connect-timeout=30 --compress", Tls, Same),
    ("{app}?charset=utf8&collation=utf8_bin&timezone=%2B08:00&statement-cache-capacity=0&connection_limit=5 --ssl", Tls, Same),
    // Ours.
    ("{app}?tls=false --skip-ssl", Plain, Same),
    ("SSL_CERT_FILE={ca} {app}?tls=true --ssl", Tls, Same),
    ("SSL_CERT_FILE={ca} {app}?tls_ca={other_ca} --ssl", Refused("`tls_ca`"), Gets(Tls)),
];

#[tokio::test]
async fn urls_mean_what_the_options_do_to_mariadb() {
    if serve_as_child().await {
        return;
    }
    let (certificates, other) = (Certificates::generate(), Certificates::generate());
    let identity = [&certificates.server_cert, &certificates.server_key];
    let server = start_mysql_with(identity, &certificates.ca);
    connect(&format!("{}?tls=false", server.url())).await;
    let status = if server.is_mariadb() {
        "information_schema"
    } else {
        "performance_schema"
    };
    // MySQL has no password of `fresh`, `cold` or `plain` cached, and so asks for the password itself.
    server.query(&format!(
        "CREATE USER app, secret IDENTIFIED BY '{PASSWORD}', fresh IDENTIFIED BY '{PASSWORD}',
           cold IDENTIFIED BY '{PASSWORD}', plain IDENTIFIED BY '{PASSWORD}';
         CREATE USER client REQUIRE X509;
         GRANT ALL ON locks.* TO app, secret, fresh, cold, plain, client;
         CREATE TABLE seen (protection text);
         CREATE FUNCTION protection() RETURNS text READS SQL DATA RETURN CASE
           WHEN USER() LIKE 'client@%' THEN 'Certified'
           WHEN (SELECT variable_value FROM {status}.session_status
             WHERE variable_name='Ssl_cipher')<>'' THEN 'Tls'
           WHEN (SELECT host FROM information_schema.processlist WHERE id=CONNECTION_ID())
             LIKE '%:%' THEN 'Plain' ELSE 'Socket' END;
         CREATE TRIGGER record BEFORE INSERT ON lock_leases FOR EACH ROW
           INSERT INTO seen VALUES (protection())"
    ));
    let bare = MySql::start(if server.is_mariadb() {
        &["--skip-ssl"]
    } else {
        &["--tls-version="]
    });
    let (at, socket) = (
        format!("127.0.0.1:{}/locks", server.port()),
        server.folder().entry("socket"),
    );
    let values = [
        ("app", format!("mysql://app@{at}")),
        ("at", at),
        ("port", server.port().to_string()),
        ("bare", bare.url()),
        ("bare_port", bare.port().to_string()),
        ("password", PASSWORD.to_owned()),
        ("encoded_socket", encode(&socket)),
        ("socket", socket),
        ("ca", certificates.ca.display().to_string()),
        ("other_ca", other.ca.display().to_string()),
        ("cert", certificates.client_cert.display().to_string()),
        ("key", certificates.client_key.display().to_string()),
    ];
    let defaults = "--no-defaults --host=127.0.0.1 --port={port} --socket={socket} --protocol=tcp \
                    --user=app --database=locks --batch --skip-column-names";
    let path = [format!("PATH={}", env::var("PATH").unwrap())];

    let differences = ROWS.iter().filter_map(|&(row, expected, reference)| {
        let words_of_row = words(row, &values).into_iter();
        let (options, mut variables): (Vec<_>, _) =
            words_of_row.partition(|word| word.starts_with("--"));
        let url = variables.pop().unwrap();
        let seen = || server.query("SELECT DISTINCT * FROM seen; DELETE FROM seen");
        let test = "urls::mysql::urls_mean_what_the_options_do_to_mariadb";
        let ours = run_ours(test, &url, &variables, seen);
        let mut mariadb = Command::new("mariadb");
        mariadb.args(words(defaults, &values)).args(options);
        let theirs = run(mariadb.args(["-e", "SELECT protection()"]), &path);
        compare(row, (expected, reference), ours, theirs)
    });
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn settings_in_the_url_do_not_break_exclusion() {
    let db = Database::create(Form::MySql);
    let settings = "charset=latin1&timezone=%2B13:00&init-command=SET%20timestamp%3D2000000000";
    let (plain, odd) = (
        db.client().await,
        connect(&format!("{}&{settings}", db.url())).await,
    );
    for (holder, other) in [(&plain, &odd), (&odd, &plain)] {
        let guard = holder.lock("é").await.unwrap();
        assert_busy(other, "é").await;
        guard.release().await.unwrap();
        hand_over(holder, other).await;
    }
}
