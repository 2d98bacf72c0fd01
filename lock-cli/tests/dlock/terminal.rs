//! `dlock run`, typed into an interactive shell on a pseudo-terminal.

use std::io::{self, PipeWriter, Write};

use lock_tests::wait::until;
use nix::unistd::Pid;

use crate::lab::{DLOCK, Lab, Running, SLEEP, await_stopped, program, start, state};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Notes its id, then copies a line from the terminal to `first`, and one to `second`.
const READER: &str = "echo $$ >started; read a; echo $a >first; read b; echo $b >second";

/// Notes its id, then copies each line `for FILE` from the terminal to that file.
const COPIER: &str = "echo $$ >started; while read for file; do echo $for $file >$file; done";

struct Console {
    keyboard: PipeWriter,
    _script: Running,
    lab: Lab,
}

impl Console {
    fn open() -> Self {
        let lab = Lab::new();
        lab.folder.write("reader", READER);
        let mut script = lab.enter(program("script"));
        let shell = ["bash", "--norc", "--noediting", "-i"];
        if cfg!(target_os = "linux") {
            script.args(["-qc", &shell.join(" "), "/dev/null"]);
        } else {
            script.args(["-q", "/dev/null"]).args(shell);
        }
        let (input, keyboard) = io::pipe().unwrap();
        script.env("DLOCK", DLOCK).env("HISTFILE", "history");
        Self {
            keyboard,
            _script: start(script.env("SHELL", "/bin/sh").stdin(input)),
            lab,
        }
    }

    fn press(&self, keys: &str) {
        let mut keyboard = &self.keyboard;
        keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Types a line, and sees it arrive in `file`.
    fn feed(&self, file: &str) {
        self.press(&format!("for {file}\n"));
        assert_eq!(self.lab.await_line(file), format!("for {file}"));
    }

    /// The status of the last job, once the shell has the terminal again.
    fn status(&self, file: &str) -> String {
        self.press(&format!("echo $? >{file}\n"));
        self.lab.await_line(file)
    }

    /// Types `fg`, and sees the stopped command go on.
    fn resume(&self, command: Pid) {
        self.press("fg\n");
        until("the command to go on", || state(command) != Some('T'));
    }

    /// Starts the reader with this command line, and suspends and resumes it between its lines.
    fn read_across_a_suspension(&self, line: &str) {
        self.press(line);
        let reader = self.lab.await_id("started");
        self.feed("first");
        self.press(CTRL_Z);
        await_stopped(reader);
        assert_ne!(self.status("suspended"), "0");
        self.resume(reader);
        self.feed("second");
    }
}

#[test]
fn a_command_at_the_prompt_reads_the_terminal_and_obeys_job_control() {
    let console = Console::open();
    console.read_across_a_suspension("$DLOCK run job -- sh reader\n");
    assert_eq!(console.status("ended"), "0");
    assert_eq!(console.lab.lock(), None);
}

#[test]
fn a_command_in_a_script_borrows_the_terminal_and_gives_it_back() {
    let console = Console::open();
    let script = "sh -c '$DLOCK run job -- sh reader; read c; echo $c >third'\n";
    console.read_across_a_suspension(script);
    console.feed("third");
}

/// The shell takes the terminal, and can continue the job, as soon as the script has stopped.
#[test]
fn a_script_survives_fg_right_after_each_ctrl_z() {
    let console = Console::open();
    console.lab.folder.write("copier", COPIER);
    console.press("sh -c '$DLOCK run job -- sh copier; exit'\n");
    let copier = console.lab.await_id("started");
    for round in 0..30 {
        console.feed(&format!("round-{round}"));
        console.press(CTRL_Z);
        await_stopped(copier);
        console.resume(copier);
    }
    console.feed("last");
}

/// A thread that waits for signals takes any that is pending when it wakes. If it took the one with
/// which `dlock` suspends itself, `dlock` would continue the command while the shell has the terminal,
/// and could then stop after the `fg`, for good.
#[cfg(target_os = "linux")]
#[test]
fn only_fg_continues_the_command_while_other_signals_wake_the_threads_of_dlock() {
    use std::time::Duration;
    use std::{fs, thread};

    use nix::sys::signal::{Signal, kill};

    let console = Console::open();
    let command = format!("sleep 600 & echo $! >sleeper; echo $PPID >dlock; {COPIER}");
    console.lab.folder.write("copier", command);
    console.press("sh -c '$DLOCK run job -- sh copier; exit'\n");
    let [sleeper, dlock, copier] =
        ["sleeper", "dlock", "started"].map(|id| console.lab.await_id(id));
    let tasks = fs::read_dir(format!("/proc/{dlock}/task")).unwrap();
    let ids = tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap());
    let threads: Vec<_> = ids.map(Pid::from_raw).filter(|id| *id != dlock).collect();

    // On a process that has already stopped, Ctrl-Z stays pending until a SIGCONT discards it.
    let ctrl_z_is_pending = || {
        let status = fs::read_to_string(format!("/proc/{sleeper}/status")).unwrap();
        let mask = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        let mask = u64::from_str_radix(mask.unwrap().trim(), 16).unwrap();
        mask & 1 << (Signal::SIGTSTP as u32 - 1) != 0
    };
    let round = |round: u32| {
        console.feed(&format!("round-{round}"));
        kill(sleeper, Signal::SIGSTOP).unwrap();
        await_stopped(sleeper);
        console.press(CTRL_Z);
        await_stopped(dlock);
        assert!(ctrl_z_is_pending(), "dlock continued the command before fg");
        console.resume(copier);
    };
    thread::scope(|scope| {
        let typist = scope.spawn(|| (0..30).for_each(round));
        for id in threads.iter().cycle().take_while(|_| !typist.is_finished()) {
            // Linux gives a signal to the thread whose id it was sent to, if that thread can take it.
            let _ = kill(*id, Signal::SIGCHLD);
            thread::sleep(Duration::from_micros(20));
        }
    });
}

#[test]
fn a_command_that_reads_in_the_background_waits_for_fg() {
    let console = Console::open();
    console.press("$DLOCK run job -- sh reader & echo $! >dlock; wait; echo >waited\n");
    await_stopped(console.lab.await_id("dlock"));
    console.lab.await_line("waited");
    console.press("fg\n");
    console.feed("first");
}

#[test]
fn ctrl_c_ends_the_command_and_the_script_around_it() {
    let console = Console::open();
    console.lab.folder.write("sleeper", SLEEP);
    console.press("bash -c '$DLOCK run job -- sh sleeper; : >went-on'\n");
    console.lab.await_id("started");
    console.press(CTRL_C);
    until("the release", || console.lab.lock().is_none());
    assert_eq!(console.status("ended"), "130");
    assert!(!console.lab.has("went-on"));
}

/// An interactive shell gives each of its commands a process group, and passes the terminal on.
#[test]
fn a_script_gets_the_terminal_back_from_a_killed_shell_and_its_foreground_job() {
    let console = Console::open();
    let shell = "$DLOCK run --kill-after 0s job -- bash --norc --noediting -i";
    let script = format!("{shell}; echo $? >ended; read c; echo $c >third");
    console.lab.folder.write("outer", script);
    console.press("sh outer\ntrap '' TERM; sh reader\n");
    let reader = console.lab.await_id("started");
    console.feed("first");
    console.lab.dlock(&["release", "--force", "job"]).exited(0);
    assert_eq!(console.lab.await_line("ended"), "76");
    assert_eq!(state(reader), None);
    console.feed("third");
}
