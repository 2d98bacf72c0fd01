//! Bad input, and what must never be printed.

use std::{io, thread};

use lock_tests::server::Redis;
use lock_tests::{Port, block_on};

use crate::lab::{DLOCK, Lab, dlock, finish};

const EVERY_COMMAND: [&[&str]; 5] = [
    &["list"],
    &["show", "job"],
    &["release", "--force", "job"],
    &["run", "--wait", "0s", "job", "--", "true"],
    &["check"],
];

#[test]
fn no_url_is_an_error_that_gives_the_fix() {
    for arguments in EVERY_COMMAND {
        finish(&mut dlock(arguments)).exited(78).said("LOCK_URL");
    }
    let blank = finish(dlock(&["list"]).env("LOCK_URL", " "));
    blank.exited(78).said("LOCK_URL");
}

#[test]
fn the_flag_beats_the_variable_before_or_after_the_command() {
    for arguments in [
        ["--url", "memory://", "list"],
        ["list", "--url", "memory://"],
    ] {
        let outcome = finish(dlock(&arguments).env("LOCK_URL", "nonsense"));
        outcome.exited(0).said("excludes nobody else");
    }
}

#[test]
fn bad_arguments_name_their_cause() {
    let endless = "--ttl=18446744073709551615s 1000000000ns";
    let cases: [(&[&str], _, _); 8] = [
        (&["run", endless, "job", "--", "true"], 64, "digits"),
        (&[], 64, "Usage"),
        (&["release", "job"], 64, "--force"),
        (&["run", "job"], 64, "COMMAND"),
        (&["run", "--ttl", "30", "job", "--", "true"], 64, "a unit"),
        (&["show", ""], 64, "the key is empty"),
        (&["run", "--ttl", "1ms", "job", "--", "true"], 78, "`ttl`"),
        (&["run", "--wait", "9y", "job", "--", "true"], 78, "`wait`"),
    ];
    for (arguments, code, cause) in cases {
        let outcome = finish(dlock(arguments).env("LOCK_URL", "memory://"));
        outcome.exited(code).said(cause);
    }
}

#[test]
fn help_hides_the_url() {
    for arguments in [&["--help"][..], &["run", "--help"], &["help", "list"]] {
        let help = finish(dlock(arguments).env("LOCK_URL", "memory://:hunter2@"));
        let help = help.exited(0).never_shows("hunter2");
        assert!(help.out.contains("LOCK_URL"), "{help:?}");
    }
}

#[test]
fn a_misplaced_url_is_not_echoed() {
    let url = "memory://app:hunter2@name";
    let cases: [&[&str]; 5] = [
        &[url, "list"],
        &["check", url],
        &["show", "job", url],
        &["run", "--ttl", url, "job", "--", "true"],
        &["list", &format!("--json={url}")],
    ];
    for arguments in cases {
        let outcome = finish(&mut dlock(arguments)).exited(64);
        outcome.said("--url").never_shows("hunter2");
    }
}

/// As .NET, libpq, Go, JDBC, Oracle, StackExchange.Redis, ODBC and PDO write them.
const CONNECTION_STRINGS: [&str; 10] = [
    "Server=db;User Id=app;Password=hunter2;",
    "host=db user=app password=hunter2",
    "app:hunter2@tcp(db:3306)/shop",
    "jdbc:postgresql://db/shop?password=hunter2",
    "jdbc:sqlserver://db;password=hunter2",
    "app/hunter2@db",
    "cache:6379,password=hunter2",
    "Driver={PostgreSQL};PWD=hunter2",
    "mysql:host=db;password=hunter2",
    "amqp://app:hunter2@queue",
];

#[test]
fn no_refused_argument_gives_away_a_secret() {
    let others = [
        "hunter2",
        "db:5432:shop:app:hunter2",
        "-phunter2",
        "--password=hunter2",
        "--password hunter2",
        "--password:hunter2",
    ];
    for stray in CONNECTION_STRINGS.into_iter().chain(others) {
        let cases: [&[&str]; 8] = [
            &[stray, "list"],
            &["help", stray],
            &["check", stray],
            &["show", "job", stray],
            &["run", "job", stray, "--", "true"],
            &["run", "--ttl", stray, "job", "--", "true"],
            &["run", &format!("--limit={stray}"), "job", "--", "true"],
            &["list", &format!("--json={stray}")],
        ];
        for arguments in cases {
            let outcome = finish(&mut dlock(arguments));
            outcome.exited(64).never_shows("hunter2");
        }
    }
}

#[test]
fn a_connection_string_in_place_of_a_url_a_key_or_a_program_is_not_echoed() {
    let lab = Lab::new();
    // Messages cut a long key short, here before the sign that it has a password.
    let long = format!("app:{}@db", "hunter2".repeat(30));
    let try_everywhere = |stray: &str| {
        let check = |arguments: &[&str], code| {
            lab.dlock(arguments).exited(code).never_shows("hunter2");
        };
        check(&["list", "--url", stray], 78);
        check(&["list", stray], 0);
        check(&["show", stray], 1);
        check(&["release", "--force", stray], 1);
        check(&["run", "job", "--", stray], 127);
        let held = lab.hold(stray);
        check(&["run", "--wait", "0s", stray, "--", "true"], 75);
        block_on(held.release()).unwrap();
        let lose = r#""$0" release --force "$1"; exec sleep 90"#;
        check(&["run", stray, "--", "sh", "-c", lose, DLOCK, stray], 76);
    };
    thread::scope(|scope| {
        for stray in CONNECTION_STRINGS.into_iter().chain([&*long]) {
            scope.spawn(move || try_everywhere(stray));
        }
    });
}

#[test]
fn a_mistyped_option_or_command_gets_its_fix() {
    let option = finish(&mut dlock(&["list", "--jsno"]));
    option.exited(64).said("'--jsno'").said("'--json'");
    finish(&mut dlock(&["lsit"])).exited(64).said("'list'");
}

#[test]
fn a_refused_argument_is_escaped() {
    let outcome = finish(&mut dlock(&["list", "--a\u{202e}b"])).exited(64);
    outcome.said(r"\u{202e}").never_shows("\u{202e}");
}

#[test]
fn a_failure_to_connect_shows_no_password() {
    let (redis, closed) = (Redis::start(&["requirepass right"]), Port::claim());
    for (url, code) in [
        (format!("redis://:hunter2@127.0.0.1:{}", redis.port()), 78),
        (format!("redis://:hunter2/@127.0.0.1:{}", redis.port()), 78),
        (
            format!("redis://:hunter2@127.0.0.1:{closed}?timeout=200ms"),
            69,
        ),
    ] {
        for arguments in EVERY_COMMAND {
            let outcome = finish(dlock(arguments).env("LOCK_URL", &url));
            outcome.exited(code).said("dlock: ").never_shows("hunter2");
        }
    }
}

#[test]
fn closed_pipes_change_no_exit_status() {
    let lab = Lab::new();
    let _held = lab.hold("job");
    let cases: [(&[&str], _); 5] = [
        (&["list"], 0),
        (&["--help"], 0),
        (&["show", "free"], 1),
        (&["nonsense"], 64),
        (&["run", "--wait", "0s", "job", "--", "true"], 75),
    ];
    for (arguments, code) in cases {
        let closed = || io::pipe().unwrap().1;
        let mut command = lab.enter(dlock(arguments));
        let status = command.stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(code), "{arguments:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let mut command = dlock(&["list", "--url", "memory://"]);
    let output = command.stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(74), "{output:?}");
}
