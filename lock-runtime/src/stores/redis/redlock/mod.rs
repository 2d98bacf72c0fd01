//! Redlock: a lock is held when a majority of independent servers have it.

mod acquire;
mod member;
mod quorum;
mod restore;
mod votes;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;

use self::member::{HoldingOwners, Member};
use self::quorum::{AwaitRest, Quorum};
use self::votes::{Votes, is_done, is_not_owner, is_taken};
use super::entry::TakenLock;
use super::health::merge_findings;
use super::requests::{Cursor, unexpected};
use super::role::Role;
use super::router::Router;
use super::script::{Action, Op, Outcome};
use super::settings::Settings;
use super::topology::Topology;
use super::waiters::Waiters;
use crate::connect::socket::Target;
use crate::connect::task::Task;
use crate::connect::url::Address;
use crate::contract::{
    Acquire, Admin, Calls, Context, Failure, Observe, Owner, Page, Release, Released, Renew,
    Renewed, Store, StoreError,
};
use crate::info::LockInfo;
use crate::key::Key;

pub(super) struct RedlockStore {
    quorum: Quorum,
    /// Each waiting owner's rank in every node's queue. Since the nodes then agree on who is first,
    /// a split vote resolves in that owner's favour.
    tickets: Mutex<HashMap<Owner, u64>>,
    waiters: Waiters,
    _caretakers: Vec<Task>,
}

impl RedlockStore {
    pub(super) async fn connect(
        nodes: &[Address],
        settings: &Settings,
        context: &Context,
    ) -> Result<Self, StoreError> {
        let holders = HoldingOwners::default();
        let (mut members, mut caretakers) = (Vec::new(), Vec::new());
        for address in nodes {
            let node = settings
                .maker
                .node(Target::Tcp(address.clone()), Role::Primary);
            let interruptions = node.link.interruptions();
            let router = Router::new(Topology::Single(node), settings, context);
            let member = Arc::new(Member::new(router, holders.clone()));
            caretakers.push(Task::spawn(member.clone().tend(interruptions)));
            members.push(member);
        }
        let quorum = Quorum {
            nodes: members.into(),
            holders,
            last_token: Arc::default(),
        };
        quorum.check().await?;
        Ok(Self {
            quorum,
            tickets: Mutex::default(),
            waiters: Waiters::new(context),
            _caretakers: caretakers,
        })
    }

    /// An operator's requests, each answered by a majority at least.
    async fn ask_all(&self, ops: Vec<Op>) -> Result<Vec<Votes>, StoreError> {
        let round = self.quorum.vote(ops, AwaitRest::Briefly);
        let ballots = round.until(|_| false).await;
        match ballots.iter().find(|votes| !votes.majority_answered()) {
            Some(votes) => Err(votes.failure()),
            None => Ok(ballots),
        }
    }

    async fn ask(&self, key: &Key, action: Action) -> Result<Votes, StoreError> {
        let mut ballots = self.ask_all(vec![Op::unowned(key, action)]).await?;
        ballots.pop().ok_or_else(unexpected)
    }
}

/// The lock as the nodes describe it, unless a majority has it free.
fn info(key: &str, votes: &Votes) -> Option<LockInfo> {
    let locks = || votes.outcomes().filter_map(Outcome::taken);
    let mut holders = BTreeMap::new();
    for (id, holder) in locks().flat_map(|lock| &lock.holders) {
        let lacks = |outcome: &Outcome| {
            outcome
                .taken()
                .is_none_or(|lock| !lock.holders.contains_key(id))
        };
        // Where the nodes differ on a holder's mode, some have missed its downgrade.
        let is_news = !holders.contains_key(id) || !holder.mode.is_exclusive();
        if is_news && !votes.rule_out_majority(lacks) {
            holders.insert(id.clone(), holder.clone());
        }
    }
    // While a node is silent, one that has missed a release can't be outvoted.
    let latest = holders.iter().max_by_key(|(_, holder)| holder.token);
    let latest = latest.map(|(id, holder)| (id.clone(), holder.mode.is_exclusive()));
    if let Some((latest, is_alone)) = &latest {
        holders.retain(|id, holder| id == latest || !is_alone && !holder.mode.is_exclusive());
    }
    let has_latest = |lock: &&TakenLock| latest.iter().all(|(id, _)| lock.holders.contains_key(id));
    let lock = TakenLock {
        holders,
        ..locks().find(has_latest)?.clone()
    };
    (!votes.have_majority(is_done)).then(|| lock.info(key))
}

