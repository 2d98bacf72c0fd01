//! Finding the leaders of many keys, in a few transactions.

use etcd_client::KeyValue;

use super::connection::Connection;
use super::layout;
use crate::contract::{Bookmark, Calls, Context, Observe, Observed, StoreError};

/// etcd reads a whole queue to find its oldest entry. So that is asked only where the entry that was
/// the oldest has gone, or none is known.
pub(super) async fn observe(
    connection: &Connection,
    context: &Context,
    calls: &Calls<Observe>,
) -> Result<(), StoreError> {
    let queue = |index: usize| layout::queue(context, &calls[index].key);
    let answer = |index, oldest: Option<KeyValue>| {
        let observed = oldest.map(|entry| observed(&queue(index), &entry));
        calls.answer([(index, Ok(observed.unwrap_or_default()))]);
    };
    let (mut marked, mut unknown) = (Vec::new(), Vec::new());
    for (index, request) in calls.iter().enumerate() {
        match &request.oldest {
            Some(bookmark) => marked.push((index, bookmark)),
            None => unknown.push(index),
        }
    }

    let names: Vec<_> = marked.iter().map(|(_, mark)| mark.name.clone()).collect();
    for ((index, mark), found) in marked.into_iter().zip(connection.get_all(&names).await?) {
        match found.filter(|entry| entry.create_revision() == mark.created) {
            None => unknown.push(index),
            oldest => answer(index, oldest),
        }
    }

    let queues: Vec<_> = unknown.iter().map(|index| queue(*index).into()).collect();
    let found = connection
        .get_each(&queues, Some(layout::oldest(1)))
        .await?;
    for (index, oldest) in unknown.into_iter().zip(found) {
        answer(index, oldest);
    }
    Ok(())
}

fn observed(queue: &str, oldest: &KeyValue) -> Observed {
    let bookmark = Bookmark {
        name: oldest.key().to_vec(),
        created: oldest.create_revision(),
    };
    Observed::new(layout::holder_info(queue, oldest), Some(bookmark))
}
