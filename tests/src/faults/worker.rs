//! A worker process: a few threads that make seeded calls through one client.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_runtime::{ErrorKind, LockClient};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::blocked_log::Log;
use super::clock::Stamp;
use super::history::{BlockedLog, Call, CallId, Outcome, Part};
use super::resource::{Connection, line};
use super::section::{self, Mishap, Script, Style};
use super::{KEYS, LEASE};
use crate::Form;
use crate::background::RUNTIME;

/// What the workers are there for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    /// They suffer the faults, each behind its proxy.
    Victim,
    /// They only give the checker a history, and leave the processors to the process under test.
    Bystander,
}

impl Role {
    /// How long a thread may rest between two calls.
    fn longest_rest(self) -> Duration {
        match self {
            Self::Victim => Duration::from_millis(400),
            Self::Bystander => Duration::from_secs(3),
        }
    }

    /// How long a writer's body may last. A bystander calls seldom, so it must hold longer to meet a rival.
    fn longest_nap(self) -> Duration {
        match self {
            Self::Victim => Duration::from_millis(4),
            Self::Bystander => Duration::from_millis(100),
        }
    }

    /// Each thread keeps to one key, so a blocked key holds up no other. With two, a lock can pass
    /// between them within the process.
    fn threads_per_key(self) -> usize {
        match self {
            Self::Victim => 2,
            Self::Bystander => 1,
        }
    }

    /// A victim's is short enough for a renewal to time out while its lease still runs.
    fn timeout(self) -> Duration {
        match self {
            Self::Victim => LEASE / 2,
            Self::Bystander => LEASE * 5,
        }
    }
}

/// What a worker is told when it starts.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Orders {
    pub worker: usize,
    pub life: u32,
    pub seed: u64,
    pub url: String,
    pub form: Form,
    /// See [`Script::overbooking`].
    pub overbooking: u32,
    pub role: Role,
    /// Where the resource listens.
    pub socket: PathBuf,
    pub folder: PathBuf,
}

/// The files that one life of a worker writes.
#[derive(Clone, Copy, Debug)]
pub(super) enum Record {
    /// A line of JSON for each change in a call.
    Calls,
    /// A line of JSON for each time that its log was blocked.
    BlockedLogs,
    /// It exists once the worker has connected.
    Ready,
    /// It exists once the worker has made its last call.
    Idle,
}

impl Orders {
    pub(super) fn path(&self, record: Record) -> PathBuf {
        let name = format!("{}.{}.{record:?}", self.worker, self.life);
        self.folder.join(name)
    }

    /// The last state of each call in this life.
    pub(super) fn calls(&self) -> Vec<Call> {
        let calls = self.read::<Call>(Record::Calls).into_iter();
        let last: HashMap<_, _> = calls.map(|call| (call.id, call)).collect();
        let mut calls: Vec<_> = last.into_values().collect();
        calls.sort_by_key(|call| call.called);
        calls
    }

    pub(super) fn blocked_logs(&self) -> Vec<BlockedLog> {
        self.read(Record::BlockedLogs)
    }

    fn read<T: DeserializeOwned>(&self, record: Record) -> Vec<T> {
        let text = fs::read_to_string(self.path(record)).unwrap_or_default();
        // A kill can cut the last line short.
        let whole = text.split_inclusive('\n').filter(|l| l.ends_with('\n'));
        let parse = |line| serde_json::from_str(line).expect("read a record");
        whole.map(parse).collect()
    }
}

/// How long the body of a reader or a permit may last, which is long enough for them to fill a key.
const LONGEST_READ: Duration = Duration::from_millis(100);

/// How many tasks a burst has, and how many calls each of them makes.
const BURST_TASKS: usize = 10;
const BURST_CALLS: usize = 3;

struct Worker {
    orders: Orders,
    calls: Mutex<File>,
    serial: AtomicU64,
    calm: AtomicBool,
}

/// Calls until its standard input closes, and then until each thread has had its key. After that it idles
/// with its client open, so that nothing is cleaned up merely because a connection ended.
///
/// Each line on its standard input makes it block its log once.
pub fn run(orders: &str) -> ! {
    let orders: Orders = serde_json::from_str(orders).expect("read the orders");
    let mark = |record| File::create(orders.path(record)).expect("make a record");
    let (log, mut blocked_logs) = (Log::install(), mark(Record::BlockedLogs));
    crate::block_on(connect(&orders.url, orders.role.timeout()));
    let worker = &Worker {
        orders: orders.clone(),
        calls: Mutex::new(mark(Record::Calls)),
        serial: AtomicU64::new(0),
        calm: AtomicBool::new(false),
    };
    mark(Record::Ready);
    let mut rng = Rng::with_seed(orders.seed.wrapping_add(orders.life.into()));
    thread::scope(|scope| {
        for key in (0..KEYS).cycle().take(KEYS * orders.role.threads_per_key()) {
            let rng = rng.fork();
            scope.spawn(move || {
                let mut runtime = tokio::runtime::Builder::new_current_thread();
                let runtime = runtime.enable_time().build().expect("start a runtime");
                runtime.block_on(worker.keep_calling(key, rng));
            });
        }
        for _ in io::stdin().lines().map_while(Result::ok) {
            let record = RUNTIME.block_on(log.block(&orders.url, orders.worker));
            let written = blocked_logs.write_all(line(&record).as_bytes());
            written.expect("record a blocked log");
        }
        worker.calm.store(true, Ordering::Release);
    });
    mark(Record::Idle);
    loop {
        thread::park();
    }
}

