//! `#[distributed_lock]` from the outside, on `memory://`. Its compile errors are tested in
//! `tests/ui`. No test here installs a default client, so each has a store of its own.

mod arguments;
mod async_trait_methods;
mod blocking;
mod clients;
mod conditions;
mod errors;
mod functions;
mod hygiene;
mod instrumented;
mod keys;
mod lints;
mod modes;
mod options;
mod placeholders;
mod probe;
mod spreads;
