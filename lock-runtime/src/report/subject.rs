//! What a report is about.

/// What a lock's metrics are labelled with. Keys are too many to serve as labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Labels {
    pub template: &'static str,
    pub store: &'static str,
    pub mode: &'static str,
}

/// The template of a lock that was taken without the attribute.
pub(crate) const MANUAL: &str = "manual";

/// The template of the lock that a ping takes.
pub(crate) const PING: &str = "ping";

/// The template of a leader's lock.
pub(crate) const LEADER: &str = "leader";

/// Something that went wrong under a holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Trouble {
    Lost,
    RenewalFailed,
    ReleaseFailed,
}
