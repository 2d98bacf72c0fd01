//! Faults of one worker and its network.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command, Stdio};
use std::thread::sleep;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::LEASE;
use super::clock::Stamp;
use super::history::{BlockedLog, Call, Fault};
use super::resource::{Cue, Resource, line};
use super::step::Step;
use super::worker::{Orders, Record};
use crate::proxy::{Direction, Flow};
use crate::{Process, Proxy, wait};

/// What can happen to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerFault {
    /// `SIGSTOP`, while a body waits.
    Pause,
    /// `SIGSTOP`, after the last await before a body's write. Only the token can stop that write.
    PauseBeforeWrite,
    /// `SIGKILL`, and a new process afterwards.
    Kill,
    /// Bytes that go this way vanish.
    Drop(Direction),
    /// Bytes that go this way are late.
    Delay(Direction),
    /// Bytes vanish both ways.
    BlackHole,
    /// Bytes wait both ways, and then arrive.
    Partition,
    /// Its connections are reset.
    Reset,
    /// Its connections are reset, and new ones refused.
    Refuse,
    /// Its connections go silent for ever, and new ones work.
    Silence,
    /// Its requests are held back and its connections reset. The requests arrive after their retries.
    LateRequests,
    /// Its `tracing` subscriber blocks on a warning. This always lasts for several leases.
    BlockedLog,
}

impl WorkerFault {
    /// Every kind.
    pub const ALL: [Self; 14] = [
        Self::Pause,
        Self::PauseBeforeWrite,
        Self::Kill,
        Self::Drop(Direction::Requests),
        Self::Drop(Direction::Replies),
        Self::Delay(Direction::Requests),
        Self::Delay(Direction::Replies),
        Self::BlackHole,
        Self::Partition,
        Self::Reset,
        Self::Refuse,
        Self::Silence,
        Self::LateRequests,
        Self::BlockedLog,
    ];

    fn cuts_off(self) -> bool {
        use WorkerFault::*;
        matches!(
            self,
            Pause | PauseBeforeWrite | Drop(_) | BlackHole | Partition | LateRequests
        )
    }
}

/// A worker process as the trial sees it, with the proxy that all its traffic goes through.
pub(super) struct Victim {
    process: Process,
    /// Closing it tells the worker that the faults are over.
    input: Option<ChildStdin>,
    program: PathBuf,
    orders: Orders,
    proxy: Proxy,
    /// One for each [`WorkerFault::BlockedLog`] that has ended.
    pub blocked_logs: Vec<BlockedLog>,
}

impl Victim {
    pub(super) fn start(program: &Path, orders: Orders, proxy: Proxy) -> Self {
        let (process, input) = spawn(program, &orders);
        Self {
            process,
            input: Some(input),
            program: program.to_owned(),
            orders,
            proxy,
            blocked_logs: Vec::new(),
        }
    }

    /// Injects a fault, into a holder if it can, and ends it.
    pub(super) fn suffer(&mut self, step: Step<WorkerFault>, resource: &Resource) -> Fault {
        sleep(step.after);
        self.assert_alive();
        let worker = self.orders.worker;
        let cue = match step.fault {
            WorkerFault::PauseBeforeWrite => Cue::Rush,
            _ => Cue::Linger(step.lasts + LEASE / 10),
        };
        let (start, struck) = resource.ambush(worker, cue, || {
            let start = Stamp::now();
            self.strike(step);
            (start, Stamp::now())
        });
        sleep(step.lasts);
        let relieved = Stamp::now();
        self.relieve(step);
        Fault {
            name: format!("{:?}", step.fault),
            worker: Some(worker),
            span: start..Stamp::now(),
            cut_off: step.fault.cuts_off().then_some(struck..relieved),
            grants_twice: None,
        }
    }

    fn strike(&mut self, step: Step<WorkerFault>) {
        match step.fault {
            WorkerFault::Pause | WorkerFault::PauseBeforeWrite => self.pause(),
            WorkerFault::Kill => self.process.kill(),
            WorkerFault::Drop(direction) => self.proxy.set(direction, Flow::Drop),
            WorkerFault::Delay(direction) => self.proxy.set(direction, Flow::Delay(step.lasts / 3)),
            WorkerFault::BlackHole => self.proxy.set_both(Flow::Drop),
            WorkerFault::Partition => self.proxy.set_both(Flow::Hold),
            WorkerFault::Reset => self.proxy.reset(),
            WorkerFault::Refuse => self.proxy.refuse(),
            WorkerFault::Silence => self.proxy.silence(),
            WorkerFault::LateRequests => self.proxy.set(Direction::Requests, Flow::Hold),
            WorkerFault::BlockedLog => {
                let input = self.input.as_mut().expect("the faults are not over");
                writeln!(input, "block the log").expect("write to a worker");
            }
        }
    }

    fn relieve(&mut self, step: Step<WorkerFault>) {
        match step.fault {
            WorkerFault::Pause | WorkerFault::PauseBeforeWrite => {
                kill(self.pid(), Signal::SIGCONT).expect("resume a worker")
            }
            WorkerFault::Kill => {
                self.orders.life += 1;
                let (process, input) = spawn(&self.program, &self.orders);
                (self.process, self.input) = (process, Some(input));
            }
            WorkerFault::LateRequests => {
                let stranded = self.proxy.strand();
                self.proxy.heal();
                sleep(LEASE / 4);
                stranded.deliver();
            }
            WorkerFault::BlockedLog => {
                let last = self.blocked_logs.last().map(|log| log.span.start);
                let ended = wait::until_some("a worker's log to be unblocked", || {
                    let newest = self.orders.blocked_logs().pop();
                    newest.filter(|log| Some(log.span.start) > last)
                });
                self.blocked_logs.push(ended);
            }
            _ => self.proxy.heal(),
        }
    }

    /// Returns only once every thread has stopped, which the checker relies on.
    fn pause(&self) {
        kill(self.pid(), Signal::SIGSTOP).expect("pause a worker");
        let status = waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED));
        let stopped = matches!(status, Ok(WaitStatus::Stopped(..)));
        assert!(
            stopped,
            "a worker on {} ended: {status:?}",
            self.orders.form
        );
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    fn assert_alive(&mut self) {
        if let Some(status) = self.process.exit_status() {
            panic!("a worker on {} ended with {status}", self.orders.form);
        }
    }

    pub(super) fn has_written(&mut self, record: Record) -> bool {
        self.assert_alive();
        self.orders.path(record).exists()
    }

    pub(super) fn announce_calm(&mut self) {
        self.input = None;
    }

    /// Ends the worker, and gives the calls of all its lives.
    pub(super) fn into_calls(mut self) -> Vec<Call> {
        self.process.kill();
        self.calls()
    }

    /// The calls of all its lives so far.
    pub(super) fn calls(&self) -> Vec<Call> {
        let of_life = |life| {
            let orders = self.orders.clone();
            Orders { life, ..orders }.calls()
        };
        (0..=self.orders.life).flat_map(of_life).collect()
    }
}

fn spawn(program: &Path, orders: &Orders) -> (Process, ChildStdin) {
    let mut command = Command::new(program);
    command.arg("worker").arg(line(orders));
    let mut process = Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let (input, _) = process.pipes();
    (process, input)
}
