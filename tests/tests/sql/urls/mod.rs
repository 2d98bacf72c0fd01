//! Each form of URL, given to the database's own client and to ours.
//!
//! Both run as child processes with only the row's variables. The server says how each connection
//! was protected: the function `protection()` tells the reference client, and a trigger on
//! `lock_leases` writes it down for ours.

mod mysql;
mod postgres;

use std::env;
use std::process::{Command, Stdio};

use lock_runtime::{ErrorKind, LockClient, LockError};
use lock_tests::wait::PATIENCE;

use self::Outcome::Refused;
use crate::database::PASSWORD;

const CHILD_URL: &str = "LOCK_TEST_CHILD_URL";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome<'a> {
    Plain,
    Socket,
    Tls,
    /// TLS, with a client certificate.
    Certified,
    /// From our client this is `Config`, with this text in the message.
    Refused(&'a str),
}

/// What the reference client gets.
#[derive(Clone, Copy)]
enum Reference {
    Same,
    /// An exception, which docs/sql-urls.md explains, or a parameter of another client's.
    Gets(Outcome<'static>),
}

/// The words of a row, with each `{name}` filled in.
fn words(row: &str, values: &[(&str, String)]) -> Vec<String> {
    let fill =
        |text: String, (name, value): &(&str, String)| text.replace(&format!("{{{name}}}"), value);
    row.split_whitespace()
        .map(|word| values.iter().fold(word.to_owned(), fill))
        .collect()
}

/// Runs a client with only these variables, written as `NAME=value`, and gives all that it prints.
fn run(command: &mut Command, variables: &[String]) -> Result<String, String> {
    let variables = variables.iter().map(|pair| pair.split_once('=').unwrap());
    let command = command.env_clear().envs(variables).stdin(Stdio::null());
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(text)
    }
}

/// Has a child run `test`, which must start with [`serve_as_child`]. The result is what the server
/// has `seen`, or the message of a `Config` error.
fn run_ours(
    test: &str,
    url: &str,
    variables: &[String],
    seen: impl FnOnce() -> Vec<Vec<String>>,
) -> Result<String, String> {
    let variables = [variables, &[format!("{CHILD_URL}={url}")]].concat();
    let mut child = Command::new(env::current_exe().unwrap());
    let output = run(child.args([test, "--exact", "--nocapture"]), &variables);
    let seen = seen().concat().join(" ");
    let output = match output {
        Ok(output) => output,
        Err(output) => return Ok(format!("a failure: {output}")),
    };
    assert!(!output.contains(PASSWORD), "{output}");
    match output.split_once("refused: ") {
        Some((_, rest)) => Err(rest.lines().next().unwrap().to_owned()),
        None => Ok(seen),
    }
}

/// In a child of [`run_ours`], takes a lock with every log line turned on, and gives `true`.
async fn serve_as_child() -> bool {
    let Ok(url) = env::var(CHILD_URL) else {
        return false;
    };
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    logger.init();
    let cycle = async {
        let client = LockClient::builder(url).timeout(PATIENCE).connect().await?;
        client.lock("k").await?.release().await?;
        Ok::<_, LockError>(())
    };
    if let Err(error) = cycle.await {
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        println!("refused: {error}");
    }
    true
}

/// Describes how a row's results differ from what it expects, if they do.
fn compare(
    row: &str,
    (expected, reference): (Outcome<'static>, Reference),
    ours: Result<String, String>,
    theirs: Result<String, String>,
) -> Option<String> {
    let is = |result: &Result<String, String>, outcome| match (result, outcome) {
        (Err(message), Refused(part)) => message.contains(part),
        (Ok(seen), _) => seen.trim() == format!("{outcome:?}"),
        (Err(_), _) => false,
    };
    let theirs_expected = match (reference, expected) {
        (Reference::Gets(outcome), _) => outcome,
        (Reference::Same, Refused(_)) => Refused(""),
        (Reference::Same, outcome) => outcome,
    };
    (!is(&ours, expected) || !is(&theirs, theirs_expected)).then(|| {
        format!(
            "{row}\n  ours, for {expected:?}: {ours:?}\n  theirs, for {theirs_expected:?}: \
             {theirs:?}"
        )
    })
}
