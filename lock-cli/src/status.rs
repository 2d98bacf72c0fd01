//! The exit statuses of `dlock`. Scripts rely on these numbers, so they never change.

use std::fmt::Display;
use std::process::ExitCode;

use lock_runtime::{ErrorKind, LockError};
use nix::sys::signal::{SigSet, Signal, raise};

pub const HELP: &str = "\
Exit status:
  0      done
  1      the lock is free (show, release), or there are warnings (check)
  64     bad arguments or key
  69     the store is unavailable
  71     the operating system refused something
  74     the output could not be written
  75     busy: someone else held the lock for the whole wait
  76     the lock was lost while the command ran, or --max-hold ended it
  78     no URL, or a bad URL, password, right or option
  126    the command could not be started
  127    the command was not found
  128+N  signal N ended the command, or the wait
Otherwise `run` exits as its command did.";

/// The numbers from 64 to 78 are those of `sysexits.h`. The higher ones are those that a shell uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Done,
    /// The lock is free, or `check` has warnings.
    No,
    Usage,
    Unavailable,
    System,
    Output,
    Busy,
    Lost,
    Config,
    NotStarted,
    NotFound,
    Command(u8),
    Signal(Signal),
}

impl Status {
    /// Does not return if SIGINT ended the command: `dlock` then dies of that signal too.
    pub fn into_exit_code(self) -> ExitCode {
        if self == Self::Signal(Signal::SIGINT) {
            // A shell goes on with its script after Ctrl-C, unless its child died of the signal.
            let _ = SigSet::from(Signal::SIGINT).thread_unblock();
            let _ = raise(Signal::SIGINT);
        }
        ExitCode::from(match self {
            Self::Done => 0,
            Self::No => 1,
            Self::Usage => 64,
            Self::Unavailable => 69,
            Self::System => 71,
            Self::Output => 74,
            Self::Busy => 75,
            Self::Lost => 76,
            Self::Config => 78,
            Self::NotStarted => 126,
            Self::NotFound => 127,
            Self::Command(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        })
    }
}

/// An exit status, and the message that explains it.
pub struct Failure {
    pub status: Status,
    pub message: String,
}

impl Failure {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { status, message }
    }

    /// `attempt` completes "can't …".
    pub fn system(attempt: &str, error: impl Display) -> Self {
        Self::new(Status::System, format!("can't {attempt}: {error}"))
    }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        let status = match error.kind() {
            ErrorKind::Busy => Status::Busy,
            ErrorKind::Lost => Status::Lost,
            ErrorKind::InvalidKey => Status::Usage,
            ErrorKind::Config => Status::Config,
            _ => Status::Unavailable,
        };
        Self::new(status, error.to_string())
    }
}
