//! The forms of Redis, each with `appendonly yes`.

use std::thread::sleep;
use std::time::Duration;

use super::{Fate, Operation, Probe, Site, kill_a_leader, repeat_for, restart_in_turn, stall};
use crate::redis_admin::{await_logs, command};
use crate::server::Server;
use crate::{Deployment, Form, Port, wait};

pub(super) struct RedisSite(Deployment);

impl RedisSite {
    pub(super) fn start(form: Form) -> Self {
        let deployment = Deployment::start(form).with_restart_delay();
        await_logs(&deployment);
        Self(deployment)
    }

    fn has_replicas(&self) -> bool {
        matches!(self.0.form(), Form::Sentinel | Form::Cluster)
    }

    fn primary_ports(&self) -> Vec<u16> {
        self.0.leaders().into_iter().map(Server::port).collect()
    }

    /// Where nothing would promote another server, the primaries become replicas of a server that
    /// is not there, and answer `READONLY`. Elsewhere they lack replicas, and answer `NOREPLICAS`.
    fn refuse_writes(&self, spell: Duration) {
        let (primaries, nobody) = (self.0.leaders(), Port::claim());
        let nobody = nobody.to_string();
        let [refuse, accept] = if self.has_replicas() {
            ["9", "0"].map(|n| vec!["CONFIG", "SET", "min-replicas-to-write", n])
        } else {
            [["127.0.0.1", &nobody], ["NO", "ONE"]].map(|[a, b]| vec!["REPLICAOF", a, b])
        };
        tell_all(&primaries, &refuse);
        sleep(spell);
        tell_all(&primaries, &accept);
    }

    fn back_up(&self) {
        let primaries = self.0.leaders();
        tell_all(&primaries, &["BGSAVE", "SCHEDULE"]);
        let done = ["rdb_bgsave_in_progress:0", "rdb_last_bgsave_status:ok"];
        for primary in primaries {
            wait::until("Redis to save", || {
                let info = command(primary, &["INFO", "persistence"]);
                info.is_ok_and(|info| done.iter().all(|field| info.contains(field)))
            });
        }
    }
}

fn tell_all(servers: &[&Server], words: &[&str]) {
    for server in servers {
        command(server, words).unwrap_or_else(|error| panic!("{words:?} failed: {error}"));
    }
}

impl Site for RedisSite {
    fn deployment(&self) -> &Deployment {
        &self.0
    }

    fn operations(&self) -> &'static [Operation] {
        use Operation::*;
        if self.has_replicas() {
            &[Backup, Stall, ReadOnly, RollingRestart, FailOver]
        } else {
            &[Backup, Stall, ReadOnly, RollingRestart]
        }
    }

    fn perform(&self, operation: Operation, spell: Duration) -> Fate {
        let before = self.primary_ports();
        match operation {
            Operation::Backup => repeat_for(spell, || self.back_up()),
            Operation::Stall => stall(&self.0.leaders(), spell),
            Operation::ReadOnly => self.refuse_writes(spell),
            Operation::RollingRestart => restart_in_turn(&self.0, spell, || await_logs(&self.0)),
            Operation::FailOver => kill_a_leader(&self.0),
            Operation::CutLinks => unreachable!("it is not among the operations"),
        }
        // A long stall or a slow restart ends in a fail-over too.
        if self.primary_ports() == before {
            Fate::Kept
        } else {
            Fate::MayBeDropped
        }
    }

    fn probe(&self) -> Probe {
        let mut ports = self.0.ports();
        match self.0.form() {
            Form::Sentinel => Probe::Sentinel(ports.split_off(ports.len() - 3)),
            Form::Cluster => Probe::Cluster(ports),
            _ => Probe::Redis(ports),
        }
    }

    /// One to each primary, one for wake-ups (to each node of Redlock), and two to each sentinel.
    /// While a cluster fails requests, there may be one to each replica too.
    /// One for requests may have its replacement beside it.
    fn most_connections(&self, _: usize) -> u64 {
        match self.0.form() {
            Form::Sentinel => 2 + 1 + (2 + 1) * 3,
            Form::Cluster => 2 * 3 + 1 + 2 * 3,
            Form::Redlock => 2 * 5 + 5,
            _ => 2 + 1,
        }
    }
}
