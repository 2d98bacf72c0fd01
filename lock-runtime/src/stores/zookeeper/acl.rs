//! The ACL of new nodes.

use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, CreateOptions, Permission};

use super::error::{found, missing_root};
use crate::contract::StoreError;

/// The chroot's ACL, for the nodes below it. ZooKeeper itself passes no ACL down.
pub(crate) struct InheritedAcl {
    pub entries: Vec<Acl>,
    /// The same, with the right to write for whoever may delete. A downgrade needs it.
    writable: Vec<Acl>,
    /// Users who may lock, but whose entries could not be copied.
    pub left_out: Vec<String>,
}

impl InheritedAcl {
    pub(super) async fn read(
        client: &Client,
        root: &str,
        user: Option<&str>,
    ) -> Result<Self, StoreError> {
        let (acl, _) = found(client.get_acl(root).await)?.ok_or_else(|| missing_root(root))?;
        let (mut entries, mut left_out) = (Vec::new(), Vec::new());
        for entry in acl {
            // Without the admin right, the hash of a password reads as `x`.
            let masked = entry.id().strip_suffix(":x");
            match masked.filter(|_| entry.scheme() == "digest") {
                None => entries.push(entry),
                Some(name) if Some(name) == user => {
                    entries.push(Acl::new(entry.permission(), AuthId::authed()));
                }
                Some(name) if entry.permission().has(Permission::CREATE) => {
                    left_out.push(name.escape_debug().to_string());
                }
                Some(_) => {}
            }
        }
        let add_write = |entry: &Acl| match entry.permission() {
            rights if rights.has(Permission::DELETE) => {
                Acl::new(rights | Permission::WRITE, entry.auth_id().clone())
            }
            _ => entry.clone(),
        };
        Ok(Self {
            writable: entries.iter().map(add_write).collect(),
            entries,
            left_out,
        })
    }

    pub(super) fn options(&self, mode: CreateMode) -> CreateOptions<'_> {
        mode.with_acls(Acls::new(&self.entries))
    }

    pub(super) fn options_for_entry(&self) -> CreateOptions<'_> {
        CreateMode::EphemeralSequential.with_acls(Acls::new(&self.writable))
    }
}
