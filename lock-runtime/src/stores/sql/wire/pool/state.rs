//! The pool's accounts: which connections it has, who has borrowed one, and who waits for one.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::dials::{Dials, dial};
use super::lane::{Lane, LaneCounts, SendOptions, Size};
use crate::connect::task::Task;
use crate::contract::Failure;
use crate::stores::sql::wire::IDLE_SECONDS;
use crate::stores::sql::wire::endpoint::{Connection, Endpoint};
use crate::stores::sql::wire::fault::{Fault, FaultKind};
use crate::stores::sql::wire::script::{Reply, Script};

/// A connection that has been idle for this long is closed, before the server or a firewall does.
const MAX_IDLE: Duration = Duration::from_secs(IDLE_SECONDS / 2);
/// A connection to a server that is read-only, a replica or cut off from its replicas is replaced at
/// this age, in case the address has moved to a new primary.
const REPLACE_READ_ONLY: Duration = Duration::from_secs(1);
/// A client counts as idle once nothing but polls has happened for this long.
pub(crate) const QUIET: Duration = Duration::from_millis(1500);

/// What a pool shares with its permits and its tasks.
pub(super) struct PoolCore {
    pub endpoint: Arc<Endpoint>,
    pub timeout: Duration,
    size: Size,
    /// `None` once the pool is closed.
    state: Mutex<Option<PoolState>>,
}

#[derive(Default)]
pub(super) struct PoolState {
    /// The one that answered last comes last.
    pub idle: VecDeque<OpenConnection>,
    /// Counts the permits, those of overdue requests too.
    pub usage: LaneCounts,
    /// By the id of their permits.
    pub overdue: HashMap<u64, Overdue>,
    pub dials: Dials,
    /// Runs for as long as a request is overdue.
    pub checker: Option<Task>,
    /// The connection that receives notifications, until it joins the others.
    pub listener: Option<Connection>,
    is_resting: bool,
    /// When the last request came that was no poll.
    last_busy: Option<Instant>,
    waiting: [VecDeque<Borrower>; Lane::ALL.len()],
    permits_issued: u64,
}

/// A connection that has finished all that it was sent.
pub(super) struct OpenConnection {
    pub connection: Connection,
    pub opened: Instant,
    /// When it last answered.
    pub heard: Instant,
    /// It has answered a request.
    pub is_proven: bool,
}

impl OpenConnection {
    fn new(connection: Connection) -> Self {
        Self {
            connection,
            opened: Instant::now(),
            heard: Instant::now(),
            is_proven: false,
        }
    }
}

/// A request whose caller has gone, and that the server may still be running.
pub(super) struct Overdue {
    pub lane: Lane,
    pub tag: String,
    /// Waits for the answer. Dropping it closes the connection.
    pub _task: Task,
}

struct Borrower {
    since: Instant,
    options: SendOptions,
    reply: oneshot::Sender<Result<Permit, Fault>>,
}

impl PoolCore {
    pub(super) fn new(endpoint: Arc<Endpoint>, size: Size, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            timeout,
            size,
            state: Mutex::new(Some(PoolState::default())),
        })
    }

    pub(super) fn close(&self) {
        let state = self.state.lock().take();
        drop(state);
    }

    pub(super) async fn permit(self: &Arc<Self>, options: SendOptions) -> Result<Permit, Fault> {
        let (reply, permit) = oneshot::channel();
        self.update(|state| {
            if let Some(silence) = options.max_silence {
                state.ping_idle(self, silence);
                state.dials.doubt_older_than(silence);
            }
            if options.lane != Lane::Poll {
                (state.is_resting, state.last_busy) = (false, Some(Instant::now()));
            }
            state.waiting[options.lane as usize].push_back(Borrower {
                since: Instant::now(),
                options,
                reply,
            });
        });
        match timeout_at(options.connect_by, permit).await {
            Ok(Ok(permit)) => permit,
            _ => {
                let address = &self.endpoint.address;
                let message =
                    format!("no connection to the database at {address} within the time-out");
                Err(Fault::new(FaultKind::Other, Failure::NotApplied, &message))
            }
        }
    }

    /// Makes a change, and then serves the borrowers as far as it can. A closed pool gives `None`,
    /// and drops `change` after it has unlocked the state, so `change` may own a permit.
    pub(super) fn update<T>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut PoolState) -> T,
    ) -> Option<T> {
        let mut guard = self.state.lock();
        let state = guard.as_mut()?;
        let changed = change(state);
        let served = state.serve(self);
        // If a borrower has gone, its permit is dropped below, which locks the state again.
        drop(guard);
        for (borrower, permit) in served {
            let _ = borrower.reply.send(Ok(permit));
        }
        Some(changed)
    }

    /// The task of one dial.
    async fn open_connection(self: Arc<Self>, id: u64, begins: Instant, patience: Duration) {
        if begins > Instant::now() {
            sleep_until(begins).await;
        }
        let mut dialling = pin!(dial(&self.endpoint, self.timeout));
        let outcome = match timeout(patience, &mut dialling).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.update(|state| state.dials.doubt_older_than(patience));
                dialling.await
            }
        };
        self.update(|state| {
            if let Some(fault) = state.dials.finish(id, begins, outcome.as_ref()) {
                state.refuse_borrowers(fault, begins);
            }
            if let Some(Ok(connection)) = outcome {
                state.idle.push_back(OpenConnection::new(connection));
            }
        });
    }
}

