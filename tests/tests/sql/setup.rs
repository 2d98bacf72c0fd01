//! Making the tables, the manual's DDL and grants, and what `connect` refuses.

use futures_util::future::{join_all, try_join_all};
use lock_runtime::{ErrorKind, LockClient};
use lock_tests::server::{MySql, PgBouncer};
use lock_tests::{Form, Port};

use crate::database::{
    Database, PASSWORD, POSTGRES, assert_busy, assert_refused, connect, cycle, hand_over,
    spawn_waiter,
};

on! { [mysql, mysql_row, postgres]:
    many_clients_make_the_tables_at_once,
    the_manuals_ddl_and_grants_are_enough,
    the_manuals_ddl_is_what_the_client_makes,
    each_missing_right_is_named,
}
on! { [mysql, postgres]:
    the_table_of_holders_is_needed_only_by_those_who_use_it,
    many_clients_make_the_table_of_holders_at_once,
    a_missing_database_is_named,
    a_wrong_password_is_named,
    missing_tables_without_the_right_to_make_them_give_the_ddl,
    a_table_of_the_wrong_shape_is_named,
    harmless_additions_to_a_table_are_allowed,
    a_server_that_is_down_is_unavailable,
}

const MANUAL: &str = include_str!("../../../docs/sql.md");

/// The manual's `CREATE TABLE` statements for PostgreSQL.
pub fn manuals_tables() -> &'static str {
    let (_, block) = MANUAL.split_once("```postgresql\n").unwrap();
    block.split_once("GRANT").unwrap().0
}

/// Runs the manual's SQL for the plain lock, for this test's database and user.
fn follow_the_manual(db: &Database) {
    db.create_user();
    run_manuals_block(db, "lock_leases");
    if db.form == Form::MySqlRow {
        run_manuals_block(db, "lock_rows");
    }
}

fn run_manuals_block(db: &Database, first_table: &str) {
    let start = format!("CREATE TABLE IF NOT EXISTS {first_table} ");
    let mut blocks = MANUAL.split(db.pick("```mysql\n", "```postgresql\n"));
    let block = blocks.find(|block| block.starts_with(&start)).unwrap();
    let (sql, _) = block.split_once("```").unwrap();
    let sql = sql.replace(" locks.", &format!(" {}.", db.name));
    db.query(&sql.replace(" app;", &format!(" {};", db.name)));
}

async fn the_table_of_holders_is_needed_only_by_those_who_use_it(db: Database) {
    follow_the_manual(&db);
    let client = connect(&db.user_url(db.port())).await;
    let assert_refused = async |part: &str| {
        let read = client.lock("k").shared(true).await.map(drop);
        let lead = client.leader("k").value("v").run(async |_| ()).await;
        for error in [read, lead].map(Result::unwrap_err) {
            assert_eq!(error.kind(), ErrorKind::Config, "{error}");
            let message = error.to_string();
            assert!(
                message.contains("lock_holders") && message.contains(part),
                "{message}"
            );
        }
    };
    assert_refused("CREATE TABLE").await;
    client.leader("k").run(async |_| ()).await.unwrap();

    // Another user makes the table, and this one has no right to it.
    let reader = db.client().await.lock("read").shared(true).await.unwrap();
    assert_refused("GRANT").await;
    assert_busy(&client, "read").await;
    assert_eq!(client.inspect("read").await.unwrap().unwrap().holders(), []);
    assert_eq!(client.list("").next_page().await.unwrap().unwrap().len(), 1);
    let writer = spawn_waiter(&client, "read");
    db.await_count("lock_waiters", 1).await;
    reader.release().await.unwrap();
    writer.await.unwrap().release().await.unwrap();
    db.await_count("lock_leases", 0).await;

    run_manuals_block(&db, "lock_holders");
    let reader = client.lock("k").await.unwrap().downgrade().await.unwrap();
    reader.refresh().await.unwrap();
    reader.release().await.unwrap();
}

async fn many_clients_make_the_table_of_holders_at_once(db: Database) {
    let clients = join_all((0..8).map(|_| db.client())).await;
    let read = |client: &LockClient| client.try_lock("k").shared(true).into_future();
    let _readers = try_join_all(clients.iter().map(read)).await.unwrap();
    assert_eq!(db.count("lock_holders"), 8);
}

