//! The types and functions that users call.
//!
//! A module adds to [`LockClient`] the methods that make its own types, such as `lock` in `request`.

// The documentation lists the client's methods in the order of these modules.
mod builder;
mod request;

mod blocking;
mod campaign;
mod client;
mod default;
mod guard;
mod handle;
mod observer;
mod pages;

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
