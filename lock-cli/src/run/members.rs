//! Finding and signalling the processes of a job: all that the command has started in our session.
//!
//! The command gets a process group, but `timeout` and shells with job control make more. It can't
//! have a session of its own, since it would then lose the terminal. So our session also has
//! processes that we must never signal, and one belongs to the job only if it or an ancestor:
//!
//! - is in the command's process group,
//! - has the job's mark in its environment,
//! - was found to belong by the last search, or
//! - is a child of ours, provided that we had none before. Linux gives us the command's orphans.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};
use std::{fs, iter};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, getpgid, getpid, getsid};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

pub struct Members {
    /// `NAME=value`. The name is the job's own, so that a nested `dlock` adds a mark and keeps ours.
    pub mark: String,
    /// The command's process group. It is `None` once that has ended, as its id may be used again.
    pub group: Option<Pid>,
    /// The one child that we have started for ourselves.
    pub kill_switch: Option<Pid>,
    /// A script that ends in `exec dlock` leaves its own children to us, and then this is `false`.
    owns_our_children: bool,
    /// What the last search found, with the start times that tell a later use of an id.
    known: HashMap<Pid, u64>,
    searched: Instant,
}

impl Members {
    /// Call this before starting any process.
    pub fn of_new_job() -> Self {
        let mark = format!("DLOCK_JOB_{:016X}=1", RandomState::new().hash_one(()));
        Self {
            owns_our_children: waitpid(None, Some(WaitPidFlag::WNOHANG)) == Err(Errno::ECHILD),
            ..Self::of_job(mark, None)
        }
    }

    /// For a job that another process has started.
    pub fn of_job(mark: String, group: Option<Pid>) -> Self {
        Self {
            mark,
            group,
            kill_switch: None,
            owns_our_children: false,
            known: HashMap::new(),
            searched: Instant::now(),
        }
    }

    /// A search reads the whole process table, so it is made only when all that we know of is gone,
    /// or when the last one is so old that another process may have got one of its ids.
    pub fn any_left(&mut self) -> bool {
        let is_recent = self.searched.elapsed() < Duration::from_secs(1);
        self.group
            .take_if(|group| killpg(*group, None) == Err(Errno::ESRCH));
        self.group.is_some()
            || is_recent && self.known.keys().any(|id| is_in_our_session(*id))
            || !self.search().is_empty()
    }

    /// Sends a signal to each process once. It fails if one is not ours to signal, as under `sudo`.
    ///
    /// Parents come first, or a shell would see its child die and go on to the script's next line.
    /// For SIGCONT they come last, or it would see its child stopped.
    pub fn signal(&mut self, signal: Signal) -> Result<(), Errno> {
        self.signal_all_but(signal, &HashSet::new())
    }

    /// The same, but it leaves out those of the `spared` that are outside the command's group.
    pub fn signal_all_but(&mut self, signal: Signal, spared: &HashSet<Pid>) -> Result<(), Errno> {
        let others = self
            .search()
            .into_iter()
            .filter(|id| !self.is_in_group(*id) && !spared.contains(id));
        // To `kill`, a negative id means a process group.
        let group = self.group.map(|group| Pid::from_raw(-group.as_raw()));
        let mut targets: Vec<_> = group.into_iter().chain(others).collect();
        if signal == Signal::SIGCONT {
            targets.reverse();
        }
        let mut outcome = Ok(());
        for target in targets {
            outcome = outcome.and(unless_gone(kill(target, signal)));
        }
        outcome
    }

    /// If the command's group can't be stopped, it fails and stops nothing.
    pub fn stop(&mut self) -> Result<(), Errno> {
        self.signal_group(Signal::SIGSTOP)?;
        self.signal_with_newcomers(Signal::SIGSTOP);
        Ok(())
    }

    /// It stops them first, since a parent that dies no longer leads us to a child that it just made.
    pub fn kill(&mut self) -> Result<(), Errno> {
        // A killed `dlock` may still be exiting. If the group is stopped by then, the system sends it
        // SIGHUP, which ends the command. So its children must be known before the stop.
        self.search();
        let _ = self.stop();
        self.signal_with_newcomers(Signal::SIGKILL);
        self.signal_group(Signal::SIGKILL)
    }

    fn signal_group(&self, signal: Signal) -> Result<(), Errno> {
        self.group
            .map_or(Ok(()), |group| unless_gone(killpg(group, signal)))
    }

    /// A process may fork between the search and its signal, so this repeats until none is new.
    fn signal_with_newcomers(&mut self, signal: Signal) {
        let mut tried = HashSet::new();
        loop {
            let new = self.search().into_iter().filter(|id| tried.insert(*id));
            if new.filter(|id| kill(*id, signal).is_ok()).count() == 0 {
                return;
            }
        }
    }

