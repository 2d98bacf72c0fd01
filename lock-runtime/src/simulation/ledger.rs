//! Sets what callers see against what the store did, and checks the promises.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::journal::{Rule, require, saw};
use super::time::{self, ms};
use crate::LockHandle;
use crate::contract::admission::Load;
use crate::contract::{Acquire, Grant, Owner};
use crate::engine::Moment;
use crate::info::LockInfo;
use crate::mode::Mode;

/// Time for a request to reach the store when nothing goes wrong, also from behind other requests.
pub(super) const TRANSIT: Duration = ms(100);
/// How long a free lock may keep a waiter waiting when nothing goes wrong: one slow poll.
const POLL: Duration = ms(500);
/// The same after faults, when time-outs and stray places in the queue have yet to run out.
const RECOVERY: Duration = ms(8000);

/// A call's place in the call tree: its root's number, then its number among each parent's children.
pub(super) type Path = Vec<usize>;

pub(super) struct Ledger {
    /// When the faults stop, or `None` if there are none.
    calm_from: Option<Moment>,
    /// The store has failed a request as `Config`.
    pub misconfigured: bool,
    keys: BTreeMap<String, KeyRecord>,
    /// By first token.
    grants: BTreeMap<u64, GrantRecord>,
    last_number: u64,
}

#[derive(Default)]
struct KeyRecord {
    claims: BTreeMap<u64, Claim>,
    /// When each client last had a claim.
    last_claimed: BTreeMap<usize, Moment>,
    /// The first body that started with each token.
    entered: BTreeMap<u64, Path>,
    /// The highest of those tokens that an exclusive grant covered.
    latest_exclusive: u64,
    /// Until when `min_hold` keeps the room of each token.
    kept: BTreeMap<u64, Moment>,
    /// The bodies that were cut off.
    cut_off: Vec<CutOff>,
    /// When the store's lease ends, or ended.
    leased_until: Moment,
    /// Each call with a place of its own that has entered, by its number.
    served: Vec<(u64, Claim)>,
    forced: bool,
    /// By client, when a lease would have ended that was released by force with no notice. Until then
    /// its holder may not know, and that client's waiters stand behind it.
    unaware_until: BTreeMap<usize, Moment>,
}

/// A call's interest in one key, from its first poll until its body has gone.
#[derive(Clone)]
pub(super) struct Claim {
    pub path: Path,
    pub client: usize,
    pub since: Moment,
    pub mode: Mode,
    /// It waits for this key alone, from the store, and is polled when woken.
    pub plain_wait: bool,
    pub fair: bool,
    pub min_hold: Option<Duration>,
    /// Its body is dropped as soon as the lock is lost.
    pub cancels: bool,
    /// Set once its body has started.
    pub handle: Option<LockHandle>,
}

/// A body that was dropped in the middle of an await.
struct CutOff {
    claim: Claim,
    token: u64,
    /// The end of its `cancel_delay`.
    until: Moment,
    /// When its lease would have ended, had it not been renewed again.
    leased_until: Moment,
    /// Its options, or those of a call around it, can stop the renewals.
    is_fragile: bool,
}

struct GrantRecord {
    client: usize,
    owner: Owner,
    tokens: Range<u64>,
    made: Moment,
    asked: Mode,
    is_downgraded: bool,
    /// Released by force, so its holder may run on beside the next.
    ousted: bool,
}

impl GrantRecord {
    fn mode(&self) -> Mode {
        if self.is_downgraded {
            Mode::Shared
        } else {
            self.asked
        }
    }
}

impl Claim {
    /// The token, if its body is running and has not been told of a loss.
    fn relies_on(&self) -> Option<u64> {
        let handle = self.handle.as_ref()?;
        handle.check().is_ok().then(|| handle.fencing_token())
    }
}

/// The grant that covers `token`.
fn grant_of(grants: &BTreeMap<u64, GrantRecord>, token: u64) -> &GrantRecord {
    let covering = grants.range(..=token).next_back().map(|(_, grant)| grant);
    let covering = covering.filter(|grant| grant.tokens.contains(&token));
    covering.expect("the store granted this token")
}

