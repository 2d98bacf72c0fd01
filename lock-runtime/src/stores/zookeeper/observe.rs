//! Finding the leaders of many keys, in a few requests.

use std::sync::Arc;

use futures_util::future::join_all;
use zookeeper_client::{Client, Error, MultiReadResult, Stat};

use super::layout::{Layout, Queue};
use super::nodes;
use super::recipe::{Contender, Maker};
use super::session::{Connection, Session};
use crate::contract::{Bookmark, Calls, Observe, Observed, StoreError};
use crate::mode::Mode;
use crate::stores::queue::{Position, format};

/// Reads the node that was each queue's oldest, or else the queue's own node to see that it is still
/// empty. Only a queue that has changed is then listed.
pub(super) async fn observe(
    session: &Session,
    layout: &Layout,
    calls: &Calls<Observe>,
) -> Result<(), StoreError> {
    let (mut asked, mut paths) = (Vec::new(), Vec::new());
    for (index, request) in calls.iter().enumerate() {
        match layout.queue(&request.key) {
            Ok(queue) => {
                paths.push(match &request.oldest {
                    Some(mark) => queue.child(&String::from_utf8_lossy(&mark.name)),
                    None => queue.path.clone(),
                });
                asked.push((index, queue));
            }
            Err(error) => calls.answer([(index, Err(error))]),
        }
    }
    let paths = &paths;
    let read = |client: Arc<Connection>| async move {
        client.sync(&layout.root).await?;
        nodes::read_all(&client, paths).await
    };
    let answer = async |((index, queue), node): (&(usize, Queue), MultiReadResult)| {
        let list = |client: Arc<Connection>| async move { find_oldest(&client, queue).await };
        let answer = match unchanged(queue, calls[*index].oldest.as_ref(), node) {
            Some(observed) => Ok(observed),
            None => session.run(list).await,
        };
        calls.answer([(*index, answer)]);
    };
    let answers = asked.iter().zip(session.run(read).await?).map(answer);
    join_all(answers.collect::<Vec<_>>()).await;
    Ok(())
}

/// The answer, if `node` shows that the queue has the same oldest node as before, or still has none.
fn unchanged(queue: &Queue, oldest: Option<&Bookmark>, node: MultiReadResult) -> Option<Observed> {
    match (oldest, node) {
        (Some(mark), MultiReadResult::Data { data, stat }) if stat.czxid == mark.created => {
            Some(observed(queue, &mark.name, &data, stat))
        }
        (None, MultiReadResult::Data { stat, .. }) if stat.num_children == 0 => {
            Some(Observed::default())
        }
        (None, MultiReadResult::Error { err: Error::NoNode }) => Some(Observed::default()),
        _ => None,
    }
}

async fn find_oldest(client: &Client, queue: &Queue) -> Result<Observed, StoreError> {
    while let Some(oldest) = nodes::entries(client, queue, false).await?.entries.first() {
        let name = &oldest.entry.name;
        let path = queue.child(&String::from_utf8_lossy(name));
        match client.get_data(&path).await {
            Ok((data, stat)) => return Ok(observed(queue, name, &data, stat)),
            // It has just gone, so another may hold the lock now.
            Err(Error::NoNode) => {}
            Err(Error::NoAuth) if !may_lead(queue, name) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Observed::default())
}

fn may_lead(queue: &Queue, name: &[u8]) -> bool {
    matches!(
        queue.recipe.contender(&String::from_utf8_lossy(name)),
        Some(Contender::Numbered(_, Maker::Us, Mode::Exclusive))
    )
}

fn observed(queue: &Queue, name: &[u8], data: &[u8], stat: Stat) -> Observed {
    let leads = may_lead(queue, name) && !format::is_downgraded(data);
    let holder = format::holder_info(Mode::Exclusive, data, Position(stat.czxid));
    let bookmark = Bookmark {
        name: name.to_vec(),
        created: stat.czxid,
    };
    Observed::new(holder.filter(|_| leads), Some(bookmark))
}
