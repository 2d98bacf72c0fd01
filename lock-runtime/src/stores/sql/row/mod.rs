//! MySQL's row mode: a holder has the lease, and `SELECT … FOR UPDATE` on the key's row as well.
//!
//! A row lock alone would pass to a rival the moment that its connection drops, before its holder
//! can know, and each of its waiters would need a connection. So the lease provides the queue and
//! the tokens, and keeps rivals out after a dropped connection. The row lock adds exclusion that
//! does not depend on a clock.

mod acquire;
mod admin;
mod blocked;
mod locks;
mod quota;
mod row_lock;

pub(super) use self::locks::RowLocks;
