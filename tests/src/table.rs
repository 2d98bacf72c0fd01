//! Runs a long test on several stores side by side, and prints a Markdown row for each.

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::thread;

use parking_lot::Mutex;

use crate::Form;

/// One store's result.
pub struct Row {
    /// Its line of the table.
    pub text: String,
    /// Whether it met every requirement.
    pub passed: bool,
}

/// Tests the stores, `at_once` at a time, and prints their rows in the order given. A test that
/// panics fails, and the others go on.
pub fn print(
    header: &str,
    stores: &[Form],
    at_once: u8,
    test: impl Fn(Form) -> Row + Sync,
) -> ExitCode {
    let waiting = Mutex::new(stores.iter().copied().enumerate());
    let rows = Mutex::new(Vec::new());
    let next = || waiting.lock().next();
    thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| {
                while let Some((index, form)) = next() {
                    let row = panic::catch_unwind(AssertUnwindSafe(|| test(form)));
                    let row = row.unwrap_or_else(|_| Row {
                        text: format!("| `{form}` | did not finish |"),
                        passed: false,
                    });
                    eprintln!("{}", row.text);
                    rows.lock().push((index, row));
                }
            });
        }
    });

    let mut rows = rows.into_inner();
    rows.sort_by_key(|(index, _)| *index);
    println!("{header}");
    rows.iter().for_each(|(_, row)| println!("{}", row.text));
    if rows.iter().all(|(_, row)| row.passed) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
