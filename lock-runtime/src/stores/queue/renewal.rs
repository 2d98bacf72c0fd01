//! Renewing many entries, with one request for each lease.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::backend::{Entry, Position};
use crate::contract::{Failure, Renewed, StoreError};

/// An entry to renew, the position at which it must still be, and the caller's index for it.
pub(super) type Due<E> = (Arc<E>, Position, usize);

/// Groups entries by their leases.
pub(super) fn by_lease<E: Entry>(due: impl IntoIterator<Item = Due<E>>) -> Vec<Vec<Due<E>>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (entry, own, index) in due {
        let group = groups.entry(entry.lease_id()).or_default();
        group.push((entry, own, index));
    }
    groups.into_values().collect()
}

/// Renews the lease of one group, and gives an answer for each index: `renewed`, if its entry is
/// still there.
pub(super) async fn renew<E: Entry>(
    group: Vec<Due<E>>,
    unanswered_for: Option<Duration>,
    renewed: fn(Duration) -> Renewed,
) -> Vec<(usize, Result<Renewed, StoreError>)> {
    let entries: Vec<_> = group.iter().map(|(entry, ..)| &**entry).collect();
    let renewal = entries[0].renew(&entries, unanswered_for).await;
    let answer = |(rank, &(_, own, index)): (usize, &Due<E>)| match &renewal {
        Ok(renewal) if renewal.found[rank] == Some(own) => (index, Ok(renewed(renewal.lease))),
        Err(error) if error.failure != Failure::Void => (index, Err(error.clone())),
        _ => (index, Ok(Renewed::NotOwner)),
    };
    group.iter().enumerate().map(answer).collect()
}
