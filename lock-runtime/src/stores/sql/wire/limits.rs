//! The time limits that the server is asked to enforce.

/// The longest that a statement waits for a row or a table, in seconds. Ours hold rows for a moment only, so
/// this bounds what someone else's transaction can cost.
pub(super) const ROW_WAIT_SECONDS: u32 = 1;

/// The server may close a MySQL connection that has been idle for this many seconds.
pub(crate) const IDLE_SECONDS: u64 = 120;
