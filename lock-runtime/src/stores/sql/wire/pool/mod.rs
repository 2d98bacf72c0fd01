//! A set of connections whose limit holds as the server counts them.
//!
//! A backend that waits, as for a synchronous standby, does not notice that its client has closed
//! the socket. So a connection whose request timed out stays open, and counts, until it answers or
//! the server says that it is not running that request.
//!
//! Connections are opened in the background. A request takes whichever is free first, and a failed
//! login fails it only if no open connection is left that could carry it.
//!
//! sqlx's own pool is not used, because it takes back a connection whose future was dropped in
//! mid-statement, and because it pings on each use.

mod check;
mod dials;
mod lane;
mod permit;
mod state;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub(crate) use self::lane::{Lane, Size};
pub(crate) use self::permit::Permit;
use self::state::Shared;
use super::endpoint::Endpoint;
use super::fault::Fault;
use super::script::{Reply, Script};
use crate::contract::timeouts::request_limit;

/// Dropping it closes every connection that is idle, overdue or being opened.
pub(crate) struct Pool {
    pub endpoint: Arc<Endpoint>,
    shared: Arc<Shared>,
}

/// The limits on the round trips of one call.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// When to stop waiting for a connection.
    connect_by: Instant,
    lane: Lane,
    /// A connection that has been silent for longer must first answer a ping.
    pub max_silence: Option<Duration>,
    /// Send the script again if a kept connection turns out to be closed.
    pub resend: bool,
    /// Only a connection that was opened since then will do.
    opened_since: Option<Instant>,
}

impl Attempt {
    /// For a call that is dropped after `timeout`. It gives up a little sooner if it has no
    /// connection, while it can still say that nothing was sent.
    pub(crate) fn within(timeout: Duration) -> Self {
        Self {
            connect_by: Instant::now() + request_limit(timeout),
            lane: Lane::Call,
            max_silence: None,
            resend: true,
            opened_since: None,
        }
    }

    pub(crate) fn in_lane(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    pub(crate) fn lane(self) -> Lane {
        self.lane
    }
}

impl Pool {
    /// `timeout` is the client's.
    pub(crate) fn new(endpoint: Arc<Endpoint>, size: Size, timeout: Duration) -> Self {
        Self {
            shared: Shared::new(endpoint.clone(), size, timeout),
            endpoint,
        }
    }

    pub(crate) async fn run(&self, script: &Script, attempt: Attempt) -> Result<Reply, Fault> {
        self.permit(attempt).await?.run(script).await
    }

    /// Waits for a connection.
    pub(crate) async fn permit(&self, attempt: Attempt) -> Result<Permit, Fault> {
        self.shared.permit(attempt).await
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
