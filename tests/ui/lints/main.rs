//! The expansion is invisible to lints: the corpus gets no diagnostic with the attribute that it
//! does not get without, under every lint that rustc and clippy have.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const CORPUS: &str = include_str!("corpus.rs");
const CLIPPY_GROUPS: [&str; 5] = ["all", "pedantic", "nursery", "restriction", "cargo"];

fn output_of(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let errors: Vec<_> = stderr
        .lines()
        .filter(|line| !line.contains("warning: "))
        .collect();
    assert!(output.status.success(), "{errors:#?}");
    (stdout, stderr)
}

/// The flags that turn on every lint that is allowed by default.
fn every_lint() -> Vec<String> {
    let (help, _) = output_of(Command::new("rustc").args(["-W", "help"]));
    let of_rustc = help.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|_| words.next() == Some("allow"))
    });
    let flags: Vec<_> = of_rustc
        .map(|lint| format!("-W{lint}"))
        .chain(CLIPPY_GROUPS.map(|group| format!("-Wclippy::{group}")))
        .collect();
    assert!(flags.contains(&"-Wunused-results".to_owned()), "{help}");
    flags
}

/// Writes a package of one file, with the workspace's versions of its dependencies.
fn package(name: &str, edition: &str, source: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join("lint-corpus")
        .join(name);
    let runtime = workspace.join("lock-runtime");
    let manifest = format!(
        r#"
        package = {{ name = "{name}", edition = "{edition}" }}
        lib.path = "{name}.rs"
        features.locked = []
        profile.dev.debug = false
        [workspace]
        [dependencies]
        async-trait = "0.1"
        lock-runtime = {{ path = {runtime:?}, default-features = false }}
        tracing = {{ version = "0.1", default-features = false, features = ["attributes"] }}
        "#
    );
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.join(format!("{name}.rs")), source).unwrap();
    fs::copy(workspace.join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    folder
}

/// Each is one line, with its place and its message.
fn diagnostics(package: &Path, features: &str, lints: &[String]) -> BTreeSet<String> {
    let (_, printed) = output_of(
        Command::new(env!("CARGO"))
            .current_dir(package)
            .env("CARGO_TARGET_DIR", package.with_file_name("target"))
            .args(["clippy", "--offline", "--color=never"])
            .args(["--message-format=short", "--features", features, "--"])
            .args(lints),
    );
    let is_diagnostic = |line: &&str| line.contains(": warning");
    let lines = printed.lines().filter(is_diagnostic);
    lines.map(str::to_owned).collect()
}

#[test]
fn the_attribute_adds_no_diagnostic() {
    assert!(CORPUS.matches("distributed_lock(").count() >= 40);
    let lints = every_lint();
    for edition in ["2021", "2024"] {
        let package = package("corpus", edition, CORPUS);
        let [plain, locked] = ["", "locked"].map(|feature| diagnostics(&package, feature, &lints));
        for proof in ["missing documentation for a function", "missing `return`"] {
            let is_on = plain.iter().any(|line| line.contains(proof));
            assert!(is_on, "the lints are not on: {plain:#?}");
        }
        let added: Vec<_> = locked.difference(&plain).collect();
        assert!(added.is_empty(), "in edition {edition}: {added:#?}");
    }
}

/// Such a key may be in use as it is, so it must go on compiling.
#[test]
fn a_suspect_key_stays_a_warning_where_warnings_are_denied() {
    let package = package("suspect_keys", "2024", include_str!("suspect_keys.rs"));
    let warnings = diagnostics(&package, "", &["-Dwarnings".to_owned()]);
    let warnings: Vec<_> = warnings.into_iter().collect();
    let is_ours = |warning: &str| warning.contains("`#id` is plain text in a key");
    assert!(
        matches!(&*warnings, [only] if is_ours(only)),
        "{warnings:#?}"
    );
}

#[test]
fn each_hazard_draws_a_warning_also_where_warnings_are_denied() {
    let source = include_str!("hazards.rs");
    let package = package("hazards", "2024", source);
    let warnings = diagnostics(&package, "", &["-Dwarnings".to_owned()]);
    let line_of = |warning: &String| warning.split(':').nth(1).unwrap().parse().unwrap();
    let mut warned: Vec<usize> = warnings.iter().map(line_of).collect();
    warned.sort_unstable();
    let marked = (1..).zip(source.lines());
    let marked = marked.filter(|(_, line)| line.ends_with("// warned"));
    let marked: Vec<_> = marked.map(|(number, _)| number).collect();
    assert_eq!(warned, marked, "{warnings:#?}");
}
