//! Checking that the server and the user's rights will do for locks, and that others have no more.

use zookeeper_client::{Acl, Client, CreateMode, Permission};

use super::acl::InheritedAcl;
use super::error::{found, missing_root};
use super::layout::Layout;
use super::session::Session;
use crate::contract::StoreError;

/// Fails on a server before 3.6. Clients are not told the version, so this makes a request that
/// came with that one, and that needs no right.
pub(super) async fn check_version(client: &Client) -> Result<(), StoreError> {
    client.list_ephemerals("/").await?;
    Ok(())
}

/// Uses every right that a lock needs, in one transaction that leaves nothing.
pub(super) async fn check_rights(
    client: &Client,
    layout: &Layout,
    acl: &InheritedAcl,
) -> Result<(), StoreError> {
    let queue = layout.own_queue(&format!("check-{}", layout.context.client));
    let (node, queue) = (queue.child("check"), queue.path);
    let mut write = client.new_multi_writer();
    write.add_check_version(&layout.root, -1)?;
    write.add_create(&queue, &[], &acl.options(CreateMode::Container))?;
    write.add_create(&node, &[], &acl.options(CreateMode::Ephemeral))?;
    write.add_delete(&node, None)?;
    write.add_delete(&queue, None)?;
    found(write.commit().await)?.ok_or_else(|| missing_root(&layout.root))?;
    Ok(())
}

/// The server keeps metrics for each name that a node directly under `/` has ever had. We can't
/// choose a chroot ourselves, since processes with different ones don't exclude each other.
fn chroot_warning(layout: &Layout) -> Option<String> {
    (layout.root == "/").then(|| {
        "the ZooKeeper URL has no chroot, and a server keeps some memory until it restarts for \
         each node that is made directly under `/`, so it can run out: move the locks under a \
         chroot, as in zookeeper://host/locks, in all processes together"
            .to_owned()
    })
}

/// What only the ensemble's owner can weigh.
pub(super) fn risks(session: &Session, layout: &Layout) -> impl Iterator<Item = String> {
    chroot_warning(layout)
        .into_iter()
        .chain(acl_warning(session))
}

fn acl_warning(session: &Session) -> Option<String> {
    let acl = session.acl();
    let open =
        |entry: &Acl| entry.scheme() == "world" && entry.permission().has(Permission::DELETE);
    let is_open = acl.entries.iter().any(open);
    if is_open && session.user().is_some() {
        Some(
            "the client logs in, but anyone may delete locks under the chroot: \
             take `world:anyone` out of its ACL with `setAcl`"
                .to_owned(),
        )
    } else if !is_open && !acl.left_out.is_empty() {
        Some(format!(
            "other users of the chroot ({}) can't wait for this user's locks: grant this user \
             the admin right on the chroot, so that it can copy the whole ACL",
            acl.left_out.join(", ")
        ))
    } else {
        None
    }
}