impl PoolState {
    pub(super) fn is_quiet(&self) -> bool {
        self.last_busy.is_none_or(|busy| busy.elapsed() >= QUIET)
    }

    pub(super) fn rest(&mut self) {
        let only_polls = self.usage.total() == self.usage.of(Lane::Poll);
        if self.is_quiet() && only_polls && self.overdue.is_empty() {
            self.is_resting = true;
            self.idle
                .extend(self.listener.take().map(OpenConnection::new));
        }
    }

    /// Hands out the idle connections, and opens more for those who are left waiting.
    fn serve(&mut self, pool: &Arc<PoolCore>) -> Vec<(Borrower, Permit)> {
        self.is_resting &= self.overdue.is_empty() && !self.dials.has_doubted();
        let size = if self.is_resting {
            Size::RESTING
        } else {
            pool.size
        };
        // The listener tests its own connection, and would miss notifications if that were closed.
        let may_close = |open: &OpenConnection| open.connection.is_listened_to() != Some(true);
        // One that the listener has given up may be dead, and the server would go on waking it.
        self.idle.retain(|open| {
            let is_fresh = open.heard.elapsed() < MAX_IDLE;
            open.connection.is_listened_to().unwrap_or(is_fresh)
        });
        let mut served = Vec::new();
        for lane in Lane::ALL {
            while let Some(borrower) = self.waiting[lane as usize].pop_front() {
                if borrower.reply.is_closed() {
                    continue;
                }
                let has_room = self.usage.has_room(lane, pool.size);
                let open = has_room.then(|| self.take_idle(borrower.options, pool.size));
                let Some(open) = open.flatten() else {
                    self.waiting[lane as usize].push_front(borrower);
                    break;
                };
                let permit = self.lend(pool, open, borrower.options);
                served.push((borrower, permit));
            }
        }

        let in_use = self.usage.total();
        let on_time = in_use.saturating_sub(self.overdue.len());
        while self.idle.len() > size.kept.saturating_sub(on_time)
            && let Some(oldest) = self.idle.iter().position(may_close)
        {
            self.idle.remove(oldest);
        }
        let room = size.most.saturating_sub(in_use + self.idle.len());
        let wanted = self.unserved(pool.size);
        self.dials.provide(wanted, room, |id, begins, patience| {
            Task::spawn(pool.clone().open_connection(id, begins, patience))
        });
        served
    }

    /// The idle connection that was heard last, of those that are new enough. If none is, an old
    /// one may have to make room for a new one.
    fn take_idle(&mut self, options: SendOptions, size: Size) -> Option<OpenConnection> {
        let is_new_enough = |open: &OpenConnection| Some(open.opened) >= options.opened_since;
        if let Some(index) = self.idle.iter().rposition(is_new_enough) {
            return self.idle.remove(index);
        }
        if self.usage.total() + self.idle.len() >= size.most {
            self.idle.pop_front();
        }
        None
    }

    /// How many borrowers lack nothing but a connection.
    fn unserved(&self, size: Size) -> usize {
        let mut usage = self.usage;
        for lane in Lane::ALL {
            for borrower in &self.waiting[lane as usize] {
                if !usage.has_room(lane, size) {
                    break;
                }
                if !borrower.reply.is_closed() {
                    usage.add(lane);
                }
            }
        }
        usage.total() - self.usage.total()
    }

