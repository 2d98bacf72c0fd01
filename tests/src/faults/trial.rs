//! One run of the workers against one store.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{panic, thread};

use fastrand::Rng;

use super::clock::Stamp;
use super::history::{Fault, History, Part};
use super::resource::{Cue, Resource};
use super::worker::{Orders, Record, Role};
use super::worker_fault::Victim;
use super::{LEASE, PREFIX, WORKERS, Wave, server_fault};
use crate::wait::{self, PATIENCE};
use crate::{Deployment, Folder};

/// Workers at work on a store.
pub struct Trial<'a> {
    deployment: &'a Deployment,
    victims: Vec<Victim>,
    resource: Resource,
    faults: Vec<Fault>,
    rng: Rng,
    _folder: Folder,
}

impl<'a> Trial<'a> {
    /// Starts the workers, and waits until each has connected. `program worker ORDERS` must call
    /// [`worker::run`](super::worker::run).
    pub fn start(deployment: &'a Deployment, program: &Path, seed: u64) -> Self {
        Self::start_as(Role::Victim, 0, deployment, program, seed)
    }

    /// Like [`start`](Self::start), but the store admits one permit more than the history says it may:
    /// each asks for a limit that is higher by one than it records. This is for a control.
    pub fn start_overbooked(deployment: &'a Deployment, program: &Path, seed: u64) -> Self {
        Self::start_as(Role::Victim, 1, deployment, program, seed)
    }

    pub(crate) fn start_as(
        role: Role,
        overbooking: u32,
        deployment: &'a Deployment,
        program: &Path,
        seed: u64,
    ) -> Self {
        let (folder, form, mut rng) = (Folder::create(), deployment.form(), Rng::with_seed(seed));
        let socket = folder.path().join("resource");
        let resource = Resource::start(&socket);
        let mut victims = Vec::new();
        for worker in 0..WORKERS {
            let proxy = deployment.proxy();
            let orders = Orders {
                worker,
                life: 0,
                seed: rng.u64(..),
                url: match role {
                    Role::Victim => deployment.url_through(&proxy, PREFIX),
                    Role::Bystander => deployment.url(PREFIX),
                },
                form,
                overbooking,
                role,
                socket: socket.clone(),
                folder: folder.path().to_owned(),
            };
            victims.push(Victim::start(program, orders, proxy));
        }
        wait::until("the workers to connect", || {
            victims.iter_mut().all(|v| v.has_written(Record::Ready))
        });
        Self {
            deployment,
            victims,
            resource,
            faults: Vec::new(),
            rng,
            _folder: folder,
        }
    }

    /// Injects the wave's faults, and ends them.
    pub fn inject(&mut self, wave: &Wave) {
        let resource = &self.resource;
        resource.await_work();
        thread::scope(|scope| {
            let mut struck = Vec::new();
            for (victim, step) in self.victims.iter_mut().zip(wave.workers) {
                struck.extend(step.map(|step| scope.spawn(move || victim.suffer(step, resource))));
            }
            if let Some(step) = wave.servers {
                let fault = server_fault::inject(step, self.deployment, resource, &mut self.rng);
                self.faults.push(fault);
            }
            for thread in struck {
                let fault = thread.join().unwrap_or_else(|p| panic::resume_unwind(p));
                self.faults.push(fault);
            }
        });
    }

    /// Waits until a writer and a leader have entered anew, and a reader and a permit too if the store has them.
    pub fn await_every_part(&self) {
        let (since, form) = (Stamp::now(), self.deployment.form());
        let await_one = |what, is_wanted: fn(Part) -> bool| {
            wait::until(what, || {
                let calls = self.victims.iter().flat_map(Victim::calls);
                let mut sections = calls.filter_map(|c| c.section.filter(|_| is_wanted(c.part)));
                sections.any(|section| section.entered > since)
            });
        };
        await_one("a writer to enter", |part| part == Part::Writer);
        await_one("a leader to enter", |part| part == Part::Leader);
        if form.has_shared() {
            await_one("a reader to enter", |part| part == Part::Reader);
        }
        if form.has_limit() {
            await_one("a permit to enter", |p| matches!(p, Part::Permit { .. }));
        }
    }

    /// Runs `action` while a worker holds a lock, which it then keeps for a while longer. The
    /// checker is not told, so this is for controls.
    pub fn beside_a_holder(&mut self, action: impl FnOnce()) {
        let (worker, stay) = (self.rng.usize(..WORKERS), LEASE / 4);
        self.resource.ambush(worker, Cue::Linger(stay), action);
        thread::sleep(stay);
    }

    /// Tells the checker of something that the caller did to the servers.
    pub(crate) fn record(&mut self, name: &str, span: Range<Stamp>) {
        self.faults.push(Fault {
            name: name.to_owned(),
            worker: None,
            span,
            cut_off: None,
            grants_twice: None,
        });
    }

    /// How many updates have been lost so far with the token check off.
    pub fn unfenced_updates_lost(&self) -> usize {
        self.resource.ledgers().1.updates_lost()
    }

    /// Lets the workers finish and the store come to rest. If they don't, the history shows it.
    pub fn finish(mut self) -> History {
        let calm = Stamp::now();
        self.victims.iter_mut().for_each(Victim::announce_calm);
        allow_time(|| self.victims.iter_mut().all(|v| v.has_written(Record::Idle)));
        let mut leftovers = Vec::new();
        allow_time(|| {
            leftovers = self.deployment.stored(PREFIX);
            leftovers.is_empty()
        });
        let blocked_logs = self.victims.iter().flat_map(|v| v.blocked_logs.clone());
        let blocked_logs = blocked_logs.collect();
        let calls = self.victims.into_iter().flat_map(Victim::into_calls);
        let calls = calls.collect();
        let (fenced, unfenced) = self.resource.ledgers();
        History {
            calls,
            faults: self.faults,
            blocked_logs,
            calm,
            leftovers,
            fenced,
            unfenced,
        }
    }
}

/// Waits until `done`, or for [`PATIENCE`]. It does not panic, so that the checker reports what failed.
fn allow_time(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(100));
    }
}
