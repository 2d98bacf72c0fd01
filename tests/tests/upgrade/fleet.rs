//! One store, and the way to start processes of either version on it.

use lock_tests::Deployment;

use crate::facts::Facts;
use crate::peer::Peer;
use crate::protocol::{Command, Mode, Reply, Version};

pub struct Fleet {
    pub facts: Facts,
    released_url: String,
    current_url: String,
}

impl Fleet {
    /// The release uses the new store first, so the tables and token counters are of its making.
    pub async fn start(
        deployment: &Deployment,
        released_prefix: &str,
        current_prefix: &str,
    ) -> Self {
        let fleet = Self {
            facts: Facts::of(deployment.form()),
            released_url: deployment.url(released_prefix),
            current_url: deployment.url(current_prefix),
        };
        let mut first = fleet.peer(Version::Released).await;
        first.lock("first", Mode::Plain).await;
        first.release().await;
        fleet
    }

    /// Whether the release has readers, permits and leaders.
    pub async fn release_has_modes(&self) -> bool {
        let mut peer = self.peer(Version::Released).await;
        match peer.ask(Command::HasModes).await {
            Reply::HasModes(has) => has,
            reply => panic!("the release does not say what it has: {reply:?}"),
        }
    }

    /// A new process, which has connected.
    pub async fn peer(&self, version: Version) -> Peer {
        let url = match version {
            Version::Released => &self.released_url,
            Version::Current => &self.current_url,
        };
        Peer::start(version, url).await
    }
}
