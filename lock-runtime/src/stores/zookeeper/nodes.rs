//! Reading, making and deleting the nodes of a queue.

use futures_util::future::{join, join_all, try_join_all};
use zookeeper_client::{Client, CreateMode, Error, MultiReadResult};

use super::acl::InheritedAcl;
use super::error::{found, missing_root};
use super::layout::Queue;
use super::recipe::{Contender, Maker, Recipe};
use crate::contract::{Failure, StoreError};
use crate::mode::Mode;
use crate::stores::queue::{Listed, Older, Position, Present, Snapshot, format};

/// So many of the longest paths still fit the server's limit on a request, 1 MiB.
const PATHS_PER_READ: usize = 128;

/// One of our nodes in a queue.
#[derive(Clone)]
pub(super) struct Node {
    pub name: String,
    pub position: Position,
}

/// The names of a node's children. A missing node has none.
pub(super) async fn children(client: &Client, path: &str) -> Result<Vec<String>, StoreError> {
    Ok(found(client.list_children(path).await)?.unwrap_or_default())
}

/// The number that says where one of our nodes stands. Without one, others can't tell either.
pub(super) fn own_sequence(queue: &Queue, name: &str) -> Result<i32, StoreError> {
    queue.recipe.sequence(name).ok_or_else(|| {
        let message = "the lock's queue is out of sequence numbers, until it has emptied and its \
                       node has been deleted";
        StoreError::new(Failure::Void, message)
    })
}

/// The nodes that contend in a queue. Without `finds_downgrade`, a downgraded holder counts as exclusive.
pub(super) async fn entries(
    client: &Client,
    queue: &Queue,
    finds_downgrade: bool,
) -> Result<Snapshot, StoreError> {
    let (names, stat) = found(client.get_children(&queue.path).await)?.unzip();
    let mut names = names.unwrap_or_default();
    names.retain(|name| queue.recipe.contender(name).is_some());
    let sequence = |name: &String| queue.recipe.sequence(name).map(i64::from);
    let mut ranks: Vec<_> = names.iter().map(sequence).collect();
    // Only its `czxid` says where a node in an unknown format stands.
    if ranks.contains(&None) {
        let found = look_up(client, queue, &names).await?;
        ranks = found
            .into_iter()
            .map(|node| Some(node?.position.0))
            .collect();
    }
    let ranked = ranks.into_iter().zip(names);
    let mut ranked: Vec<_> = ranked.filter(|(rank, _)| rank.is_some()).collect();
    ranked.sort_unstable();

    let mut entries = Vec::with_capacity(ranked.len());
    for (_, name) in ranked {
        let mode = match queue.recipe.contender(&name) {
            // Only a holder can have been downgraded, and an exclusive one is the oldest.
            Some(Contender::Numbered(_, Maker::Us, Mode::Exclusive))
                if finds_downgrade
                    && entries.is_empty()
                    && is_downgraded(client, queue, &name).await? =>
            {
                Mode::Shared
            }
            Some(Contender::Numbered(_, _, mode)) => mode,
            Some(Contender::Unknown) | None => Mode::Exclusive,
        };
        let entry = Older {
            name: name.into_bytes(),
            seen_at: None,
        };
        entries.push(Listed { entry, mode });
    }
    Ok(Snapshot {
        entries,
        is_tail: false,
        as_of: stat.map(|stat| Position(stat.pzxid)),
        holder: None,
    })
}

async fn is_downgraded(client: &Client, queue: &Queue, name: &str) -> Result<bool, StoreError> {
    match client.get_data(&queue.child(name)).await {
        // A node that was made under an earlier password can be seen, but not read.
        Err(Error::NoNode | Error::NoAuth) => Ok(false),
        read => Ok(format::is_downgraded(&read?.0)),
    }
}

/// The node with this name, if it exists. Its position is its `czxid`.
pub(super) async fn find(
    client: &Client,
    queue: &Queue,
    name: &str,
) -> Result<Option<Present>, StoreError> {
    let stat = client.check_stat(&queue.child(name)).await?;
    Ok(stat.map(|stat| Present {
        position: Position(stat.czxid),
        // A downgrade is the only change that we make to a node's data.
        may_be_downgraded: stat.version != 0,
    }))
}

