//! The means of connecting that all stores share, in the order in which a connection needs them.
//!
//! | Module | Has |
//! |---|---|
//! | `url` | The parser of store URLs |
//! | `lazy` | A client's first connection: awaited, or made in the background |
//! | `dial` | One attempt to connect, shared by all who wait for it |
//! | `backoff` | The pauses between attempts that fail |
//! | `race` | Asking several servers until one answers |
//! | `login` | The user name and password for each new connection |
//! | `socket` | Opening a TCP connection or a Unix socket |
//! | `tls` | The TLS parameters, and the handshake |
//! | `exposure` | What `diagnose` says of a password that others can get at |
//! | `task` | Background work that ends with its connection |

pub(crate) mod backoff;
pub(crate) mod dial;
#[cfg(feature = "_server")]
pub(crate) mod exposure;
mod lazy;
#[cfg_attr(not(feature = "_server"), allow(dead_code))]
pub(crate) mod login;
#[cfg(any(feature = "redis", feature = "postgres", feature = "etcd"))]
pub(crate) mod race;
#[cfg(feature = "_server")]
pub(crate) mod socket;
pub(crate) mod task;
#[cfg(feature = "_server")]
#[cfg_attr(not(feature = "_tls"), allow(dead_code))]
pub(crate) mod tls;
pub(crate) mod url;

pub(crate) use self::lazy::{LazyStore, connect_within};