impl Ledger {
    pub(super) fn new(calm_from: Option<Moment>) -> Self {
        Self {
            calm_from,
            misconfigured: false,
            keys: BTreeMap::new(),
            grants: BTreeMap::new(),
            last_number: 0,
        }
    }

    fn key(&mut self, key: &str) -> &mut KeyRecord {
        if !self.keys.contains_key(key) {
            self.keys.insert(key.to_owned(), KeyRecord::default());
        }
        self.keys.get_mut(key).unwrap()
    }

    pub(super) fn granted(&mut self, client: usize, request: &Acquire, grant: Grant) {
        self.check_progress(&request.key);
        self.grants.entry(grant.token).or_insert(GrantRecord {
            client,
            owner: request.owner,
            tokens: grant.token..grant.token + u64::from(grant.tokens),
            made: time::now(),
            asked: request.mode,
            is_downgraded: false,
            ousted: false,
        });
    }

    pub(super) fn lease_changed(&mut self, key: &str, lease: Option<LockInfo>) {
        let (record, now) = (self.key(key), time::now());
        record.leased_until = match lease.and_then(|lease| lease.lease_left) {
            Some(left) => now + left,
            None => record.leased_until.min(now),
        };
    }

    pub(super) fn downgraded(&mut self, token: u64) {
        let grant = self.grants.entry(token);
        grant.and_modify(|grant| grant.is_downgraded = true);
    }

    /// The store is about to release these leases by force, and will not tell their holders.
    pub(super) fn forcing_silently(&mut self, key: &str, lease: Option<LockInfo>) {
        let holders = lease.iter().flat_map(LockInfo::holders);
        for (token, left) in holders.filter_map(|holder| holder.token.zip(holder.lease_left)) {
            let (client, ends) = (grant_of(&self.grants, token).client, time::now() + left);
            let until = self.key(key).unaware_until.entry(client).or_insert(ends);
            *until = ends.max(*until);
        }
    }

    pub(super) fn forced(&mut self, key: &str, lease: Option<LockInfo>) {
        let record = self.key(key);
        record.forced = true;
        record.kept.clear();
        let holders = lease.iter().flat_map(LockInfo::holders);
        for token in holders.filter_map(|holder| holder.token) {
            let grant = self.grants.entry(token);
            grant.and_modify(|grant| grant.ousted = true);
        }
    }

    pub(super) fn renewing(&mut self, client: usize, key: &str) {
        // A scripted case makes its calls without the ledger.
        if self.last_number == 0 {
            return;
        }
        let record = self.key(key);
        let is_delaying = |cut: &CutOff| cut.claim.client == client && cut.until >= time::now();
        let is_delaying = record.cut_off.iter().any(is_delaying);
        if is_delaying && record.claims.is_empty() {
            saw("a renewal within a delay");
        }
        let wanted = is_delaying
            || record.claims.values().any(|claim| claim.client == client)
            || record.last_claimed.get(&client) == Some(&time::now());
        require(
            Rule::Contract,
            wanted,
            format_args!("client {client} renewed {key} after its holder had gone"),
        );
    }

    /// The engine has released or forgotten an owner.
    pub(super) fn given_up(&self, client: usize, owner: Owner, how: &str) {
        let claims = self.keys.values().flat_map(|key| key.claims.values());
        for (claim, token) in claims.filter_map(|claim| Some((claim, claim.relies_on()?))) {
            let grant = grant_of(&self.grants, token);
            require(
                Rule::Contract,
                (grant.client, grant.owner) != (client, owner),
                format_args!("{owner:?} was {how} under call {:?}", claim.path),
            );
        }
    }

    /// Returns the claim's number.
    pub(super) fn claim(&mut self, key: &str, claim: Claim) -> u64 {
        self.last_number += 1;
        let number = self.last_number;
        self.key(key).claims.insert(number, claim);
        number
    }

    /// A body is dropped in the middle of an await, while the store has this `lease`.
    pub(super) fn cut_off(
        &mut self,
        (key, number): (&str, u64),
        delay: Duration,
        is_fragile: bool,
        lease: Option<LockInfo>,
    ) {
        let mut claim = self.key(key).claims[&number].clone();
        let token = claim.handle.take().expect("it has started").fencing_token();
        let first_token = Some(grant_of(&self.grants, token).tokens.start);
        let mut holders = lease.iter().flat_map(LockInfo::holders);
        let own = holders.find(|holder| holder.token == first_token);
        let left = own.and_then(|own| own.lease_left).unwrap_or_default();
        self.key(key).cut_off.push(CutOff {
            claim,
            token,
            until: time::now() + delay,
            leased_until: time::now() + left,
            is_fragile,
        });
    }

