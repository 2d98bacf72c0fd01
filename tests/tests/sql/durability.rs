//! Our commits on PostgreSQL are durable, wherever `synchronous_commit` has been turned down.

use std::time::Duration;

use lock_tests::Form;
use lock_tests::server::{PgBouncer, Postgres};

use crate::database::{Database, POSTGRES, assert_busy, connect};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_grant_survives_a_crash_of_a_server_that_commits_asynchronously() {
    let server = Postgres::start(&["synchronous_commit=off", "wal_writer_delay=10s"]);
    let client = connect(&server.url()).await;
    server.query("CHECKPOINT");
    let request = client.lock("k").ttl(HOUR).watchdog(false);
    let _guard = request.await.unwrap();
    server.restart();
    assert_busy(&connect(&server.url()).await, "k").await;
}

/// The values of the setting under which every kind of change to a lease commits.
async fn settings_at_commit(db: &Database, url: &str) -> Vec<String> {
    let client = connect(url).await;
    db.query(
        "CREATE TABLE seen (setting text);\
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS \
         $$BEGIN INSERT INTO seen VALUES (current_setting('synchronous_commit')); RETURN NEW; END$$;\
         CREATE CONSTRAINT TRIGGER look AFTER INSERT OR UPDATE ON lock_leases \
         INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION look()",
    );
    for shared in [false, true] {
        let guard = client.lock("k").shared(shared).await.unwrap();
        guard.refresh().await.unwrap();
        guard.release().await.unwrap();
    }
    let guard = client.lock("k").await.unwrap();
    let _reader = guard.downgrade().await.unwrap();
    assert!(client.force_release("k").await.unwrap());
    db.query("SELECT DISTINCT setting FROM seen").concat()
}

#[tokio::test]
async fn a_weaker_setting_of_the_database_is_raised_and_a_stronger_one_stays() {
    for (set, used) in [
        ("off", "on"),
        ("local", "on"),
        ("remote_write", "on"),
        ("remote_apply", "remote_apply"),
    ] {
        let db = Database::create(Form::Postgres);
        let name = &db.name;
        db.query(&format!(
            "ALTER DATABASE {name} SET synchronous_commit={set}"
        ));
        assert_eq!(settings_at_commit(&db, &db.url()).await, [used]);
    }
}

#[tokio::test]
async fn the_setting_of_a_role_is_raised() {
    let db = Database::create(Form::Postgres);
    db.create_user();
    let name = &db.name;
    db.query(&format!(
        "GRANT ALL ON SCHEMA public TO {name}; ALTER ROLE {name} SET synchronous_commit=off"
    ));
    let url = db.user_url(db.port());
    assert_eq!(settings_at_commit(&db, &url).await, ["on"]);
}

#[tokio::test]
async fn a_weaker_setting_of_a_url_is_raised_and_a_stronger_one_stays() {
    for (set, used) in [("off", "on"), ("remote_apply", "remote_apply")] {
        let db = Database::create(Form::Postgres);
        let url = format!("{}&options=-c%20synchronous_commit%3D{set}", db.url());
        assert_eq!(settings_at_commit(&db, &url).await, [used]);
    }
}

#[tokio::test]
async fn the_setting_of_a_pooler_is_raised() {
    let db = Database::create(Form::Postgres);
    let entry = format!(
        "{} = host=127.0.0.1 port={} connect_query='SET synchronous_commit=off'",
        db.name,
        db.port()
    );
    let pooler = PgBouncer::start(&POSTGRES, &["[databases]", &entry]);
    let url = db.url_at(pooler.port());
    assert_eq!(settings_at_commit(&db, &url).await, ["on"]);
}