async fn many_clients_make_the_tables_at_once(db: Database) {
    let clients = join_all((0..12).map(|_| db.client())).await;
    hand_over(&clients[0], &clients[11]).await;
}

async fn the_manuals_ddl_and_grants_are_enough(db: Database) {
    follow_the_manual(&db);
    let url = db.user_url(db.port());
    let (first, second) = (connect(&url).await, connect(&url).await);
    hand_over(&first, &second).await;

    let _guard = first.lock("k").await.unwrap();
    assert_eq!(second.list("").next_page().await.unwrap().unwrap().len(), 1);
    assert!(second.force_release("k").await.unwrap());
    cycle(&second, "k").await;
    let findings = second.diagnose().await.unwrap();
    assert!(
        !findings.iter().any(|f| f.contains("GRANT")),
        "{findings:?}"
    );
    db.await_count("lock_leases", 0).await;
}

async fn the_manuals_ddl_is_what_the_client_makes(db: Database) {
    let by_client = Database::create(db.form);
    let client = by_client.client().await;
    follow_the_manual(&db);
    if db.form.has_shared() {
        drop(client.lock("k").shared(true).await.unwrap());
        run_manuals_block(&db, "lock_holders");
    }
    let describe = format!(
        "SELECT table_name,column_name,data_type,character_maximum_length,collation_name,\
         is_nullable FROM information_schema.columns WHERE table_schema={} \
         ORDER BY table_name,ordinal_position",
        db.pick("DATABASE()", "'public'")
    );
    assert!(!db.query(&describe).is_empty());
    assert_eq!(db.query(&describe), by_client.query(&describe));
}

async fn each_missing_right_is_named(db: Database) {
    follow_the_manual(&db);
    let (user, url) = (&db.name, db.user_url(db.port()));
    let client = connect(&url).await;
    let tables: &[_] = match db.form {
        Form::MySqlRow => &["lock_rows"],
        _ => &["lock_leases", "lock_waiters", "lock_sweeps"],
    };
    for table in tables {
        for right in ["SELECT", "INSERT", "UPDATE", "DELETE"] {
            db.query(&format!("REVOKE {right} ON {table} FROM {user}"));
            assert_refused(&url, &[table, "GRANT"]).await;
            let findings = client.diagnose().await.unwrap();
            assert!(findings.iter().any(|f| f.contains(table)), "{findings:?}");
            db.query(&format!("GRANT {right} ON {table} TO {user}"));
        }
    }
}

async fn a_missing_database_is_named(db: Database) {
    let url = |database| db.url_with(db.admin(), db.port(), database);
    assert_refused(&url("absent"), &["absent", "CREATE DATABASE"]).await;
    if !db.is_postgres() {
        assert_refused(&url(""), &["the database is missing"]).await;
    }
    assert_refused(&url("a%00b"), &["%00"]).await;
}

async fn a_wrong_password_is_named(db: Database) {
    db.create_user();
    for user in [&db.name, "nobody"] {
        let url = db.url_with(&format!("{user}:{PASSWORD}x"), db.port(), &db.name);
        assert_refused(&url, &["check the user and the password"]).await;
    }
}

async fn missing_tables_without_the_right_to_make_them_give_the_ddl(db: Database) {
    db.create_user();
    let name = &db.name;
    db.query(&db.pick(
        format!("GRANT SELECT ON {name}.* TO {name}"),
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC".to_owned(),
    ));
    let parts = ["GRANT", "CREATE TABLE IF NOT EXISTS lock_leases"];
    assert_refused(&db.user_url(db.port()), &parts).await;
}

