//! Sending a script through sqlx, and collecting its results.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, ColumnIndex, Database, Decode, Either, Executor, Row as _};

use super::fault::{Fault, FaultKind};
use super::script::{Outcome, Reply, Row, Script};

/// Runs a piece of sqlx's work, and says whether sqlx received a warning from the server in it.
pub(super) type WarningDetector = fn(&mut dyn FnMut()) -> bool;

/// The detector for a server whose warnings do not matter.
pub(super) fn ignore_warnings(work: &mut dyn FnMut()) -> bool {
    work();
    false
}

/// A script that did not run to its end.
pub(super) struct Failed {
    pub error: sqlx::Error,
    /// The index of the statement that failed.
    pub statement: usize,
}

pub(super) async fn fetch<'c, D: Database>(
    connection: impl Executor<'c, Database = D>,
    script: &Script,
    matched: fn(&D::QueryResult) -> u64,
    detect: WarningDetector,
) -> Result<Reply, Failed>
where
    usize: ColumnIndex<D::Row>,
    for<'r> &'r str: Decode<'r, D>,
{
    let mut stream = connection.fetch_many(AssertSqlSafe(script.text.as_str()));
    let mut outcomes = Vec::with_capacity(script.statements);
    let (mut rows, mut warned) = (Vec::new(), false);
    loop {
        let next = poll_fn(|context| {
            let mut next = Poll::Pending;
            warned |= detect(&mut || next = stream.poll_next_unpin(context));
            next
        });
        let Some(item) = next.await else { break };
        let statement = outcomes.len();
        let failed = |error| Failed { error, statement };
        match item.map_err(failed)? {
            Either::Left(result) => outcomes.push(Outcome {
                matched: matched(&result),
                rows: std::mem::take(&mut rows),
                warned: std::mem::take(&mut warned),
            }),
            Either::Right(row) => {
                // Bytes that are no text must not fail the other keys of a batch.
                let text = |column| match row.try_get_unchecked::<Option<&str>, _>(column) {
                    Ok(text) => text.unwrap_or_default().to_owned(),
                    Err(_) => char::REPLACEMENT_CHARACTER.to_string(),
                };
                rows.push(Row((0..row.len()).map(text).collect()));
            }
        }
    }
    if outcomes.len() != script.statements {
        let problem = "not every statement got its own result";
        return Err(Failed {
            error: sqlx::Error::Protocol(problem.to_owned()),
            statement: outcomes.len(),
        });
    }
    Ok(Reply(outcomes))
}

/// Ends the transaction that a failure has left open, so that its rows are free and the connection
/// can be used again. `rollback` is polled only if there is one.
pub(super) async fn roll_back<T>(
    script: &Script,
    failed: Failed,
    rollback: BoxFuture<'_, sqlx::Result<T>>,
) -> Fault {
    let mut fault = Fault::running(failed.error);
    if !fault.kind.ends_connection()
        && script.is_in_transaction(failed.statement)
        && rollback.await.is_err()
    {
        fault.kind = FaultKind::Broken;
    }
    fault
}
