//! Keeps a command running no longer than its lock is held, and the lock held while it runs.

use std::time::Duration;

use lock_runtime::LockHandle;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, sleep, sleep_until};

use super::job::{Job, JobState};
use super::kill_switch::KillSwitch;
use super::members::{Members, stopped_processes};
use super::signals::{SignalEvent, Signals, StopTarget};
use super::terminal::Terminal;
use crate::arguments::RunArguments;
use crate::output;
use crate::status::{Failure, Status};

/// How often to check on processes that are not our children, whose end sends us no SIGCHLD.
const POLL: Duration = Duration::from_millis(20);
/// How long the job may outlast the command before `dlock` explains why it keeps the lock.
const LINGER_QUIETLY: Duration = Duration::from_secs(1);

pub struct Supervisor<'a> {
    lock: &'a LockHandle,
    kill_after: Duration,
    /// When `--max-hold` ends. The library's `max_hold` would stop the renewals, and so let the next
    /// holder in while the job cleans up.
    hold_until: Option<Instant>,
    job: Job,
    phase: Phase,
    overran: bool,
    child_changed: unix::Signal,
    terminal: Option<Terminal>,
    kill_switch: Option<KillSwitch>,
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The leader has ended. The time is when to print a message about it, or `None` once printed.
    Lingering(Option<Instant>),
    /// The lock is lost or `--max-hold` has ended, and SIGTERM was sent at this time.
    Terminated(Instant),
    Killed,
}

impl<'a> Supervisor<'a> {
    pub fn start(arguments: &RunArguments, lock: &'a LockHandle) -> Result<Self, Failure> {
        let child_changed = unix::signal(SignalKind::child())
            .map_err(|error| Failure::system("watch the command", error))?;
        let mut members = Members::of_new_job();
        let kill_switch = KillSwitch::start(&mut members).inspect_err(|error| {
            output::say(&format!(
                "can't start /bin/sh ({error}), so the command would outlive a killed dlock"
            ));
        });
        lock.check()?;
        let job = Job::spawn(&arguments.command, lock.fencing_token(), members)
            .map_err(|error| not_started(arguments, error))?;
        let hold_until = |max_hold| Instant::now().checked_add(max_hold);
        Ok(Self {
            lock,
            kill_after: arguments.kill_after,
            hold_until: arguments.max_hold.and_then(hold_until),
            terminal: Terminal::share_with(job.id()),
            job,
            phase: Phase::Running,
            overran: false,
            child_changed,
            kill_switch: kill_switch.ok(),
        })
    }

    /// Returns once every process of the job has ended.
    pub async fn watch(mut self, signals: &mut Signals) -> Result<Status, Failure> {
        let status = loop {
            let state = self.job.state();
            if let Some(kill_switch) = &mut self.kill_switch {
                kill_switch.follow(&self.job.members);
            }
            match (state, self.phase) {
                (JobState::Ended(status), _) => break status,
                (_, Phase::Killed) => {}
                (JobState::Stopped(signal), _) => self.command_stopped(signal, signals).await,
                (JobState::Lingering, Phase::Running) => {
                    self.phase = Phase::Lingering(Some(Instant::now() + LINGER_QUIETLY));
                    self.take_back_terminal();
                }
                (JobState::Running | JobState::Lingering, _) => {}
            }
            self.advance();
            let running = matches!(self.phase, Phase::Running);
            let look_at = if running {
                self.hold_until
            } else {
                Some(Instant::now() + POLL)
            };
            tokio::select! {
                biased;
                event = signals.next() => self.handle(event, signals),
                _ = self.child_changed.recv() => {}
                () = self.lock.lost(), if running => {}
                () = sleep_until(look_at.unwrap_or_else(Instant::now)), if look_at.is_some() => {}
            }
        };
        if let Some(kill_switch) = self.kill_switch {
            kill_switch.disarm();
        }
        let message = match self.lock.check() {
            Err(lost) => format!("{lost}; the command may have been cut short, or run without it"),
            Ok(()) if self.overran => "the command was cut short, at the end of --max-hold".into(),
            Ok(()) => return Ok(status),
        };
        Err(Failure::new(Status::Lost, message))
    }

