//! `list`, `show` and `release`, which act on the locks of other processes.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use lock_runtime::{Holder, HolderInfo, LockClient, LockInfo};
use serde_json::{Value, json};

use crate::arguments::Format;
use crate::status::{Failure, Status};
use crate::{escape, output, secrets};

/// A line of the table, and the index of its mode.
type Row = [String; 6];
const MODE: usize = 4;
const EXCLUSIVE: &str = "exclusive";
const UNKNOWN: &str = "-";

pub async fn list(client: &LockClient, prefix: &str, format: Format) -> Result<Status, Failure> {
    // A store lists in an order of its own, and may repeat a lock.
    let mut locks = BTreeMap::new();
    let mut pages = client.list(prefix);
    while let Some(page) = pages.next_page().await? {
        locks.extend(page.into_iter().map(|lock| (lock.key().to_owned(), lock)));
    }
    if format.json {
        output::print(&escape::json(&locks.values().map(object).collect()))?;
    } else {
        output::print(&table(locks.values()))?;
    }
    Ok(Status::Done)
}

pub async fn show(client: &LockClient, key: &str, format: Format) -> Result<Status, Failure> {
    let lock = client.inspect(key).await?;
    if format.json {
        output::print(&escape::json(&lock.as_ref().map(object).into()))?;
        return Ok(lock.map_or(Status::No, |_| Status::Done));
    }
    let lock = lock.ok_or_else(|| free(key))?;
    let value = lock
        .value()
        .map(|value| format!("\nvalue: {}", escape::key(value)));
    output::print(&(table([&lock]) + &value.unwrap_or_default()))?;
    Ok(Status::Done)
}

pub async fn release(client: &LockClient, key: &str) -> Result<Status, Failure> {
    let before = client.inspect(key).await?;
    if !client.force_release(key).await? {
        return Err(free(key));
    }
    let holder = before.and_then(|lock| {
        let others = match lock.holders().len() {
            ..=1 => String::new(),
            all => format!(" and {} more", all - 1),
        };
        Some(format!(", last seen held by {}{others}", lock.holder()?))
    });
    let (key, holder) = (secrets::key(key), holder.unwrap_or_default());
    output::print(&format!("released {key}{holder}"))?;
    Ok(Status::Done)
}

fn free(key: &str) -> Failure {
    Failure::new(Status::No, format!("{} is free", secrets::key(key)))
}

/// Scripts read this: fields may be added, but never changed or removed.
fn object(lock: &LockInfo) -> Value {
    let milliseconds = |left: Duration| u64::try_from(left.as_millis()).unwrap_or(u64::MAX);
    let process = |holder: &Holder| json!({"host": holder.host(), "pid": holder.pid()});
    let holder = |holder: &HolderInfo| {
        json!({
            "holder": holder.holder().map(process),
            "lease_left_ms": holder.lease_left().map(milliseconds),
            "token": holder.fencing_token(),
            "limit": holder.limit(),
            "weight": holder.weight(),
        })
    };
    json!({
        "key": lock.key(),
        "holder": lock.holder().map(process),
        "lease_left_ms": lock.lease_left().map(milliseconds),
        "token": lock.fencing_token(),
        "waiters": lock.waiters(),
        "holders": lock.holders().iter().map(holder).collect::<Vec<_>>(),
        "value": lock.value(),
    })
}

/// A row for each holder. The key comes last, so that a long key or wide characters don't misalign
/// the other columns. The column `MODE` is there only if some lock is not a plain one.
fn table<'a>(locks: impl IntoIterator<Item = &'a LockInfo>) -> String {
    let heading = ["HOLDER", "LEASE", "TOKEN", "WAITERS", "MODE", "KEY"].map(str::to_owned);
    let rows = locks.into_iter().flat_map(rows);
    let rows: Vec<_> = iter::once(heading).chain(rows).collect();
    let has_modes = (rows[1..].iter()).any(|row| !matches!(&*row[MODE], EXCLUSIVE | UNKNOWN));
    let widths = (0..MODE + usize::from(has_modes)).map(|column| {
        let widths = rows.iter().map(|row| row[column].len());
        widths.max().unwrap_or_default()
    });
    let widths: Vec<_> = widths.collect();
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths);
        let padded = cells.map(|(cell, width)| format!("{cell:width$}  "));
        let cells: String = padded.collect();
        cells + &row[MODE + 1]
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn rows(lock: &LockInfo) -> Vec<Row> {
    let seconds = |left: Duration| format!("{:.1}s", left.as_secs_f64());
    let row = |holder: Option<&HolderInfo>| {
        let cells = [
            holder.and_then(HolderInfo::holder).map(ToString::to_string),
            holder
                .map_or(lock.lease_left(), HolderInfo::lease_left)
                .map(seconds),
            holder
                .and_then(HolderInfo::fencing_token)
                .map(|token| token.to_string()),
            lock.waiters().map(|waiters| waiters.to_string()),
            holder.map(mode),
            Some(escape::key(lock.key())),
        ];
        cells.map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned()))
    };
    match lock.holders() {
        [] => vec![row(None)],
        holders => holders.iter().map(Some).map(row).collect(),
    }
}

/// A limited holder's is `weight/limit`.
fn mode(holder: &HolderInfo) -> String {
    match holder.limit() {
        None => "shared".to_owned(),
        Some(1) => EXCLUSIVE.to_owned(),
        Some(limit) => format!("{}/{limit}", holder.weight()),
    }
}
