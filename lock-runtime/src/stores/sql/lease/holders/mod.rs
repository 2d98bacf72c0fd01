//! Shared and limited holders, and leaders' values, which are rows of `lock_holders`.
//!
//! While a key has such holders, its row in `lock_leases` has [`SEVERAL`] as its owner, expires with
//! the last of them, and covers all their tokens. So an exclusive owner sees a lease like any other,
//! and never needs this table.
//!
//! A holder's row counts only while that lease has this owner, and a `token` no higher than the
//! holder's. So a forced release ends all the holders by clearing the lease alone: any later lease
//! begins at a higher token.
//!
//! Every change to a key's holders is one transaction, which has the lease's row locked. It also
//! changes that row, by adding at least one to `tokens`. Group Replication and Galera share no row
//! locks between their members, and make two transactions conflict only over a row that both change.

mod group;
mod statements;

pub(super) use self::group::{HolderGroup, read_groups, read_holders};

/// The owner of a lease that stands for the rows of `lock_holders`.
pub(super) const SEVERAL: &str = "several";

/// How many places of a queue are looked at. Those behind them wait until these have entered.
pub(super) const FRONT: usize = 256;