    pub(super) fn unclaim(&mut self, key: &str, number: u64) {
        self.check_progress(key);
        let record = self.key(key);
        let claim = record.claims.remove(&number).unwrap();
        record.last_claimed.insert(claim.client, time::now());
    }

    fn check_progress(&mut self, key: &str) {
        let limit = self.calm_from.map_or(POLL + TRANSIT, |_| RECOVERY);
        let calm_from = self.calm_from.unwrap_or(Moment::START);
        let record = self.key(key);
        let waiting = |claim: &&Claim| claim.plain_wait && claim.handle.is_none();
        if let Some(claim) = record.claims.values().find(waiting) {
            let free_since = claim.since.max(record.leased_until).max(calm_from);
            let unaware_until = record.unaware_until.get(&claim.client);
            let idle =
                time::now().since(unaware_until.map_or(free_since, |until| free_since.max(*until)));
            require(
                Rule::Progress,
                idle <= limit,
                format_args!("{key} lay free for {idle:?} before call {:?}", claim.path),
            );
        }
    }

    /// A body starts.
    pub(super) fn enter(&mut self, number: u64, handle: LockHandle, is_meddled_with: bool) {
        let (key, token, now) = (handle.key(), handle.fencing_token(), time::now());
        let record = self.keys.get_mut(key).unwrap();
        let claim = record.claims[&number].clone();
        let (path, grant) = (&claim.path, grant_of(&self.grants, token));
        if !grant.ousted {
            record.check_exclusion(&claim, token, &self.grants);
            let is_disturbed = is_meddled_with || self.calm_from.is_some();
            record.check_delays(&claim, token, &self.grants, is_disturbed);
            if let Some(outer) = record.entered.get(&token) {
                saw(match grant.asked {
                    _ if path[0] == outer[0] => "a re-entry",
                    Mode::Shared => "a reader that joins a grant",
                    _ => "a permit that is passed on",
                });
                let may_repeat = path.starts_with(outer) || !grant.asked.is_exclusive();
                let otherwise = format_args!("call {path:?} got token {token} for {key} again");
                require(Rule::TokensRise, may_repeat, otherwise);
            } else {
                record.check_new_token(path, token, &self.grants);
                record.kept.retain(|_, until| *until > now);
                let kept = record
                    .kept
                    .keys()
                    .map(|token| grant_of(&self.grants, *token).mode());
                let fits = kept.fold(Load::of(grant.mode()), Load::with).fits();
                let otherwise = format_args!("call {path:?} entered {key} within a `min_hold`");
                require(Rule::MinHold, fits, otherwise);
                let kept_until = grant.made + claim.min_hold.unwrap_or_default();
                record.kept.insert(token, kept_until);
            }
        }
        if token > grant.tokens.start {
            saw("a local turn");
        }
        let has_place = claim.fair || !claim.mode.is_exclusive();
        if has_place && claim.plain_wait && self.calm_from.is_none() && !record.forced {
            record.check_order(number, &claim);
        }
        record
            .claims
            .entry(number)
            .and_modify(|claim| claim.handle = Some(handle.clone()));
    }

    /// A body relies on its lock, of which the store has this `lease`.
    pub(super) fn work(&self, handle: &LockHandle, lease: Option<LockInfo>) {
        let (key, token) = (handle.key(), handle.fencing_token());
        let grant = grant_of(&self.grants, token);
        let mut holders = lease.iter().flat_map(LockInfo::holders);
        require(
            Rule::Leased,
            grant.ousted || holders.any(|holder| holder.token == Some(grant.tokens.start)),
            format_args!("a body ran on {key} with token {token}, which has no lease"),
        );
    }
}