    /// Gives parents before their children. Zombies count: one may have forked after the table was
    /// listed, and is then our only sign of that.
    fn search(&mut self) -> Vec<Pid> {
        let table = process_table();
        self.searched = Instant::now();
        let belongs = |process: &&Process| {
            is_in_our_session(id(process))
                && lineage(&table, process).any(|ancestor| self.recognises(ancestor))
        };
        let mut found: Vec<_> = table.processes().values().filter(belongs).collect();
        found.sort_by_cached_key(|process| lineage(&table, process).count());
        let start = |process: &&Process| (id(process), process.start_time());
        self.known = found.iter().map(start).collect();
        found.into_iter().map(id).collect()
    }

    fn recognises(&self, process: &Process) -> bool {
        let id = id(process);
        let is_our_child = process.parent() == sysinfo::get_current_pid().ok();
        self.is_in_group(id)
            || process.environ().iter().any(|entry| *entry == *self.mark)
            || self.known.get(&id) == Some(&process.start_time())
            || self.owns_our_children && is_our_child && Some(id) != self.kill_switch
    }

    fn is_in_group(&self, id: Pid) -> bool {
        self.group
            .is_some_and(|group| getpgid(Some(id)) == Ok(group))
    }
}

/// The processes that are stopped now, whether or not they belong to a job.
pub fn stopped_processes() -> HashSet<Pid> {
    let table = process_table();
    let all = table.processes().values();
    all.filter(|process| process.status() == ProcessStatus::Stop)
        .map(id)
        .collect()
}

/// Every process, with the environments of those in our session.
fn process_table() -> System {
    let mut table = System::new();
    // After `unshare --pid`, `/proc` can be that of another namespace, where ids mean other processes.
    if fs::read_link("/proc/self").is_ok_and(|id| id.as_os_str() != &*getpid().to_string()) {
        return table;
    }
    let basics = ProcessRefreshKind::nothing().without_tasks();
    table.refresh_processes_specifics(ProcessesToUpdate::All, false, basics);
    let all = table.processes().values();
    let near = all.filter(|process| is_in_our_session(id(process)));
    let near: Vec<_> = near.map(Process::pid).collect();
    let details = basics.with_environ(UpdateKind::Always);
    table.refresh_processes_specifics(ProcessesToUpdate::Some(&near), false, details);
    table
}

/// A process, its parent, and so on. The table is not read in one instant, so it could show a loop.
fn lineage<'a>(table: &'a System, process: &'a Process) -> impl Iterator<Item = &'a Process> {
    let parent = |process: &&Process| table.process(process.parent()?);
    iter::successors(Some(process), parent).take(table.processes().len())
}

fn id(process: &Process) -> Pid {
    Pid::from_raw(process.pid().as_u32().cast_signed())
}

/// macOS lists its kernel under the id 0, which to `getsid` and `kill` would mean ourselves.
fn is_in_our_session(id: Pid) -> bool {
    id.as_raw() > 0 && getsid(Some(id)) == getsid(None)
}

fn unless_gone(sent: Result<(), Errno>) -> Result<(), Errno> {
    match sent {
        Err(Errno::ESRCH) => Ok(()),
        sent => sent,
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, read_to_string};
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::thread;

    use lock_tests::Process;
    use nix::sys::wait::WaitStatus;

    use super::*;

    /// The worker has a group of its own and no mark, so only its parent tells that it belongs.
    const SCRIPT: &str = r#"
        env -i PATH="$PATH" timeout 90 sh -c 'echo started; sleep 30; echo survived'; true
    "#;

    /// Does what the system does when the exit of a killed `dlock` comes just after the stop.
    fn hang_up_once_stopped(leader: Pid) {
        if let WaitStatus::Stopped(..) = waitpid(leader, Some(WaitPidFlag::WUNTRACED)).unwrap() {
            let _ = killpg(leader, Signal::SIGHUP);
            let _ = killpg(leader, Signal::SIGCONT);
        }
    }

    #[test]
    fn a_hang_up_that_ends_the_stopped_command_hides_none_of_its_children() {
        for _ in 0..20 {
            let mut command = Command::new("sh");
            command.args(["-c", SCRIPT]).process_group(0);
            let mut job = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
            let leader = Pid::from_raw(job.id().cast_signed());
            let mut output = BufReader::new(job.pipes().1);
            output.read_line(&mut String::new()).unwrap();

            let mut members = Members::of_job("UNUSED_MARK=1".into(), Some(leader));
            thread::scope(|scope| {
                scope.spawn(|| hang_up_once_stopped(leader));
                members.kill().unwrap();
            });
            assert_eq!(read_to_string(output).unwrap(), "");
        }
    }
}
