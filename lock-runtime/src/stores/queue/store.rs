//! The engine's requests, carried out on the places of one client.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::{join, join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::PAGE;
use super::backend::{Backend, Entry, Head};
use super::front::Front;
use super::heartbeat::Heartbeat;
use super::history::History;
use super::place::{Outcome, POLL_EVERY, Place};
use super::renewal::{self, Due};
use crate::contract::{
    Abilities, Acquire, Acquired, Admin, Calls, Context, Failure, Observe, Owner, Page, Release,
    Released, Renew, Renewed, Store, StoreError, Taken,
};
use crate::info::LockInfo;
use crate::key::Key;

/// How soon an owner asks again after [`Outcome::LeaseTooShort`].
const SHORT_LEASE_POLL: Duration = Duration::from_millis(100);

/// What a queue can do, unless its backend says otherwise.
pub(crate) const ABILITIES: Abilities = Abilities {
    fair: true,
    min_hold: true,
    shared: true,
    limit: true,
    check: false,
    most_held: None,
    batch: 128,
    window: 256,
    polls: 64,
    renewals: 512,
    ordered: false,
    inline: false,
};

pub(crate) struct QueueStore<B: Backend> {
    backend: B,
    context: Arc<Context>,
    history: Arc<History>,
    keys: Mutex<HashMap<Key, KeyPlaces<B::Entry>>>,
}

/// This client's places on one key: at least one.
struct KeyPlaces<E> {
    places: BTreeMap<Owner, Arc<Place<E>>>,
    heartbeat: Heartbeat,
    front: Arc<Front<E>>,
}

impl<B: Backend> QueueStore<B> {
    pub(crate) fn new(backend: B, context: Arc<Context>, history: Arc<History>) -> Self {
        Self {
            backend,
            context,
            history,
            keys: Mutex::default(),
        }
    }

    async fn acquire(&self, request: &Acquire) -> Result<Acquired, StoreError> {
        if let Some(on_key) = self.keys.lock().get_mut(&request.key) {
            on_key
                .heartbeat
                .beat(&self.context, request.owner, on_key.places.values());
        }
        let (holder, ask_within) = loop {
            let place = match self.place(&request.key, request.owner) {
                Some(place) => place,
                None => self.add_place(request).await?,
            };
            let outcome = self.acquire_with(&place, request).await;
            match outcome.map_err(StoreError::after_sending)? {
                Outcome::Granted(grant) => {
                    place.watch_own(&self.context);
                    return Ok(Acquired::Granted(grant));
                }
                Outcome::Refused(holder) => break (holder, POLL_EVERY),
                Outcome::LeaseTooShort if request.queue => break (None, SHORT_LEASE_POLL),
                // The lock is free, so a caller's only try goes on, with a new entry and lease.
                Outcome::LeaseTooShort => {}
            }
        };
        Ok(Acquired::Taken(Taken {
            holder,
            pushed: true,
            ask_after: Duration::ZERO,
            ask_within,
        }))
    }

    /// Asks with one place, and gives that up if the owner neither gets the lock nor waits.
    async fn acquire_with(
        &self,
        place: &Place<B::Entry>,
        request: &Acquire,
    ) -> Result<Outcome, StoreError> {
        let has_company = self
            .keys
            .lock()
            .get(&request.key)
            .is_some_and(|on_key| on_key.places.len() > 1);
        let outcome = place.acquire(request.queue, has_company).await?;
        if !request.queue && !matches!(outcome, Outcome::Granted(_)) {
            place.leave(None).await?;
            self.remove_place(&request.key, request.owner);
        }
        Ok(outcome)
    }

    async fn release(&self, request: &Release) -> Result<Released, StoreError> {
        let Some(place) = self.place(&request.key, request.owner) else {
            return Ok(Released::NotOwner);
        };
        let released = place.leave(request.keep).await?;
        self.remove_place(&request.key, request.owner);
        Ok(released)
    }

    /// Renews the leases of holders, each of which comes with the index of its request.
    async fn renew_held(
        &self,
        held: Vec<Due<B::Entry>>,
        renewals: &Calls<Renew>,
        renewed: fn(Duration) -> Renewed,
    ) {
        let mut running = FuturesUnordered::new();
        for group in renewal::by_lease(held) {
            let silences = group
                .iter()
                .map(|(.., index)| renewals[*index].unanswered_for);
            let shortest = silences.flatten().min();
            running.push(renewal::renew(group, shortest, renewed));
        }
        while let Some(answers) = running.next().await {
            renewals.answer(answers);
        }
    }

    async fn downgrade(&self, held: Due<B::Entry>, renewals: &Calls<Renew>) {
        let (entry, own, index) = &held;
        let renewed = match entry.downgrade(*own).await {
            Ok(()) => Renewed::For,
            Err(error) if error.failure == Failure::Config => {
                return renewals.answer([(*index, Err(error))]);
            }
            // A server that is full still renews. If the entry has gone, the renewal says so.
            Err(_) => Renewed::StillExclusive,
        };
        self.renew_held(vec![held], renewals, renewed).await;
    }

