//! Getting statements to the database, and their results back.
//!
//! A round trip is one message of plain text. It passes through a pooler, and the server runs it to its
//! end whatever becomes of the client.

mod batcher;
mod connection;
mod dial;
mod endpoint;
mod fault;
mod fetch;
mod limits;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod prepared;
#[cfg(feature = "mysql")]
mod replication;
mod script;
mod vanished;
#[cfg(feature = "postgres")]
mod warnings;

pub(super) use self::batcher::{BATCH, Batcher};
pub(super) use self::endpoint::Endpoint;
pub(super) use self::fault::{Fault, FaultKind, after_sending};
pub(super) use self::limits::IDLE_SECONDS;
pub(super) use self::pool::{Attempt, Lane, Permit, Pool, Size};
pub(super) use self::script::{Outcome, Reply, Row, Script, Slot};
