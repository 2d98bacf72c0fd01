//! The job: the command, and all that it starts. This starts it, and tells how far it has come.

use std::env;
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::members::Members;
use crate::status::Status;

const TOKEN_VARIABLE: &str = "LOCK_TOKEN";

pub struct Job {
    pub members: Members,
    /// The command, which leads a process group.
    leader: Pid,
    /// How the leader ended, once it has.
    status: Option<Status>,
}

pub enum JobState {
    Running,
    /// The leader has just been stopped by this signal.
    Stopped(Signal),
    /// The leader has ended, and other processes of the job still run.
    Lingering,
    Ended(Status),
}

impl Job {
    /// `std::process` would leave our signals blocked in the command, hence `posix_spawn`.
    pub fn spawn(command: &[OsString], token: u64, mut members: Members) -> Result<Self, Errno> {
        // Adopt the command's orphans, because a container's first process may never reap them.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);

        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_pgroup(Pid::from_raw(0))?;
        attributes.set_sigmask(&SigSet::empty())?;
        // Rust programs ignore SIGPIPE, and the command would inherit that.
        attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
        attributes.set_flags(
            PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
                | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
        )?;

        let words = c_strings(command.iter().cloned())?;
        let inherited = env::vars_os().filter(|(name, _)| name != TOKEN_VARIABLE);
        let variables = inherited
            .chain([(TOKEN_VARIABLE.into(), token.to_string().into())])
            .map(|(name, value)| [name, value].join("=".as_ref()))
            .chain([members.mark.clone().into()]);
        let (variables, actions) = (c_strings(variables)?, PosixSpawnFileActions::init()?);
        let spawn = |words: &[CString]| {
            let program = words.first().ok_or(Errno::ENOENT)?;
            posix_spawnp(program, &actions, &attributes, words, &variables)
        };
        let leader = match spawn(&words) {
            // It is a script with no `#!` line, which a shell, `flock` and cron would all run.
            Err(Errno::ENOEXEC) => {
                let shell = [c"/bin/sh", c"-c", cr#"exec "$0" "$@""#].map(CString::from);
                spawn(&[&shell[..], &words].concat())
            }
            spawned => spawned,
        }?;
        members.group = Some(leader);
        Ok(Self {
            members,
            leader,
            status: None,
        })
    }

    pub fn id(&self) -> Pid {
        self.leader
    }

    /// Reaps the children that have ended, without blocking.
    pub fn state(&mut self) -> JobState {
        let mut stopped = None;
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => break,
                Ok(status) if status.pid() != Some(self.leader) => {}
                Ok(WaitStatus::Exited(_, code)) => self.status = Some(Status::Command(code as u8)),
                Ok(WaitStatus::Signaled(_, signal, _)) => {
                    self.status = Some(Status::Signal(signal))
                }
                Ok(WaitStatus::Stopped(_, signal)) => stopped = Some(signal),
                // `nix` gives neither the id nor the signal of a child that a real-time one ended.
                Ok(_) | Err(_) => {}
            }
        }
        if !self.leader_lives() && !self.members.any_left() {
            return JobState::Ended(self.status.unwrap_or(Status::Command(128)));
        }
        match (self.status, stopped) {
            (None, Some(signal)) => JobState::Stopped(signal),
            (None, None) if self.leader_lives() => JobState::Running,
            _ => JobState::Lingering,
        }
    }

    fn leader_lives(&self) -> bool {
        self.status.is_none() && kill(self.leader, None) != Err(Errno::ESRCH)
    }
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> Result<Vec<CString>, Errno> {
    texts
        .map(|text| CString::new(text.as_bytes()).map_err(|_| Errno::EINVAL))
        .collect()
}
