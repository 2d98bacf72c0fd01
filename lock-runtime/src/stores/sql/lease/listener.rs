//! Receiving PostgreSQL's notifications, and testing that they arrive.

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgListener;
use sqlx::{Executor, Row};
use tokio::time::{sleep, timeout};

use super::table::LeaseTable;
use super::wake_ups::ListenerStatus;

const PROBE_EVERY: Duration = Duration::from_secs(5);
const PROBE_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(2);
const BACKEND: &str = "SELECT pg_backend_pid()::text";

enum Opened {
    Listening(PgListener),
    /// The connection goes through a pooler of transactions, so there is no use in trying again.
    Pooled,
}

/// Listens for as long as the store lives, from the time of its first holder or waiter.
pub(super) async fn listen(leases: Arc<LeaseTable>) {
    let status = &leases.wake_ups.status;
    let needed = |status: &ListenerStatus| *status != ListenerStatus::Unneeded;
    let _ = status.subscribe().wait_for(needed).await;
    let channel = format!("lock_{}", leases.context.client);
    let mut retry = FIRST_RETRY;
    loop {
        let opened = timeout(leases.context.timeout, open(&leases, &channel)).await;
        match opened {
            Ok(Some(Opened::Listening(listener))) => {
                receive_wake_ups(&leases, listener, &channel).await
            }
            Ok(Some(Opened::Pooled)) => {
                return status.send_modify(|now| *now = ListenerStatus::NotReceiving);
            }
            Ok(None) | Err(_) => {}
        }
        if status.send_replace(ListenerStatus::NotReceiving) == ListenerStatus::Receiving {
            retry = FIRST_RETRY;
        }
        sleep(retry).await;
        retry = LAST_RETRY.min(retry * 2);
    }
}

async fn open(leases: &LeaseTable, channel: &str) -> Option<Opened> {
    let server = leases.pool.endpoint.postgres()?;
    let mut listener: PgListener = server.dialer.dial().await.ok()?;

    // Behind a pooler of transactions, a LISTEN would stay on a connection that others use.
    // The sign of one is that two of our connections share a backend, or that one changes its own.
    let ours = backend(&mut listener).await?;
    let mut script = leases.script();
    let slot = script.plain(BACKEND);
    let reply = leases.run_in_time(&script).await.ok()?;
    if reply[slot].rows.first()?.text(0) == ours || backend(&mut listener).await? != ours {
        return Some(Opened::Pooled);
    }
    listener.listen(channel).await.ok()?;
    Some(Opened::Listening(listener))
}

async fn backend(listener: &mut PgListener) -> Option<String> {
    listener.fetch_one(BACKEND).await.ok()?.try_get(0).ok()
}

/// Passes wake-ups on, until the connection breaks or a probe does not come back.
async fn receive_wake_ups(leases: &LeaseTable, mut listener: PgListener, channel: &str) {
    let probe_arrived = tokio::sync::Notify::new();
    let receive = async {
        while let Ok(Some(notification)) = listener.try_recv().await {
            match leases.context.own_owner(notification.payload()) {
                Some(owner) => leases.context.wake(owner),
                None => probe_arrived.notify_one(),
            }
        }
    };
    let mut probe = leases.script();
    probe.notify(&format!("NOTIFY {channel}"));
    let test = async {
        loop {
            // A probe that can't be sent says nothing about this connection.
            if leases.run_in_time(&probe).await.is_ok() {
                if timeout(PROBE_WAIT, probe_arrived.notified()).await.is_err() {
                    return;
                }
                leases
                    .wake_ups
                    .status
                    .send_replace(ListenerStatus::Receiving);
                for owner in std::mem::take(&mut *leases.wake_ups.early_holders.lock()) {
                    leases.context.wake(owner);
                }
            }
            sleep(PROBE_EVERY).await;
        }
    };
    tokio::select! {
        () = receive => {}
        () = test => {}
    }
}
