//! The operator's calls: inspecting, listing and freeing locks.

use futures_util::future::try_join_all;
use zookeeper_client::Client;

use super::error::found;
use super::layout::{Layout, Queue};
use super::nodes::{self, children, delete};
use super::recipe::{Contender, Maker, Recipe};
use super::tree;
use crate::contract::{Failure, Page, StoreError};
use crate::info::{HolderInfo, LockInfo};
use crate::stores::queue::{self, Listed, Position, format};

/// The front of a queue.
struct Head {
    /// The nodes that hold the lock, by name. A node in an unknown format has no description.
    holders: Vec<(String, Option<HolderInfo>)>,
    waiters: usize,
}

async fn head(client: &Client, queue: &Queue) -> Result<Option<Head>, StoreError> {
    loop {
        let entries = nodes::entries(client, queue, true).await?.entries;
        if entries.is_empty() {
            return Ok(None);
        }
        let holding = queue::holding(&entries);
        let holders = holding.iter().map(|listed| holder(client, queue, listed));
        let holders = try_join_all(holders.collect::<Vec<_>>()).await?;
        let holders: Vec<_> = holders.into_iter().flatten().collect();
        // If they have all gone meanwhile, others may hold the lock now.
        if !holders.is_empty() {
            let waiters = entries.len() - holding.len();
            return Ok(Some(Head { holders, waiters }));
        }
    }
}

/// It gives `None` if the node has gone.
async fn holder(
    client: &Client,
    queue: &Queue,
    listed: &Listed,
) -> Result<Option<(String, Option<HolderInfo>)>, StoreError> {
    let (name, mode) = (String::from_utf8_lossy(&listed.entry.name), listed.mode);
    let info = match queue.recipe.contender(&name) {
        Some(Contender::Numbered(_, Maker::Us, _)) => {
            let Some((data, stat)) = found(client.get_data(&queue.child(&name)).await)? else {
                return Ok(None);
            };
            format::holder_info(mode, &data, Position(stat.czxid))
        }
        Some(Contender::Numbered(_, Maker::KazooOrCurator, _)) => Some(HolderInfo {
            mode,
            ..HolderInfo::default()
        }),
        Some(Contender::Unknown) | None => None,
    };
    Ok(Some((name.into_owned(), info)))
}

async fn describe(
    client: &Client,
    layout: &Layout,
    key: &str,
) -> Result<Option<LockInfo>, StoreError> {
    Ok(head(client, &layout.queue(key)?).await?.map(|head| {
        let holders = head.holders.into_iter().filter_map(|(_, info)| info);
        LockInfo::new(key, holders.collect(), Some(head.waiters))
    }))
}

pub(super) async fn inspect(
    client: &Client,
    layout: &Layout,
    key: &str,
) -> Result<Option<LockInfo>, StoreError> {
    client.sync(&layout.root).await?;
    describe(client, layout, key).await
}

pub(super) async fn list(
    client: &Client,
    layout: &Layout,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Page, StoreError> {
    client.sync(&layout.root).await?;
    let (keys, next) = match layout.recipe {
        Recipe::Own => own_keys(client, layout, prefix, cursor).await?,
        Recipe::Kazoo | Recipe::Curator => tree::held_keys(client, layout, prefix, cursor).await?,
    };
    let listed = async |key: &String| match describe(client, layout, key).await {
        // The key's nodes are closed to us. It is shown as taken, and must not hide the other keys.
        Err(error) if error.failure == Failure::Config => {
            Ok(Some(LockInfo::new(key, Vec::new(), None)))
        }
        outcome => outcome,
    };
    let locks = try_join_all(keys.iter().map(listed)).await?;
    let locks = locks.into_iter().flatten().collect();
    Ok(Page { locks, next })
}

/// One page of the keys that have a queue, and the cursor of the next: the last of these keys.
async fn own_keys(
    client: &Client,
    layout: &Layout,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<(Vec<String>, Option<String>), StoreError> {
    let names = children(client, &layout.root).await?;
    let keys = names.iter().filter_map(|name| layout.key(name));
    let mut keys: Vec<_> = keys
        .filter(|key| key.starts_with(prefix) && Some(key.as_str()) > cursor)
        .collect();
    keys.sort_unstable();
    let more = keys.len() > queue::PAGE;
    keys.truncate(queue::PAGE);
    let next = keys.last().filter(|_| more).cloned();
    Ok((keys, next))
}

/// The nodes that a forced release must delete.
pub(super) async fn holders(client: &Client, queue: &Queue) -> Result<Vec<String>, StoreError> {
    client.sync(&queue.path).await?;
    let holders = head(client, queue).await?.map(|head| head.holders);
    let name = |(name, info): (_, Option<_>)| info.map(|_| name).ok_or_else(format::unknown_holder);
    holders.into_iter().flatten().map(name).collect()
}

/// If a holder has left meanwhile, this deletes nothing: the next holder keeps the lock.
pub(super) async fn delete_all(
    client: &Client,
    queue: &Queue,
    holders: &[String],
) -> Result<(), StoreError> {
    try_join_all(holders.iter().map(|name| delete(client, queue, name))).await?;
    Ok(())
}
