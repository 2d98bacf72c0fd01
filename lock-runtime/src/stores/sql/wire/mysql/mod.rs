//! Talking to MySQL and MariaDB, through sqlx.
//!
//! | Module | Has |
//! |---|---|
//! | `dialer` | The login: it tries each route in turn |
//! | `route` | The ways to reach the server, and when the next one is worth a try |
//! | `tunnel`, `entrance` | The routes on which we stand between sqlx and the server |
//! | `connection` | A script as a message, and its results |
//! | `replication` | The checks that the server is no replica, and that its replica has a commit |
//! | `error` | What the server's errors mean |

mod connection;
mod dialer;
#[cfg(unix)]
mod entrance;
mod error;
mod replication;
mod route;
#[cfg(unix)]
mod tunnel;

pub(super) use self::connection::MySqlConnection;
pub(super) use self::dialer::connect;
