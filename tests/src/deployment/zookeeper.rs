//! ZooKeeper.

use percent_encoding::percent_decode_str;
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::backend::Backend;
use crate::port::hosts;
use crate::server::{Server, ZooKeeper};
use crate::{block_on, wait};

const CHROOT: &str = "/locks";

pub(super) fn start(nodes: usize) -> Box<dyn Backend> {
    Box::new(ZooKeeper::start(nodes, &[]).with_chroot())
}

impl ZooKeeper {
    /// Makes the chroot that a deployment's URLs name.
    pub(crate) fn with_chroot(self) -> Self {
        let (hosts, open) = (self.hosts(), Acls::anyone_all());
        let make = || async {
            let client = Client::connect(&hosts).await?;
            let options = CreateMode::Persistent.with_acls(open);
            client.mkdir(CHROOT, &options).await
        };
        wait::until("the chroot to be made", || block_on(make()).is_ok());
        self
    }
}

impl Backend for ZooKeeper {
    fn servers(&self) -> Vec<&Server> {
        self.nodes.iter().collect()
    }

    fn url(&self, ports: &[u16]) -> String {
        format!("zookeeper://{}{CHROOT}", hosts(ports))
    }

    fn leads(&self, server: &Server) -> bool {
        ZooKeeper::leads(server)
    }

    fn stored(&self, prefix: &str) -> Vec<String> {
        block_on(paths(&self.hosts(), prefix)).expect("read the ZooKeeper tree")
    }
}

/// The queues whose keys start with `prefix`, and the nodes in them.
async fn paths(hosts: &str, prefix: &str) -> Result<Vec<String>, Error> {
    let client = Client::connect(hosts).await?;
    let mut names = client.list_children(CHROOT).await?;
    names.retain(|name| {
        let name = percent_decode_str(name).decode_utf8_lossy();
        name.starts_with(prefix)
    });
    let mut paths = Vec::new();
    for name in names {
        let queue = format!("{CHROOT}/{name}");
        let children = match client.list_children(&queue).await {
            Err(Error::NoNode) => continue,
            children => children?,
        };
        paths.extend(children.iter().map(|child| format!("{queue}/{child}")));
        paths.push(queue);
    }
    Ok(paths)
}
