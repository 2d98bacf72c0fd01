//! What the operator's calls read: who holds a key, and which keys are in use.

use futures_util::future::try_join_all;
use zookeeper_client::Client;

use super::error::found;
use super::layout::{Layout, Queue};
use super::nodes::{self, children};
use super::recipe::{Contender, Maker, Recipe};
use super::tree;
use crate::contract::StoreError;
use crate::info::HolderInfo;
use crate::stores::queue::{self, Head, Keys, Listed, Position, format};

pub(super) async fn head(client: &Client, queue: &Queue) -> Result<Option<Head>, StoreError> {
    client.sync(&queue.path).await?;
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
            return Ok(Some(Head {
                holders,
                waiters,
                lease_left: None,
            }));
        }
    }
}

/// It gives `None` if the node has gone.
async fn holder(
    client: &Client,
    queue: &Queue,
    listed: &Listed,
) -> Result<Option<(Vec<u8>, Option<HolderInfo>)>, StoreError> {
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
    Ok(Some((listed.entry.name.clone(), info)))
}

/// In our own layout, the cursor of the next page is the last key of this one.
pub(super) async fn keys(
    client: &Client,
    layout: &Layout,
    prefix: &str,
    cursor: Option<&str>,
) -> Result<Keys, StoreError> {
    client.sync(&layout.root).await?;
    if layout.recipe != Recipe::Own {
        return tree::held_keys(client, layout, prefix, cursor).await;
    }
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
