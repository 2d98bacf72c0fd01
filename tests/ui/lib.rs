//! Each mistake gives one error, on the user's tokens. `TRYBUILD=overwrite` records new wording.

#[test]
fn each_mistake_gives_its_recorded_error() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("cases/*/*.rs");
    // Here the compiler adds errors of its own, about copies of the attribute that never reach it.
    cases.compile_fail("beside/automock.rs");
}

#[test]
fn each_recorded_error_stands_alone() {
    use std::fs::{read_dir, read_to_string};

    let entries = |folder| read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries(std::path::PathBuf::from("cases")).flat_map(entries);
    for case in files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")) {
        let recorded = read_to_string(case.with_extension("stderr")).unwrap();
        let is_headline = |line: &&str| line.starts_with("error") || line.starts_with("warning");
        assert_eq!(recorded.lines().filter(is_headline).count(), 1, "{case:?}");
    }
}

/// The attribute's own documentation, whose example needs `lock-runtime`.
#[cfg(doctest)]
#[doc = include_str!("../../lock-macros/src/distributed_lock.md")]
struct AttributeDocs;