#[async_trait]
impl Store for RedlockStore {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        for release in releases.iter() {
            self.forget(&release.key, release.owner);
        }
        let released = |index, votes: &Votes| {
            let answer = if votes.rule_out_majority(is_not_owner) {
                Ok(Released::NotOwner)
            } else if votes.majority_answered() {
                Ok(Released::Freed)
            } else {
                Err(votes.failure())
            };
            (index, answer)
        };
        let ops = releases.iter().map(Op::from).collect();
        let mut round = self.quorum.vote(ops, AwaitRest::Briefly);
        tokio::join!(round.answer(releases, released), self.acquire(acquires));
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        for router in self.quorum.routers() {
            router.note_unanswered(renewals);
        }
        let renewed = |index: usize, votes: &Votes| {
            let answer = if votes.have_majority(is_done) {
                Ok(Renewed::For(renewals[index].lease))
            } else if votes.rule_out_majority(is_not_owner) {
                Ok(Renewed::NotOwner)
            } else {
                Err(votes.failure())
            };
            (index, answer)
        };
        let ops = renewals.iter().map(Op::from).collect();
        let mut round = self.quorum.vote(ops, AwaitRest::UntilAnswered);
        round.answer(renewals, renewed).await;
        self.quorum.restore_after(round);
    }

    fn forget(&self, key: &Key, owner: Owner) {
        self.quorum.holders.lock().remove(&owner);
        self.tickets.lock().remove(&owner);
        self.waiters.remove(key, owner);
    }
}

#[async_trait]
impl Admin for RedlockStore {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        Ok(info(key, &self.ask(key, Action::Inspect).await?))
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        let ops = calls.iter().map(Op::from).collect();
        let round = self.quorum.vote(ops, AwaitRest::Briefly);
        for (index, votes) in round.until(|_| false).await.iter().enumerate() {
            let lock = votes
                .majority_answered()
                .then(|| info(&calls[index].key, votes));
            calls.answer([(index, lock.map(Into::into).ok_or_else(|| votes.failure()))]);
        }
        Ok(())
    }

    /// Reads one node after another, and lists each lock with the first node that has it.
    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let cursor = Cursor::parse(cursor);
        let Some(router) = self.quorum.routers().nth(cursor.server) else {
            return Ok(Page::default());
        };
        let node = router.topology.primary(0)?;
        let (scan, ops) = match router.scan(&node, prefix, cursor).await {
            Err(error) if error.failure != Failure::Config => {
                // A node may be skipped as long as a majority answers.
                let any_key = Key::new("?").map_err(|_| error)?;
                self.ask(&any_key, Action::Inspect).await?;
                (0, Vec::new())
            }
            found => found?,
        };
        let mut locks = Vec::new();
        for (op, votes) in ops.iter().zip(self.ask_all(ops.clone()).await?) {
            let listed = (0..cursor.server).any(|node| votes.of(node).is_some_and(is_taken));
            locks.extend(info(&op.key, &votes).filter(|_| !listed));
        }
        Ok(Page {
            locks,
            next: cursor.next(scan, self.quorum.nodes.len()),
        })
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let votes = self.ask(key, Action::Force).await?;
        let forced: Vec<_> = votes
            .outcomes()
            .map(Outcome::was_forced)
            .collect::<Result<_, _>>()?;
        Ok(forced.contains(&true))
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        // No replica of a node is ever promoted, so `diagnose` need not ask for `replicas=N`.
        let routers = || self.quorum.routers();
        let diagnoses: Vec<_> = routers().map(|router| router.diagnose(u16::MAX)).collect();
        let mut findings = merge_findings(join_all(diagnoses).await)?;
        findings.extend(routers().find_map(|router| router.dialer.finding()));
        Ok(findings)
    }
}
