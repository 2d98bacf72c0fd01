//! The store in which one primary decides on each key: one server, Sentinel and Cluster.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::requests::{Cursor, unexpected};
use super::router::{CallResult, Router};
use super::script::{Action, Op, Outcome};
use super::survey::watch_servers;
use super::topology::Topology;
use super::waiters::Waiters;
use crate::connect::task::Task;
use crate::contract::timeouts::request_limit;
use crate::contract::{
    Acquire, Acquired, Admin, Calls, Failure, Grant, Observe, Observed, Owner, Page, Release,
    Released, Renew, Renewed, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;

pub(super) struct PrimaryStore {
    router: Arc<Router>,
    /// How many replicas must confirm.
    replicas: u16,
    waiters: Waiters,
    _watch: Task,
}

/// Grants that count only once they have been renewed.
struct Unconfirmed {
    /// Each with the index of its acquire.
    grants: Vec<(usize, Grant)>,
    /// When their server's restart delay ends, if it has yet to.
    delay_ends: Option<Instant>,
}

/// When an exchange went out, and how many [alarms](super::holders::Holders::alarms) there had been.
#[derive(Clone, Copy)]
struct Sent {
    at: Instant,
    alarms: u64,
}

impl PrimaryStore {
    pub(super) fn new(router: Router, replicas: u16) -> Self {
        let router = Arc::new(router);
        Self {
            waiters: Waiters::new(&router.context),
            _watch: Task::spawn(watch_servers(router.clone())),
            router,
            replicas,
        }
    }

    /// The slot by which the primary of a key is found.
    fn slot(&self, key: &Key) -> u16 {
        match self.router.topology {
            Topology::Cluster(_) => self.router.names.slot(key),
            Topology::Single(_) | Topology::Sentinel(_) => 0,
        }
    }

    /// Answers the requests of one script call. Grants that must first be renewed are returned instead.
    fn settle(
        &self,
        result: CallResult,
        Sent { at: sent, alarms }: Sent,
        releases: &Calls<Release>,
        acquires: &Calls<Acquire>,
    ) -> Option<Unconfirmed> {
        let (holders, delay_ends) = (&self.router.holders, result.delay_ends);
        // If the server has been replaced since the request went out, the grant may be from the old one.
        let needs_renewal = self.replicas > 0 || delay_ends.is_some() || holders.alarms() != alarms;
        let pushed = self.router.receives_wakeups();
        let (mut released, mut acquired, mut grants) = (Vec::new(), Vec::new(), Vec::new());
        for (index, outcome) in result.outcomes {
            let Some(index) = index.checked_sub(releases.len()) else {
                let freed = |outcome| match outcome {
                    Outcome::Done => Released::Freed,
                    _ => Released::NotOwner,
                };
                released.push((index, outcome.map(freed)));
                continue;
            };
            let answer = match outcome {
                Ok(Outcome::Granted { token, tokens }) => {
                    self.waiters.granted(&acquires[index], sent);
                    holders.add(self.slot(&acquires[index].key), acquires[index].owner);
                    let grant = Grant {
                        token,
                        tokens,
                        lease: acquires[index].lease,
                    };
                    if needs_renewal {
                        grants.push((index, grant));
                        continue;
                    }
                    Ok(Acquired::Granted(grant))
                }
                Ok(Outcome::Taken(taken)) => {
                    self.waiters.refused(&acquires[index], sent, [&*taken]);
                    let poll = self.waiters.poll_within(&acquires[index].key, pushed);
                    Ok(Acquired::Taken(taken.refusal(pushed, poll)))
                }
                Ok(_) => Err(unexpected()),
                Err(error) => Err(error),
            };
            acquired.push((index, answer));
        }
        releases.answer(released);
        acquires.answer(acquired);
        (!grants.is_empty()).then_some(Unconfirmed { grants, delay_ends })
    }

    /// Confirms grants with a renewal, once the restart delay is over. A renewal writes on the
    /// connection that waits for the replicas, so refusals and releases never queue behind a `WAIT`.
    async fn confirm(&self, unconfirmed: Unconfirmed, sent: Instant, acquires: &Calls<Acquire>) {
        let Unconfirmed { grants, delay_ends } = unconfirmed;
        let void =
            |why: &str| StoreError::new(Failure::Void, format!("the grant was undone: {why}"));
        if let Some(end) = delay_ends
            && let Err(error) = self
                .wait_out_delay(&acquires[grants[0].0].key, end, sent)
                .await
        {
            let error = void(&error.to_string());
            return acquires.answer(grants.iter().map(|(index, _)| (*index, Err(error.clone()))));
        }
        let alarms = self.router.holders.alarms();
        let renewal = |&(index, Grant { token, lease, .. }): &(usize, Grant)| {
            Op::from(&acquires[index]).then(Action::Renew {
                token,
                lease,
                downgrade: false,
            })
        };
        let renewals: Vec<_> = grants.iter().map(renewal).collect();
        let answer = |(position, outcome): (usize, Result<Outcome, StoreError>)| {
            let (index, grant) = grants[position];
            let answer = match outcome {
                Ok(Outcome::Done) => Ok(Acquired::Granted(grant)),
                Ok(_) => Err(void("the primary lost it before it was confirmed")),
                Err(error) if error.failure == Failure::Config => Err(error),
                Err(error) => Err(void(&error.to_string())),
            };
            (index, answer)
        };
        let answer_call =
            async |call: CallResult| acquires.answer(call.outcomes.into_iter().map(answer));
        self.router.run(&renewals).for_each(answer_call).await;
        // If the server was replaced meanwhile, these owners were not holders yet, and so have ignored
        // the request to renew.
        if self.router.holders.alarms() != alarms {
            for (index, _) in &grants {
                self.router.context.wake(acquires[*index].owner);
            }
        }
    }

    /// Waits for the `end` of the restart delay of a key's primary, and for that of any server that
    /// takes its place meanwhile. It fails if a request that was `sent` then can't wait so long.
    async fn wait_out_delay(
        &self,
        key: &Key,
        mut end: Instant,
        sent: Instant,
    ) -> Result<(), StoreError> {
        while end > Instant::now() {
            if end > sent + request_limit(self.router.context.timeout) {
                let message = format!(
                    "Redis has just started or become the primary, and `restart_delay` gives the \
                     holders of any lost locks another {:.1?} to find out",
                    end - Instant::now()
                );
                return Err(StoreError::new(Failure::Void, message));
            }
            sleep_until(end).await;
            let node = self.router.topology.primary(self.slot(key))?;
            end = self.router.delay_ends(&node).await?;
        }
        Ok(())
    }

    async fn run_one(&self, key: &Key, action: Action) -> Result<Outcome, StoreError> {
        let outcome = self.router.run_all(&[Op::unowned(key, action)]).await.pop();
        outcome.unwrap_or_else(|| Err(unexpected()))
    }
}

#[async_trait]
impl Store for PrimaryStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        let ops: Vec<_> = releases
            .iter()
            .map(Op::from)
            .chain(acquires.iter().map(Op::from))
            .collect();
        for release in releases.iter() {
            self.forget(&release.key, release.owner);
        }
        let sent = Sent {
            at: Instant::now(),
            alarms: self.router.holders.alarms(),
        };

        let finish = async |result| {
            if let Some(grants) = self.settle(result, sent, releases, acquires) {
                self.confirm(grants, sent.at, acquires).await;
            }
        };
        // One shard's grants are confirmed while another shard is still to answer.
        let calls = self.router.run(&ops);
        calls.for_each_concurrent(None, finish).await;
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        self.router.note_unanswered(renewals);
        let ops: Vec<_> = renewals.iter().map(Op::from).collect();
        let answer = |(index, outcome): (usize, Result<Outcome, StoreError>)| {
            let renewed = |outcome| match outcome {
                Outcome::Done => Renewed::For(renewals[index].lease),
                _ => Renewed::NotOwner,
            };
            (index, outcome.map(renewed))
        };
        let answer_call =
            async |call: CallResult| renewals.answer(call.outcomes.into_iter().map(answer));
        self.router.run(&ops).for_each(answer_call).await;
    }

    fn forget(&self, key: &Key, owner: Owner) {
        self.waiters.remove(key, owner);
        self.router.holders.remove(self.slot(key), owner);
    }

    fn grants_from(&self) -> Option<Instant> {
        let primaries = self.router.topology.primaries();
        primaries
            .iter()
            .filter_map(|(_, node)| Some(node.surveys.last.lock().as_ref()?.delay_ends))
            .max()
    }
}

