//! What a store declares about itself.

/// What a store can do, and how much the engine may ask of it at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    /// Its queue keeps one order of arrival. If not, a call with `fair` fails with `Config`.
    pub fair: bool,
    /// It can keep a key taken after the holder has gone. If not, a call with `min_hold` fails
    /// with `Config`.
    pub min_hold: bool,
    /// It has shared holders, and can make an exclusive holder one. If not, `shared` and
    /// `downgrade` fail with `Config`.
    pub shared: bool,
    /// It can count weights against a limit. If not, a `limit` above 1 fails with `Config`.
    pub limit: bool,
    /// It takes a renewal with a lease of zero as a check, which leaves the lease as it is. If not, a
    /// holder without the watchdog ignores wake-ups.
    pub check: bool,
    /// The most locks that one client can hold at once, if its URL's `connections` limits that. A
    /// longer list fails with `Config`.
    pub most_held: Option<usize>,
    /// The most releases, acquires or renewals in one call on the store.
    pub batch: usize,
    /// The most releases in flight, and likewise acquires of callers that have just come or been
    /// woken. The rest wait in the engine, where a caller that gives up costs nothing.
    pub window: usize,
    /// The most acquires in flight, beside those, that only poll or try again after a failure.
    pub polls: usize,
    /// The most owners that have a renewal in flight, besides a small reserve. The rest wait in the
    /// engine, the most urgent first. A request that hangs keeps its room until the time-out, so a
    /// store of which a part can stall alone, such as one shard, needs enough for all the locks on
    /// that part.
    pub renewals: usize,
    /// It applies the requests on one key in the order sent, a call's releases before its
    /// acquires. If not, an owner's first acquire waits for the earlier requests on its key, unless
    /// those are of callers that keep their order of arrival, and have the same options.
    pub ordered: bool,
    /// A caller's thread may poll an exchange for the first time, which spares it a wait for the
    /// background thread. That poll must be short, and helps only if it writes to the socket.
    pub inline: bool,
}
