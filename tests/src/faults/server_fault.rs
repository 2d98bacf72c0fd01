//! Faults of a store's servers.

use std::thread::sleep;
use std::{fs, io};

use fastrand::Rng;

use super::clock::Stamp;
use super::history::Fault;
use super::resource::{Cue, Resource};
use super::step::Step;
use super::{LEASE, WORKERS};
use crate::redis_admin::{await_logs, command};
use crate::server::{Redis, Server};
use crate::{Deployment, Form, wait};

/// What can happen to the servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerFault {
    /// All are killed, and come back with their data.
    Restart,
    /// One is killed, and comes back with its data.
    RestartOne,
    /// One is paused.
    Freeze,
    /// All Redis servers are killed, and come back empty.
    Amnesia,
    /// All Redis servers evict every key that expires, again and again.
    Eviction,
    /// A primary or leader is killed, and another server takes over.
    FailOver,
    /// A primary or leader is paused until another has taken over, and wakes believing it leads.
    Depose,
}

impl ServerFault {
    /// Those that can strike this form.
    pub fn of(form: Form) -> &'static [Self] {
        use ServerFault::*;
        match form {
            Form::Redis => &[Restart, Freeze, Amnesia, Eviction],
            Form::RedisTls => &[Restart, Freeze, Amnesia],
            Form::Redlock => &[Restart, RestartOne, Freeze, Amnesia, Eviction],
            Form::RedisReplicas => &[Restart, RestartOne, Freeze, Amnesia, FailOver],
            Form::Sentinel => &[Restart, RestartOne, Freeze, Amnesia, FailOver, Depose],
            Form::Cluster => &[
                Restart, RestartOne, Freeze, Amnesia, Eviction, FailOver, Depose,
            ],
            Form::ZooKeeperEnsemble | Form::EtcdCluster => {
                &[Restart, RestartOne, Freeze, FailOver, Depose]
            }
            Form::PgBouncer => &[Restart, RestartOne, Freeze],
            _ => &[Restart, Freeze],
        }
    }

    /// Starts servers that can suffer these faults, and that clients reach by a plain URL.
    pub fn deploy(form: Form, faults: &[Self]) -> Deployment {
        let policy = if faults.contains(&Self::Eviction) {
            "maxmemory-policy volatile-lru"
        } else {
            "maxmemory-policy noeviction"
        };
        Deployment::start_with(form, &[Redis::PERSISTENT, policy]).with_restart_delay()
    }
}

/// Injects a fault, under a holder if it can, and waits until the store works again.
pub(super) fn inject(
    step: Step<ServerFault>,
    deployment: &Deployment,
    resource: &Resource,
    rng: &mut Rng,
) -> Fault {
    sleep(step.after);
    let (form, fault) = (deployment.form(), step.fault);
    let (before, candidates) = match fault {
        ServerFault::FailOver | ServerFault::Depose => {
            let found = wait::until_some("a leader", || {
                Some(deployment.leaders()).filter(|found| !found.is_empty())
            });
            (found.clone(), found)
        }
        _ => (deployment.leaders(), deployment.servers()),
    };
    let one = rng.choice(candidates).expect("the store has a server");
    let cue = Cue::Linger(step.lasts + LEASE);
    let (start, struck) = resource.ambush(rng.usize(..WORKERS), cue, || {
        let start = Stamp::now();
        match fault {
            ServerFault::Restart | ServerFault::Amnesia => deployment.kill(),
            ServerFault::RestartOne | ServerFault::FailOver => one.kill(),
            ServerFault::Freeze | ServerFault::Depose => one.pause(),
            ServerFault::Eviction => deployment.evict(),
        }
        (start, Stamp::now())
    });
    const EVICTIONS: u32 = 8;
    for _ in 0..EVICTIONS {
        sleep(step.lasts / EVICTIONS);
        if fault == ServerFault::Eviction {
            deployment.evict();
        }
    }
    let relieved = Stamp::now();
    match fault {
        ServerFault::Restart
        | ServerFault::RestartOne
        | ServerFault::Freeze
        | ServerFault::Eviction => {}
        ServerFault::Amnesia => deployment.servers().into_iter().for_each(erase),
        ServerFault::FailOver if form == Form::RedisReplicas => restore_from_replica(deployment),
        ServerFault::FailOver | ServerFault::Depose => {
            deployment.await_leaders_without(one, before.len());
        }
    }
    let back = Stamp::now();
    one.resume();
    deployment.revive();
    if form.is_redis() {
        await_logs(deployment);
    }

    let ports = |servers: Vec<&Server>| servers.into_iter().map(Server::port).collect::<Vec<_>>();
    // Sentinel and Cluster may also promote a replica because a restart was slow.
    let failed_over = form.is_redis() && ports(deployment.leaders()) != ports(before);
    let all_down = matches!(fault, ServerFault::Restart | ServerFault::Amnesia);
    // An old primary grants from its return until it learns of its successor. And Redlock has no
    // restart delay, since it relies on a majority of its nodes keeping their data.
    let may_grant_twice = failed_over || (form, fault) == (Form::Redlock, ServerFault::Amnesia);
    let end = Stamp::now();
    Fault {
        name: format!("{fault:?}"),
        worker: None,
        span: start..end,
        cut_off: all_down.then_some(struck..relieved),
        grants_twice: may_grant_twice.then_some(back..end),
    }
}

/// Leaves the primary with only what its replica had, as a fail-over behind one address does.
fn restore_from_replica(deployment: &Deployment) {
    let [primary, replica] = deployment.servers()[..] else {
        panic!("expected a primary and one replica");
    };
    let follow = |server, words: [&str; 2]| {
        command(server, &["REPLICAOF", words[0], words[1]]).expect("change a server's role");
    };
    follow(replica, ["NO", "ONE"]);
    erase(primary);
    primary.restart();
    follow(primary, ["127.0.0.1", &replica.port().to_string()]);
    deployment.revive();
    follow(primary, ["NO", "ONE"]);
    follow(replica, ["127.0.0.1", &primary.port().to_string()]);
}

/// Removes a Redis server's log, and the snapshot that replication may have left.
fn erase(server: &Server) {
    let log = fs::remove_dir_all(server.folder().entry("appendonlydir"));
    for removed in [log, fs::remove_file(server.folder().entry("dump.rdb"))] {
        if let Err(error) = removed {
            assert_eq!(error.kind(), io::ErrorKind::NotFound, "erase a server");
        }
    }
}