    fn advance(&mut self) {
        let is_overdue = self.hold_until.is_some_and(|end| Instant::now() >= end);
        match self.phase {
            Phase::Running | Phase::Lingering(_) if is_overdue || self.lock.check().is_err() => {
                self.overran = is_overdue;
                self.send(Signal::SIGTERM);
                self.phase = Phase::Terminated(Instant::now());
            }
            Phase::Lingering(Some(tell_at)) if Instant::now() >= tell_at => {
                output::say("the command has ended; keeping the lock until all it started has too");
                self.phase = Phase::Lingering(None);
            }
            Phase::Terminated(since) if since.elapsed() >= self.kill_after => self.kill(),
            _ => {}
        }
    }

    fn handle(&mut self, event: SignalEvent, signals: &Signals) {
        match event {
            SignalEvent::PassOn(signal) => {
                self.send(signal);
                // A stopped process would not act on it.
                if self.lock.check().is_ok() {
                    let _ = self.job.members.signal(Signal::SIGCONT);
                }
            }
            SignalEvent::Suspend(signal) => self.suspend(signal, StopTarget::ThisProcess, signals),
        }
    }

    /// Nothing renews the lock while we are suspended, so the command must not run either.
    fn suspend(&mut self, signal: Signal, target: StopTarget, signals: &Signals) {
        // Whoever stopped these decides when they go on. A nested `dlock` first checks its own lock.
        let stopped_by_others = stopped_processes();
        if let Err(error) = self.job.members.stop() {
            output::say(&format!("can't suspend the command, so going on: {error}"));
            // Ctrl-Z stopped the command while it had the terminal, so nothing else would continue it.
            // SIGCONT needs no permission within a session.
            if self.terminal.as_ref().is_some_and(Terminal::is_lent) {
                self.send(Signal::SIGCONT);
            }
            return;
        }
        // This must come first: once the job has stopped, the terminal is the shell's.
        self.take_back_terminal();
        signals.suspend(signal, target);
        if self.lock.check().is_err() {
            // Others may have held the lock meanwhile, so the command must not run even to clean up.
            return self.kill();
        }
        if let Some(terminal) = &self.terminal {
            terminal.lend_if_wanted();
        }
        let resumed = self
            .job
            .members
            .signal_all_but(Signal::SIGCONT, &stopped_by_others);
        report(Signal::SIGCONT, resumed);
    }

    /// If the terminal stopped the command, this stops our own process group too, as the terminal
    /// would if both were one group. A command that someone else stopped stays stopped, with its lock.
    async fn command_stopped(&mut self, signal: Signal, signals: &Signals) {
        let Some(terminal) = &mut self.terminal else {
            return;
        };
        let for_us = match signal {
            Signal::SIGTTIN | Signal::SIGTTOU if terminal.lend_on_demand() => {
                return self.send(Signal::SIGCONT);
            }
            Signal::SIGTTIN | Signal::SIGTTOU => {
                // If our shell has gone, the suspension returns at once. The pause avoids a busy loop.
                sleep(POLL).await;
                signal
            }
            _ if terminal.is_lent() => Signal::SIGTSTP,
            _ => return,
        };
        self.suspend(for_us, StopTarget::OurGroup, signals);
    }

    fn take_back_terminal(&self) {
        if let Some(terminal) = &self.terminal {
            terminal.take_back();
        }
    }

    fn kill(&mut self) {
        report(Signal::SIGKILL, self.job.members.kill());
        self.phase = Phase::Killed;
    }

    fn send(&mut self, signal: Signal) {
        report(signal, self.job.members.signal(signal));
    }
}

fn report(signal: Signal, sent: Result<(), Errno>) {
    if let Err(error) = sent {
        output::say(&format!("can't send {signal} to the command: {error}"));
    }
}

fn not_started(arguments: &RunArguments, error: Errno) -> Failure {
    let status = match error {
        Errno::ENOENT => Status::NotFound,
        _ => Status::NotStarted,
    };
    let program = arguments.command.first().cloned().unwrap_or_default();
    let program = program.to_string_lossy();
    Failure::new(status, format!("can't run {program:?}: {}", error.desc()))
}
