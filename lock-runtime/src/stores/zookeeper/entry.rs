//! One owner's entry in a queue: an ephemeral node. It stays on one session, and ends with it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use zookeeper_client::{Client, CreateMode, Error, MultiWriteResult};

use super::error::{found, missing_root};
use super::layout::{Layout, Queue};
use super::nodes::{self, Node};
use super::recipe::Recipe;
use super::session::{Connection, Session};
use crate::contract::{Acquire, Failure, StoreError};
use crate::mode::Mode;
use crate::stores::queue::{
    Entered, Entry, Found, IfTaken, Leaver, Older, Position, Present, Renewal, Seen, Snapshot,
    Until, format, gone,
};

/// The pause between tries to delete a node that the engine has given up.
const DELETE_EVERY: Duration = Duration::from_millis(250);

/// The bytes that a node's path takes in a transaction beyond those of its queue's path: the
/// longest name, and a length.
const NODE_BYTES: usize = 80;

pub(super) struct ZooKeeperEntry {
    session: Arc<Session>,
    layout: Arc<Layout>,
    queue: Queue,
    /// The node's name, up to the sequence number that the server adds.
    stem: String,
    mode: Mode,
    /// A leader's.
    value: Option<Arc<str>>,
    creation: Mutex<Creation>,
}

/// What is known about the node. Creating it twice would make two, so this is tracked.
#[derive(Clone)]
enum Creation {
    NotMade,
    /// A create was sent, and its outcome is unknown.
    Unknown,
    Made(Node),
    /// It was made in one transaction with its queue, so most likely they can go in one too. That
    /// spares the server a write to its disk.
    MadeWithQueue(Node),
}

#[async_trait]
impl Entry for ZooKeeperEntry {
    async fn enter(&self, if_taken: IfTaken) -> Result<Entered, StoreError> {
        let enter = |client: Arc<Connection>| async move {
            match self.find_node(&client).await? {
                Some(node) => Ok(Entered::At(node.position, None)),
                None => self.create(&client, if_taken).await,
            }
        };
        self.session.run(enter).await
    }

    fn name(&self) -> Option<Vec<u8>> {
        Some(self.node().ok()?.name.into_bytes())
    }

    async fn list(&self, _up_to: Position, _last: Option<usize>) -> Result<Snapshot, StoreError> {
        nodes::own_sequence(&self.queue, &self.node()?.name)?;
        // A downgrade takes a request to find, and makes no room for an exclusive owner.
        let finds_downgrade = !self.mode.is_exclusive();
        let list = |client: Arc<Connection>| async move {
            nodes::entries(&client, &self.queue, finds_downgrade).await
        };
        self.session.run(list).await
    }

    async fn look_up(&self, names: Vec<Vec<u8>>) -> Result<Found, StoreError> {
        let text = |name: &Vec<u8>| String::from_utf8_lossy(name).into_owned();
        let names: &Vec<_> = &names.iter().map(text).collect();
        let read = |client: Arc<Connection>| async move {
            nodes::look_up(&client, &self.queue, names).await
        };
        Ok(Found {
            entries: self.session.run(read).await?,
            confirmed: None,
        })
    }

    async fn watch(&self, older: &Older, until: Until) -> Result<Seen, StoreError> {
        let name = String::from_utf8_lossy(&older.name);
        self.session.watch(&self.queue.child(&name), until).await
    }

    async fn confirm(&self, _own: Position) -> Result<Option<Duration>, StoreError> {
        let path = &self.queue.child(&self.node()?.name);
        let confirm = |connection: Arc<Connection>| async move {
            let lease = self.session.lease_to_grant();
            let exists = connection.check_with_majority(path).await?;
            exists.then_some(lease).ok_or_else(gone)
        };
        self.session.run(confirm).await
    }

    async fn downgrade(&self, _own: Position) -> Result<(), StoreError> {
        let path = &self.queue.child(&self.node()?.name);
        let data = &format::downgraded_data(&self.layout.context.holder);
        let write = |client: Arc<Connection>| async move {
            found(client.set_data(path, data.as_bytes(), None).await)?.ok_or_else(gone)
        };
        self.session.run(write).await.map(drop)
    }

    fn lease_id(&self) -> i64 {
        self.session.id
    }

    async fn renew(
        &self,
        entries: &[&Self],
        _unanswered_for: Option<Duration>,
    ) -> Result<Renewal, StoreError> {
        let renew = |connection: Arc<Connection>| async move {
            let lease = self.session.lease();
            connection.reach_majority().await?;
            let mut paths = Vec::with_capacity(entries.len());
            for entry in entries {
                paths.push(entry.queue.child(&entry.node()?.name));
            }
            let found = nodes::own_positions(&connection, &paths).await?;
            Ok(Renewal { lease, found })
        };
        self.session.run(renew).await
    }

    /// It tries once. A second try would find the node gone, and take that for a lost lock.
    async fn leave(&self, _leaver: Leaver) -> Result<bool, StoreError> {
        if let Creation::NotMade = self.creation() {
            return Ok(false);
        }
        let client = self.session.connection().await?;
        if let Creation::MadeWithQueue(node) = self.creation() {
            let mut write = client.new_multi_writer();
            write.add_delete(&self.queue.child(&node.name), None)?;
            write.add_delete(&self.queue.path, None)?;
            match write.commit().await.map_err(Error::from) {
                Ok(_) => return Ok(true),
                // A password that the chroot no longer accepts is still good inside the queue.
                Err(Error::NotEmpty | Error::NoNode | Error::NoAuth) => {
                    self.set(Creation::Made(node));
                }
                Err(error) => return Err(error.into()),
            }
        }
        let Some(node) = self.find_node(&client).await? else {
            return Ok(false);
        };
        nodes::delete(&client, &self.queue, &node.name).await
    }

