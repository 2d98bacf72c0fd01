//! The types and functions that users call.

mod blocking;
mod builder;
mod campaign;
mod client;
mod default;
mod guard;
mod handle;
mod observer;
mod pages;
mod request;

pub use self::blocking::init_blocking;
pub use self::builder::ClientBuilder;
pub use self::campaign::Campaign;
pub use self::client::LockClient;
pub use self::default::{default_client, init};
pub use self::guard::LockGuard;
pub use self::handle::{LockHandle, current, handles, held};
pub use self::observer::{Leader, Observer};
pub use self::pages::LockPages;
pub use self::request::LockRequest;