async fn a_table_of_the_wrong_shape_is_named(db: Database) {
    let flaws = [
        ("DROP COLUMN token", "has no column `token`"),
        ("ADD COLUMN note int NOT NULL", "extra column `note`"),
        ("ADD UNIQUE (token)", "only unique key"),
        (
            db.pick("DROP PRIMARY KEY", "DROP CONSTRAINT lock_leases_pkey"),
            "only unique key",
        ),
        (
            db.pick("MODIFY token int", "ALTER token TYPE int"),
            "not bigint",
        ),
        (
            db.pick("MODIFY name varchar(255)", "ALTER name TYPE text"),
            "has `name` as",
        ),
        db.pick(
            ("ENGINE=MEMORY", "not an InnoDB"),
            ("SET UNLOGGED", "unlogged"),
        ),
    ];
    for (change, flaw) in flaws {
        db.client().await;
        db.query(&format!("ALTER TABLE lock_leases {change}"));
        assert_refused(&db.url(), &["lock_leases", flaw, "CREATE TABLE"]).await;
        db.query("DROP TABLE lock_leases");
    }
}

async fn harmless_additions_to_a_table_are_allowed(db: Database) {
    db.client().await;
    db.query("ALTER TABLE lock_leases ADD COLUMN readers int NOT NULL DEFAULT 0");
    db.query("CREATE INDEX by_holder ON lock_leases (holder)");
    hand_over(&db.client().await, &db.client().await).await;
}

async fn a_server_that_is_down_is_unavailable(db: Database) {
    let port = Port::claim();
    let error = LockClient::connect(db.url_at(port.number()))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(
        error.to_string().contains(&format!("127.0.0.1:{port}")),
        "{error}"
    );
}

#[tokio::test]
async fn a_read_only_postgres_is_refused() {
    let db = Database::create(Form::Postgres);
    db.client().await;
    db.query(&format!(
        "ALTER DATABASE {} SET default_transaction_read_only=on",
        db.name
    ));
    assert_refused(&db.url(), &["primary"]).await;
}

#[tokio::test]
async fn a_mysql_that_can_not_keep_locks_is_refused() {
    let server = MySql::start(&["--log-bin=log", "--server-id=1"]);
    connect(&server.url()).await;
    server.query("SET GLOBAL binlog_format=STATEMENT");
    assert_refused(&server.url(), &["ROW or MIXED"]).await;

    server.query("CREATE USER app; GRANT ALL ON locks.* TO app");
    server.query("SET GLOBAL binlog_format=ROW, GLOBAL read_only=1");
    assert_refused(&server.url().replace("root", "app"), &["primary"]).await;
}

#[tokio::test]
async fn pgbouncers_refusals_are_config() {
    let pooler = PgBouncer::start(&POSTGRES, &[]);
    let url = pooler.url();
    assert_refused(&url.replace("postgres@", "nobody@"), &["check the user"]).await;
    assert_refused(&url.replace("/locks", "/absent"), &["CREATE DATABASE"]).await;
}

#[tokio::test]
async fn connections_must_be_a_number_in_row_mode() {
    let url = Database::create(Form::MySql).url();
    assert_refused(&format!("{url}&connections=5"), &["only with `mode=row`"]).await;
    for value in ["0", "-1", "many", "65536"] {
        let url = format!("{url}&mode=row&connections={value}");
        assert_refused(&url, &["`connections` must be"]).await;
    }
}

#[test]
fn a_mistake_in_the_url_is_found_without_a_server() {
    let port = Port::claim();
    for (url, part) in [
        ("mysql://HOST", "the database is missing"),
        ("mysql://HOST,HOST/db", "one host"),
        ("mysql://HOST/db?connections=5", "only with `mode=row`"),
        ("mysql://HOST/db?mode=row&connections=0", "`connections`"),
        ("mysql://HOST/db?ssl-cert=c", "`ssl-key`"),
        ("mysql://HOST/db?schema=s", "`schema`"),
        ("postgres://HOST/db?schema=pg_temp", "`schema`"),
        ("postgres://HOST/db?application_name=a%00b", "%00"),
        ("postgres://HOST/db?hostaddr=name", "`hostaddr`"),
        ("postgres://HOST/db?tls_verify=some", "`tls_verify`"),
    ] {
        let url = url.replace("HOST", &format!("127.0.0.1:{port}"));
        let error = LockClient::builder(&url).connect_lazy().expect_err(&url);
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(part), "{url}: {error}");
    }
}
