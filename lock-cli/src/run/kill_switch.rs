//! Kills the job if `dlock` dies, even of SIGKILL, after which nothing renews the lock.

use std::env;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};

use nix::unistd::Pid;

use super::members::Members;

/// Each line of input is the command's process group, or is empty once that has ended. If the input
/// ends before `done`, it starts `dlock` (`$1`) to find the job by its mark (`$2`) and kill it. Where
/// that fails, it can still kill the group. An enclosing `dlock` may pass signals on to it.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM ALRM USR1 USR2
while read -r line; do [ "$line" = done ] && exit; group=$line; done
DLOCK_KILL_JOB="$2 $group" "$1" || { [ "$group" ] && kill -s KILL -- "-$group"; }
"#;

/// A shell that waits on a pipe which only we hold open. Unlike a second `dlock`, it outlives
/// `killall dlock`.
pub struct KillSwitch {
    pipe: Option<ChildStdin>,
    group: Option<Pid>,
}

impl KillSwitch {
    /// The shell is reaped along with the command's processes.
    pub fn start(members: &mut Members) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "dlock-kill-switch"]).env_clear();
        shell.arg(env::current_exe().unwrap_or_default());
        shell.arg(&members.mark);
        // It gets its own process group, so that a signal to our group does not kill it.
        shell.process_group(0).stdin(Stdio::piped());
        shell.stdout(Stdio::null()).stderr(Stdio::null());
        let shell = shell.spawn()?;
        members.kill_switch = Some(Pid::from_raw(shell.id().cast_signed()));
        Ok(Self {
            pipe: shell.stdin,
            group: None,
        })
    }

    /// Call this whenever the command's process group may have begun or ended.
    pub fn follow(&mut self, members: &Members) {
        if self.group != members.group {
            self.group = members.group;
            self.send(&self.group.map(|id| id.to_string()).unwrap_or_default());
        }
    }

    /// Call this once the job has ended.
    pub fn disarm(mut self) {
        self.send("done");
    }

    fn send(&mut self, line: &str) {
        if let Some(pipe) = &mut self.pipe {
            let _ = pipe.write_all(format!("{line}\n").as_bytes());
        }
    }
}

/// The job that this process is to kill, if a kill switch has started it.
pub fn job_to_kill() -> Option<Members> {
    let order = env::var("DLOCK_KILL_JOB").ok()?;
    let (mark, group) = order.split_once(' ')?;
    // To the system, the ids 0 and 1 would mean our own group, and every process.
    let group = group.parse().ok().filter(|id| *id > 1).map(Pid::from_raw);
    Some(Members::of_job(mark.to_owned(), group))
}
