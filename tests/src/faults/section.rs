//! The annotated functions, and the work that they do under the lock.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use lock_runtime::{ErrorKind, LockError, LockHandle, distributed_lock};

use super::LEASE;
use super::clock::Stamp;
use super::history::{Call, Outcome, Part, Section};
use super::resource::{Connection, Cue, Request};

/// Which annotated function a call goes through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    /// It never awaits, so nothing can stop it once it has begun.
    Blocking,
    /// It asks its handle, and stops by itself on a loss.
    Continuing,
    Background,
    Fair,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mishap {
    CancelAfter(Duration),
    Panic,
}

/// What one call is to do.
#[derive(Clone, Copy)]
pub(super) struct Script {
    pub key: usize,
    pub part: Part,
    /// What a permit adds to the limit that it asks for. Only a control has more than 0.
    pub overbooking: u32,
    /// All but writers have only `Plain` and `Blocking`.
    pub style: Style,
    pub wait: Duration,
    /// The time between the read and the write.
    pub nap: Duration,
    pub mishap: Option<Mishap>,
}

/// A call in progress.
struct Job<'a> {
    script: Script,
    resource: &'a Connection,
    begin: &'a dyn Fn() -> Call,
    record: &'a dyn Fn(&Call),
    call: RefCell<Call>,
    /// Before the present poll of the annotated function, and so before the library's own check.
    polled: Cell<Stamp>,
}

