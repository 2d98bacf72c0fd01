//! The resource that the locks guard. It lives outside the workers and the store, and never fails.
//!
//! Each key has two sets. One checks the fencing token on reads and writes, and the other does not.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::history::{CallId, Ledger};
use super::{KEYS, LEASE};
use crate::background::RUNTIME;

/// Each write makes a new version of the set by adding one unique element. That element identifies
/// the version, so a read returns only it.
type Contents = Option<CallId>;

#[derive(Default)]
struct Set {
    contents: Contents,
    /// For each acknowledged element, the set that it was added to.
    added_to: HashMap<CallId, Contents>,
}

impl Set {
    fn write(&mut self, read: Contents, element: CallId) {
        self.added_to.insert(element, read);
        self.contents = Some(element);
    }

    fn enter_in(&self, ledger: &mut Ledger) {
        ledger.acknowledged.extend(self.added_to.keys());
        let elements = std::iter::successors(self.contents, |element| self.added_to[element]);
        ledger.kept.extend(elements);
    }
}

#[derive(Default)]
struct Sets {
    highest_token: u64,
    highest_of_a_writer: u64,
    fenced: Set,
    unfenced: Set,
}

impl Sets {
    /// The manual's rule of two marks. A writer's read raises them too, or an old writer's write could
    /// land between the new one's read and its write.
    fn admits(&mut self, token: u64, is_writer: bool) -> bool {
        let mark = if is_writer {
            self.highest_token
        } else {
            self.highest_of_a_writer
        };
        if token < mark {
            return false;
        }
        self.highest_token = self.highest_token.max(token);
        if is_writer {
            self.highest_of_a_writer = token;
        }
        true
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub call: CallId,
    pub key: usize,
    pub token: u64,
    pub is_writer: bool,
    /// `None` for a read. A write sends the versions that it read, and the call's id is added to them.
    pub write: Option<Reading>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct StaleToken;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Reading {
    fenced: Result<Contents, StaleToken>,
    unfenced: Contents,
    pub cue: Cue,
}

/// What a holder is to do after its read, so that a fault finds it in the right place.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Cue {
    /// Wait this much longer.
    Linger(Duration),
    /// Write with no await.
    Rush,
}

#[derive(Default)]
struct State {
    sets: [Sets; KEYS],
    /// Only those of writers, since a burst of readers says little of how far the trial has come.
    reads: usize,
    /// For each worker, the fault that is waiting to be injected at that worker's next read.
    traps: HashMap<usize, mpsc::Sender<oneshot::Sender<Cue>>>,
}

pub(super) struct Resource {
    state: Arc<Mutex<State>>,
    listener: JoinHandle<()>,
}

impl Resource {
    pub(super) fn start(socket: &Path) -> Self {
        let _runtime = RUNTIME.enter();
        let listener = UnixListener::bind(socket).expect("listen for the workers");
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let listener = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&shared)));
            }
        });
        Self { state, listener }
    }

    /// Waits until many writers have run since the last wave, or for a lease and a half.
    pub(super) fn await_work(&self) {
        const SECTIONS: usize = 50;
        let reads = || self.state.lock().reads;
        let (goal, deadline) = (reads() + SECTIONS, Instant::now() + LEASE * 3 / 2);
        while reads() < goal && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Runs `strike` while `worker` holds a lock and has read its set, and then gives it its `cue`.
    /// If the worker gets no lock within half a lease, `strike` runs while it is only waiting.
    pub(super) fn ambush<T>(&self, worker: usize, cue: Cue, strike: impl FnOnce() -> T) -> T {
        let (trap, sprung) = mpsc::channel();
        self.state.lock().traps.insert(worker, trap);
        let caught = sprung.recv_timeout(LEASE / 2);
        drop(sprung);
        let struck = strike();
        if let Ok(reader) = caught {
            let _ = reader.send(cue);
        }
        struck
    }

    /// The fenced and the unfenced sets, as they are now.
    pub(super) fn ledgers(&self) -> (Ledger, Ledger) {
        let mut ledgers = <(Ledger, Ledger)>::default();
        for sets in &self.state.lock().sets {
            sets.fenced.enter_in(&mut ledgers.0);
            sets.unfenced.enter_in(&mut ledgers.1);
        }
        ledgers
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

/// Ends when the worker does.
async fn serve(mut stream: UnixStream, state: Arc<Mutex<State>>) -> Option<()> {
    let (from, mut to) = stream.split();
    let mut lines = tokio::io::BufReader::new(from).lines();
    loop {
        let request: Request = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
        let mut reading = apply(&mut state.lock().sets[request.key], &request);
        if request.write.is_none() {
            state.lock().reads += usize::from(request.is_writer);
            let (reader, let_go) = oneshot::channel();
            let trap = state.lock().traps.remove(&request.call.worker);
            drop(trap.map(move |trap| trap.send(reader)));
            reading.cue = let_go.await.unwrap_or(reading.cue);
        }
        to.write_all(line(&reading).as_bytes()).await.ok()?;
    }
}

fn apply(sets: &mut Sets, request: &Request) -> Reading {
    let admitted = sets.admits(request.token, request.is_writer);
    if let Some(read) = request.write {
        sets.unfenced.write(read.unfenced, request.call);
        if let (Ok(contents), true) = (read.fenced, admitted) {
            sets.fenced.write(contents, request.call);
        }
    }
    Reading {
        fenced: admitted.then_some(sets.fenced.contents).ok_or(StaleToken),
        unfenced: sets.unfenced.contents,
        cue: Cue::Linger(Duration::ZERO),
    }
}

/// A value as one line of JSON.
pub(super) fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("write JSON") + "\n"
}

/// A worker's connection. It blocks, so that a body can read and write with no await between.
pub(super) struct Connection(net::UnixStream);

impl Connection {
    pub(super) fn open(socket: &Path) -> Self {
        Self(net::UnixStream::connect(socket).expect("connect to the resource"))
    }

    pub(super) fn ask(&self, request: &Request) -> Reading {
        let mut reply = String::new();
        let mut socket = &self.0;
        socket
            .write_all(line(request).as_bytes())
            .and_then(|()| BufReader::new(&self.0).read_line(&mut reply))
            .expect("ask the resource");
        serde_json::from_str(&reply).expect("read the resource's reply")
    }
}
