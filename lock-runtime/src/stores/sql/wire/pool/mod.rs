//! A set of connections whose limit holds as the server counts them.
//!
//! A backend that waits, as for a synchronous standby, does not notice that its client has closed
//! the socket. So a connection whose request timed out stays open, and counts, until it answers or
//! the server says that it is not running that request.
//!
//! Connections are opened in the background. A request takes whichever is free first, and a failed
//! login fails it only if no open connection is left that could carry it.
//!
//! A driver's own pool would not do. sqlx's takes back a connection whose future was dropped in
//! mid-statement, and pings on each use.

mod check;
mod dials;
mod lane;
mod send;
mod state;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::lane::{Lane, SendOptions, Size};
pub(crate) use self::state::{Permit, QUIET};
use self::state::{PoolCore, PoolState};
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::script::{Reply, Row, Script};

/// Dropping it closes every connection that is idle, overdue or being opened.
pub(crate) struct Pool {
    pub endpoint: Arc<Endpoint>,
    shared: Arc<PoolCore>,
}

impl Pool {
    /// `timeout` is the client's.
    pub(crate) fn new(endpoint: Arc<Endpoint>, size: Size, timeout: Duration) -> Self {
        Self {
            shared: PoolCore::new(endpoint.clone(), size, timeout),
            endpoint,
        }
    }

    pub(crate) async fn run(&self, script: &Script, options: SendOptions) -> Result<Reply, Fault> {
        self.permit(options).await?.run(script).await
    }

    /// Runs one statement that changes no rows, and gives its rows.
    pub(crate) async fn query(&self, sql: &str, options: SendOptions) -> Result<Vec<Row>, Fault> {
        let mut script = Script::new();
        script.add(sql);
        Ok(self.run(&script, options).await?.0.remove(0).rows)
    }

    /// Waits for a connection.
    pub(crate) async fn permit(&self, options: SendOptions) -> Result<Permit, Fault> {
        self.shared.permit(options).await
    }

    /// Makes do with one connection, if the pool [is quiet](Self::is_quiet). That lasts until
    /// its next request of another kind.
    pub(crate) fn rest(&self) {
        self.shared.update(PoolState::rest);
    }

    /// Whether it has carried nothing but polls for [`QUIET`].
    pub(crate) fn is_quiet(&self) -> bool {
        self.shared.update(|state| state.is_quiet()) == Some(true)
    }

    /// Keeps the listener's connection open, in place of any earlier one. It carries no requests,
    /// until it becomes the one connection of a pool that rests.
    #[cfg(feature = "postgres")]
    pub(crate) fn set_listener(&self, stream: Option<super::PostgresStream>) {
        let connection = stream.and_then(|stream| self.endpoint.adopt(stream));
        self.shared.update(|state| state.listener = connection);
    }

    /// Closes the connections that have long been idle.
    pub(crate) fn trim(&self) {
        self.shared.update(|_| {});
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.close();
    }
}
