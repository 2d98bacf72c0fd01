//! URLs as people paste and mistype them.

use lock_runtime::{ErrorKind, LockClient};
use lock_tests::server::Redis;

use super::bad_input::assert_config;
use crate::stage::{assert_free, assert_held};

#[tokio::test]
async fn a_bad_url_is_config_and_names_the_cause() {
    for (url, cause) in [
        ("", "scheme"),
        ("127.0.0.1", "scheme"),
        ("mongo://127.0.0.1", "redis+sentinel"),
        ("memory://?ttl=3", "prefix"),
        ("memory://?prefix=a&prefix=b", "twice"),
        ("memory://?prefix=%ff", "UTF-8"),
        ("redis://", "host"),
        ("redis://127.0.0.1:99999", "port"),
        ("redis://[::1", "IPv6"),
    ] {
        assert_config(LockClient::connect(url).await, cause);
    }
    let long = "p".repeat(129);
    assert_config(
        LockClient::builder("memory://")
            .prefix(&long)
            .connect()
            .await,
        "prefix",
    );
}

#[tokio::test]
async fn a_pasted_url_works() {
    let redis = Redis::start(&["requirepass p@ss/w:rd%"]);
    let address = format!(":p%40ss%2Fw%3Ard%25@127.0.0.1:{}", redis.port());
    let client = LockClient::connect(format!("redis://{address}"))
        .await
        .unwrap();
    let _guard = client.lock("k").await.unwrap();
    for url in [
        format!("  redis://{address}\n"),
        format!("REDIS://{address}"),
        format!("redis://{address}/"),
        format!("redis://default{address}/0"),
        format!("redis://{address}?prefix=lock:"),
    ] {
        assert_held(&LockClient::connect(url).await.unwrap(), "k").await;
    }
    let other_database = LockClient::connect(format!("redis://{address}/3"))
        .await
        .unwrap();
    assert_free(&other_database, "k").await;
}

#[tokio::test]
async fn memory_stores_are_shared_by_name_alone() {
    let connect = async |url| LockClient::connect(url).await.unwrap();
    let _unnamed = connect("memory://").await.lock("k").await.unwrap();
    assert_free(&connect("memory://").await, "k").await;

    let _named = connect("memory://urls?prefix=shop:")
        .await
        .lock("k")
        .await
        .unwrap();
    let builder = LockClient::builder("memory://urls").prefix("shop:");
    assert_held(&builder.connect().await.unwrap(), "k").await;
    assert_free(&connect("memory://urls").await, "k").await;
    assert_free(&connect("memory://other-urls?prefix=shop:").await, "k").await;
}

