//! Where a key's queue is.
//!
//! In our own layout it is `<chroot>/<prefix and key, escaped>.queue`. In kazoo's and Curator's it
//! is `<chroot>/<prefix and key>`, where each slash starts a new segment of the path.

use std::sync::Arc;

use super::recipe::Recipe;
use crate::connect::url::{StoreUrl, UrlError};
use crate::contract::{Context, StoreError};
use crate::key::PING_PREFIX;
use crate::stores::queue::format;

/// Keeps a queue apart from other programs' nodes, and from the names `.` and `..`.
const QUEUE: &str = ".queue";

/// Where the server keeps its own nodes.
pub(super) const RESERVED: &str = "/zookeeper";

pub(crate) struct Layout {
    pub context: Arc<Context>,
    /// The chroot, or `/`.
    pub root: String,
    pub(super) recipe: Recipe,
}

/// The node whose children contend for one key.
pub(super) struct Queue {
    pub path: String,
    pub recipe: Recipe,
}

impl Layout {
    pub(super) fn new(url: &StoreUrl, context: Context) -> Result<Self, UrlError> {
        if url
            .path
            .split('/')
            .skip(1)
            .any(|segment| fault(segment).is_some())
        {
            return Err(UrlError::new(
                "the chroot must be a ZooKeeper path, without `//`, `.`, `..`, control characters \
                 or emoji",
            ));
        }
        let layout = Self {
            context: Arc::new(context),
            root: if url.path.is_empty() { "/" } else { &url.path }.to_owned(),
            recipe: Recipe::of(url)?,
        };
        match layout.queue("key") {
            Ok(_) => Ok(layout),
            Err(error) => Err(UrlError::new(format!("the prefix can't be used: {error}"))),
        }
    }

    /// A ping's key gets a queue in our own layout, since the other clients' would stay behind.
    pub(super) fn queue(&self, key: &str) -> Result<Queue, StoreError> {
        if self.recipe == Recipe::Own || key.starts_with(PING_PREFIX) {
            return Ok(self.own_queue(key));
        }
        let name = format!("{}{key}", self.context.prefix);
        let queue = self.queue_at(&name);
        let is_contender = |segment| self.recipe.contender(segment).is_some();
        let fault = name.split('/').find_map(fault).or_else(|| {
            if name.split('/').any(is_contender) {
                Some("have a segment that is named like a waiter's node")
            } else {
                let rest = queue.path.strip_prefix(RESERVED)?;
                (rest.is_empty() || rest.starts_with('/')).then_some("name the server's own nodes")
            }
        });
        match fault {
            None => Ok(queue),
            Some(fault) => Err(StoreError::invalid_key(format!(
                "with `layout`, prefix and key are a path under the chroot, such as `orders/7`, \
                 and must not {fault}"
            ))),
        }
    }

    pub(super) fn own_queue(&self, key: &str) -> Queue {
        let root = self.root.trim_end_matches('/');
        let (prefix, key) = (format::escape(&self.context.prefix), format::escape(key));
        Queue {
            path: format!("{root}/{prefix}{key}{QUEUE}"),
            recipe: Recipe::Own,
        }
    }

    /// The node with this path under the chroot. The empty path is the chroot itself.
    pub(super) fn queue_at(&self, name: &str) -> Queue {
        let path = match name {
            "" => self.root.clone(),
            _ => format!("{}/{name}", self.root.trim_end_matches('/')),
        };
        let recipe = self.recipe;
        Queue { path, recipe }
    }

    /// The key whose queue, in our own layout, is this child of the chroot.
    pub(super) fn key(&self, name: &str) -> Option<String> {
        let text = format::unescape(name.strip_suffix(QUEUE)?)?;
        let key = text.strip_prefix(&*self.context.prefix)?;
        (!key.is_empty()).then(|| key.to_owned())
    }
}

impl Queue {
    pub(super) fn child(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }
}

/// What a path must not do, if ZooKeeper refuses this segment of it.
fn fault(segment: &str) -> Option<&'static str> {
    let is_refused =
        |c: char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..);
    match segment {
        "" => Some("start with `/`, end with it, or contain `//`"),
        "." | ".." => Some("have `.` or `..` as a segment"),
        _ if segment.contains(is_refused) => Some("contain control characters or emoji"),
        _ => None,
    }
}
