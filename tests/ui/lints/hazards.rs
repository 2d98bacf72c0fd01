//! Each line that ends in `// warned` draws one warning, and no other line does.
#![deny(warnings)]

use std::io::Result;
use std::sync::{Arc, Mutex};

use lock_runtime::distributed_lock;

/// As likely a payment as a database's.
pub struct Transaction;
pub struct DatabaseTransaction;
pub struct RwTxn;
pub struct Tx<'a>(pub &'a ());
pub mod rusqlite {
    pub struct Transaction;
}
pub mod db {
    pub struct Transaction<'a, T>(pub &'a T);
}

#[distributed_lock(key = "k", blocking = true)]
pub fn lent(
    _: &mut Transaction,                            // warned
    _: &mut db::Transaction<'_, u8>,                // warned
    _: &db::Transaction<'_, u8>,                    // warned
    _: &rusqlite::Transaction,                      // warned
    _: &DatabaseTransaction,                        // warned
    _: Option<&mut Transaction>,                    // warned
    _: Arc<Mutex<db::Transaction<'static, u8>>>,    // warned
) -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k")]
pub async fn under_other_names(
    _: &mut RwTxn,  // warned
    _: &mut Tx<'_>, // warned
) -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k")]
pub async fn returned() -> Result<(u8, DatabaseTransaction)> { // warned
    Ok((0, DatabaseTransaction))
}

#[async_trait::async_trait]
pub trait Ledger {
    #[distributed_lock(key = "k")]
    async fn lent(&self, _open: &mut Transaction) -> Result<()> { // warned
        Ok(())
    }

    #[distributed_lock(key = "k")]
    async fn returned(&self) -> Result<DatabaseTransaction> { // warned
        Ok(DatabaseTransaction)
    }
}

#[distributed_lock(key = "k")]
pub async fn harmless(
    _committed_here: db::Transaction<'_, u8>,
    _payment: &Transaction,
    _payments: &mut Vec<Transaction>,
    _work: impl FnOnce(&mut Transaction),
    _more_work: Box<dyn Fn(&mut Transaction)>,
) -> Result<Transaction> {
    Ok(Transaction)
}

#[allow(deprecated)]
#[distributed_lock(key = "k")]
pub async fn under_an_outer_lock(_: &mut Transaction) -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2s", on_busy = Ok(()))] // warned
pub async fn runs_everywhere() -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2s", on_busy = Ok(()), wait = "0s")]
pub async fn runs_once() -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k", min_hold = "2s")]
pub async fn spaced_out() -> Result<()> {
    Ok(())
}

#[distributed_lock(key = "k", on_busy = Ok(()))]
pub async fn gives_up() -> Result<()> {
    Ok(())
}