/// A worker may start in the middle of a fault, or on a machine too busy for its `timeout`.
async fn connect(url: &str, timeout: Duration) {
    for attempt in 1_u32.. {
        let timeout = timeout * attempt.min(10);
        match LockClient::builder(url).timeout(timeout).connect().await {
            Ok(client) => return client.install().expect("install the client"),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                if attempt % 50 == 0 {
                    eprintln!("a worker still can't connect: {error}");
                }
            }
            Err(error) => panic!("no fault should cause this at connect: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn draw_mishap(rng: &mut Rng) -> Option<Mishap> {
    match rng.u8(..20) {
        0 => Some(Mishap::Panic),
        1 | 2 => Some(Mishap::CancelAfter(Duration::from_millis(rng.u64(..8)))),
        _ => None,
    }
}

impl Worker {
    async fn keep_calling(&self, key: usize, mut rng: Rng) {
        let resource = Connection::open(&self.orders.socket);
        while !self.calm.load(Ordering::Acquire) {
            let script = self.draw(key, &mut rng);
            if self.orders.role == Role::Victim && !script.part.writes() && rng.u8(..10) == 0 {
                self.burst(script, &mut rng, &resource).await;
            } else {
                self.call(script, &resource).await;
            }
            tokio::time::sleep(self.orders.role.longest_rest().mul_f64(rng.f64())).await;
        }
        let script = Script {
            key,
            part: Part::Writer,
            overbooking: 0,
            style: Style::Plain,
            wait: LEASE * 5,
            nap: Duration::ZERO,
            mishap: None,
        };
        while self.call(script, &resource).await != Outcome::Returned {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Makes the key hot, with brief calls in one mode. The last of each task is as long as any other
    /// call, so that faults find holders on a grant that they share.
    async fn burst(&self, script: Script, rng: &mut Rng, resource: &Connection) {
        let task = async |mut rng: Rng| {
            for number in 1..=BURST_CALLS {
                let is_last = number == BURST_CALLS;
                let script = Script {
                    style: Style::Plain,
                    nap: script.nap.mul_f64(if is_last { rng.f64() } else { 0.0 }),
                    mishap: draw_mishap(&mut rng),
                    ..script
                };
                self.call(script, resource).await;
            }
        };
        join_all((0..BURST_TASKS).map(|_| task(rng.fork()))).await;
    }

    fn draw(&self, key: usize, rng: &mut Rng) -> Script {
        let (form, permit) = (self.orders.form, |limit, weight| Part::Permit {
            limit,
            weight,
        });
        let part = match (key, rng.u8(..10)) {
            (_, 0) => Part::Leader,
            (1, 1..6) if form.has_shared() => Part::Reader,
            (2, 1..6) if form.has_limit() => permit(2, 1),
            (2, 6) if form.has_limit() => permit(3, 1),
            (2, 7) if form.has_limit() => permit(3, 2),
            _ => Part::Writer,
        };
        let longest_nap = if part.writes() {
            self.orders.role.longest_nap()
        } else {
            LONGEST_READ
        };
        Script {
            key,
            part,
            overbooking: self.orders.overbooking,
            style: match rng.u8(..10) {
                0..2 => Style::Blocking,
                _ if part != Part::Writer => Style::Plain,
                2..4 => Style::Continuing,
                4 => Style::Background,
                5 if form.has_fair() => Style::Fair,
                _ => Style::Plain,
            },
            wait: match rng.u8(..10) {
                0 => Duration::ZERO,
                1 => Duration::from_millis(rng.u64(1..50)),
                _ => LEASE * 2,
            },
            nap: longest_nap.mul_f64(rng.f64()),
            mishap: draw_mishap(rng),
        }
    }

    async fn call(&self, script: Script, resource: &Connection) -> Outcome {
        let begin = || Call {
            id: CallId {
                worker: self.orders.worker,
                life: self.orders.life,
                serial: self.serial.fetch_add(1, Ordering::Relaxed),
            },
            key: script.key,
            part: script.part,
            called: Stamp::now(),
            section: None,
            outcome: None,
        };
        // Unbuffered, so that it outlasts a kill.
        let record = |call: &Call| {
            let line = line(call);
            let written = self.calls.lock().write_all(line.as_bytes());
            written.expect("record a call");
        };
        section::perform(script, &begin, resource, &record).await
    }
}