    async fn describe(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.backend.head(key).await?.map(|head| {
            let holders = head.holders.into_iter().filter_map(|(_, info)| info);
            let mut info = LockInfo::new(key, holders.collect(), Some(head.waiters));
            info.lease_left = head.lease_left;
            info
        }))
    }

    fn place(&self, key: &Key, owner: Owner) -> Option<Arc<Place<B::Entry>>> {
        self.keys.lock().get(key)?.places.get(&owner).cloned()
    }

    async fn add_place(&self, request: &Acquire) -> Result<Arc<Place<B::Entry>>, StoreError> {
        let entry = self.backend.prepare(request).await?;
        let mut keys = self.keys.lock();
        let on_key = keys
            .entry(request.key.clone())
            .or_insert_with(|| KeyPlaces {
                places: BTreeMap::new(),
                heartbeat: Heartbeat::default(),
                front: Arc::new(Front::new(self.context.clone())),
            });
        let front = on_key.front.clone();
        let place = Arc::new(Place::new(request, entry, front, self.history.clone()));
        on_key.places.insert(request.owner, place.clone());
        Ok(place)
    }

    fn remove_place(&self, key: &Key, owner: Owner) -> Option<Arc<Place<B::Entry>>> {
        let mut keys = self.keys.lock();
        let places = &mut keys.get_mut(key)?.places;
        let place = places.remove(&owner);
        if places.is_empty() {
            keys.remove(key);
        }
        place
    }
}

#[async_trait]
impl<B: Backend> Store for QueueStore<B> {
    async fn exchange(&self, releases: &Calls<Release>, acquires: &Calls<Acquire>) {
        let releases = releases.each(|request| self.release(request));
        join(releases, acquires.each(|request| self.acquire(request))).await;
    }

    async fn renew(&self, renewals: &Calls<Renew>) {
        let (mut held, mut downgrades) = (Vec::new(), Vec::new());
        for (index, request) in renewals.iter().enumerate() {
            let place = self.place(&request.key, request.owner);
            match place
                .and_then(|place| Some((place.held_with(request.token)?, place.entry.clone())))
            {
                Some((own, entry)) if request.downgrade => {
                    downgrades.push(self.downgrade((entry, own, index), renewals));
                }
                Some((own, entry)) => held.push((entry, own, index)),
                None => renewals.answer([(index, Ok(Renewed::NotOwner))]),
            }
        }
        let others = self.renew_held(held, renewals, Renewed::For);
        join(others, join_all(downgrades)).await;
    }

    fn forget(&self, key: &Key, owner: Owner) {
        if let Some(place) = self.remove_place(key, owner) {
            place.stop_waiting();
            let entry = place.entry.clone();
            tokio::spawn(async move { entry.abandon().await });
        }
    }
}

#[async_trait]
impl<B: Backend> Admin for QueueStore<B> {
    async fn inspect(&self, key: &Key) -> Result<Option<LockInfo>, StoreError> {
        self.describe(key).await
    }

    async fn observe(&self, calls: &Calls<Observe>) -> Result<(), StoreError> {
        self.backend.observe(calls).await
    }

    async fn list(&self, prefix: &str, cursor: Option<&str>) -> Result<Page, StoreError> {
        let (keys, next) = self.backend.keys(prefix, cursor).await?;
        let listed = async |key: &String| match self.describe(key).await {
            // The key's entries are closed to us. It is shown as taken, and must not hide the other keys.
            Err(error) if error.failure == Failure::Config => {
                Ok(Some(LockInfo::new(key, Vec::new(), None)))
            }
            outcome => outcome,
        };
        let locks = try_join_all(keys.iter().map(listed).collect::<Vec<_>>()).await?;
        let locks = locks.into_iter().flatten().collect();
        Ok(Page { locks, next })
    }

    async fn force_release(&self, key: &Key) -> Result<bool, StoreError> {
        let Some(Head { holders, .. }) = self.backend.head(key).await? else {
            return Ok(false);
        };
        if holders.iter().any(|(_, info)| info.is_none()) {
            return Err(StoreError::config(
                "the lock is held by an entry in an unknown format, which is left alone: \
                 remove it with the client that wrote it",
            ));
        }
        // Each name is that of one owner, so even a request that is repeated can't free a later holder.
        for some in holders.chunks(PAGE) {
            let deletions = some.iter().map(|(name, _)| self.backend.delete(key, name));
            try_join_all(deletions.collect::<Vec<_>>()).await?;
        }
        Ok(true)
    }

    async fn diagnose(&self) -> Result<Vec<String>, StoreError> {
        let mut findings = self.backend.diagnose().await?;
        findings.extend(self.history.check().err().map(|fault| fault.to_string()));
        Ok(findings)
    }
}
