use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{SERVER_PARAMETERS, StoreUrl};
use crate::stores::Kind;

fn parse(text: &str) -> StoreUrl {
    text.parse().unwrap()
}

fn problem(text: &str) -> Option<String> {
    let checked = text.parse::<StoreUrl>().and_then(|url| {
        Kind::of(&url)?;
        url.allow_only(&[&["db", "mode"], SERVER_PARAMETERS])
    });
    checked.err().map(|error| error.to_string())
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[test]
fn pasted_forms_mean_the_same() {
    let plain = parse("redis://example.com:6379");
    for text in [
        "  redis://example.com:6379\r\n",
        "\u{feff}REDIS://Example.COM:6379",
        "redis://example.com:6379/",
        "redis://example.com:6379/?",
        "redis://:@example.com:6379",
    ] {
        assert_eq!(parse(text), plain, "{text:?}");
    }
}

#[test]
fn hosts_may_be_a_list_with_ipv6() {
    let addresses = parse("etcd://[::1]:1, b,10.0.0.1:3").addresses(2).unwrap();
    let shown: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    assert_eq!(shown, ["[::1]:1", "b:2", "10.0.0.1:3"]);
}

#[test]
fn the_fragment_and_the_spelling_are_kept() {
    let url = parse(" rediss://H/1?db=2#insecure\n");
    assert_eq!(url.fragment, Some("insecure"));
    assert_eq!((&*url.path, url.parameter("db")), ("/1", Some("2")));
    assert_eq!(url.text(), "rediss://H/1?db=2#insecure");
    assert_ne!(url, parse("rediss://H/1?db=2"));
}

#[test]
fn each_mistake_is_named() {
    for (text, expected) in [
        ("", "must start with a scheme"),
        ("localhost:6379", "must start with a scheme"),
        (
            "http://h",
            "unknown scheme `http`; the known ones are memory, redis",
        ),
        (
            "redis://h?ttl=1",
            "unknown parameter `ttl`; redis:// knows db, mode, password_file",
        ),
        ("redis://h:0", "from 1 to 65535"),
        ("redis://h:65536", "from 1 to 65535"),
        ("redis://::1", "IPv6 address in brackets"),
        ("redis://[h]", "must be an IPv6 address"),
        ("redis://a,,b", "a host must be"),
        ("redis://:p/w@h", "%2F"),
        ("rediss://h#secure", "%23"),
        ("etcd://h#insecure", "%23"),
        ("postgres://u:1/w@h/db", "%2F"),
        ("redis://:%ff@h", "the password is not UTF-8"),
        ("redis://h?tls", "name=value"),
        ("redis://h?db=1&db=2", "twice"),
        ("mysql://h/db?mode=table", "`lease` or `row`"),
    ] {
        let message = problem(text).unwrap_or_default();
        assert!(message.contains(expected), "{text:?}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn encoded_parts_come_back_whole(
        user in ".{1,12}",
        password in ".{1,12}",
        hosts in prop::collection::vec(("[a-z][a-z0-9.-]{0,8}", 1..=u16::MAX), 1..4),
        path in "[^/]{1,12}",
        prefix in ".{0,12}",
    ) {
        let list: Vec<_> = hosts.iter().map(|(name, port)| format!("{name}:{port}")).collect();
        let [u, p, d, x] = [&user, &password, &path, &prefix].map(|part| encode(part));
        let url = parse(&format!("etcd://{u}:{p}@{}/{d}?prefix={x}", list.join(",")));
        let addresses = url.addresses(1).unwrap();
        prop_assert_eq!(addresses.iter().map(ToString::to_string).collect::<Vec<_>>(), list);
        prop_assert_eq!(url.parameter("prefix"), Some(&*prefix));
        prop_assert_eq!(url.user, Some(user));
        prop_assert_eq!(url.password, Some(password));
        prop_assert_eq!(url.path, format!("/{path}"));
    }

    #[test]
    fn any_text_is_refused_or_well_formed(text in r"(redis://|redlock://)?[\[\]a1:/@?#&=%,é ]{0,24}") {
        if let Ok(url) = text.parse::<StoreUrl>() {
            // As for `redis-cli`, a port may stand alone in `redis://:6379`.
            prop_assert!(url.scheme == "redis" || url.hosts.iter().all(|host| !host.name.is_empty()));
            prop_assert!(url.path.is_empty() || url.path.starts_with('/'));
            prop_assert!(!url.path.ends_with('/'));
        }
    }

    #[test]
    fn no_piece_of_an_unencoded_password_is_shown(
        password in r"ZQ([\[:/@?#&=%, ]{1,3}ZQ){1,3}",
        form in prop::sample::select(&[
            "redis://:PW@h",
            "redis://u:PW@h:x/1?bad=1",
            "nothing://u:PW@h",
            "rediss://u:PW@h#insecure",
            "redis+unix:///socket?pass=PW",
            "postgres://u:PW@h/db",
            "postgres://h/db?password=PW",
            "mysql://u:PW@h?bad=1",
            "redis+sentinel://h/name?sentinel_password=PW",
        ][..]),
    ) {
        let text = form.replace("PW", &password);
        let shown = format!("{:?} {:?}", problem(&text), text.parse::<StoreUrl>());
        prop_assert!(!shown.to_uppercase().contains("ZQ"), "{}", shown);
    }
}
