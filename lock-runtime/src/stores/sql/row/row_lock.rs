//! A row lock, and the connection whose open transaction holds it.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::connect::task::Task;
use crate::contract::{Failure, StoreError};
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::lease::RowId;
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::{
    IDLE_SECONDS, Lane, Permit, Pool, Script, SendOptions, StatementId,
};

/// A locked row is tried again, since the sweep and the last holder's release each lock it
/// for a moment.
const PAUSES_BEFORE_TRIES: [Duration; 3] = [Duration::ZERO, BETWEEN_TRIES, BETWEEN_TRIES];
const BETWEEN_TRIES: Duration = Duration::from_millis(5);

/// A locked row. A task owns its connection, so that a renewal that times out does not close it.
/// Dropping this closes the connection.
pub(super) struct RowLock {
    _task: Task,
    /// The task confirms a ping only if the row is still locked. Closing this asks it to unlock.
    pings: mpsc::UnboundedSender<oneshot::Sender<()>>,
    /// The task confirms on this that it has unlocked the row.
    unlocked: oneshot::Receiver<()>,
}

impl RowLock {
    /// Locks the row, or gives `None` if someone else has it locked. The server frees it once the
    /// connection has been idle for `lease`, rounded up to seconds.
    ///
    /// Fails with [`Failure::Void`] if the lease is no longer the owner's under `token`: a later holder
    /// may have come and gone.
    pub(super) async fn take(
        pool: &Pool,
        options: SendOptions,
        id: &RowId,
        token: u64,
        lease: Duration,
    ) -> Result<Option<Self>, StoreError> {
        let seconds = lease.as_nanos().div_ceil(1_000_000_000);
        for pause in PAUSES_BEFORE_TRIES {
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let (lock, locked, leased) = lock(id, seconds);
            let connection = pool.permit(options.in_lane(Lane::Row)).await?;
            let (connection, reply) = connection.run_and_keep(&lock).await?;
            let leased = reply[leased].value().parse() == Ok(token);
            if leased && !reply[locked].rows.is_empty() {
                let limit = Duration::from_secs(seconds.try_into().unwrap_or(u64::MAX));
                return Ok(Some(Self::hold(connection, limit)));
            }
            connection.run_once(&unlock()).await?.0.put_back();
            if !leased {
                let message = "the lease ended before its row could be locked";
                return Err(StoreError::new(Failure::Void, message));
            }
        }
        Ok(None)
    }

    /// Starts the task. It gives the connection up if a ping fails, or takes longer than `limit`.
    fn hold(mut connection: Permit, limit: Duration) -> Self {
        let (pings, mut asked) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        let (confirm_unlock, unlocked) = oneshot::channel();
        let serve = async move {
            let mut ping = Script::new();
            ping.add("DO 1");
            while let Some(confirm) = asked.recv().await {
                let answered = timeout(limit, connection.run_once(&ping)).await;
                (connection, _) = answered.ok()?.ok()?;
                let _ = confirm.send(());
            }
            connection.run_once(&unlock()).await.ok()?.0.put_back();
            confirm_unlock.send(()).ok()
        };
        Self {
            _task: Task::spawn(serve.map(drop)),
            pings,
            unlocked,
        }
    }

    /// Restarts the server's idle timer, and says whether the row is still locked.
    pub(super) fn ping(&self) -> impl Future<Output = bool> + use<> {
        let (confirm, confirmed) = oneshot::channel();
        // If the task has ended, this drops `confirm`.
        let _ = self.pings.send(confirm);
        async { confirmed.await.is_ok() }
    }

    /// Says whether the row was locked until now.
    pub(super) async fn unlock(self) -> bool {
        drop(self.pings);
        self.unlocked.await.is_ok()
    }
}

/// The name of a user lock that the holding connection takes too, so that `force_release` can find
/// that connection. Such names are global to the server, and have 64 characters at most.
pub(super) fn label(name: &Name) -> String {
    let name = Dialect::MySql.literal(name);
    format!("CONCAT('lock:',SHA2(CONCAT(DATABASE(),':',LOWER(HEX({name}))),224))")
}

/// Gives the script, its statement that locks the row, and the one that reads the owner's token.
fn lock(RowId { name, owner }: &RowId, idle_seconds: u128) -> (Script, StatementId, StatementId) {
    let (literal, label) = (Dialect::MySql.literal(name), label(name));
    let from_row = format!("FROM lock_rows WHERE name={literal}");
    let primary = Dialect::MySql.on_primary();
    let mut script = Script::new();
    script.add(format!("SET wait_timeout={idle_seconds}"));
    // FOR UPDATE on a missing row excludes nobody. A plain INSERT would wait for a locked one.
    script.add(format!(
        "INSERT INTO lock_rows (name,format) SELECT {literal},{primary} FROM DUAL \
         WHERE NOT EXISTS (SELECT 1 {from_row}) ON DUPLICATE KEY UPDATE format=lock_rows.format"
    ));
    // This is no `Script::transaction`, because it must stay open after the round trip.
    script.add("START TRANSACTION");
    let locked = script.add(format!(
        "SELECT GET_LOCK({label},0) {from_row} AND format=1 FOR UPDATE SKIP LOCKED"
    ));
    let leased = script.add(format!(
        "SELECT token FROM lock_leases \
         WHERE {primary} AND name={literal} AND format=1 AND owner='{owner}'"
    ));
    (script, locked, leased)
}

fn unlock() -> Script {
    let mut script = Script::new();
    script.add("ROLLBACK");
    script.add(format!(
        "SET wait_timeout={IDLE_SECONDS},@unlocked=RELEASE_ALL_LOCKS()"
    ));
    script
}
