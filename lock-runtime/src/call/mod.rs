//! One locked call: taking its keys, re-entry, and running its body.
//!
//! Re-entry follows the call tree. A call that has its keys has a [`Scope`], which is on this
//! thread's [`stack`] while its body is being polled. A nested call finds its key there, and takes a
//! turn among that call's children instead of asking the store.

mod acquire;
mod guard;
mod key_guard;
mod keys;
mod nesting;
mod plan;
mod run;
mod scope;
mod stack;
mod turns;
mod unpolled;
mod waker_probe;

pub(crate) use self::acquire::Call;
pub(crate) use self::guard::CallGuard;
pub(crate) use self::keys::Keys;
pub(crate) use self::run::{Begun, Run};
pub use self::run::{OnLost, ReleaseMode};
pub(crate) use self::scope::Scope;
pub(crate) use self::stack::{Scoped, innermost, run_within};
pub(crate) use self::unpolled::WaitingCalls;
