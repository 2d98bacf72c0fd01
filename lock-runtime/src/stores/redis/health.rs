//! Checks on a server: at connect, and for an operator.

use std::time::Duration;

use futures_util::future::{join, join_all, try_join_all};
use redis::{InfoDict, Value};
use tokio::time::{Instant, sleep};

use super::error_reply::ErrorReply;
use super::layout::SLOTS;
use super::node::{Node, Purpose};
use super::router::Router;
use super::script::{Form, MARKER, PROBE};
use super::subscription::Status;
use super::topology::Topology;
use crate::connect::race::Race;
use crate::contract::{Failure, StoreError};

/// What `INFO` says of a server. It is empty where the user may not ask.
#[derive(Default)]
pub(super) struct ServerInfo(Option<InfoDict>);

impl ServerInfo {
    async fn of(node: &Node) -> Result<Self, StoreError> {
        match node.link.ask(&redis::cmd("INFO")).await {
            Err(error) if error.failure == Failure::Config => Ok(Self(None)),
            info => info.map(|info| Self(Some(info))),
        }
    }

    fn get(&self, field: &str) -> Option<String> {
        self.0.as_ref()?.get(field)
    }

    /// Tells one server from another, whatever it is called.
    pub(super) fn run_id(&self) -> Option<String> {
        self.get("run_id")
    }

    fn eviction_risk(&self) -> Option<String> {
        let policy = self.get("maxmemory_policy")?;
        let harm = match policy.as_str() {
            "noeviction" | "" => return None,
            _ if policy.starts_with("allkeys") => "give a held lock to a second holder",
            _ => "take a lock from its holder",
        };
        Some(format!(
            "the eviction policy is {}, under which a full server can {harm}: set `maxmemory-policy noeviction`",
            policy.escape_debug()
        ))
    }

    /// `replicas` is how many must confirm.
    fn fail_over_risk(&self, replicas: u16) -> Option<String> {
        let connected: u16 = self.get("connected_slaves")?.parse().ok()?;
        let risk = "a fail-over to a replica that does not confirm can drop held locks, and an old \
                    primary can go on granting: set `?replicas=N` in the URL to the number of replicas";
        (connected > replicas).then(|| risk.to_owned())
    }
}

/// Warns of what only the servers' owner can weigh, once for all the servers of a store.
pub(super) fn warn_of_risks(servers: &[&ServerInfo], replicas: u16) {
    let eviction = servers.iter().find_map(|server| server.eviction_risk());
    let fail_over = servers
        .iter()
        .find_map(|server| server.fail_over_risk(replicas));
    for risk in eviction.into_iter().chain(fail_over) {
        crate::report::warning(format!("on Redis, {risk}"));
    }
}

impl Router {
    /// Checks that locks can be taken. On a cluster, one shard that works is enough, unless
    /// another soon turns out to be set up wrongly.
    pub(super) async fn check(&self, replicas: u16) -> Result<ServerInfo, StoreError> {
        let primaries = self.topology.primaries();
        let check = |index: usize| self.check_primary(primaries[index].0, replicas);
        let mut race = Race::new(primaries.len(), Duration::ZERO, check);
        let info = race.first_success().await?;
        let others = async { while race.next_success().await.is_some() {} };
        // Until the subscription is live, waiters poll.
        let limit = (self.context.timeout / 10).min(Duration::from_millis(500));
        let _ = tokio::time::timeout(limit, join(others, self.wakeups.started())).await;
        if let Some(error) = race
            .into_failure()
            .filter(|error| error.failure == Failure::Config)
        {
            return Err(error);
        }
        Ok(info)
    }

    async fn check_primary(&self, slot: u16, replicas: u16) -> Result<ServerInfo, StoreError> {
        let node = self.topology.primary(slot)?;
        // A slow credentials callback may need longer than one request is given.
        node.link.connection().await?;
        self.probe(&[slot], Form::Source).await?;
        match self.topology {
            Topology::Cluster(_) => self.probe(&[slot], Form::Hash).await?,
            // If this is really a node of a cluster, it redirects the first or the last slot.
            _ => {
                self.probe(&[SLOTS - 1], Form::Hash).await?;
                self.probe(&[0, SLOTS - 1], Form::Hash).await?;
                self.check_routing().await?;
            }
        }
        if replicas > 0 {
            let wait = redis::cmd("WAIT").arg(0).arg(1).take();
            let refused = |error: StoreError| match error.failure {
                Failure::Config => StoreError::config(format!("`replicas` needs WAIT: {error}")),
                _ => error,
            };
            node.link.ask::<u64>(&wait).await.map_err(refused)?;
        }
        let info = ServerInfo::of(&node).await.unwrap_or_default();
        self.delay_ends(&node).await?;
        Ok(info)
    }

    async fn probe(&self, slots: &[u16], form: Form) -> Result<(), StoreError> {
        let (keys, slots): (Vec<_>, Vec<_>) =
            slots.iter().map(|slot| self.names.probe(*slot)).unzip();
        let encode = |form| PROBE.command(form).arg(keys.len()).arg(&keys).take();
        let (node, reply) = self.call(slots[0], Purpose::Other, 1, form, encode).await?;
        match ErrorReply::in_reply(&reply.value) {
            Some(refusal) if keys.len() > 1 && refusal.is_about_slots() => {
                self.keep_to_one_slot();
                Ok(())
            }
            Some(refusal) => Err(self.refused(&node, refusal)),
            None => Ok(()),
        }
    }