    /// Other owners keep the session alive, so the node would never expire.
    async fn abandon(&self) {
        while let Err(error) = self.leave(Leaver::Waiter).await {
            match error.failure {
                // The node went with its session.
                Failure::Void => return,
                Failure::Config => return self.session.retire(),
                Failure::NotApplied | Failure::Unknown => tokio::time::sleep(DELETE_EVERY).await,
            }
        }
    }
}

impl ZooKeeperEntry {
    pub(super) fn new(
        layout: Arc<Layout>,
        session: Arc<Session>,
        queue: Queue,
        request: &Acquire,
    ) -> Self {
        let Acquire { owner, mode, .. } = *request;
        session.add_path(queue.path.len() + NODE_BYTES);
        Self {
            stem: format::entry(&layout.context, owner, mode) + queue.recipe.marker(mode),
            mode,
            value: request.value.clone(),
            session,
            layout,
            queue,
            creation: Mutex::new(Creation::NotMade),
        }
    }

    /// Creates the node, unless the lock is seen to be taken and the owner will not wait.
    async fn create(&self, client: &Client, if_taken: IfTaken) -> Result<Entered, StoreError> {
        let (queue, root, acl) = (&self.queue, &self.layout.root, self.session.acl());
        let path = queue.child(&self.stem);
        let data = format::data(&self.layout.context.holder, self.value.as_deref());
        let ephemeral = acl.options_for_entry();
        self.set(Creation::Unknown);
        loop {
            if queue.recipe == Recipe::Own {
                let lease = self.session.lease_to_grant();
                let mut write = client.new_multi_writer();
                write.add_create(&queue.path, &[], &acl.options(CreateMode::Container))?;
                write.add_create(&path, data.as_bytes(), &ephemeral)?;
                match write.commit().await.map_err(Error::from) {
                    Ok(results) => {
                        let Some(node) = created(&results) else {
                            let node = self.find_node(client).await?.ok_or_else(gone)?;
                            return Ok(Entered::At(node.position, None));
                        };
                        // The queue is new, so nothing is ahead, and the write has confirmed `lease`.
                        let first = Entered::First(node.position, lease);
                        self.set(Creation::MadeWithQueue(node));
                        return Ok(first);
                    }
                    Err(Error::NodeExists) => {}
                    Err(Error::NoNode) => return Err(missing_root(root)),
                    Err(error) => return Err(error.into()),
                }
                if if_taken == IfTaken::GiveUp {
                    let stat = client.check_stat(&queue.path).await?;
                    if stat.is_some_and(|stat| stat.num_children > 0) {
                        self.set(Creation::NotMade);
                        return Ok(Entered::GaveUp { holder: None });
                    }
                }
            }
            // The queue may be gone again by now.
            let outcome = client.create(&path, data.as_bytes(), &ephemeral).await;
            if let Some((stat, sequence)) = found(outcome)? {
                let (name, position) = (format!("{}{sequence}", self.stem), Position(stat.czxid));
                self.set(Creation::Made(Node { name, position }));
                return Ok(Entered::At(position, None));
            }
            if queue.recipe != Recipe::Own {
                nodes::make_queue(client, queue, root, &acl).await?;
            }
        }
    }

    /// The node, if it was made. After a create with an unknown outcome, it looks for the owner
    /// among the names in the queue.
    async fn find_node(&self, client: &Client) -> Result<Option<Node>, StoreError> {
        if let Creation::Unknown = self.creation() {
            // Once the session has moved to this connection, the leader refuses requests that are
            // left on the old one. So a node that is missing after a sync will never be created.
            client.sync(&self.queue.path).await?;
            let names = nodes::children(client, &self.queue.path).await?;
            let mut creation = Creation::NotMade;
            if let Some(name) = names.into_iter().find(|name| name.starts_with(&self.stem))
                && let Some(Present { position, .. }) =
                    nodes::find(client, &self.queue, &name).await?
            {
                creation = Creation::Made(Node { name, position });
            }
            self.set(creation);
        }
        Ok(self.node().ok())
    }

    fn node(&self) -> Result<Node, StoreError> {
        match self.creation() {
            Creation::Made(node) | Creation::MadeWithQueue(node) => Ok(node),
            Creation::NotMade | Creation::Unknown => Err(gone()),
        }
    }

    fn creation(&self) -> Creation {
        self.creation.lock().clone()
    }

    fn set(&self, creation: Creation) {
        *self.creation.lock() = creation;
    }
}

impl Drop for ZooKeeperEntry {
    fn drop(&mut self) {
        self.session.remove_path(self.queue.path.len() + NODE_BYTES);
    }
}

/// The node that was made together with its queue. They share a `czxid`, which older servers report
/// for the queue only.
fn created(results: &[MultiWriteResult]) -> Option<Node> {
    let [
        MultiWriteResult::Create { stat, .. },
        MultiWriteResult::Create { path, .. },
    ] = results
    else {
        return None;
    };
    let (_, name) = path.rsplit_once('/').filter(|_| !stat.is_invalid())?;
    Some(Node {
        name: name.to_owned(),
        position: Position(stat.czxid),
    })
}