/// Checks that each URL is `Config` before any connection, with this in its message and no password.
fn assert_all_named(cases: &[(&str, &str)]) {
    let closed = lock_tests::Port::claim();
    let mut wrong = Vec::new();
    for (form, cause) in cases {
        let url = form.replace("HOST", &format!("127.0.0.1:{closed}"));
        let outcome = LockClient::builder(url).connect_lazy().map(drop);
        let is_named = outcome.as_ref().is_err_and(|error| {
            let message = error.to_string();
            error.kind() == ErrorKind::Config && message.contains(cause)
        });
        if !is_named || format!("{outcome:?}").contains("hunter2") {
            wrong.push(format!("{form:?}: {outcome:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn a_character_that_does_not_show_is_named() {
    assert_all_named(&[
        ("memory://?prefix=shop\r:", "U+000D"),
        ("memory://?prefix=shop%0D:", "U+000D"),
        ("memory://?prefix=shop:\n&timeout=1s", "U+000A"),
        ("memory://?prefix=\u{feff}shop:", "U+FEFF"),
        ("memory://?prefix=shop:\u{200b}", "U+200B"),
        ("memory://?prefix=my\u{a0}shop:", "U+00A0"),
        ("memory://?prefix=shop: &timeout=1s", "a space"),
        ("\u{200b}redis://HOST", "U+200B"),
        ("redis://HOST/1\r?timeout=1s", "U+000D"),
        ("redis://app\r:hunter2@HOST", "U+000D"),
        ("redis://app:hunter2\r@HOST", "line ending"),
        ("redis+sentinel://HOST/main\r?db=1", "U+000D"),
        ("postgres://HOST/shop\r?sslmode=require", "U+000D"),
        ("postgres://HOST/shop?schema=locks\r&timeout=1s", "U+000D"),
        ("mysql://HOST?database=shop\t&timeout=1s", "U+0009"),
        ("zookeeper://HOST/locks\u{200e}", "U+200E"),
    ]);
    for (prefix, cause) in [
        ("shop\r:", "U+000D"),
        ("shop:\n", "U+000A"),
        (" a", "a space"),
    ] {
        let builder = LockClient::builder("memory://").prefix(prefix);
        assert_config(builder.connect().await, cause);
    }
}

#[test]
fn a_parameter_is_not_taken_for_the_end_of_another_part() {
    const QUESTION: &str = "`?` where `&` was meant";
    assert_all_named(&[
        (
            "postgres://HOST/db?connection_limit=5?sslmode=require",
            QUESTION,
        ),
        (
            "postgres://HOST/db?password=hunter2?sslmode=require",
            QUESTION,
        ),
        ("postgres://HOST/db??sslmode=require", QUESTION),
        ("mysql://HOST/db?charset=utf8?ssl-mode=REQUIRED", QUESTION),
        ("redis://HOST?prefix=shop:?tls=true", QUESTION),
        ("etcd://https://HOST?prefix=shop:?timeout=1s", QUESTION),
        (
            "mysql://HOST/db?charset=utf8;ssl=true",
            "`;` where `&` was meant",
        ),
        (
            "postgres://HOST/db?user=app;password=hunter2",
            "`;` where `&`",
        ),
        (
            "postgres://HOST/db?pgbouncer=true sslmode=require",
            "`&` is missing",
        ),
        (
            "postgres://HOST/db?pgbouncer=truesslmode=require",
            "`&` is missing",
        ),
        (
            "postgres://HOST/db?user=app,password=hunter2",
            "`&` is missing",
        ),
        (
            "postgres://HOST/db&sslmode=require",
            "`&` where `?` was meant",
        ),
        (
            "postgres://HOST/db&password=hunter2",
            "`&` where `?` was meant",
        ),
        (
            "zookeeper://a:hunter2@HOST/locks;tls=true",
            "`;` where `?` was meant",
        ),
    ]);
}

#[test]
fn what_is_pasted_from_elsewhere_is_told_its_cause_and_its_fix() {
    assert_all_named(&[
        (
            "postgresql+psycopg://a:hunter2@HOST/db",
            "write postgresql://",
        ),
        ("postgresql+psycopg_async://HOST/db", "write postgresql://"),
        ("mysql+pymysql://HOST/db", "write mysql://"),
        ("mysql2://HOST/db", "write mysql://"),
        ("postgis://HOST/db", "write postgres://"),
        ("redis+tls://HOST", "write redis://, and add `tls=true`"),
        (
            "rediss+cluster://HOST",
            "write redis+cluster://, and add `tls=true`",
        ),
        ("redis-sentinel://HOST/main", "write redis+sentinel://"),
        ("https://HOST", "etcd://https://"),
        (
            "jdbc:postgresql://HOST/db?password=hunter2",
            "remove `jdbc:`",
        ),
        ("\"redis://:hunter2@HOST\"", "quotes"),
        ("'redis://HOST'", "quotes"),
        ("LOCK_URL=redis://:hunter2@HOST", "only the URL"),
        ("psql 'postgres://a:hunter2@HOST/db'", "only the URL"),
        ("redis://HOST # the cache", "comment"),
        ("${LOCK_URL}", "expanded"),
        ("redis://:${PASSWORD}@HOST", "expanded"),
        ("memory://?prefix=${APP}:", "expanded"),
        ("host=db password=hunter2 dbname=shop", "name=value"),
        ("Server=db;Password=hunter2;", "name=value"),
        ("app:hunter2@tcp(HOST)/shop", "mysql://user:password@host"),
        ("redis://HOST?family=6", "ioredis"),
        ("redis://HOST?family=6&password_file=x", "`family`"),
        ("mysql://HOST/db?serverVersion=8.0", "Doctrine"),
        ("mysql://HOST/db?parseTime=true", "remove it"),
        ("mysql://HOST/db?useSSL=true", "`tls=true`"),
        ("rediss://HOST?ssl_cert_reqs=required", "`tls=true`"),
        ("redis://HOST?password=hunter2", "user:password@"),
        ("redis://HOST?keyPrefix=shop:", "`prefix`"),
        ("postgres://HOST/db?currentSchema=shop", "`schema`"),
        (
            "postgres://HOST/db?pgbouncer=true&amp;sslmode=require",
            "`&amp;`",
        ),
    ]);
}

#[test]
fn values_that_only_look_like_mistakes_are_kept() {
    let closed = lock_tests::Port::claim();
    for form in [
        "memory://?prefix=env=prod:why?:my shop:$1:caf%C3%A9:",
        "memory://?prefix=a?tls%3Dtrue",
        "redis://:a${b}%0D\t@HOST?prefix={shop}:\r\n",
        "postgres://HOST/db?password=a;ssl=b&options=-c ssl_renegotiation_limit=0",
        "mysql://HOST/db?init-command=SET%0Aa=1;b=2",
        "etcd://HOST,\n  HOST",
    ] {
        let url = form.replace("HOST", &format!("127.0.0.1:{closed}"));
        LockClient::builder(url).connect_lazy().expect(form);
    }
}
