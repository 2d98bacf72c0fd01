//! What a store knows about the client that it serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::suffix;
use crate::client_id;
use crate::info::Holder;

/// The identity under which a client waits for one key and then holds it. Numbers rise within a
/// client, and none is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Owner(pub u64);

/// The settings and the identity of one client.
#[derive(Clone)]
pub(crate) struct Context {
    /// Goes before each key. Any text of up to [`Context::MAX_PREFIX_BYTES`] bytes.
    pub prefix: Arc<str>,
    /// Bounds connecting, and each call on the store.
    #[cfg_attr(not(feature = "_server"), allow(dead_code))]
    pub timeout: Duration,
    /// A random UUID as 32 hexadecimal digits.
    pub client: Arc<str>,
    /// This process. As text it is ASCII, 139 bytes at most.
    pub holder: Holder,
    wakes: mpsc::UnboundedSender<Owner>,
}

impl Context {
    pub(crate) const MAX_PREFIX_BYTES: usize = 128;

    /// Also returns the receiver of the store's wake-ups.
    pub(crate) fn new(prefix: &str, timeout: Duration) -> (Self, mpsc::UnboundedReceiver<Owner>) {
        let (wakes, woken) = mpsc::unbounded_channel();
        let client = client_id::new();
        let context = Self {
            prefix: prefix.into(),
            timeout,
            holder: Holder::this_process().with_owner(&client),
            client,
            wakes,
        };
        (context, woken)
    }

    /// The owner as stores keep it: `<client>-<decimal number>`, 53 bytes at most.
    #[cfg(any(feature = "_sql", feature = "_queue"))]
    pub(crate) fn owner_id(&self, owner: Owner) -> String {
        format!("{}-{}", self.client, owner.0)
    }

    /// The reverse of [`owner_id`](Self::owner_id), with or without a [`suffix`]. It gives `None`
    /// for another client's owner.
    #[cfg_attr(not(any(feature = "redis", feature = "_sql")), allow(dead_code))]
    pub(crate) fn own_owner(&self, id: &str) -> Option<Owner> {
        let (id, _) = suffix::split(id);
        let number = id.strip_prefix(&*self.client)?.strip_prefix('-')?;
        number.parse().ok().map(Owner)
    }

    /// Makes the engine ask about this owner now: a waiter acquires again, and a holder renews. A
    /// needless wake-up is harmless, and so is one that comes while a request is in flight.
    pub(crate) fn wake(&self, owner: Owner) {
        // With the engine gone there is nobody to wake.
        let _ = self.wakes.send(owner);
    }

    /// [Wakes](Self::wake) the owner that a server has named, if it is this client's.
    #[cfg(feature = "redis")]
    pub(crate) fn wake_by_id(&self, id: &[u8]) {
        if let Some(owner) = str::from_utf8(id).ok().and_then(|id| self.own_owner(id)) {
            self.wake(owner);
        }
    }
}
