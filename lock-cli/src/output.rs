//! Results go to standard output, and messages to standard error.

use std::io::{self, ErrorKind, Write};
use std::sync::{OnceLock, mpsc};
use std::thread;

use tracing_subscriber::filter::LevelFilter;

use crate::status::{Failure, Status};
use crate::{escape, secrets};

enum WriterTask {
    Write(String),
    /// The writer drops the sender once it has written all earlier messages.
    Flush(mpsc::Sender<()>),
}

/// Messages have a thread of their own: a full pipe or a stopped terminal must hold up neither a
/// renewal nor the stopping of a command.
static WRITER: OnceLock<mpsc::Sender<WriterTask>> = OnceLock::new();

/// Prints a result. It is no error if the reader has closed the pipe, as `head` does.
pub fn print(text: &str) -> Result<(), Failure> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::new(
            Status::Output,
            format!("can't write the output: {error}"),
        )),
        _ => Ok(()),
    }
}

/// Prints one line for the operator, without waiting.
pub fn say(message: &str) {
    let line = format!(
        "dlock: {}\n",
        escape::message(&secrets::hide_quoted(message))
    );
    let writer = WRITER.get_or_init(|| {
        let (writer, tasks) = mpsc::channel();
        let _ = thread::Builder::new().spawn(|| tasks.into_iter().for_each(carry_out));
        writer
    });
    if let Err(unsent) = writer.send(WriterTask::Write(line)) {
        carry_out(unsent.0);
    }
}

fn carry_out(task: WriterTask) {
    match task {
        WriterTask::Write(line) => drop(io::stderr().write_all(line.as_bytes())),
        WriterTask::Flush(done) => drop(done),
    }
}

/// Waits until every message is written.
pub fn flush() {
    if let Some(writer) = WRITER.get() {
        let (done, flushed) = mpsc::channel();
        let _ = writer.send(WriterTask::Flush(done));
        let _ = flushed.recv();
    }
}

/// Passes on the library's warnings as messages.
pub fn relay_warnings() {
    tracing_subscriber::fmt()
        .with_max_level(LevelFilter::WARN)
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(|| WarningWriter)
        .init();
}

/// Makes a message of each write, as the subscriber writes each event in one piece.
struct WarningWriter;

impl Write for WarningWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        say(String::from_utf8_lossy(event).trim());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
