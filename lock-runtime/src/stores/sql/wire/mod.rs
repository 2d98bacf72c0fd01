//! Getting statements to the database, and their results back.
//!
//! A caller builds a [`Script`], and the [`Pool`] lends it a connection. `mysql` or `postgres` then
//! sends the script as one message of text. One message passes through a pooler, and the server runs
//! it to its end even if the client dies, so no row stays locked for a client that has gone.
//!
//! When the pool needs a connection it asks the [`Endpoint`], which calls the dialer in `mysql` or
//! `postgres`. `login` has what those two dialers share.

mod batcher;
mod endpoint;
mod fault;
mod login;
#[cfg(feature = "mysql")]
mod mysql;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod script;
mod vanished;

pub(super) use self::batcher::{BATCH, Batcher};
pub(super) use self::endpoint::Endpoint;
pub(super) use self::fault::{Fault, FaultKind, after_sending};
pub(super) use self::pool::{Lane, Permit, Pool, QUIET, SendOptions, Size};
#[cfg(feature = "postgres")]
pub(super) use self::postgres::PostgresStream;
pub(super) use self::script::{Durability, Reply, ResultSet, Row, Script, StatementId};

/// The longest that a statement waits for a row or a table, in seconds. Our own statements lock rows
/// for a moment only, so this bounds what someone else's transaction can cost.
const ROW_WAIT_SECONDS: u32 = 1;

/// The server may close a MySQL connection that has been idle for this many seconds.
pub(super) const IDLE_SECONDS: u64 = 120;
