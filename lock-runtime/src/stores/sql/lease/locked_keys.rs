//! The keys whose rows another transaction was last seen to have locked.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::stores::sql::name::Name;

/// How long a key counts as locked after the last write that found it so.
const REMEMBER: Duration = Duration::from_secs(30);

/// Each has the time of the last write that found it locked.
#[derive(Default)]
pub(crate) struct LockedKeys(Mutex<HashMap<Name, Instant>>);

impl LockedKeys {
    pub(super) fn has(&self, name: &Name) -> bool {
        self.0.lock().contains_key(name)
    }

    pub(super) fn add(&self, name: &Name) {
        self.0.lock().insert(name.clone(), Instant::now());
    }

    pub(super) fn remove(&self, name: &Name) {
        self.0.lock().remove(name);
    }

    pub(crate) fn forget_old(&self) {
        self.0.lock().retain(|_, seen| seen.elapsed() < REMEMBER);
    }
}
