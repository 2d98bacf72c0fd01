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
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod suspension;
mod urls;
