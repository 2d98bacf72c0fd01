//! What a store can tell about a held lock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use crate::client_id;
use crate::mode::Mode;

/// A held lock, as its store saw it. Each part is `None` where the store does not know it, as
/// with a lock that another library took.
///
/// This is for operators and diagnostics: it may be out of date by the time you read it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockInfo {
    pub(crate) key: String,
    holders: Vec<HolderInfo>,
    pub(crate) lease_left: Option<Duration>,
    waiters: Option<usize>,
}

impl LockInfo {
    pub(crate) fn new(key: &str, mut holders: Vec<HolderInfo>, waiters: Option<usize>) -> Self {
        holders.sort_by_key(|holder| (holder.token.is_none(), holder.token));
        let leases = holders.iter().map(|holder| holder.lease_left);
        Self {
            key: key.to_owned(),
            lease_left: leases.max().flatten(),
            holders,
            waiters,
        }
    }

    pub(crate) fn tokens_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        self.holders.iter_mut().flat_map(|holder| &mut holder.token)
    }

    /// The key, without the client's prefix.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Every holder, in the order of their tokens. A plain lock has one. It is empty if the store
    /// can't tell, as when the lock is only reserved for a waiter.
    pub fn holders(&self) -> &[HolderInfo] {
        &self.holders
    }

    /// The process that holds the lock. Of several [`holders`](Self::holders), the first.
    pub fn holder(&self) -> Option<&Holder> {
        self.holders.first()?.holder()
    }

    /// How long the lock stays taken unless it is renewed or released.
    pub fn lease_left(&self) -> Option<Duration> {
        self.lease_left
    }

    /// The fencing token of the grant, or of the first of several. When a plain lock has since passed
    /// between callers within the holding process, the token in use is up to 511 higher.
    pub fn fencing_token(&self) -> Option<u64> {
        self.holders.first()?.token
    }

    /// The [value](crate::Campaign::value) of the holder, if it is a leader that has one.
    pub fn value(&self) -> Option<&str> {
        self.holders.first()?.value.as_deref()
    }

    /// How many places are taken in the store's queue: one for each waiting client, and one for
    /// each caller that is `fair`, `shared` or has a `limit`.
    pub fn waiters(&self) -> Option<usize> {
        self.waiters
    }
}

/// One of the holders of a lock, as its store saw it. Each part is `None` where the store does not
/// know it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HolderInfo {
    pub(crate) process: Option<Holder>,
    pub(crate) token: Option<u64>,
    pub(crate) lease_left: Option<Duration>,
    pub(crate) mode: Mode,
    pub(crate) value: Option<Arc<str>>,
}

impl HolderInfo {
    /// Its process.
    pub fn holder(&self) -> Option<&Holder> {
        self.process.as_ref()
    }

    /// The fencing token of its grant.
    pub fn fencing_token(&self) -> Option<u64> {
        self.token
    }

    /// How long it keeps its part of the lock unless it renews or releases.
    pub fn lease_left(&self) -> Option<Duration> {
        self.lease_left
    }

    /// Its limit: 1 for the plain lock, and `None` for a shared holder.
    pub fn limit(&self) -> Option<u32> {
        self.mode.limit()
    }

    /// Its weight, which is 1 unless it asked for more.
    pub fn weight(&self) -> u32 {
        self.mode.weight()
    }
}

/// The process that holds a lock. It displays as `pid@host`.
#[derive(Clone, Eq)]
pub struct Holder {
    host: Box<str>,
    pid: u32,
    /// The client through which it holds, where the store has told.
    client: Option<Uuid>,
}

impl Holder {
    /// The longest host name that is stored.
    const MAX_HOST_CHARS: usize = 128;

    pub(crate) fn this_process() -> Self {
        Self::new(
            &gethostname::gethostname().to_string_lossy(),
            std::process::id(),
        )
    }

    /// Notes the client with whose id `owner` begins.
    pub(crate) fn with_owner(mut self, owner: &str) -> Self {
        let client = owner.split_once('-').map_or(owner, |(client, _)| client);
        self.client = Uuid::try_parse(client).ok();
        self
    }

    /// It goes by the client's id, since containers often have the same pid and host name.
    pub(crate) fn is_this_process(&self) -> bool {
        self.client.is_some_and(client_id::is_in_this_process)
    }

    /// Reads `pid@host`, the form in which every store keeps a holder.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (pid, host) = text.split_once('@')?;
        Some(Self::new(host, pid.parse().ok()?))
    }

    /// Keeps only what a host name may contain, so that the text is safe to store and to print.
    fn new(host: &str, pid: u32) -> Self {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-');
        let chars = host.chars().take(Self::MAX_HOST_CHARS);
        let host = chars.map(|c| if plain(c) { c } else { '_' }).collect();
        let client = None;
        Self { host, pid, client }
    }

    /// The name of the holder's machine.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The holder's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }
}

/// A process is the same holder through each of its clients.
impl PartialEq for Holder {
    fn eq(&self, other: &Self) -> bool {
        self.host == other.host && self.pid == other.pid
    }
}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Holder")
            .field("host", &self.host)
            .field("pid", &self.pid)
            .finish()
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.pid, self.host)
    }
}
