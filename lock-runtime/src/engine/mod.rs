//! Waiting, renewal, retry and loss, for any store.
//!
//! [`state`] makes every decision, and does no I/O. [`Engine`] puts it behind a mutex, tells it the
//! time, and carries out its effects. Callers do that on their own threads, so a lock passes between
//! local waiters with no switch of threads. The [`driver`], on the background thread, fires the
//! timers and carries requests to the store.

pub(crate) mod background;
mod clock;
mod driver;
mod hold;
mod id_map;
mod replies;
mod sending;
mod settings;
mod shell;
mod state;
mod terms;
mod token_offset;
mod wait;

pub(crate) use self::clock::{Clock, LatestMoment, Moment};
pub(crate) use self::driver::start;
pub(crate) use self::hold::{End, Hold};
pub(crate) use self::settings::Settings;
pub(crate) use self::shell::{Candidacy, Engine, Receipt};
pub(crate) use self::state::Usage;
pub(crate) use self::terms::Terms;
pub(crate) use self::token_offset::TokenOffset;
pub(crate) use self::wait::{Start, Wait};
