//! One run of the holder and the workers against one store.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;

use super::holder::{Holder, Orders};
use super::monitor::{Monitor, Sample};
use super::timeline::{longest_gap, longest_lag};
use super::{Fate, Operation, Plan, Report, Site, Step};
use crate::Proxy;
use crate::faults::worker::Role;
use crate::faults::{Stamp, Trial, check};

/// A server takes a moment to notice that a connection was closed, so a count must be seen in this
/// many samples in a row.
const SAMPLES_IN_A_ROW: usize = 3;

/// A holder with its locks, and the fault run's workers beside it.
pub struct Run<'a> {
    site: &'a dyn Site,
    plan: Plan,
    monitor: Monitor,
    holder: Holder,
    proxy: Arc<Proxy>,
    trial: Trial<'a>,
    report: Report,
}

impl<'a> Run<'a> {
    /// Starts them, and measures the steady level. `program` must take the subcommands `worker` and
    /// `holder`.
    pub fn start(site: &'a dyn Site, plan: Plan, program: &Path) -> Self {
        let deployment = site.deployment();
        let trial = Trial::start_as(Role::Bystander, 0, deployment, program, fastrand::u64(..));
        let proxy = Arc::new(deployment.proxy());
        let orders = Orders {
            url: deployment.url_through(&proxy, "lock:"),
            locks: plan.locks.min(site.most_locks()),
            ttl: plan.ttl,
            renew_every: plan.renew_every,
            pause: plan.pause,
            prove: plan.aftermath < plan.ttl,
        };
        let holder = Holder::start(program, &orders);
        let mut run = Self {
            site,
            plan,
            monitor: Monitor::start(site.probe(), plan.pause / 2, holder.id(), proxy.clone()),
            holder,
            proxy,
            trial,
            report: Report {
                store: deployment.form(),
                locks: orders.locks,
                most_connections: site.most_connections(orders.locks),
                steps: Vec::new(),
                violations: Vec::new(),
            },
        };
        // Long enough for each lock to be renewed once, which fills the library's buffers.
        sleep(plan.aftermath / 2);
        run.measure("Steady", Fate::Kept, Stamp::default());
        run
    }

    /// Carries out one of the site's operations, and measures what it cost.
    pub fn perform(&mut self, operation: Operation) -> &Step {
        let (site, spell, name) = (self.site, self.plan.spell, format!("{operation:?}"));
        let began = Stamp::now();
        let fate = site.perform(operation, spell);
        // The kernel accepts connections for a frozen server, which counts none until it wakes.
        let count_from = match operation {
            Operation::Stall => Stamp::now(),
            _ => began,
        };
        self.conclude(&name, fate, began, count_from)
    }

    /// Measures the cost of `mishap`, which is given the holder's proxy. It is for controls.
    pub fn suffer(&mut self, name: &str, fate: Fate, mishap: impl FnOnce(&Proxy)) -> &Step {
        let began = Stamp::now();
        mishap(&self.proxy);
        self.conclude(name, fate, began, began)
    }

    /// Ends the holder, lets the workers finish, and has the checker read their history.
    pub fn finish(mut self) -> Report {
        drop((self.monitor, self.holder));
        self.report.violations = check(&self.trial.finish());
        self.report
    }

    fn conclude(&mut self, name: &str, fate: Fate, began: Stamp, count_from: Stamp) -> &Step {
        self.trial.record(name, began..Stamp::now());
        sleep(self.plan.aftermath);
        self.measure(name, fate, count_from)
    }

    fn measure(&mut self, name: &str, fate: Fate, count_from: Stamp) -> &Step {
        let account = self.holder.account();
        let readings = self.monitor.take();
        let (grants, samples) = (account.grants.iter(), readings.samples);
        let lag = |grants: &Vec<Stamp>| longest_lag(grants, &readings.writes);
        let gap = |grants: &Vec<Stamp>| longest_gap(grants);
        let counted = &samples[samples.partition_point(|sample| sample.at < count_from)..];
        self.report.steps.push(Step {
            name: name.to_owned(),
            fate,
            lost: account.lost,
            failures: account.failures,
            store_away: longest_gap(&readings.writes),
            without_grant: grants.clone().map(gap).max().unwrap_or_default(),
            resumed_after: grants.map(lag).max().unwrap_or_default(),
            memory: samples.iter().map(|s| s.memory).fold(0.0, f64::max),
            connections: peak_connections(counted),
        });
        &self.report.steps[self.report.steps.len() - 1]
    }
}

fn peak_connections(samples: &[Sample]) -> u64 {
    let lasting = |row: &[Sample]| row.iter().map(|sample| sample.connections).min();
    let rows = samples.windows(SAMPLES_IN_A_ROW);
    rows.filter_map(lasting).max().unwrap_or_default()
}
