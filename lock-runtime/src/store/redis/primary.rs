//! The store in which one primary decides on each key: one server, Sentinel and Cluster.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::requests::{Cursor, unexpected};
use super::router::{CallResult, Router};
use super::script::{Action, Op, Outcome};
use super::waiters::Waiters;
use crate::info::LockInfo;
use crate::key::Key;
use crate::store::{
    Acquire, Acquired, Admin, Calls, Failure, Grant, Owner, Page, Release, Released, Renew,
    Renewed, Store, StoreError,
};

pub(super) struct PrimaryStore {
    router: Router,
    /// How many replicas must confirm.
    replicas: u16,
    waiters: Waiters,
}

/// Grants that the replicas have yet to confirm, by the index of their acquire.
type Unconfirmed = Vec<(usize, Grant)>;

impl PrimaryStore {
    pub(super) fn new(router: Router, replicas: u16) -> Self {
        let waiters = Waiters::new(&router.context);
        Self {
            router,
            replicas,
            waiters,
        }
    }

    /// Answers the requests of one script call, but for grants that need the replicas, which it
    /// returns.
    fn settle(
        &self,
        result: CallResult,
        sent: Instant,
        releases: &Calls<Release>,
        acquires: &Calls<Acquire>,
    ) -> Unconfirmed {
        let pushed = self.router.receives_wakeups();
        let (mut released, mut acquired, mut unconfirmed) = (Vec::new(), Vec::new(), Vec::new());
        for (index, outcome) in result.into_outcomes() {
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
                    let grant = Grant {
                        token,
                        tokens,
                        lease: acquires[index].lease,
                    };
                    if self.replicas > 0 {
                        unconfirmed.push((index, grant));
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
        unconfirmed
    }

    /// Confirms grants with a renewal, which writes on the connection that waits for the replicas.
    /// Refusals and releases thus never queue behind a `WAIT`.
    async fn confirm(&self, grants: Unconfirmed, acquires: &Calls<Acquire>) {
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
            let void =
                |why: &str| StoreError::new(Failure::Void, format!("the grant was undone: {why}"));
            let answer = match outcome {
                Ok(Outcome::Done) => Ok(Acquired::Granted(grant)),
                Ok(_) => Err(void("the primary lost it before its replicas had it")),
                Err(error) if error.failure == Failure::Config => Err(error),
                Err(error) => Err(void(&error.to_string())),
            };
            (index, answer)
        };
        self.router
            .run(&renewals, |result| {
                acquires.answer(result.into_outcomes().map(answer))
            })
            .await;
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
            self.waiters.remove(&release.key, release.owner);
        }
        let sent = Instant::now();
        if self.replicas == 0 {
            return self
                .router
                .run(&ops, |result| {
                    drop(self.settle(result, sent, releases, acquires))
                })
                .await;
        }

        // One shard's grants are confirmed while another shard is still to answer.
        let (granted, mut unconfirmed) = mpsc::unbounded_channel();
        let settle =
            move |result| drop(granted.send(self.settle(result, sent, releases, acquires)));
        let confirm = async {
            let mut confirmations = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(grants) = unconfirmed.recv() => confirmations.push(self.confirm(grants, acquires)),
                    Some(()) = confirmations.next() => {}
                    else => break,
                }
            }
        };
        tokio::join!(self.router.run(&ops, settle), confirm);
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
        self.router
            .run(&ops, |result| {
                renewals.answer(result.into_outcomes().map(answer))
            })
            .await;
    }

    fn forget(&self, key: &Key, owner: Owner) {
        self.waiters.remove(key, owner);
    }
}

#[async_trait]
impl Admin for PrimaryStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        let outcome = self.run_one(key, Action::Inspect).await?;
        Ok(outcome.taken().map(|taken| taken.info(key)))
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
        findings.extend(self.router.tls_finding.clone());
        Ok(findings)
    }
}
