//! Distributed locks as one attribute on a function.
//!
//! ```no_run
//! use lock_runtime::{LockError, distributed_lock};
//!
//! #[distributed_lock(key = "order:<id>", ttl = "30s")]
//! async fn pay(id: u64) -> Result<(), LockError> {
//!     // One call per order id runs here at a time, across every process.
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), LockError> {
//!     lock_runtime::init("redis://127.0.0.1:6379").await?;
//!     pay(7).await
//! }
//! ```
//!
//! A watchdog renews the lock while the body runs. It is released on return, panic and
//! cancellation. If it is lost, the body is cancelled at its next await. After a body is
//! cancelled, its key passes on only after [`cancel_delay`](LockRequest::cancel_delay).
//!
//! [`distributed_lock`] lists the options. [`LockClient`] takes locks without the attribute, and
//! [`current`] gives a body its [`LockHandle`]. Code with no async runtime has `blocking = true`,
//! [`init_blocking`] and [`LockRequest::run_blocking`].
//!
//! With [`shared`](LockRequest::shared) a key has many readers or one writer, and with
//! [`limit`](LockRequest::limit) up to so many holders. [`LockClient::leader`] elects one process
//! to run a job, and another if that one fails.
//!
//! # What a lock can't do
//!
//! No lease can stop a paused process from finishing a write that it had begun, or call back work
//! that a cancelled body had sent off. Where that matters, have the resource check the
//! [fencing token](LockHandle::fencing_token). Begin and commit a database transaction inside the
//! locked function.
//!
//! # Stores
//!
//! | URL | Cargo feature |
//! |---|---|
//! | `memory://`, `memory://name` | always there; one process only, for tests |
//! | `redis://host:port/db`, `redis+unix:///path` | `redis` (default) |
//! | `redis+sentinel://h1:port,h2:port/name` | `redis` |
//! | `redis+cluster://h1:port,h2:port` | `redis` |
//! | `redlock://h1:port,h2:port,h3:port` | `redis` |
//! | `rediss://host:port`, or `?tls=true` on any Redis URL | `redis-tls` |
//! | `mysql://user@host/db`, also with `?mode=row` | `mysql` |
//! | `postgres://user@host/db` | `postgres` |
//! | `zookeeper://h1:port,h2:port/chroot` | `zookeeper` |
//! | `etcd://h1:port,h2:port` | `etcd` |
//!
//! `?prefix=` sets the text before each key, `lock:` by default. [`ClientBuilder`] has the other
//! settings of every store. The `metrics` feature reports to the `metrics` crate.

mod api;
mod call;
mod client_id;
mod connect;
mod contract;
mod credentials;
mod engine;
mod error;
mod info;
mod key;
mod limits;
mod mode;
mod process;
mod report;
mod retry;
#[cfg(test)]
mod simulation;
mod stores;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use lock_macros::distributed_lock;

pub use crate::api::{
    Campaign, ClientBuilder, Leader, LockClient, LockGuard, LockHandle, LockPages, LockRequest,
    Observer, current, default_client, handles, held, init, init_blocking,
};
pub use crate::call::{OnLost, ReleaseMode};
pub use crate::credentials::Credentials;
pub use crate::error::{ErrorKind, LockError};
pub use crate::info::{Holder, HolderInfo, LockInfo};
pub use crate::retry::Retry;
