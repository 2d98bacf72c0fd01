//! The pool's accounts: which connections it has, and who waits for one.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::Attempt;
use super::dials::Dials;
use super::lane::{Lane, Size, Usage};
use super::permit::Permit;
use crate::connect::task::Task;
use crate::stores::sql::wire::connection::Connection;
use crate::stores::sql::wire::endpoint::Endpoint;
use crate::stores::sql::wire::fault::Fault;
use crate::stores::sql::wire::limits::IDLE_SECONDS;
use crate::stores::sql::wire::script::Tag;

/// A connection that has been idle for this long is closed, before the server or a firewall does.
const MAX_IDLE: Duration = Duration::from_secs(IDLE_SECONDS / 2);

/// What a pool shares with its permits and its tasks.
pub(super) struct Shared {
    pub endpoint: Arc<Endpoint>,
    pub timeout: Duration,
    size: Size,
    /// `None` once the pool is closed.
    state: Mutex<Option<State>>,
}

#[derive(Default)]
pub(super) struct State {
    /// The one that was heard last comes last.
    pub idle: VecDeque<Open>,
    /// Counts the permits, those of overdue requests too.
    pub usage: Usage,
    /// By the id of their permits.
    pub overdue: HashMap<u64, Overdue>,
    pub dials: Dials,
    /// Runs for as long as a request is overdue.
    pub checker: Option<Task>,
    waiting: [VecDeque<Waiter>; Lane::ALL.len()],
    permits_issued: u64,
}

/// A connection that has finished all that it was sent.
pub(super) struct Open {
    pub connection: Connection,
    pub opened: Instant,
    pub heard: Instant,
    /// It has answered a request.
    pub is_proven: bool,
}

/// A request whose caller has gone, and that the server may still be running.
pub(super) struct Overdue {
    pub lane: Lane,
    /// The server shows one of these while it does.
    pub tags: [Tag; 2],
    /// Waits for the answer. Dropping it closes the connection.
    pub _task: Task,
}

struct Waiter {
    since: Instant,
    attempt: Attempt,
    reply: oneshot::Sender<Result<Permit, Fault>>,
}

impl Shared {
    pub(super) fn new(endpoint: Arc<Endpoint>, size: Size, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            timeout,
            size,
            state: Mutex::new(Some(State::default())),
        })
    }

    pub(super) fn close(&self) {
        let state = self.state.lock().take();
        drop(state);
    }

    pub(super) async fn permit(self: &Arc<Self>, attempt: Attempt) -> Result<Permit, Fault> {
        let (reply, permit) = oneshot::channel();
        self.update(|state| {
            if let Some(silence) = attempt.max_silence {
                state.ping_idle(self, silence);
                state.dials.doubt_older_than(silence);
            }
            state.waiting[attempt.lane as usize].push_back(Waiter {
                since: Instant::now(),
                attempt,
                reply,
            });
        });
        match timeout_at(attempt.connect_by, permit).await {
            Ok(Ok(permit)) => permit,
            _ => Err(Fault::no_connection(&self.endpoint.address)),
        }
    }

    /// Makes a change, and then serves the waiters as far as it can. A closed pool gives `None`.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> Option<T> {
        let mut guard = self.state.lock();
        let state = guard.as_mut()?;
        let changed = change(state);
        let served = state.serve(self);
        // A permit that nobody takes any more comes back through this very function.
        drop(guard);
        for (waiter, permit) in served {
            let _ = waiter.reply.send(Ok(permit));
        }
        Some(changed)
    }
}

impl State {
    /// Hands out the idle connections, and opens more for those who are left waiting.
    fn serve(&mut self, pool: &Arc<Shared>) -> Vec<(Waiter, Permit)> {
        while (self.idle.front()).is_some_and(|open| open.heard.elapsed() >= MAX_IDLE) {
            self.idle.pop_front();
        }
        let mut served = Vec::new();
        for lane in Lane::ALL {
            while let Some(waiter) = self.waiting[lane as usize].pop_front() {
                if waiter.reply.is_closed() {
                    continue;
                }
                let has_room = self.usage.has_room(lane, pool.size);
                let open = has_room.then(|| self.take_idle(waiter.attempt, pool.size));
                let Some(open) = open.flatten() else {
                    self.waiting[lane as usize].push_front(waiter);
                    break;
                };
                let permit = self.lend(pool, open, waiter.attempt);
                served.push((waiter, permit));
            }
        }

        let in_use = self.usage.total();
        let kept = (pool.size.kept).saturating_sub(in_use.saturating_sub(self.overdue.len()));
        self.idle.drain(..self.idle.len().saturating_sub(kept));
        let room = pool.size.most.saturating_sub(in_use + self.idle.len());
        let wanted = self.unserved(pool.size);
        self.dials.provide(pool, wanted, room);
        served
    }

    /// The idle connection that was heard last, of those that are new enough. If none is, an old
    /// one may have to make room for a new one.
    fn take_idle(&mut self, attempt: Attempt, size: Size) -> Option<Open> {
        let is_new_enough = |open: &Open| Some(open.opened) >= attempt.opened_since;
        if let Some(index) = self.idle.iter().rposition(is_new_enough) {
            return self.idle.remove(index);
        }
        if self.usage.total() + self.idle.len() >= size.most {
            self.idle.pop_front();
        }
        None
    }

    /// How many waiters lack nothing but a connection.
    fn unserved(&self, size: Size) -> usize {
        let mut usage = self.usage;
        for lane in Lane::ALL {
            for waiter in &self.waiting[lane as usize] {
                if !usage.has_room(lane, size) {
                    break;
                }
                if !waiter.reply.is_closed() {
                    usage.add(lane);
                }
            }
        }
        usage.total() - self.usage.total()
    }

    fn lend(&mut self, pool: &Arc<Shared>, open: Open, attempt: Attempt) -> Permit {
        self.usage.add(attempt.lane);
        self.permits_issued += 1;
        Permit::new(pool.clone(), self.permits_issued, open, attempt)
    }

    /// Passes a failed login on to the waiters, unless an open connection will be free for them.
    /// Those who came after it `began` get a try of their own, as the cause may have passed.
    pub(super) fn refuse_waiters(&mut self, fault: &Fault, began: Instant) {
        let overdue = self.overdue.values().filter(|it| it.lane != Lane::Row);
        let never_free = self.usage.of(Lane::Row) + overdue.count();
        if self.idle.is_empty() && self.usage.total() <= never_free {
            for lane in &mut self.waiting {
                let earlier = lane.partition_point(|waiter| waiter.since <= began);
                for waiter in lane.drain(..earlier) {
                    let _ = waiter.reply.send(Err(fault.clone()));
                }
            }
        }
    }

    /// Keeps the idle connections that have been silent for this long from any request, until they
    /// have answered a ping. What broke or silenced one connection has most likely hit them all, and
    /// to find that out with requests would cost a time-out each. But to close them could leave no
    /// connection at all, if the password has changed since.
    pub(super) fn ping_idle(&mut self, pool: &Arc<Shared>, silence: Duration) {
        for open in mem::take(&mut self.idle) {
            if open.heard.elapsed() < silence {
                self.idle.push_back(open);
                continue;
            }
            let attempt = Attempt::within(pool.timeout).in_lane(Lane::Ping);
            self.lend(pool, open, attempt).ping();
        }
    }
}
