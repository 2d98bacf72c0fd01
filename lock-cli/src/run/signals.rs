//! Signals sent to `dlock`, as events.
//!
//! They are blocked and waited for, not handled. That leaves their default actions at hand, and
//! leaves what our parent ignored, as `nohup` does, ignored in the command too.

use std::{fs, future, io, thread};

use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::unistd::getpgrp;
use tokio::sync::mpsc;

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGALRM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];
const SUSPENDING: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

/// What a signal asks for.
pub enum Request {
    PassOn(Signal),
    Suspend(Signal),
}

pub struct Signals(mpsc::UnboundedReceiver<Signal>);

impl Signals {
    /// Only threads that start after this call inherit the blocking.
    pub fn catch() -> io::Result<Self> {
        let ignored = ignored_mask();
        let caught: SigSet = (PASSED_ON.into_iter().chain(SUSPENDING))
            .filter(|signal| ignored >> (*signal as u32 - 1) & 1 == 0)
            .collect();
        caught.thread_block()?;
        let (sender, receiver) = mpsc::unbounded_channel();
        let relay = move || while caught.wait().is_ok_and(|got| sender.send(got).is_ok()) {};
        thread::Builder::new().spawn(relay)?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Request {
        match self.0.recv().await {
            Some(signal) if SUSPENDING.contains(&signal) => Request::Suspend(signal),
            Some(signal) => Request::PassOn(signal),
            None => future::pending().await,
        }
    }
}

/// Whom a suspension stops.
#[derive(Clone, Copy)]
pub enum Reach {
    ThisProcess,
    /// The script or pipeline around us too. One signal stops them and us, since the shell may
    /// continue the job as soon as they have stopped, and would miss us if we stopped later.
    OurGroup,
}

/// Returns when this process is continued. Where no shell is left to do that, the kernel drops
/// the signal and this returns at once.
pub fn suspend(signal: Signal, reach: Reach) {
    let set = SigSet::from(signal);
    let _ = set.thread_unblock();
    let _ = match reach {
        Reach::ThisProcess => raise(signal),
        Reach::OurGroup => killpg(getpgrp(), signal),
    };
    let _ = set.thread_block();
}

/// Linux delivers an ignored signal to a process that blocks it, so those must stay unblocked.
fn ignored_mask() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0)
}
