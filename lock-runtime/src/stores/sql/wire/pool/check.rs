//! Telling a request that is stuck on the server from one that the network has lost.
//!
//! The first keeps its connection, since a new one would only get stuck beside it. The second must
//! be replaced. So the pool asks the server which of our scripts it is running. That works through
//! a pooler and after a fail-over, where the id of a backend would mean nothing.
//!
//! A primary that has been replaced may go on running, with its commits waiting for ever for the
//! standby that took over. So some checks use a new connection, which goes wherever the address now
//! leads.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::lane::{Lane, SendOptions};
use super::state::{Overdue, PoolCore};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::script::{Script, TAG_LENGTH, TAG_START};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// The second check uses a new connection, and then one in this many.
const NEW_CONNECTION_EVERY: u64 = 4;

/// Closes the connections of lost requests, until no request is overdue.
pub(super) async fn check_overdue(pool: Arc<PoolCore>) {
    for round in 0_u64.. {
        let overdue = pool.update(|state| {
            state.checker.take_if(|_| state.overdue.is_empty());
            let tag = |(id, request): (&u64, &Overdue)| (*id, request.tag.clone());
            state.overdue.iter().map(tag).collect::<Vec<_>>()
        });
        let Some(overdue) = overdue.filter(|overdue| !overdue.is_empty()) else {
            return;
        };
        let opened_since = (round % NEW_CONNECTION_EVERY == 1).then(Instant::now);
        if let Some(running) = running_scripts(&pool, opened_since).await {
            pool.update(|state| {
                for (id, _) in overdue.iter().filter(|(_, tag)| !running.contains(tag)) {
                    // The older connections may all lead to the server that has been replaced.
                    if state.overdue.remove(id).is_some() {
                        state.idle.retain(|open| Some(open.opened) >= opened_since);
                    }
                }
            });
        }
        sleep(CHECK_EVERY).await;
    }
}

/// The tags of the scripts that the server is running, or `None` if it can't be reached. Any user
/// may see its own statements.
async fn running_scripts(
    pool: &Arc<PoolCore>,
    opened_since: Option<Instant>,
) -> Option<HashSet<String>> {
    let (text, sessions) = match pool.endpoint.dialect {
        Dialect::MySql => ("info", "information_schema.processlist WHERE"),
        Dialect::Postgres => ("query", "pg_stat_activity WHERE state='active' AND"),
    };
    let mut script = Script::new();
    let running = script.add(format!(
        "SELECT LEFT({text},{TAG_LENGTH}) FROM {sessions} {text} LIKE '{TAG_START}%'"
    ));
    // Where logins are refused, the wait for a new connection must not hold up the other checks.
    let limit = match opened_since {
        Some(_) => ANSWER_WITHIN,
        None => pool.timeout.max(ANSWER_WITHIN),
    };
    let options = SendOptions {
        opened_since,
        ..SendOptions::within(limit).in_lane(Lane::Check)
    };
    let permit = pool.permit(options).await.ok()?;
    // A check waits for nothing on the server, so after a time-out its connection is just closed.
    let answered = timeout(ANSWER_WITHIN, permit.round_trip(script)).await;
    match answered.ok()? {
        Ok((_, reply)) => {
            let rows = reply[running].rows.iter();
            Some(rows.map(|row| row.text(0).to_owned()).collect())
        }
        Err(fault) if fault.kind.ends_connection() => None,
        // A server that will not say must not leave the client with dead connections for ever.
        Err(_) => Some(HashSet::new()),
    }
}
