//! Locks as rows of a lease table, with a table of waiters as their queues.
//!
//! An acquire takes one or more round trips. `plan` decides which comes next, `round_trip` sends it
//! for a whole batch, and `acquire` drives the two. `statements` has the SQL of the plain lock, and
//! `holders` that of readers, permits and leaders' values. A waiter keeps its `places`, reads its
//! `standing` with each poll, and sets its `pace` by that.

mod acquire;
mod admin;
mod batch;
mod cascade;
mod diagnose;
mod holders;
mod lease_row;
#[cfg(feature = "postgres")]
mod listener;
mod locked;
mod locked_keys;
mod pace;
mod places;
mod plan;
mod release;
mod renew;
mod restore;
mod round_trip;
mod standing;
mod statements;
mod sweep;
mod table;
mod wake_ups;

#[cfg(feature = "postgres")]
pub(super) use self::listener::listen;
pub(super) use self::places::POLL;
pub(super) use self::statements::RowId;
pub(super) use self::sweep::SWEEP_EVERY;
pub(super) use self::table::LeaseTable;