    fn lend(&mut self, pool: &Arc<PoolCore>, open: OpenConnection, options: SendOptions) -> Permit {
        self.usage.add(options.lane);
        self.permits_issued += 1;
        Permit {
            pool: pool.clone(),
            id: self.permits_issued,
            open: Some(open),
            options,
            is_reusable: options.lane != Lane::Row,
        }
    }

    /// Passes a failed login on to the borrowers, unless an open connection will be free for them.
    /// Those who came after it `began` get a try of their own, as the cause may have passed.
    fn refuse_borrowers(&mut self, fault: &Fault, began: Instant) {
        let overdue = self.overdue.values().filter(|late| late.lane != Lane::Row);
        let never_free = self.usage.of(Lane::Row) + overdue.count();
        if self.idle.is_empty() && self.usage.total() <= never_free {
            for lane in &mut self.waiting {
                let earlier = lane.partition_point(|borrower| borrower.since <= began);
                for borrower in lane.drain(..earlier) {
                    let _ = borrower.reply.send(Err(fault.clone()));
                }
            }
        }
    }

    /// Pings each idle connection that has been silent for this long, and lends it to no request
    /// until it has answered.
    ///
    /// For example, a firewall has forgotten one connection, and most likely the others too. To find
    /// that out with requests would cost a time-out each. To close them all could leave no connection,
    /// if the password has changed since.
    pub(super) fn ping_idle(&mut self, pool: &Arc<PoolCore>, silence: Duration) {
        for open in mem::take(&mut self.idle) {
            if open.heard.elapsed() < silence {
                self.idle.push_back(open);
                continue;
            }
            let options = SendOptions::within(pool.timeout).in_lane(Lane::Ping);
            self.lend(pool, open, options).ping();
        }
    }
}

/// The use of one connection. Dropping it gives the connection back, except in [`Lane::Row`], where
/// it may be in a transaction and is closed.
pub(crate) struct Permit {
    pub(super) pool: Arc<PoolCore>,
    pub(super) id: u64,
    /// `None` during a round trip, so that no connection outlives a cancellation in mid-statement.
    pub(super) open: Option<OpenConnection>,
    pub options: SendOptions,
    is_reusable: bool,
}

pub(super) type Returned = Result<(Permit, Reply), Fault>;

impl Permit {
    /// Gives back a connection of [`Lane::Row`] that is in no transaction.
    pub(crate) fn put_back(mut self) {
        self.is_reusable = true;
    }

    /// Gives the connection back if it answers in time, and closes it otherwise.
    fn ping(self) {
        let mut script = Script::new();
        script.add("SELECT 1");
        tokio::spawn(timeout(self.pool.timeout, self.round_trip(script)).map(drop));
    }

    /// One round trip. If the future is dropped, the connection is closed.
    pub(super) async fn round_trip(mut self, script: Script) -> Returned {
        let mut open = self.open.take().expect("a permit has its connection");
        let outcome = open.connection.run(&script).await;
        let endpoint = &self.pool.endpoint;
        let outcome =
            outcome.map_err(|fault| endpoint.vanished.note_fault(endpoint.dialect, fault));
        open.heard = Instant::now();
        match outcome.as_ref().map_err(|fault| fault.kind) {
            Err(kind) if kind.ends_connection() => {
                self.pool.update(|state| {
                    if !open.is_proven {
                        state.dials.backoff.failed();
                    }
                    if self.options.lane != Lane::Ping {
                        state.ping_idle(&self.pool, Duration::ZERO);
                    }
                });
            }
            Err(kind)
                if [FaultKind::ReadOnly, FaultKind::Replication].contains(&kind)
                    && open.opened.elapsed() >= REPLACE_READ_ONLY =>
            {
                let is_young = |idle: &OpenConnection| idle.opened.elapsed() < REPLACE_READ_ONLY;
                self.pool.update(|state| state.idle.retain(is_young));
            }
            _ => {
                if !mem::replace(&mut open.is_proven, true) {
                    self.pool.update(|state| state.dials.backoff.succeeded());
                }
                self.open = Some(open);
            }
        }
        outcome.map(|reply| (self, reply))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let open = self.open.take().filter(|_| self.is_reusable);
        self.pool.update(|state| {
            state.usage.remove(self.options.lane);
            state.overdue.remove(&self.id);
            state.idle.extend(open);
        });
    }
}
