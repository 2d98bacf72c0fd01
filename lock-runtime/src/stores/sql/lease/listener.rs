//! Receiving PostgreSQL's notifications, and testing that they arrive.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::table::LeaseTable;
use super::wake_ups::ListenerStatus;
use crate::connect::backoff::Backoff;
use crate::retry::Retry;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::wire::{PostgresStream, Script};

const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_WAIT: Duration = Duration::from_secs(2);
const RECONNECT: Retry = Retry::exponential(Duration::from_millis(250), Duration::from_secs(2));
const BACKEND: &str = "SELECT pg_backend_pid()::text";

enum Opened {
    Listening(PostgresStream),
    /// The connection goes through a pooler of transactions, so there is no use in trying again.
    Pooled,
}

/// Listens for as long as the store lives, from the time of its first holder or waiter.
pub(crate) async fn listen(leases: Arc<LeaseTable>) {
    if leases.dialect() != Dialect::Postgres {
        return;
    }
    let status = &leases.wake_ups.status;
    let is_needed = |status: &ListenerStatus| *status != ListenerStatus::Unneeded;
    let _ = status.subscribe().wait_for(is_needed).await;
    sit_out_pause(status).await;
    let channel = format!("lock_{}", leases.context.client);
    let backoff = Backoff::new(RECONNECT);
    loop {
        match timeout(leases.context.timeout, open(&leases, &channel)).await {
            Ok(Some(Opened::Listening(stream))) => {
                receive_wake_ups(&leases, stream, &channel).await;
                leases.pool.set_listener(None);
                if sit_out_pause(status).await {
                    continue;
                }
            }
            Ok(Some(Opened::Pooled)) => {
                return status.send_modify(|now| *now = ListenerStatus::NotReceiving);
            }
            Ok(None) | Err(_) => {}
        }
        status.send_replace(ListenerStatus::NotReceiving);
        backoff.failed();
        backoff.wait().await;
    }
}

/// Waits until the listener is no longer paused. Says whether it was.
async fn sit_out_pause(status: &watch::Sender<ListenerStatus>) -> bool {
    loop {
        let ListenerStatus::Paused(until) = *status.borrow() else {
            return false;
        };
        if until <= Instant::now() {
            status.send_replace(ListenerStatus::Starting);
            return true;
        }
        sleep_until(until).await;
    }
}

async fn open(leases: &LeaseTable, channel: &str) -> Option<Opened> {
    let mut stream = leases.pool.endpoint.connect_to_listen().await?;

    // Behind a pooler of transactions, a LISTEN would stay on a connection that others use.
    // The sign of one is that two of our connections share a backend, or that one changes its own.
    let ours = stream.value(BACKEND).await.ok()?;
    let others = leases.query_in_time(BACKEND).await.ok()?;
    if others.first()?.text(0) == ours || stream.value(BACKEND).await.ok()? != ours {
        return Some(Opened::Pooled);
    }
    stream.value(&format!("LISTEN {channel}")).await.ok()?;
    Some(Opened::Listening(stream))
}

/// Passes wake-ups on, until the connection breaks, a probe does not come back, or a pause begins.
async fn receive_wake_ups(leases: &LeaseTable, stream: PostgresStream, channel: &str) {
    let (stream, mut notifications) = stream.with_notifications();
    let mut unproven = Some(stream);
    let probe_arrived = tokio::sync::Notify::new();
    let receive = async {
        while let Some(payload) = notifications.recv().await {
            match leases.context.own_owner(&payload) {
                Some(owner) => leases.context.wake(owner),
                None => probe_arrived.notify_one(),
            }
        }
    };
    let mut probe = Script::new();
    probe.add(format!("NOTIFY {channel}"));
    probe.is_routine = true;
    let test = async {
        loop {
            // A probe that can't be sent says nothing about this connection.
            if leases.run_in_time(&probe).await.is_ok() {
                if timeout(PROBE_WAIT, probe_arrived.notified()).await.is_err() {
                    return;
                }
                // Later probes may go over this very connection, which would prove less.
                if unproven.is_some() {
                    leases.pool.set_listener(unproven.take());
                }
                let wake_ups = &leases.wake_ups;
                wake_ups.status.send_replace(ListenerStatus::Receiving);
                for owner in std::mem::take(&mut *wake_ups.early_holders.lock()) {
                    leases.context.wake(owner);
                }
            }
            sleep(PROBE_EVERY).await;
        }
    };
    let mut status = leases.wake_ups.status.subscribe();
    tokio::select! {
        _ = status.wait_for(|status| matches!(status, ListenerStatus::Paused(_))) => {}
        () = receive => {}
        () = test => {}
    }
}
