//! Hands reports to a thread that does nothing but deliver them.

use std::panic::{self, AssertUnwindSafe};
// Not `parking_lot`, whose table of sleeping threads would pass to a child of `fork`.
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use tokio::sync::oneshot;

/// Reports that wait for delivery. It must stay bounded while nothing is taken from it.
pub(super) trait Backlog: Default + Send + 'static {
    type Report;
    const THREAD_NAME: &'static str;

    /// The next report that is due by the given time. With `None`, as in a flush, every report is due.
    fn take(&mut self, due_by: Option<Instant>) -> Option<Self::Report>;

    /// When a report that is being held back will be due.
    fn next_due(&self) -> Option<Instant> {
        None
    }

    /// Calls the application's code.
    fn deliver(report: Self::Report);
}

/// A backlog and its thread, which starts with the first report.
#[derive(Default)]
pub(super) struct Relay<B> {
    mailbox: Mutex<Mailbox<B>>,
    work: Condvar,
}

#[derive(Default)]
struct Mailbox<B> {
    backlog: B,
    running: bool,
    /// Dropped once everything has been delivered.
    flushes: Vec<oneshot::Sender<()>>,
}

impl<B: Backlog> Relay<B> {
    fn lock(&self) -> MutexGuard<'_, Mailbox<B>> {
        self.mailbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn add(&'static self, change: impl FnOnce(&mut B)) {
        let mut mailbox = self.lock();
        change(&mut mailbox.backlog);
        if !mailbox.running {
            // If the system has no thread to give, the next report tries again.
            let builder = thread::Builder::new().name(B::THREAD_NAME.into());
            mailbox.running = builder.spawn(|| self.run()).is_ok();
        }
        drop(mailbox);
        self.work.notify_one();
    }

    /// Completes when everything that was added has been delivered.
    pub(super) async fn flush(&self) {
        let (flush, done) = oneshot::channel();
        {
            let mut mailbox = self.lock();
            if !mailbox.running {
                return;
            }
            mailbox.flushes.retain(|earlier| !earlier.is_closed());
            mailbox.flushes.push(flush);
        }
        self.work.notify_one();
        let _ = done.await;
    }

    fn run(&self) {
        let mut mailbox = self.lock();
        loop {
            let now = Instant::now();
            let due_by = mailbox.flushes.is_empty().then_some(now);
            if let Some(report) = mailbox.backlog.take(due_by) {
                drop(mailbox);
                drop(panic::catch_unwind(AssertUnwindSafe(|| B::deliver(report))));
                mailbox = self.lock();
                continue;
            }
            mailbox.flushes.clear();
            mailbox = match mailbox.backlog.next_due() {
                Some(due) => {
                    let woken = self.work.wait_timeout(mailbox, due - now);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => {
                    let woken = self.work.wait(mailbox);
                    woken.unwrap_or_else(PoisonError::into_inner)
                }
            };
        }
    }
}
