//! One client's way to the store: the memory store's table, behind a faulty network.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, future, panic};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};

use super::faults::{Fate, Faults, Flaw, Verb};
use super::journal::{Rule, note, require, saw};
use super::ledger::Ledger;
use super::protocol::Protocol;
use super::server::Server;
use super::time::ms;
use crate::contract::{
    Acquire, Acquired, Admin, Calls, Context, Failure, Owner, Page, Release, Released, Renew,
    Renewed, Request, Store, StoreError, Taken,
};
use crate::info::LockInfo;
use crate::key::Key;
use crate::mode::Mode;
use crate::stores::Table;

pub(super) struct FaultyStore {
    client: usize,
    server: Arc<Server>,
    context: Arc<Context>,
    wakes: mpsc::UnboundedSender<Owner>,
    pub faults: Mutex<Faults>,
    pub protocol: Mutex<Protocol>,
    /// The owners in each batch of renewals so far.
    pub renewed: Mutex<Vec<Vec<Owner>>>,
}

impl FaultyStore {
    /// Also returns the wake-ups that get through.
    pub(super) fn new(
        client: usize,
        server: Arc<Server>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Owner>) {
        let (context, mut published) = Context::new("", server.setup.timeout);
        let (wakes, woken) = mpsc::unbounded_channel();
        let store = Arc::new(Self {
            client,
            server,
            context: Arc::new(context),
            wakes,
            faults: Mutex::default(),
            protocol: Mutex::default(),
            renewed: Mutex::default(),
        });
        let relay = store.clone();
        tokio::spawn(async move {
            while let Some(owner) = published.recv().await {
                if relay.server.setup.pushed {
                    relay.wake(owner);
                }
            }
        });
        (store, woken)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.server.ledger.lock()
    }

    fn wake(&self, owner: Owner) {
        let delays = self.faults.lock().wake_delays();
        note(format_args!(
            "client {}: wake {owner:?} {delays:?}",
            self.client
        ));
        for delay in delays {
            let wakes = self.wakes.clone();
            let wake = move || _ = wakes.send(owner);
            self.server.network.post(self.latency() + *delay, wake);
        }
    }

    /// Where it is constant, messages arrive in the order sent.
    fn latency(&self) -> Duration {
        let setup = &self.server.setup;
        if setup.abilities.ordered {
            return ms(setup.latency);
        }
        ms(fastrand::u64(..=setup.latency))
    }

    /// Sends a request now, and gives the wait for its answer.
    fn send<R, A>(
        self: &Arc<Self>,
        verb: Verb,
        request: &R,
        apply: fn(&Self, &R) -> A,
    ) -> impl Future<Output = Result<A, StoreError>> + use<R, A>
    where
        R: Clone + fmt::Debug + Send + 'static,
        A: fmt::Debug + Send + 'static,
    {
        let (client, fate) = (self.client, self.faults.lock().fate(verb));
        note(format_args!("client {client}: sends {request:?}: {fate:?}"));
        let deliver = |delay, reply: Option<(Duration, oneshot::Sender<_>)>| {
            let (store, request) = (self.clone(), request.clone());
            self.server.network.post(self.latency() + delay, move || {
                let answer = apply(&store, &request);
                note(format_args!(
                    "store: client {client}'s {request:?}: {answer:?}"
                ));
                if let Some((delay, reply)) = reply {
                    let reply = move || _ = reply.send(Ok(answer));
                    store.server.network.post(store.latency() + delay, reply);
                }
            });
        };
        let fail = |failure, reply: oneshot::Sender<_>| {
            let fail = move || _ = reply.send(Err(StoreError::new(failure, "a simulated fault")));
            self.server.network.post(self.latency(), fail);
        };

        let (reply, answer) = oneshot::channel();
        match fate {
            Fate::Delivered => deliver(ms(0), Some((ms(0), reply))),
            Fate::RequestLost => drop(reply),
            Fate::ReplyLost | Fate::Panics => deliver(ms(0), None),
            Fate::SlowRequest(delay) => deliver(delay, Some((ms(0), reply))),
            Fate::SlowReply(delay) => deliver(ms(0), Some((delay, reply))),
            Fate::Repeated(delay) => {
                deliver(ms(0), Some((ms(0), reply)));
                deliver(delay, None);
            }
            Fate::Refused(failure) => fail(failure, reply),
            Fate::Strays(failure, delay) => {
                deliver(delay, None);
                fail(failure, reply);
            }
        }
        if let Fate::Refused(Failure::Config) | Fate::Strays(Failure::Config, _) = fate {
            self.ledger().misconfigured = true;
        }
        async move {
            match answer.await {
                Ok(answer) => answer,
                Err(_) if fate == Fate::Panics => panic::resume_unwind(Box::new(fate)),
                Err(_) => future::pending().await,
            }
        }
    }

