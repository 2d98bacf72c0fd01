//! Finding the held locks in kazoo's and Curator's layouts, where any node may be a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;

use futures_util::future::try_join_all;
use zookeeper_client::{Client, Error};

use super::layout::{Layout, RESERVED};
use crate::contract::StoreError;
use crate::stores::queue::{Keys, PAGE};

/// How many nodes are listed at once.
const IN_FLIGHT: usize = 64;

/// Looks at one page of nodes, in the order of their paths as text. It gives the keys of those that
/// have contenders, and the cursor of the next page: the last path that it looked at.
pub(super) async fn held_keys(
    client: &Client,
    layout: &Layout,
    key_prefix: &str,
    cursor: Option<&str>,
) -> Result<Keys, StoreError> {
    let (prefix, cursor) = (&*layout.context.prefix, cursor.unwrap_or_default());
    let wanted = format!("{prefix}{key_prefix}");
    let may_lead_to_more = |path: &str| {
        let is_above_wanted = wanted.starts_with(&format!("{path}/"));
        (path.starts_with(&wanted) || is_above_wanted)
            && (path > cursor || cursor.starts_with(path))
            && layout.queue_at(path).path != RESERVED
    };

    // A child sorts after its parent, so no path before the first of `unread` is still to be found.
    let mut unread = BTreeSet::from([String::new()]);
    let mut is_held = BTreeMap::<String, bool>::new();
    while let Some(first) = unread.first()
        && is_held.range::<String, _>(..first).count() < PAGE
    {
        let batch: Vec<_> = iter::from_fn(|| unread.pop_first())
            .take(IN_FLIGHT)
            .collect();
        let listings =
            try_join_all(batch.iter().map(|path| children(client, layout, path))).await?;
        for (path, names) in batch.into_iter().zip(listings) {
            let contends = |name: &String| layout.recipe.contender(name).is_some();
            let (contenders, below): (Vec<_>, Vec<_>) = names.into_iter().partition(contends);
            let below = below.into_iter().map(|name| match path.as_str() {
                "" => name,
                _ => format!("{path}/{name}"),
            });
            unread.extend(below.filter(|path| may_lead_to_more(path)));
            if path.as_str() > cursor && path.starts_with(&wanted) && path != prefix {
                is_held.insert(path, !contenders.is_empty());
            }
        }
    }

    let has_more = !unread.is_empty() || is_held.len() > PAGE;
    let page: Vec<_> = is_held.into_iter().take(PAGE).collect();
    let next = page
        .last()
        .filter(|_| has_more)
        .map(|(path, _)| path.clone());
    let held = page.iter().filter(|(_, is_held)| *is_held);
    let keys = held.map(|(path, _)| path[prefix.len()..].to_owned());
    Ok((keys.collect(), next))
}

/// Other programs' nodes may lie among the locks, and be closed to us.
async fn children(client: &Client, layout: &Layout, path: &str) -> Result<Vec<String>, StoreError> {
    match client.list_children(&layout.queue_at(path).path).await {
        Err(Error::NoNode) => Ok(Vec::new()),
        Err(Error::NoAuth) if !path.is_empty() => Ok(Vec::new()),
        outcome => Ok(outcome?),
    }
}
