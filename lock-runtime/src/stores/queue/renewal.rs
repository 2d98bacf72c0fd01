//! Renewing many entries, with one request for each lease.

use std::collections::HashMap;
use std::time::Duration;

use super::backend::{Entry, Position};
use crate::contract::{Failure, Renewed, StoreError};

/// The entries to renew that share one lease. `T` tells the caller which is which.
pub(super) struct SameLease<'a, E, T> {
    entries: Vec<&'a E>,
    expected: Vec<(Position, T)>,
}

/// Groups entries, each with the position at which it must still be, by their leases.
pub(super) fn by_lease<'a, E: Entry, T>(
    entries: impl IntoIterator<Item = (&'a E, Position, T)>,
) -> Vec<SameLease<'a, E, T>> {
    let mut groups = HashMap::new();
    for (entry, own, label) in entries {
        let group = groups.entry(entry.lease_id()).or_insert(SameLease {
            entries: Vec::new(),
            expected: Vec::new(),
        });
        group.entries.push(entry);
        group.expected.push((own, label));
    }
    groups.into_values().collect()
}

impl<E: Entry, T: Copy> SameLease<'_, E, T> {
    pub(super) fn labels(&self) -> impl Iterator<Item = T> {
        self.expected.iter().map(|(_, label)| *label)
    }

    /// Renews the lease, and gives an answer for each entry: `renewed`, if it is still there.
    pub(super) async fn renew(
        &self,
        unanswered_for: Option<Duration>,
        renewed: fn(Duration) -> Renewed,
    ) -> Vec<(T, Result<Renewed, StoreError>)> {
        let renewal = self.entries[0].renew(&self.entries, unanswered_for).await;
        let answer = |index: usize, own| match &renewal {
            Ok(renewal) if renewal.found[index] == Some(own) => Ok(renewed(renewal.lease)),
            Err(error) if error.failure != Failure::Void => Err(error.clone()),
            _ => Ok(Renewed::NotOwner),
        };
        let expected = self.expected.iter().enumerate();
        expected
            .map(|(index, &(own, label))| (label, answer(index, own)))
            .collect()
    }
}
