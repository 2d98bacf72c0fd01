//! `dlock run`, typed into an interactive shell on a pseudo-terminal.

use std::io::{self, PipeWriter, Write};

use lock_tests::wait::until;
use nix::unistd::Pid;

use crate::lab::{DLOCK, Lab, Running, SLEEP, await_stopped, program, start, state};

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";

/// Notes its id, then copies a line from the terminal to `first`, and one to `second`.
const READER: &str = "echo $$ >started; read a; echo $a >first; read b; echo $b >second";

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
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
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
    let copier = "echo $$ >started; while read for file; do echo $for $file >$file; done";
    console.lab.folder.write("copier", copier);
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
