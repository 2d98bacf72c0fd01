//! Prepared statements on PostgreSQL.

use std::time::Duration;

use lock_runtime::LockClient;
use lock_tests::server::PgBouncer;

use crate::database::{Database, POSTGRES, connect, cycle};

on! { [postgres]:
    a_direct_connection_prepares_a_bounded_number_of_statements,
    nothing_is_prepared_behind_a_pooler_that_ignores_the_logins_settings,
    a_statement_that_has_gone_costs_no_call,
    a_user_who_may_not_read_the_settings_locks_with_text,
    a_plan_from_an_empty_table_does_not_scan_a_full_one,
}

/// Has each grant and release run this PL/pgSQL, within the client's own session.
fn on_each_write(db: &Database, action: &str) {
    db.query(&format!(
        "CREATE TABLE seen (number bigint);\
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {action}; RETURN NEW; END$$;\
         CREATE TRIGGER look AFTER INSERT OR UPDATE ON lock_leases FOR EACH ROW EXECUTE FUNCTION look()"
    ));
}

const COUNT_STATEMENTS: &str = "INSERT INTO seen SELECT count(*) FROM pg_prepared_statements";

async fn cycles(client: &LockClient, count: usize) {
    let mut last = 0;
    for _ in 0..count {
        let token = cycle(client, "k").await;
        assert!(token > last);
        last = token;
    }
}

async fn a_direct_connection_prepares_a_bounded_number_of_statements(db: Database) {
    let client = db.client().await;
    on_each_write(&db, COUNT_STATEMENTS);
    for key in ["a", "b", "it's $1", "c"] {
        cycle(&client, key).await;
    }
    let most = db.number("SELECT max(number) FROM seen");
    assert!((1..=3).contains(&most), "{most}");

    for ttl in (30..330).map(Duration::from_secs) {
        let guard = client.lock("k").ttl(ttl).await.unwrap();
        guard.release().await.unwrap();
    }
    assert_eq!(db.number("SELECT max(number) FROM seen"), 32);
}

async fn nothing_is_prepared_behind_a_pooler_that_ignores_the_logins_settings(db: Database) {
    let pooler = PgBouncer::start(&POSTGRES, &["ignore_startup_parameters = options"]);
    let client = connect(&db.url_at(pooler.port())).await;
    on_each_write(&db, COUNT_STATEMENTS);
    cycles(&client, 5).await;
    assert_eq!(db.number("SELECT max(number) FROM seen"), 0);
}

/// As behind a pooler that passes for the server itself.
async fn a_statement_that_has_gone_costs_no_call(db: Database) {
    let client = db.client().await;
    cycles(&client, 2).await;
    on_each_write(&db, "EXECUTE 'DEALLOCATE ALL'");
    cycles(&client, 5).await;
    assert_eq!(db.count("lock_leases WHERE owner<>''"), 0);
}

async fn a_user_who_may_not_read_the_settings_locks_with_text(db: Database) {
    db.create_user();
    db.query(&format!(
        "GRANT ALL ON SCHEMA public TO {};REVOKE ALL ON pg_settings FROM PUBLIC",
        db.name
    ));
    cycles(&connect(&db.user_url(db.port())).await, 2).await;
}

async fn a_plan_from_an_empty_table_does_not_scan_a_full_one(db: Database) {
    let client = db.client().await;
    cycles(&client, 1).await;
    db.query("ALTER TABLE lock_leases SET (autovacuum_enabled=off)");
    db.query("VACUUM ANALYZE lock_leases");
    let rows_scanned = "pg_stat_get_xact_tuples_returned('lock_leases'::regclass)";
    on_each_write(&db, &format!("INSERT INTO seen SELECT {rows_scanned}"));
    // The server settles on one plan after five uses.
    cycles(&client, 20).await;
    db.query(&format!(
        "SET LOCAL session_replication_role=replica;\
         INSERT INTO lock_leases SELECT int8send(n),1,'','',1,1,{}+1e9,0 FROM generate_series(1,20000) n",
        db.now()
    ));
    cycles(&client, 5).await;
    let most = db.number("SELECT max(number) FROM seen");
    assert!(most < 20_000, "{most}");
}
