//! Waking the waiters that can enter together with a reader or a permit that has just done so.
//!
//! For example, a writer leaves, and readers of three clients are next. Its release notifies only the
//! first reader. When that one takes the lock, its client wakes its own other readers, and notifies
//! one reader of each other client. Those clients then wake the rest of theirs.

use std::collections::{BTreeMap, HashSet};

use super::holders::FRONT;
use super::statements::group_by;
use super::table::LeaseTable;
use crate::contract::admission::{self, Load};
use crate::contract::{StoreError, suffix};
use crate::stores::sql::name::Name;
use crate::stores::sql::wire::Script;

impl LeaseTable {
    /// Wakes the waiters that fit beside the holders of these keys.
    pub(super) async fn wake_admitted(
        &self,
        loads: BTreeMap<Name, Load>,
    ) -> Result<(), StoreError> {
        let room = |load: &Load| load.limit.saturating_sub(load.weight);
        let Some(most @ 1..) = loads.values().map(room).max() else {
            return Ok(());
        };
        let most = most.min(FRONT as u64) as usize;
        let fronts = self.sql.fronts(&loads.keys().collect(), most);
        let (rows, mut places) = (self.query(&fronts).await?, Vec::new());
        for row in &rows {
            places.push((row.name(0)?, row.number::<i64>(2)?, row.text(1)));
        }
        // A union of queries need not keep the order of each.
        places.sort();

        let mut others = Vec::new();
        for (name, front) in group_by(&places, |(name, ..)| name) {
            let owners = front.iter().map(|(.., owner)| *owner);
            let load = loads.get(name).copied().unwrap_or(Load::NONE);
            let admitted = admission::admitted(load, owners.clone().map(suffix::mode));
            let mut clients = HashSet::new();
            for id in owners.take(admitted) {
                match self.context.own_owner(id) {
                    Some(owner) => self.context.wake(owner),
                    None if clients.insert(id.split('-').next()) => others.push(id),
                    None => {}
                }
            }
        }
        let mut script = Script::new();
        if self.notify(&mut script, &others) {
            self.run(&script).await?;
        }
        Ok(())
    }
}
