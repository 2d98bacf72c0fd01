//! What no store can change, tested once.

mod bad_input;
mod cancel_delay;
mod connecting;
mod default_client;
mod harness;
mod nesting;
mod observer;
mod paused_clock;
mod secrets;
mod stopping;
mod urls;
