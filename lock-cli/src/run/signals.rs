//! Signals sent to `dlock`, as events.
//!
//! They are blocked, and one thread waits for them. With no handler installed, `dlock` can still
//! suspend itself by a signal's default action, and a signal that our parent ignored, as `nohup`
//! does, stays ignored in the command.

use std::sync::mpsc as blocking;
use std::{fs, future, io, thread};

use nix::sys::signal::{SigSet, Signal, kill, killpg, raise};
use nix::unistd::{getpgrp, getpid};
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
/// `dlock` sends itself this signal, which it has no other use for, to wake the listening thread.
const WAKE_LISTENER: Signal = Signal::SIGVTALRM;

/// What a signal asks for.
pub enum SignalEvent {
    PassOn(Signal),
    Suspend(Signal),
}

pub struct Signals {
    received: mpsc::UnboundedReceiver<Signal>,
    suspensions: blocking::Sender<Suspension>,
}

/// Asks the listening thread to suspend the process.
struct Suspension {
    signal: Signal,
    target: StopTarget,
    continued: blocking::Sender<()>,
}

impl Signals {
    /// Blocks the signals in this thread, and so in the threads that start after this call.
    pub fn catch() -> io::Result<Self> {
        let ignored = ignored_mask();
        let wanted = PASSED_ON.into_iter().chain(SUSPENDING);
        let caught: SigSet = wanted
            .filter(|signal| ignored >> (*signal as u32 - 1) & 1 == 0)
            .chain([WAKE_LISTENER])
            .collect();
        caught.thread_block()?;
        let (sender, received) = mpsc::unbounded_channel();
        let (suspensions, requested) = blocking::channel();
        let listen = move || {
            while let Ok(signal) = caught.wait() {
                match signal {
                    WAKE_LISTENER => requested.try_iter().for_each(Suspension::carry_out),
                    _ => drop(sender.send(signal)),
                }
            }
        };
        thread::Builder::new().spawn(listen)?;
        Ok(Self {
            received,
            suspensions,
        })
    }

    pub async fn next(&mut self) -> SignalEvent {
        match self.received.recv().await {
            Some(signal) if SUSPENDING.contains(&signal) => SignalEvent::Suspend(signal),
            Some(signal) => SignalEvent::PassOn(signal),
            None => future::pending().await,
        }
    }

    /// Returns when this process is continued. Where no shell is left to do that, the kernel drops
    /// the signal and this returns at once.
    ///
    /// The listening thread sends the signal. If another thread did, the listener could take it as
    /// one more event, and `dlock` would run on while the rest of its process group had stopped.
    pub fn suspend(&self, signal: Signal, target: StopTarget) {
        let (continued, on_continued) = blocking::channel();
        let suspension = Suspension {
            signal,
            target,
            continued,
        };
        if self.suspensions.send(suspension).is_ok() && kill(getpid(), WAKE_LISTENER).is_ok() {
            let _ = on_continued.recv();
        }
    }
}

/// Which processes a suspension stops.
#[derive(Clone, Copy)]
pub enum StopTarget {
    ThisProcess,
    /// Also the script or pipeline that runs `dlock`. One signal stops them all, because the shell
    /// may continue the job as soon as the script has stopped, and `dlock` must not stop after that.
    OurGroup,
}

impl Suspension {
    fn carry_out(self) {
        let set = SigSet::from(self.signal);
        let _ = set.thread_unblock();
        let _ = match self.target {
            StopTarget::ThisProcess => raise(self.signal),
            StopTarget::OurGroup => killpg(getpgrp(), self.signal),
        };
        let _ = set.thread_block();
        let _ = self.continued.send(());
    }
}

/// Linux delivers an ignored signal to a process that blocks it, so those must stay unblocked.
fn ignored_mask() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .unwrap_or(0)
}
