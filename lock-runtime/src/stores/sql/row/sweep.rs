//! Deleting the rows that nobody has locked.

use std::sync::Arc;

use crate::connect::task::Task;
use crate::stores::sql::dialect::Dialect;
use crate::stores::sql::lease::LeaseTable;
use crate::stores::sql::lease::sweep::{Swept, at_connect, periodically};
use crate::stores::sql::wire::{Durability, Pool, Script};

/// Also closes the idle connections of `pool`.
pub(super) async fn start(leases: Arc<LeaseTable>, pool: Arc<Pool>) -> Task {
    at_connect(&leases, sweep(&leases, 1)).await;
    Task::spawn(async move {
        let sweep = || {
            pool.trim();
            sweep(&leases, usize::MAX)
        };
        periodically(sweep).await;
    })
}

async fn sweep(leases: &LeaseTable, pages: usize) -> Swept {
    let without_lease = "0 FROM lock_rows \
        WHERE format=1 AND NOT EXISTS (SELECT 1 FROM lock_leases l WHERE l.name=lock_rows.name)";
    let delete = |script: &mut Script, names: String, _| {
        let filter = format!("{names} AND format=1");
        let delete = Dialect::MySql.delete_unlocked("lock_rows", &["name"], &filter);
        script.write(Durability::Synced, delete);
    };
    leases.sweep_table(without_lease, pages, delete).await
}
