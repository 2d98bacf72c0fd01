//! The real engine against a faulty in-process store, on virtual time.
//!
//! A seed decides a whole schedule: the clients, their calls, and the fate of every message.
//!
//! - `LOCK_SIM_SEEDS=100000` runs that many schedules of each sort, in place of the default.
//! - `LOCK_SIM_SEED=7` replays one, and prints its history if it fails.

mod caller;
mod cases;
mod faults;
mod faulty_store;
mod hot_keys;
mod journal;
mod ledger;
mod lists;
mod modes;
mod network;
mod overload;
mod plan;
mod protocol;
mod random;
mod schedules;
mod server;
mod setup;
mod threads;
mod time;
mod unpolled;
mod world;

pub(crate) use self::cases::USUAL;
