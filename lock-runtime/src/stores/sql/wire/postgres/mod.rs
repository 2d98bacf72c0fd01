//! Talking to PostgreSQL.
//!
//! | Module | Has |
//! |---|---|
//! | `dialer` | The choice among a URL's servers, and of the user, password and database |
//! | `login` | One login: the socket, TLS as `sslmode` asks, then `tokio-postgres` |
//! | `stream` | One message to the server, and its answer |
//! | `transport` | The bytes of messages, and the notifications among them |
//! | `connection` | A script as a message, and the check that a synchronous standby has its commit |
//! | `prepared` | The prepared statements of a connection |
//! | `error` | What the server's errors mean |

mod connection;
mod dialer;
mod error;
mod login;
mod prepared;
mod stream;
mod transport;

pub(super) use self::connection::PostgresConnection;
pub(super) use self::dialer::PostgresDialer;
pub(crate) use self::stream::PostgresStream;
