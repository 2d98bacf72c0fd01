//! What the operator's calls read: who holds a key, which keys are in use, and the cluster's state.

use std::time::Duration;

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, StatusResponse, Txn, TxnOp};
use futures_util::future::try_join_all;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::connection::Connection;
use super::error::Rejection;
use super::layout;
use crate::contract::{Context, StoreError};
use crate::info::HolderInfo;
use crate::stores::queue::{self, Head, Keys, format};

/// A history of this many revisions should have been compacted.
const LONG_HISTORY: i64 = 10_000;

/// Each holder's time left takes a request, so it is not read for a lock with more holders than this.
const MOST_LEASES_READ: usize = 64;

/// Refuses a member that says that it is too old.
pub(super) async fn check_version(connection: &Connection) -> Result<(), StoreError> {
    let Some(status) = status(connection).await? else {
        return Ok(());
    };
    let mut numbers = status.version().split('.').map(str::parse::<u32>);
    if let (Some(Ok(major)), Some(Ok(minor))) = (numbers.next(), numbers.next())
        && (major, minor) < (3, 4)
    {
        let message = format!("etcd {major}.{minor} is too old: locks need 3.4 or later");
        return Err(StoreError::config(message));
    }
    Ok(())
}

/// It is `None` if the member will not say. Newer versions tell only an administrator.
async fn status(connection: &Connection) -> Result<Option<StatusResponse>, StoreError> {
    let ask = || async { connection.client().maintenance_client().status().await };
    match connection.call(ask).await {
        Ok(status) => Ok(Some(status)),
        Err(fault) if matches!(fault.rejection, Some(Rejection::Denied | Rejection::Other)) => {
            Ok(None)
        }
        Err(fault) => Err(fault.error),
    }
}

/// Checks the rights that locks need. etcd checks them even for a branch that is not taken.
pub(super) async fn check_rights(
    connection: &Connection,
    context: &Context,
) -> Result<(), StoreError> {
    let key = layout::queue(context, "check");
    let (first, end) = layout::range(&context.prefix);
    let never = Compare::version(&*key, CompareOp::Less, 0);
    let read = TxnOp::get(first, Some(GetOptions::new().with_range(end)));
    let txn = Txn::new()
        .when([never])
        .and_then([read, TxnOp::put(key, "", None)]);
    // A full cluster refuses this, and an operator must still be able to connect and look.
    Rejection::Exhausted.to_none(connection.txn(txn).await)?;
    Ok(())
}

pub(super) async fn head(connection: &Connection, queue: &str) -> Result<Option<Head>, StoreError> {
    let mut read = connection.get(queue, Some(layout::oldest(1))).await?;
    if read.more()
        && !layout::listing(queue, read.kvs())
            .iter()
            .any(|listed| listed.mode.is_exclusive())
    {
        read = connection.get(queue, Some(layout::all())).await?;
    }
    let holding = &read.kvs()[..queue::holding(&layout::listing(queue, read.kvs())).len()];
    let mut leases = vec![None; holding.len()];
    if holding.len() <= MOST_LEASES_READ {
        let reads = holding
            .iter()
            .map(|entry| lease_left(connection, entry.lease()));
        leases = try_join_all(reads.collect::<Vec<_>>()).await?;
    }
    let describe = |(entry, &lease_left): (&KeyValue, _)| {
        let info = layout::holder_info(queue, entry);
        (
            entry.key().to_vec(),
            info.map(|info| HolderInfo { lease_left, ..info }),
        )
    };
    let all = usize::try_from(read.count()).unwrap_or_default();
    Ok((!holding.is_empty()).then(|| Head {
        holders: holding.iter().zip(&leases).map(describe).collect(),
        waiters: all.saturating_sub(holding.len()),
        // It is known for another program's entry too.
        lease_left: leases.iter().copied().max().flatten(),
    }))
}

async fn lease_left(connection: &Connection, id: i64) -> Result<Option<Duration>, StoreError> {
    if id == 0 {
        return Ok(None);
    }
    let leases = || connection.client().lease_client();
    let lease = connection.call(|| async { leases().time_to_live(id, None).await });
    let seconds = lease.await?.ttl().try_into().unwrap_or(0);
    Ok(Some(Duration::from_secs(seconds)))
}

/// The cursor is the etcd key to start from, percent-encoded.
pub(super) async fn keys(
    connection: &Connection,
    context: &Context,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Keys, StoreError> {
    let (first, end) = layout::range(&format!("{}{}", context.prefix, format::escape(prefix)));
    let first = cursor.map_or(first, |cursor| percent_decode_str(cursor).collect());
    let options = GetOptions::new().with_range(end).with_keys_only();
    let read = connection
        .get(first, Some(options.with_limit(queue::PAGE as i64)))
        .await?;

    let entries = read.kvs().iter();
    let mut keys: Vec<_> = entries
        .filter_map(|entry| layout::key(context, entry.key()))
        .collect();
    keys.dedup();

    let next = read.kvs().last().filter(|_| read.more()).map(|last| {
        match layout::key(context, last.key()) {
            Some(key) => layout::range(&layout::queue(context, &key)).1,
            None => [last.key(), &[0]].concat(),
        }
    });
    let next = next.map(|next| percent_encode(&next, NON_ALPHANUMERIC).to_string());
    Ok((keys, next))
}

/// What only the cluster's owner can mend.
pub(super) async fn server_findings(
    connection: &Connection,
    context: &Context,
) -> Result<Vec<String>, StoreError> {
    let mut findings = Vec::new();
    let status = status(connection).await?;
    for alarm in status.iter().flat_map(|status| status.errors()) {
        findings.push(format!(
            "etcd reports `{}`, and may refuse locks: mend the cause, then run `etcdctl alarm disarm`",
            alarm.trim().escape_debug()
        ));
    }
    let key = layout::queue(context, "check");
    let first = GetOptions::new().with_revision(1);
    let oldest = Rejection::Compacted.to_none(connection.get(key, Some(first)).await)?;
    if oldest.and_then(|read| Some(read.header()?.revision())) >= Some(LONG_HISTORY) {
        findings.push(
            "etcd has never compacted its history, which grows with every lock until the \
             cluster is full: start it with `--auto-compaction-retention=1h`"
                .to_owned(),
        );
    }
    Ok(findings)
}
