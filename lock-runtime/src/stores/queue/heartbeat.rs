//! Looking after the waiters that don't poll.
//!
//! Of a client's owners that wait for one key, the engine polls only with the oldest. Each acquire
//! on the key therefore renews the waiters' entries as they fall due, and wakes those that need to ask
//! for themselves.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::backend::{Entry, Position};
use super::place::Place;
use super::renewal;
use crate::connect::task::Task;
use crate::contract::{Context, Owner, Renewed};

/// A beat looks at every place, so a burst of acquires makes only one.
const AT_MOST_EVERY: Duration = Duration::from_millis(100);

/// The most leases that one beat renews at a time.
const IN_FLIGHT: usize = 64;

/// The heartbeat of one client on one key.
#[derive(Default)]
pub(super) struct Heartbeat {
    last: Option<Instant>,
    /// The renewals run beside the acquire that started them, so that they delay no grant.
    renewals: Option<Task>,
}

impl Heartbeat {
    /// Looks after the client's `places` on the key, the oldest owner first, while `asker` asks
    /// for itself.
    pub(super) fn beat<'a, E: Entry>(
        &mut self,
        context: &Arc<Context>,
        asker: Owner,
        places: impl Iterator<Item = &'a Arc<Place<E>>>,
    ) {
        let now = Instant::now();
        if self.last.is_some_and(|last| now < last + AT_MOST_EVERY) {
            return;
        }
        self.last = Some(now);
        let waiters: Vec<_> = places
            .filter_map(|place| Some((place, place.waiting()?)))
            .collect();

        // Entries that are made together get their places in any order, so the oldest owner may not
        // be first in the queue. The one that is first has to poll too, in case its watch event is lost.
        let first_in_queue = waiters.iter().map(|(_, (own, _))| *own).min();
        let oldest = waiters.first().map(|(place, _)| place.owner);
        let mut due = Vec::new();
        for (place, (own, renew_at)) in waiters {
            if Some(own) == first_in_queue && oldest != Some(place.owner) && place.owner != asker {
                context.wake(place.owner);
            }
            if renew_at <= now {
                due.push((place.clone(), own));
            }
        }
        if !due.is_empty() && self.renewals.as_ref().is_none_or(Task::is_finished) {
            self.renewals = Some(Task::spawn(renew(context.clone(), due)));
        }
    }
}

/// Renews waiters' entries, and wakes the owners of those that are gone. An entry whose renewal
/// fails stays due, so the next beat tries it again.
async fn renew<E: Entry>(context: Arc<Context>, due: Vec<(Arc<Place<E>>, Position)>) {
    let entries = due.iter().enumerate();
    let groups =
        renewal::by_lease(entries.map(|(index, (place, own))| (place.entry.clone(), *own, index)));
    let all = stream::iter(groups).for_each_concurrent(IN_FLIGHT, async |group| {
        let sent = Instant::now();
        for (index, answer) in renewal::renew(group, None, Renewed::For).await {
            let (place, _) = &due[index];
            match answer {
                Ok(Renewed::For(_) | Renewed::StillExclusive(_)) => place.note_renewal(sent),
                Ok(Renewed::NotOwner) => {
                    place.note_loss();
                    context.wake(place.owner);
                }
                Err(_) => {}
            }
        }
    });
    let _ = timeout(context.timeout, all).await;
}
