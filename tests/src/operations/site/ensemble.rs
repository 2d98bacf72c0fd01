//! Three ZooKeeper servers, and three of etcd, with links between them that can be cut.

use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client};

use super::{Fate, Operation, Probe, Site, kill_a_leader, repeat_for, restart_in_turn, stall};
use crate::port::hosts;
use crate::server::{Etcd, Links, ZooKeeper};
use crate::{Deployment, Form, block_on};

struct Ensemble {
    deployment: Deployment,
    links: Links,
}

impl Ensemble {
    /// The operations that are the same on both stores.
    fn perform(&self, operation: Operation, spell: Duration) {
        match operation {
            Operation::Stall => stall(&self.deployment.servers(), spell),
            Operation::RollingRestart => restart_in_turn(&self.deployment, spell, || {}),
            Operation::CutLinks => self.cut_in_turn(spell),
            Operation::FailOver => kill_a_leader(&self.deployment),
            Operation::Backup | Operation::ReadOnly => unreachable!("the stores differ in these"),
        }
        self.deployment.revive();
    }

    /// The leader is cut off at some point, and so is the member that the holder is connected to.
    /// A cut lasts until one of the others leads, which also shows that it worked.
    fn cut_in_turn(&self, spell: Duration) {
        for (member, server) in self.deployment.servers().into_iter().enumerate() {
            self.links.cut(member);
            sleep(spell);
            self.deployment.await_leaders_without(server, 1);
            self.links.heal();
            self.deployment.revive();
            sleep(spell / 2);
        }
    }
}

pub(super) struct ZooKeeperSite(Ensemble);

impl ZooKeeperSite {
    /// Members give each other up after 2 s, which is short beside a session, as the default is.
    pub(super) fn start() -> Self {
        let (servers, links) = ZooKeeper::start_linked(3, &["syncLimit=10", "initLimit=25"]);
        let deployment = Deployment::of(Form::ZooKeeperEnsemble, Arc::new(servers.with_chroot()));
        Self(Ensemble { deployment, links })
    }
}

impl Site for ZooKeeperSite {
    fn deployment(&self) -> &Deployment {
        &self.0.deployment
    }

    /// A backup only copies files, and an ensemble is read-only only where its links are cut.
    fn operations(&self) -> &'static [Operation] {
        use Operation::*;
        &[Stall, RollingRestart, CutLinks, FailOver]
    }

    fn perform(&self, operation: Operation, spell: Duration) -> Fate {
        self.0.perform(operation, spell);
        Fate::Kept
    }

    fn probe(&self) -> Probe {
        Probe::ZooKeeper(self.deployment().ports())
    }

    /// A session for each 5,000 short keys, and one for new callers after a lost connection.
    fn most_connections(&self, locks: usize) -> u64 {
        (locks / 5_000 + 1 + 1) as u64
    }
}

pub(super) struct EtcdSite(Ensemble);

impl EtcdSite {
    pub(super) fn start() -> Self {
        let (servers, links) = Etcd::start_linked(3);
        let deployment = Deployment::of(Form::EtcdCluster, Arc::new(servers));
        Self(Ensemble { deployment, links })
    }

    async fn connect(&self) -> Result<Client, etcd_client::Error> {
        Client::connect([hosts(&self.deployment().ports()[..1])], None).await
    }

    fn save_snapshot(&self) {
        let saved = block_on(async {
            let mut snapshot = self.connect().await?.snapshot().await?;
            while snapshot.message().await?.is_some() {}
            anyhow::Ok(())
        });
        saved.expect("save a snapshot");
    }

    /// While this alarm is on, as after a full disk, etcd takes only reads and deletions.
    fn set_space_alarm(&self, action: AlarmAction) {
        let set = block_on(async {
            let mut client = self.connect().await?;
            let mut options = AlarmOptions::new();
            options.with_member(client.member_list().await?.members()[0].id());
            client
                .alarm(action, AlarmType::Nospace, Some(options))
                .await
        });
        set.expect("set an alarm");
    }
}

impl Site for EtcdSite {
    fn deployment(&self) -> &Deployment {
        &self.0.deployment
    }

    fn operations(&self) -> &'static [Operation] {
        use Operation::*;
        &[Backup, ReadOnly, Stall, RollingRestart, CutLinks, FailOver]
    }

    fn perform(&self, operation: Operation, spell: Duration) -> Fate {
        match operation {
            Operation::Backup => repeat_for(spell, || self.save_snapshot()),
            Operation::ReadOnly => {
                self.set_space_alarm(AlarmAction::Activate);
                sleep(spell);
                self.set_space_alarm(AlarmAction::Deactivate);
            }
            _ => self.0.perform(operation, spell),
        }
        Fate::Kept
    }

    fn probe(&self) -> Probe {
        Probe::Etcd(self.deployment().ports())
    }

    /// Two to each member, while the client looks for one that answers.
    fn most_connections(&self, _: usize) -> u64 {
        2 * 3
    }
}