    fn in_flight(&self, verb: Verb, owner: Owner, lease: Option<Duration>) -> impl Drop + use<'_> {
        let abilities = self.server.setup.abilities;
        let window = match verb {
            Verb::Acquire => abilities.window + abilities.polls,
            Verb::Release | Verb::Renew | Verb::Force => abilities.window,
        };
        self.protocol.lock().sent(verb, owner, lease, window);
        scopeguard::guard((), move |()| self.protocol.lock().ended(verb, owner))
    }

    fn check_batch(&self, size: usize) {
        let fits = size <= self.server.setup.abilities.batch;
        require(Rule::Contract, fits, format_args!("a batch of {size}"));
    }

    /// Changes the table, and tells the ledger what has become of the key.
    fn change<T>(&self, key: &Key, change: impl FnOnce(&mut Table, &mut Ledger) -> T) -> T {
        let mut ledger = self.ledger();
        let value = change(&mut self.server.table.lock(), &mut ledger);
        ledger.lease_changed(key, self.server.lease(key));
        value
    }

    fn apply_acquire(&self, request: &Acquire) -> Acquired {
        let lease = self.server.clamp(request.lease);
        let mut clamped = Acquire {
            lease,
            ..request.clone()
        };
        if let Mode::Limited { limit, .. } = &mut clamped.mode {
            *limit += u32::from(self.server.setup.flaw == Some(Flaw::AdmitsOneTooMany));
        }
        self.change(&request.key, |table, ledger| {
            if self.server.setup.flaw == Some(Flaw::GrantsTwice) {
                table.force_release(&self.context, &request.key);
            }
            let mut answer = table.acquire(&self.context, &clamped);
            match &mut answer {
                Acquired::Granted(grant) => ledger.granted(self.client, request, *grant),
                Acquired::Taken(taken) => taken.pushed = self.server.setup.pushed,
            }
            // As on MySQL, the reply shows whose turn has come, in case that owner does not poll.
            if let Acquired::Taken(Taken { pushed: false, .. }) = answer {
                let reserved = table.reserved_for(&self.context, &request.key);
                reserved.for_each(|owner| self.wake(owner));
            }
            answer
        })
    }

    fn apply_renew(&self, request: &Renew) -> Renewed {
        let lease = self.server.clamp(request.lease);
        let request = &Renew {
            lease,
            ..request.clone()
        };
        self.change(&request.key, |table, ledger| {
            if request.downgrade {
                ledger.downgraded(request.token);
            }
            match self.server.setup.flaw {
                Some(Flaw::FeignsRenewals) => Renewed::For(request.lease),
                _ => table.renew(&self.context, request),
            }
        })
    }

    fn apply_release(&self, request: &Release) -> Released {
        self.change(&request.key, |table, _| match self.server.setup.flaw {
            Some(Flaw::FeignsReleases) => Released::Freed,
            _ => table.release(&self.context, request),
        })
    }

    fn apply_force(&self, key: &Key) -> bool {
        let lease = self.server.lease(key);
        self.change(key, |table, ledger| {
            if !self.server.setup.pushed {
                ledger.forcing_silently(key, lease.clone());
            }
            ledger.forced(key, lease);
            table.force_release(&self.context, key)
        })
    }
}

#[async_trait]
impl Store for Arc<FaultyStore> {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        self.check_batch(releases.len().max(acquires.len()));
        // All go out before any is awaited, so that they keep their order.
        let freed: Vec<_> = releases
            .iter()
            .map(|request| {
                let owner = request.owner;
                self.ledger().given_up(self.client, owner, "released");
                let in_flight = self.in_flight(Verb::Release, owner, None);
                let answer = self.send(Verb::Release, request, FaultyStore::apply_release);
                async move {
                    let (_in_flight, answer) = (in_flight, answer.await?);
                    self.protocol.lock().done(owner);
                    Ok(answer)
                }
            })
            .collect();
        let acquired: Vec<_> = acquires
            .iter()
            .map(|request| {
                let in_flight = self.in_flight(Verb::Acquire, request.owner, Some(request.lease));
                if !request.queue {
                    self.protocol.lock().only_tries(request.owner);
                }
                let answer = self.send(Verb::Acquire, request, FaultyStore::apply_acquire);
                async move {
                    let (_in_flight, answer) = (in_flight, answer.await);
                    let left_nothing = match &answer {
                        Ok(answer) => !request.queue && matches!(answer, Acquired::Taken(_)),
                        Err(error) => error.failure == Failure::NotApplied,
                    };
                    if left_nothing {
                        self.protocol.lock().left_nothing(request.owner);
                    }
                    answer
                }
            })
            .collect();
        join(answer(releases, freed), answer(acquires, acquired)).await;
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        self.check_batch(renewals.len());
        let owners = renewals.iter().map(|renewal| renewal.owner);
        self.renewed.lock().push(owners.collect());
        let renewed = renewals.iter().map(|request| {
            self.ledger().renewing(self.client, &request.key);
            drop(self.in_flight(Verb::Renew, request.owner, Some(request.lease)));
            self.send(Verb::Renew, request, FaultyStore::apply_renew)
        });
        answer(renewals, renewed.collect()).await;
    }

    fn forget(&self, _: &Key, owner: Owner) {
        saw("an owner forgotten");
        note(format_args!("client {}: forgets {owner:?}", self.client));
        self.ledger().given_up(self.client, owner, "forgotten");
        self.protocol.lock().done(owner);
        if self.server.setup.flaw == Some(Flaw::PanicsOnForget) {
            panic::resume_unwind(Box::new(owner));
        }
    }
}

#[async_trait]
impl Admin for Arc<FaultyStore> {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.server.lease(key))
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let table = self.server.table.lock();
        let locks = table.list(&self.context, prefix, cursor).collect();
        Ok(Page { locks, next: None })
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        self.send(Verb::Force, key, FaultyStore::apply_force).await
    }
}

/// Passes on each answer as it comes.
async fn answer<R: Request>(
    calls: &Calls<R>,
    answers: Vec<impl Future<Output = Result<R::Answer, StoreError>>>,
) {
    let numbered = answers.into_iter().enumerate();
    let answered =
        numbered.map(|(index, answer)| answer.map(move |answer| calls.answer([(index, answer)])));
    join_all(answered).await;
}
