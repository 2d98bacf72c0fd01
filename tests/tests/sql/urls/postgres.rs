//! URLs and `PG*` variables, beside `psql`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use lock_runtime::{ErrorKind, LockClient};
use lock_tests::deployment::encode;
use lock_tests::server::{PgBouncer, Postgres};
use lock_tests::wait::until;
use lock_tests::{Certificates, Folder, Form, Port};

use super::Outcome::{self, Certified, Plain, Refused, Socket, Tls};
use super::Reference::{self, Gets, Same};
use super::{compare, run, run_ours, serve_as_child, words};
use crate::database::{
    Database, PASSWORD, assert_busy, assert_refused, assert_unavailable, connect, hand_over,
};
use crate::logins::notifications_arrive;
use crate::tls::serve_postgres_with;

/// `psql` does not know the parameter.
const FOREIGN: Reference = Gets(Refused("invalid"));

/// `PGHOST` and `PGPORT` name the test's server unless a row sets them. `{app}` is a URL of that
/// server up to its `?`, and `{at}` the part of it after the login. The user `secret` has a
/// password, `client` needs a certificate, and `with_tls` and `no_tls` may log in only that way.
#[rustfmt::skip]
const ROWS: &[(&str, Outcome<'static>, Reference)] = &[
    // Where the server is.
    ("{app}", Tls, Same),
    ("postgresql://app@localhost:{port}/locks", Tls, Same),
    ("PGUSER=app PGDATABASE=locks postgresql://", Tls, Same),
    ("postgres://locks@127.0.0.1:{port}", Tls, Same),
    ("PGPORT={dead} postgres://app@:{port}/locks", Tls, Same),
    ("PGPORT={dead} postgres:///?host=localhost&port={port}&user=app&dbname=locks", Tls, Same),
    ("postgres://app@{encoded_folder}:{port}/locks?sslmode=require", Socket, Same),
    ("postgres:///locks?user=app&host={folder}", Socket, Same),
    ("PGHOST={folder} postgres://app@/locks", Socket, Same),
    ("PGHOST={folder} PGHOSTADDR=127.0.0.1 postgres://app@/locks", Tls, Same),
    ("postgres://app@127.0.0.1:{dead},127.0.0.1:{standby},127.0.0.1:{port}/locks?target_session_attrs=read-write", Tls, Same),
    ("PGHOST=127.0.0.1,{folder} PGPORT={standby},{port} PGTARGETSESSIONATTRS=primary postgres://app@/locks", Socket, Same),
    ("postgres://app@/locks?host=localhost,localhost,localhost&port={port},{port}", Refused("`port`"), Same),
    ("postgres://app@127.0.0.1:{standby}/locks?target_session_attrs=standby", Refused("primary"), Gets(Tls)),
    ("PGPORT={dead} PGSERVICEFILE={files}/services postgres://?service=main", Plain, Same),
    ("PGSERVICE=main PGSERVICEFILE={files}/services PGSSLMODE=disable postgres://?sslmode=require", Tls, Same),
    ("PGSERVICEFILE={files}/services postgres://?service=absent", Refused("`service`"), Same),
    // The login.
    ("postgres://secret:{password}@{at}", Tls, Same),
    ("postgres://odd:a?b#c@{at}", Tls, Same),
    ("postgres://{at}?user=secret&password={password}", Tls, Same),
    ("postgres://{at}?user=app@example.com", Tls, Same),
    ("PGPASSWORD={password} postgres://secret@{at}", Tls, Same),
    ("PGPASSWORD={password} postgres://secret:wrong@{at}", Refused("check the user"), Same),
    ("HOME={files} postgres://secret@{at}?sslmode=disable", Plain, Same),
    ("postgres://secret@{at}?passfile={files}/.pgpass", Tls, Same),
    ("PGPASSFILE={files}/public_pgpass postgres://secret@{at}", Refused("check the user"), Same),
    ("PGPASSFILE={files}/local_pgpass postgres://secret@localhost:{port}/locks", Tls, Same),
    ("PGPASSFILE={files}/local_pgpass PGHOST={folder} postgres://secret@/locks", Refused("check the user"), Same),
    ("PGDATABASE=locks{cr} postgres://app@", Refused("U+000D"), Same),
    // Whether to use TLS.
    ("{app}?sslmode=disable", Plain, Same),
    ("{app}?sslmode=allow", Plain, Same),
    ("postgres://with_tls@{at}?sslmode=allow", Tls, Same),
    ("postgres://no_tls@{at}?sslmode=prefer", Plain, Same),
    ("postgres://no_tls@{at}?sslmode=require", Refused("pg_hba.conf"), Same),
    ("{app}?sslmode=disable&sslmode=require", Tls, Same),
    ("PGSSLMODE=disable {app}", Plain, Same),
    ("PGSSLMODE=verify-full {app}?sslmode=disable", Plain, Same),
    ("{pooler}", Plain, Same),
    ("{pooler}?sslmode=require", Refused("TLS"), Same),
    ("{pooler}?ssl=true", Refused("TLS"), Same),
    ("PGSSLMODE=require {pooler}", Refused("TLS"), Same),
    ("PGREQUIRESSL=1 {pooler}", Refused("TLS"), Same),
    ("PGSSLMODE=verify-ful {app}", Refused("PGSSLMODE"), Same),
    ("{app}?sslmode=", Refused("`sslmode`"), Same),
    ("{pooler}?connection_limit=5?sslmode=require", Refused("`?` where `&` was meant"), Same),
    ("{app}?sslmdoe=require", Refused("`sslmdoe`"), Same),
    // Whom to trust. `SSL_CERT_FILE` stands for the system's roots.
    ("PGSSLMODE=verify-full {app}", Refused("`sslrootcert`"), Same),
    ("PGSSLMODE=verify-full PGSSLROOTCERT={ca} {app}", Tls, Same),
    ("HOME={files} {app}?sslmode=verify-full", Certified, Same),
    ("{app}?sslmode=verify-full&sslrootcert={ca}&host=other.invalid&hostaddr=127.0.0.1", Refused("`sslmode=verify-ca`"), Same),
    ("{app}?sslmode=verify-ca&sslrootcert={ca}&host=other.invalid&hostaddr=127.0.0.1", Tls, Same),
    ("{app}?sslmode=require&sslrootcert={ca}", Tls, Same),
    ("{app}?sslmode=require&sslrootcert={other_ca}", Refused("`sslrootcert`"), Same),
    ("SSL_CERT_FILE={ca} {app}?sslmode=verify-ca&sslrootcert={other_ca}", Refused("`sslrootcert`"), Same),
    ("SSL_CERT_FILE={ca} {app}?sslmode=verify-full&sslrootcert={other_ca}", Refused("`sslrootcert`"), Same),
    ("{app}?sslmode=require&sslrootcert={files}/absent", Refused("`sslrootcert`"), Gets(Tls)),
    ("SSL_CERT_FILE={ca} {app}?sslmode=verify-full", Tls, Gets(Refused("root certificate"))),
    ("postgres://client@{at}?sslcert={cert}&sslkey={key}", Certified, Same),
    ("PGSSLCERT={cert} PGSSLKEY={key} postgres://client@{at}?sslmode=verify-ca&sslrootcert={ca}", Certified, Same),
    ("PGSSLCERT={files}/absent {app}", Tls, Same),
    // Further protection.
    ("postgres://secret:{password}@{at}?sslmode=require&channel_binding=prefer", Tls, Same),
    ("postgres://secret:{password}@{at}?sslmode=require&channel_binding=require", Tls, Same),
    ("postgres://secret:wrong@{at}?channel_binding=require", Refused("check the user"), Same),
    ("PGCHANNELBINDING=require {app}", Refused("`channel_binding=require`"), Same),
    ("{app}?sslmode=disable&channel_binding=require", Refused("`channel_binding=require`"), Same),
    ("{app}?ssl_min_protocol_version=TLSv1.3", Tls, Same),
    ("{app}?gssencmode=require", Refused("`gssencmode`"), Same),
    ("{app}?sslmode=verify-ca&sslrootcert={ca}&sslcrl={files}/absent", Refused("`sslcrl`"), Gets(Tls)),
    // What does not concern locks.
    ("{app}?application_name=shop&connect_timeout=30&keepalives=1&keepalives_idle=30&client_encoding=LATIN1&gssencmode=disable", Tls, Same),
    ("PGTZ=Asia/Tokyo PGOPTIONS=--geqo=off {app}?options=-c%20statement_timeout%3D30s", Tls, Same),
    ("{app}?options=-c%20absent%3D1", Refused("`options`"), Same),
    ("{app}?connect_timeout=soon", Refused("`connect_timeout`"), Same),
    // sqlx, Prisma and Supabase.
    ("{app}?ssl-mode=verify-full&ssl-root-cert={ca}&statement-cache-capacity=0&options[geqo]=off&options=-c+jit%3Doff", Tls, FOREIGN),
    ("{pooler}?pgbouncer=true&connection_limit=1&pool_timeout=20&schema=public&supa=base-pooler.x", Plain, FOREIGN),
    // Ours.
    ("PGSSLMODE=require {app}?tls=false", Plain, FOREIGN),
    ("PGSSLMODE=disable PGSSLROOTCERT={ca} {app}?tls=true", Tls, FOREIGN),
    ("SSL_CERT_FILE={ca} {app}?tls=true", Tls, FOREIGN),
    ("SSL_CERT_FILE={ca} {app}?tls_ca={other_ca}", Refused("`tls_ca`"), FOREIGN),
    ("SSL_CERT_FILE={ca} PGSSLROOTCERT={other_ca} {app}?tls=true", Refused("`tls_ca`"), FOREIGN),
    ("{app}?sslmode=require&sslrootcert={ca}&tls_name=other.invalid", Refused("`tls_name`"), FOREIGN),
    ("{app}?host={folder}&tls=true", Refused("a socket has no TLS"), FOREIGN),
    ("{app}?sslmode=require&tls=false", Refused("contradict"), FOREIGN),
    ("{app}?sslmode=verify-full&tls_verify=none", Refused("contradict"), FOREIGN),
];

/// These need `psql` 16. An older one refuses them all.
#[rustfmt::skip]
const NEWER_ROWS: &[(&str, Outcome<'static>, Reference)] = &[
    ("SSL_CERT_FILE={ca} {app}?sslrootcert=system&sslmode=verify-full&sslcertmode=disable", Tls, Same),
    ("SSL_CERT_FILE={other_ca} {app}?sslrootcert=system&load_balance_hosts=random", Refused("TLS"), Same),
    ("SSL_CERT_FILE={ca} {app}?sslrootcert=system&sslmode=require&sslcertmode=allow", Refused("verify-full"), Same),
    ("{app}?require_auth=none", Refused("`require_auth`"), Gets(Tls)),
];

fn start_server(certificates: &Certificates) -> Postgres {
    let server = Postgres::start(&[]);
    server.query(&format!(
        "CREATE USER app SUPERUSER; CREATE USER locks SUPERUSER; CREATE USER client SUPERUSER;
         CREATE USER with_tls SUPERUSER; CREATE USER no_tls SUPERUSER;
         CREATE USER \"app@example.com\" SUPERUSER; SET password_encryption='scram-sha-256';
         CREATE USER secret SUPERUSER PASSWORD '{PASSWORD}';
         CREATE USER odd SUPERUSER PASSWORD 'a?b#c';
         CREATE TABLE seen (protection text);
         CREATE FUNCTION protection() RETURNS text LANGUAGE sql AS $$ SELECT CASE
           WHEN client_dn IS NOT NULL THEN 'Certified' WHEN ssl THEN 'Tls'
           WHEN inet_client_addr() IS NULL THEN 'Socket' ELSE 'Plain' END
           FROM pg_stat_ssl WHERE pid=pg_backend_pid() $$;
         CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO seen VALUES (protection()); RETURN NEW; END $$"
    ));
    serve_postgres_with(
        &server,
        [&certificates.server_cert, &certificates.server_key],
        &certificates.ca,
        "local replication all trust\nhost replication all all trust\n\
         hostssl all with_tls all trust\nhostnossl all no_tls all trust\n\
         hostssl all client all cert\nhost all secret,odd all scram-sha-256\n\
         host all app,locks,postgres,\"app@example.com\" all trust",
    );
    // The harness trusts everybody on the socket, and the first rule that matches decides.
    let rules = server.folder().entry("data/pg_hba.conf");
    let others = fs::read_to_string(&rules).unwrap();
    fs::write(rules, format!("local all secret scram-sha-256\n{others}")).unwrap();
    server.restart();
    server
}

/// A home folder with each of the files that libpq looks for.
fn write_files(server: &Postgres, certificates: &Certificates) -> Folder {
    let (files, port) = (Folder::create(), server.port());
    let private = |name, contents: Vec<u8>| {
        fs::set_permissions(files.write(name, contents), Permissions::from_mode(0o600)).unwrap();
    };
    let passwords = format!(
        "# A comment.\n*:*:other:secret:wrong\nmalformed {PASSWORD}\n\
         127.0.0.1:{port}:*:secret:{PASSWORD}\n*:*:*:*:wrong\n"
    );
    private(".pgpass", passwords.clone().into());
    let local = format!("localhost:*:*:*:{PASSWORD}");
    private("local_pgpass", local.into());
    let public = files.write("public_pgpass", passwords);
    fs::set_permissions(public, Permissions::from_mode(0o644)).unwrap();
    fs::create_dir(files.entry(".postgresql")).unwrap();
    for (name, source) in [
        (".postgresql/root.crt", &certificates.ca),
        (".postgresql/postgresql.crt", &certificates.client_cert),
        (".postgresql/postgresql.key", &certificates.client_key),
    ] {
        private(name, fs::read(source).unwrap());
    }
    let services = format!(
        "[other]\nuser=nobody\n\n# A comment.\n[main]\nhost=127.0.0.1\nport={port}\nuser=app\n\
         dbname=locks\nsslmode=disable\n"
    );
    files.write("services", services);
    files
}

#[tokio::test]
async fn urls_and_variables_mean_what_they_do_to_psql() {
    if serve_as_child().await {
        return;
    }
    let (certificates, other) = (Certificates::generate(), Certificates::generate());
    let server = start_server(&certificates);
    connect(&format!("{}?tls=false", server.url())).await;
    server.query(
        "CREATE TRIGGER record BEFORE INSERT ON lock_leases FOR EACH ROW EXECUTE FUNCTION record()",
    );
    let (standby, dead, home) = (server.start_standby(), Port::claim(), Folder::create());
    let pooler = PgBouncer::start(&server, &["server_tls_sslmode = disable"]);
    let files = write_files(&server, &certificates);
    let at = format!("127.0.0.1:{}/locks", server.port());
    let folder = server.folder().path().display().to_string();
    let values = [
        ("app", format!("postgres://app@{at}")),
        ("at", at),
        ("pooler", pooler.url()),
        ("port", server.port().to_string()),
        ("standby", standby.port().to_string()),
        ("dead", dead.to_string()),
        ("cr", "\r".to_owned()),
        ("password", PASSWORD.to_owned()),
        ("encoded_folder", encode(&folder)),
        ("folder", folder),
        ("home", home.path().display().to_string()),
        ("files", files.path().display().to_string()),
        ("ca", certificates.ca.display().to_string()),
        ("other_ca", other.ca.display().to_string()),
        ("cert", files.entry(".postgresql/postgresql.crt")),
        ("key", files.entry(".postgresql/postgresql.key")),
    ];
    let psql = &server.query("SELECT setting||'/psql' FROM pg_config WHERE name='BINDIR'")[0][0];
    let version = &server.query("SHOW server_version_num")[0][0];
    let newer = NEWER_ROWS.iter().map(|&(row, ours, theirs)| {
        let is_new = version.parse::<u32>().unwrap() >= 160_000;
        (row, ours, if is_new { theirs } else { FOREIGN })
    });

    let differences = ROWS.iter().copied().chain(newer).filter_map(|row| {
        let (row, expected, reference) = row;
        let whole = format!("HOME={{home}} PGHOST=127.0.0.1 PGPORT={{port}} {row}");
        let mut variables = words(&whole, &values);
        let url = variables.pop().unwrap();
        let arguments = ["-XAtw", "-c", "SELECT protection()", &url];
        let theirs = run(Command::new(psql).args(arguments), &variables);
        let seen =
            || server.query("WITH s AS (DELETE FROM seen RETURNING *) SELECT DISTINCT * FROM s");
        let test = "urls::postgres::urls_and_variables_mean_what_they_do_to_psql";
        let ours = run_ours(test, &url, &variables, seen);
        compare(row, (expected, reference), ours, theirs)
    });
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[tokio::test]
async fn settings_in_the_url_do_not_break_exclusion() {
    let db = Database::create(Form::Postgres);
    let plain = db.client().await;
    db.query(
        "CREATE SCHEMA other; CREATE TABLE seen AS SELECT '' AS setting;
         CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           UPDATE public.seen SET setting=concat_ws(' ',current_setting('application_name'),
             current_setting('statement_timeout'),current_setting('synchronous_commit'));
           RETURN NEW; END $$;
         CREATE TRIGGER record BEFORE INSERT ON lock_leases FOR EACH ROW
           WHEN (NEW.name='lock:é') EXECUTE FUNCTION record()",
    );
    let options = "-c search_path=other,public -c TimeZone=Pacific/Kiritimati \
        -c default_transaction_isolation=serializable -c client_encoding=LATIN1 \
        -c standard_conforming_strings=off -c bytea_output=escape --Synchronous-Commit=off \
        -c statement_timeout=50s";
    let url = format!(
        "{}&application_name=shop&options={}",
        db.url(),
        encode(options)
    );
    let odd = connect(&url).await;
    let _guard = odd.lock("é").await.unwrap();
    assert_eq!(db.query("SELECT * FROM seen"), [["shop 50s on"]]);
    assert_busy(&plain, "é").await;
    hand_over(&plain, &odd).await;
    hand_over(&odd, &plain).await;

    for path in ["other", "pg_temp"] {
        let url = format!("{}&options=-csearch_path%3D{path}", db.url());
        assert_refused(&url, &["`?schema=`"]).await;
    }
}

#[tokio::test]
async fn a_list_of_hosts_follows_the_primary() {
    let old = Postgres::start(&[]);
    let new = old.start_standby();
    old.query("ALTER SYSTEM SET synchronous_standby_names='*'");
    old.query("SELECT pg_reload_conf()");
    let is_synchronous = || old.query("SELECT sync_state FROM pg_stat_replication") == [["sync"]];
    until("a synchronous standby", is_synchronous);
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", new.port(), old.port());
    let url = format!("postgres://postgres@{hosts}/locks");
    let client = connect(&url).await;
    let guard = client.lock("k").await.unwrap();

    old.kill();
    let timeout = Duration::from_secs(2);
    let between = LockClient::builder(&url).timeout(timeout);
    assert_unavailable(between.connect().await, "");
    new.query("SELECT pg_promote()");
    guard.refresh().await.unwrap();
    assert_busy(&connect(&url).await, "k").await;
    // The listener connects again after a pause of its own.
    let listens = async || notifications_arrive(&client).await;
    lock_tests::wait::eventually("notifications", listens).await;
}

#[tokio::test]
async fn hosts_of_different_clusters_are_refused() {
    // Each test server is a copy of one cluster, so the second is given another's number.
    let (first, second) = (Postgres::start(&[]), Postgres::start(&[]));
    second.query(
        "CREATE FUNCTION pg_control_system() RETURNS TABLE (system_identifier bigint) \
         LANGUAGE sql AS 'SELECT 7::bigint'; \
         ALTER DATABASE locks SET search_path=public,pg_catalog",
    );
    let url = |other: &Postgres| {
        let hosts = format!("127.0.0.1:{},localhost:{}", first.port(), other.port());
        format!("postgres://postgres@{hosts}/locks")
    };
    connect(&url(&first)).await;
    // On a busy machine a server may answer too late to be compared.
    let is_refused = async || {
        let error = LockClient::connect(url(&second)).await.err();
        error.is_some_and(|error| {
            error.kind() == ErrorKind::Config && error.to_string().contains("different clusters")
        })
    };
    lock_tests::wait::eventually("a refusal", is_refused).await;
}