impl KeyRecord {
    fn check_exclusion(&self, claim: &Claim, token: u64, grants: &BTreeMap<u64, GrantRecord>) {
        let (path, grant) = (&claim.path, grant_of(grants, token));
        let otherwise = format_args!("call {path:?} entered with more than its holder has");
        require(Rule::Exclusion, grant.mode().covers(claim.mode), otherwise);

        // What each token stands for. A downgrade counts only once all its bodies are shared.
        let needs = |claim: &Claim, grant: &GrantRecord| match claim.mode {
            Mode::Shared => grant.mode(),
            _ => grant.asked,
        };
        let mut inside = BTreeMap::from([(token, needs(claim, grant))]);
        for other in self.claims.values() {
            let Some(theirs) = other.handle.as_ref().map(LockHandle::fencing_token) else {
                continue;
            };
            let runs_on_knowingly = !other.cancels && other.relies_on().is_none();
            if runs_on_knowingly || grant_of(grants, theirs).ousted {
                continue;
            }
            let mode = inside.entry(theirs).or_insert(Mode::Shared);
            if *mode == Mode::Shared {
                *mode = needs(other, grant_of(grants, theirs));
            }
            if theirs == token && !path.starts_with(&other.path) {
                saw("shared children side by side");
                let are_shared = [claim.mode, other.mode] == [Mode::Shared; 2];
                let otherwise = format_args!("call {path:?} entered beside call {:?}", other.path);
                require(Rule::Exclusion, are_shared, otherwise);
            }
        }
        if inside.len() > 1 {
            saw(if grant.mode() == Mode::Shared {
                "readers together"
            } else {
                "permits together"
            });
        }
        let fits = inside.values().copied().fold(Load::NONE, Load::with).fits();
        require(
            Rule::Exclusion,
            fits,
            format_args!("call {path:?} entered, making {inside:?}"),
        );
    }

    /// No body starts within the delay of one that it excludes. Where renewals may stop or fail, a
    /// delay need last only as long as the lease that it began with.
    fn check_delays(
        &self,
        claim: &Claim,
        token: u64,
        grants: &BTreeMap<u64, GrantRecord>,
        is_disturbed: bool,
    ) {
        let (path, now) = (&claim.path, time::now());
        for cut in &self.cut_off {
            let excludes = if cut.token == token {
                let are_shared = [claim.mode, cut.claim.mode] == [Mode::Shared; 2];
                !are_shared && !path.starts_with(&cut.claim.path)
            } else {
                let (ours, theirs) = (grant_of(grants, token), grant_of(grants, cut.token));
                let has_run_out = (is_disturbed || cut.is_fragile) && cut.leased_until <= now;
                !Load::of(ours.mode()).with(theirs.mode()).fits() && !has_run_out && !theirs.ousted
            };
            if excludes && cut.token == token {
                saw("a sibling after a delay");
            }
            let otherwise = format_args!("call {path:?} entered soon after {:?}", cut.claim.path);
            require(Rule::CancelDelay, !excludes || cut.until <= now, otherwise);
        }
    }

    /// An exclusive holder's token is above all earlier ones, and any other's above those of the
    /// earlier exclusive holders.
    fn check_new_token(&mut self, path: &Path, token: u64, grants: &BTreeMap<u64, GrantRecord>) {
        let is_exclusive = grant_of(grants, token).asked.is_exclusive();
        let latest = if is_exclusive {
            self.entered.keys().next_back().copied().unwrap_or(0)
        } else {
            self.latest_exclusive
        };
        let otherwise = format_args!("call {path:?} got token {token}, after {latest}");
        require(Rule::TokensRise, token > latest, otherwise);
        self.entered.insert(token, path.clone());
        if is_exclusive {
            self.latest_exclusive = token;
        }
    }

    fn check_order(&mut self, number: u64, claim: &Claim) {
        // Calls that fit together may start in any order.
        let conflicts = |(_, other): &&(_, Claim)| !Load::of(claim.mode).with(other.mode).fits();
        for (earlier, other) in self.served.iter().filter(conflicts) {
            saw("fair calls in turn");
            let came_later = if other.client == claim.client {
                *earlier > number
            } else {
                other.since > claim.since + TRANSIT
            };
            require(
                Rule::FairOrder,
                !came_later,
                format_args!(
                    "call {:?} was overtaken by call {:?}",
                    claim.path, other.path
                ),
            );
        }
        self.served.push((number, claim.clone()));
    }
}