/// [Finds](find) each of these nodes, in one round trip.
pub(super) async fn look_up(
    client: &Client,
    queue: &Queue,
    names: &[String],
) -> Result<Vec<Option<Present>>, StoreError> {
    try_join_all(names.iter().map(|name| find(client, queue, name))).await
}

/// The positions of many of our own nodes, in few requests. Those also fetch each node's data, which in
/// another program's node could be large.
pub(super) async fn own_positions(
    client: &Client,
    paths: &[String],
) -> Result<Vec<Option<Position>>, StoreError> {
    let mut positions = Vec::with_capacity(paths.len());
    for (path, result) in paths.iter().zip(read_all(client, paths).await?) {
        let stat = match result {
            MultiReadResult::Data { stat, .. } => Some(stat),
            MultiReadResult::Error { err: Error::NoNode } => None,
            // A node that was made under an earlier password can be seen, but not read.
            _ => client.check_stat(path).await?,
        };
        positions.push(stat.map(|stat| Position(stat.czxid)));
    }
    Ok(positions)
}

/// The data of each of these nodes, or why there is none, in few requests.
pub(super) async fn read_all(
    client: &Client,
    paths: &[String],
) -> Result<Vec<MultiReadResult>, StoreError> {
    let read = async |paths: &[String]| {
        let mut reader = client.new_multi_reader();
        for path in paths {
            reader.add_get_data(path)?;
        }
        let results = reader.commit().await?;
        let is_complete = results.len() == paths.len();
        is_complete
            .then_some(results)
            .ok_or(Error::MarshallingError)
    };
    let reads: Vec<_> = paths.chunks(PATHS_PER_READ).map(read).collect();
    Ok(try_join_all(reads).await?.into_iter().flatten().collect())
}

/// Makes a queue of kazoo's or Curator's, and the nodes between it and the chroot, as that client
/// would. The server may reap a container at any time, so the queue can be missing even so.
pub(super) async fn make_queue(
    client: &Client,
    queue: &Queue,
    root: &str,
    acl: &InheritedAcl,
) -> Result<(), StoreError> {
    // A kazoo lock makes its path once, and fails ever after if that goes.
    let options = acl.options(match queue.recipe {
        Recipe::Kazoo => CreateMode::Persistent,
        Recipe::Own | Recipe::Curator => CreateMode::Container,
    });
    let slashes = queue.path.match_indices('/').map(|(index, _)| index);
    let creates: Vec<_> = slashes
        .filter(|end| *end > root.len())
        .chain([queue.path.len()])
        .map(|end| client.create(&queue.path[..end], &[], &options))
        .collect();
    let outcomes = join_all(creates).await;
    // A node that exists already is refused as `NoAuth` if we could not have made it.
    let exists = |outcome: &Result<_, Error>| matches!(outcome, Ok(_) | Err(Error::NodeExists));
    let deepest = outcomes.iter().rposition(exists);
    let first_missing = deepest.map_or(0, |index| index + 1);
    match outcomes.into_iter().nth(first_missing) {
        Some(Err(Error::NoNode)) if deepest.is_none() => Err(missing_root(root)),
        Some(outcome) => found(outcome).map(drop),
        None => Ok(()),
    }
}

/// Deletes a node, and in our own layout its queue if that is then empty. Says whether the node was
/// there.
pub(super) async fn delete(client: &Client, queue: &Queue, name: &str) -> Result<bool, StoreError> {
    let path = queue.child(name);
    let node = client.delete(&path, None);
    let node = match queue.recipe {
        // If the second delete is lost, the server removes the empty container itself, but slowly.
        Recipe::Own => join(node, client.delete(&queue.path, None)).await.0,
        Recipe::Kazoo | Recipe::Curator => node.await,
    };
    Ok(found(node)?.is_some())
}
