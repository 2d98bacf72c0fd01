//! Waiting, renewal, retry and loss, for any store.
//!
//! [`state`] makes every decision, and does no I/O. The other modules connect it to callers, to the
//! clock and to the store. Each of these uses only those below it in the table:
//!
//! | Module | Job |
//! |---|---|
//! | [`driver`] | The task on the background thread that fires timers and sends requests |
//! | [`locking`] | What a call asks for: to acquire, refresh and release a key |
//! | [`observing`] | What observers ask for, in batches |
//! | [`admin`] | What an operator asks for, such as a forced release |
//! | [`shutdown`] | Closing a client |
//! | [`sending`] | Calls the store, and brings its answers back. It describes a request's whole path |
//! | [`shell`] | [`Engine`]: the state behind a mutex, and carrying out its effects |
//! | [`scheduler`] | Which thread sends the next requests, and when the driver wakes |
//!
//! Callers change the state on their own threads, so a lock passes between local waiters with no
//! switch of threads.

mod admin;
pub(crate) mod background;
mod clock;
mod driver;
mod hold;
mod id_map;
mod locking;
mod observing;
mod replies;
mod scheduler;
mod sending;
mod settings;
mod shell;
mod shutdown;
mod state;
mod terms;
mod token_offset;
mod wait;

pub(crate) use self::clock::{Clock, LatestMoment, Moment};
pub(crate) use self::driver::start;
pub(crate) use self::hold::{End, Hold};
pub(crate) use self::locking::Receipt;
pub(crate) use self::settings::Settings;
pub(crate) use self::shell::Engine;
pub(crate) use self::shutdown::Candidacy;
pub(crate) use self::state::{HoldUse, RefreshKind};
pub(crate) use self::terms::Terms;
pub(crate) use self::token_offset::TokenOffset;
pub(crate) use self::wait::{Start, Wait};