    /// Whether a single server runs our scripts now.
    pub(super) async fn takes_writes(&self) -> bool {
        self.probe(&[0], Form::Hash).await.is_ok()
    }

    /// Refuses a proxy that sends a script to the shard of its first key, whatever the others are.
    /// A batch would then put locks where other clients don't look for them.
    async fn check_routing(&self) -> Result<(), StoreError> {
        const MARKER_TRIES: u32 = 4;
        const BETWEEN_MARKER_TRIES: Duration = Duration::from_millis(50);
        // A burst of evictions can take the markers of one try. Such a proxy loses those of all.
        for _ in 1..MARKER_TRIES {
            match self.try_markers().await {
                Err(error) if error.failure == Failure::Config => sleep(BETWEEN_MARKER_TRIES).await,
                outcome => return outcome,
            }
        }
        self.try_markers().await
    }

    /// Writes markers for many slots in one script, and looks for each of them alone.
    async fn try_markers(&self) -> Result<(), StoreError> {
        const MARKERS: u16 = 16;
        const MARKERS_LAST: Duration = Duration::from_secs(5);
        // The client's id would not be unique enough, as two Redlock nodes may be one server.
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let marker = |index| {
            let (name, _) = self.names.probe(index * (SLOTS / MARKERS));
            [&name, nonce.as_bytes()].concat()
        };
        let markers: Vec<_> = (0..MARKERS).map(marker).collect();
        let began = Instant::now();
        let arguments = (MARKERS, &markers, MARKERS_LAST.as_millis());
        let set = |form| MARKER.command(form).arg(arguments).take();
        let (node, reply) = self.call(0, Purpose::Other, 1, Form::Source, set).await?;
        if ErrorReply::in_reply(&reply.value).is_some_and(ErrorReply::is_about_slots) {
            self.keep_to_one_slot();
            return Ok(());
        }
        node.link.read::<u64>(reply.value)?;

        let delete = async |marker| {
            let deletion = MARKER.command(Form::Source).arg((1, marker)).take();
            node.link.ask::<bool>(&deletion).await
        };
        let found = try_join_all(markers.iter().map(delete)).await?;
        if !found.contains(&false) {
            return Ok(());
        }
        let server = node.link.target();
        if began.elapsed() >= MARKERS_LAST {
            return Err(StoreError::new(
                Failure::NotApplied,
                format!("Redis at {server} answers too slowly"),
            ));
        }
        Err(StoreError::config(format!(
            "Redis at {server} did not keep what a script wrote: it is evicting keys, or is a proxy \
             that routes scripts by their first key. Give the prefix a hash tag that it honours, as \
             in `{{lock}}:`, or connect to a server"
        )))
    }

    /// Missing rights and risky settings. A server that does not answer is a finding too, unless
    /// none does.
    pub(super) async fn diagnose(&self, replicas: u16) -> Result<Vec<String>, StoreError> {
        let primaries = self.topology.primaries();
        let exams = join_all(primaries.iter().map(|(_, node)| examine(node, replicas)));
        let mut findings = merge_findings(exams.await)?;
        if self.wakeups.status() == Status::Refused {
            findings.push(format!(
                "pub/sub is refused, so waiters poll: allow SUBSCRIBE, PUBLISH and the channels {:?}",
                format!("{}wake:*", self.context.prefix)
            ));
        }
        Ok(findings)
    }
}

pub(super) fn merge_findings(
    servers: Vec<Result<Vec<String>, StoreError>>,
) -> Result<Vec<String>, StoreError> {
    if let Some(Err(error)) = servers
        .first()
        .filter(|_| servers.iter().all(Result::is_err))
    {
        return Err(error.clone());
    }
    let findings = servers
        .into_iter()
        .map(|server| server.unwrap_or_else(|error| vec![error.to_string()]));
    Ok(findings.flatten().collect())
}

async fn examine(node: &Node, replicas: u16) -> Result<Vec<String>, StoreError> {
    let info = ServerInfo::of(node).await?;
    let scan = redis::cmd("SCAN").arg((0, "COUNT", 1)).take();
    let scanned = node.link.ask::<Value>(&scan).await;
    let (eviction, fail_over) = (info.eviction_risk(), info.fail_over_risk(replicas));
    let mut risks: Vec<&str> = eviction.as_deref().into_iter().collect();
    if info.0.is_none() {
        risks.push("INFO is refused, so its settings can't be checked: allow +info");
    }
    if scanned.is_err_and(|error| error.failure == Failure::Config) {
        risks.push("SCAN is refused, so locks can't be listed: allow +scan");
    }
    if node.link.lacks_role_check() {
        risks.push(
            "WAIT and HELLO are refused, so a replica that accepts writes would pass for the \
             primary: allow +wait, or keep `replica-read-only yes`",
        );
    }
    if info.get("aof_enabled").as_deref() == Some("0") {
        risks.push(
            "the append-only file is off, so a restart drops held locks: set `appendonly yes`",
        );
    }
    risks.extend(fail_over.as_deref());
    let at = |risk| format!("on Redis at {}, {risk}", node.link.target());
    Ok(risks.into_iter().map(at).collect())
}