#[async_trait]
impl Admin for PrimaryStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        let outcome = self.run_one(key, Action::Inspect).await?;
        Ok(outcome.taken().map(|taken| taken.info(key)))
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        let ops: Vec<_> = calls.iter().map(Op::from).collect();
        let answer = |(index, outcome): (usize, Result<Outcome, StoreError>)| {
            let lock = |outcome: Outcome| outcome.taken().map(|taken| taken.info(&ops[index].key));
            (index, outcome.map(lock).map(Observed::from))
        };
        let answer_call =
            async |call: CallResult| calls.answer(call.outcomes.into_iter().map(answer));
        self.router.run(&ops).for_each(answer_call).await;
        Ok(())
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (cursor, primaries) = (Cursor::parse(cursor), self.router.topology.primaries());
        let Some((_, node)) = primaries.get(cursor.server) else {
            return Ok(Page::default());
        };
        let found = self.router.scan(node, prefix, cursor).await;
        let (scan, ops) = found.inspect_err(|_| self.router.topology.recheck())?;
        let mut locks = Vec::new();
        for (op, outcome) in ops.iter().zip(self.router.run_all(&ops).await) {
            locks.extend(outcome?.taken().map(|taken| taken.info(&op.key)));
        }
        Ok(Page {
            locks,
            next: cursor.next(scan, primaries.len()),
        })
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        self.run_one(key, Action::Force).await?.was_forced()
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = self.router.diagnose(self.replicas).await?;
        findings.extend(self.router.dialer.finding());
        Ok(findings)
    }
}