/// The payload of a body's panic.
struct Planned;

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait)]
async fn plain(job: &Job<'_>) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait, on_lost = "continue")]
async fn continuing(job: &Job<'_>) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait, release = "background")]
async fn background(job: &Job<'_>) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait, fair = true)]
async fn fair(job: &Job<'_>) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait, shared = true)]
async fn reader(job: &Job<'_>) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

#[distributed_lock(key = "set:<job.script.key>", ttl = LEASE, wait = job.script.wait, limit = limit, weight = weight)]
async fn permit(job: &Job<'_>, limit: u32, weight: u32) -> Result<(), LockError> {
    job.work().await;
    Ok(())
}

async fn leader(job: &Job<'_>) -> Result<(), LockError> {
    let campaign = lock_runtime::default_client()?.leader(format!("set:{}", job.script.key));
    let value = job.call.borrow().id.worker.to_string();
    let term = async |_| {
        job.record_a_lost_term();
        job.work().await;
    };
    campaign.value(value).ttl(LEASE).run(term).await
}

/// Makes the call. It is recorded when its body starts, in case of a kill, and again when it ends.
pub(super) async fn perform(
    script: Script,
    begin: &dyn Fn() -> Call,
    resource: &Connection,
    record: &dyn Fn(&Call),
) -> Outcome {
    let job = Job {
        script,
        resource,
        begin,
        record,
        call: RefCell::new(begin()),
        polled: Cell::default(),
    };
    let attempt = AssertUnwindSafe(job.attempt()).catch_unwind();
    let ended = match script.mishap {
        Some(Mishap::CancelAfter(delay)) => tokio::time::timeout(delay, attempt).await.ok(),
        _ => Some(attempt.await),
    };
    let outcome = match ended {
        None => Outcome::Cancelled,
        Some(Ok(Ok(()))) => Outcome::Returned,
        Some(Ok(Err(error))) => match error.kind() {
            ErrorKind::Lost => Outcome::Lost,
            ErrorKind::Busy | ErrorKind::Unavailable => Outcome::Refused(error.to_string()),
            _ => Outcome::Unexpected(error.to_string()),
        },
        Some(Err(payload)) if payload.is::<Planned>() => Outcome::Panicked,
        Some(Err(_)) => Outcome::Unexpected("a panic".into()),
    };
    job.call.borrow_mut().outcome = Some(outcome.clone());
    record(&job.call.borrow());
    outcome
}

impl Job<'_> {
    async fn attempt(&self) -> Result<(), LockError> {
        let script = self.script;
        let mut call = pin!(match (script.part, script.style) {
            (Part::Writer, Style::Plain | Style::Blocking) => plain(self).boxed_local(),
            (Part::Writer, Style::Continuing) => continuing(self).boxed_local(),
            (Part::Writer, Style::Background) => background(self).boxed_local(),
            (Part::Writer, Style::Fair) => fair(self).boxed_local(),
            (Part::Leader, _) => leader(self).boxed_local(),
            (Part::Reader, _) => reader(self).boxed_local(),
            (Part::Permit { limit, weight }, _) => {
                permit(self, limit + script.overbooking, weight).boxed_local()
            }
        });
        poll_fn(|context| {
            self.polled.set(Stamp::now());
            call.as_mut().poll(context)
        })
        .await
    }

    /// If this campaign has had a term already, that one is over, and the next is a call of its own.
    fn record_a_lost_term(&self) {
        let mut call = self.call.borrow_mut();
        if let Some(called) = call.section.and_then(|section| section.left) {
            call.outcome = Some(Outcome::Lost);
            (self.record)(&call);
            *call = Call {
                called,
                ..(self.begin)()
            };
        }
    }

    /// Reads the set and sleeps. A writer then writes it back with one more element.
    async fn work(&self) {
        let inside = Inside::enter(self);
        let mut request = Request {
            call: self.call.borrow().id,
            key: self.script.key,
            token: inside.lock.fencing_token(),
            is_writer: self.script.part.writes(),
            write: None,
        };
        let reading = self.resource.ask(&request);
        let proceed = match (self.script.style, reading.cue) {
            (Style::Blocking, _) | (_, Cue::Rush) => {
                std::thread::sleep(self.script.nap);
                true
            }
            (_, Cue::Linger(time)) => inside.stay(self.script.nap + time).await,
        };
        if self.script.mishap == Some(Mishap::Panic) {
            panic::resume_unwind(Box::new(Planned));
        }
        if proceed && request.is_writer {
            request.write = Some(reading);
            self.resource.ask(&request);
        }
        inside.note(|section| section.ran_to_end = true);
    }
}

/// A local of the body, which keeps the record of its section.
struct Inside<'a> {
    job: &'a Job<'a>,
    lock: LockHandle,
}

impl<'a> Inside<'a> {
    /// How often a waiting body is polled. Each poll is evidence for the checker.
    const TICK: Duration = Duration::from_millis(5);

    fn enter(job: &'a Job<'a>) -> Self {
        let lock = lock_runtime::current().expect("this body is locked");
        job.call.borrow_mut().section = Some(Section {
            token: lock.fencing_token(),
            entered: Stamp::now(),
            vouched: job.polled.get(),
            left: None,
            saw_loss: false,
            ran_to_end: false,
        });
        let inside = Self { job, lock };
        inside.still_holds();
        (job.record)(&job.call.borrow());
        inside
    }

    /// Sleeps in short steps. Says whether the body should go on to write.
    async fn stay(&self, time: Duration) -> bool {
        let until = Stamp::now() + time;
        loop {
            tokio::time::sleep(time.min(Self::TICK)).await;
            if self.job.script.style != Style::Continuing {
                self.note(|section| section.vouched = section.vouched.max(self.job.polled.get()));
            } else if !self.still_holds() {
                return false;
            }
            if Stamp::now() >= until {
                return true;
            }
        }
    }

    fn still_holds(&self) -> bool {
        let before = Stamp::now();
        let holds = self.lock.check().is_ok();
        self.note(|section| {
            if holds {
                section.vouched = before
            } else {
                section.saw_loss = true
            }
        });
        holds
    }

    fn note(&self, change: impl FnOnce(&mut Section)) {
        self.job.call.borrow_mut().section.as_mut().map(change);
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.still_holds();
        self.note(|section| section.left = Some(Stamp::now()));
    }
}
