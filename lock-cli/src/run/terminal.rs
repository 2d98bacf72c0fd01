//! Lending the terminal to the command, whose process group could not otherwise read it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::errno::Errno;
use nix::sys::signal::killpg;
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// Our controlling terminal. Dropping it takes it back from the command.
pub struct Terminal {
    device: File,
    command: Pid,
    /// Whether the command should have it whenever we are in the foreground.
    wanted: bool,
}

impl Terminal {
    /// If `dlock` was typed alone at a prompt, the command gets the terminal at once. In a script or a
    /// pipeline it gets it only when it tries to use it, because the other processes there then lose
    /// their input and Ctrl-C.
    pub fn share_with(command: Pid) -> Option<Self> {
        let terminal = Self {
            device: File::open("/dev/tty").ok()?,
            command,
            wanted: getpgrp() == getpid()
                && io::stdin().is_terminal()
                && io::stdout().is_terminal(),
        };
        terminal.lend_if_wanted();
        Some(terminal)
    }

    /// Call this when the command has tried to use the terminal. Returns whether it now has it.
    pub fn lend_on_demand(&mut self) -> bool {
        self.wanted = true;
        self.lend_if_wanted();
        self.is_lent()
    }

    pub fn lend_if_wanted(&self) {
        if self.wanted && tcgetpgrp(&self.device) == Ok(getpgrp()) {
            let _ = tcsetpgrp(&self.device, self.command);
        }
    }

    pub fn is_lent(&self) -> bool {
        tcgetpgrp(&self.device) == Ok(self.command)
    }

    /// This works from the background because SIGTTOU is blocked.
    pub fn take_back(&self) {
        if self.is_lent() {
            let _ = tcsetpgrp(&self.device, getpgrp());
        }
    }
}

impl Drop for Terminal {
    /// A command with job control passes the terminal on, and can't take it back if it is killed.
    fn drop(&mut self) {
        let has_ended = |group: &Pid| killpg(*group, None) == Err(Errno::ESRCH);
        let foreground = tcgetpgrp(&self.device).ok();
        if let Some(group) = foreground.filter(|group| self.wanted && has_ended(group)) {
            self.command = group;
        }
        self.take_back();
    }
}
